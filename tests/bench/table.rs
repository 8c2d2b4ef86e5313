//! Results, and the Markdown that shows them.

use probebox_tests::vm;
use serde::{Deserialize, Serialize};

use crate::Bench;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Unit {
    Seconds,
    Bytes,
}

impl Unit {
    pub fn show(self, figure: f64) -> String {
        let (scaled, name) = match self {
            Self::Seconds if figure.abs() >= 1.0 => (figure, "s"),
            Self::Seconds if figure.abs() >= 1e-3 => (figure * 1e3, "ms"),
            Self::Seconds if figure.abs() >= 1e-6 => (figure * 1e6, "µs"),
            Self::Seconds => (figure * 1e9, "ns"),
            Self::Bytes => (figure / f64::from(1 << 20), "MiB"),
        };
        format!("{} {name}", rounded(scaled))
    }
}

/// To two figures or more.
pub fn rounded(number: f64) -> String {
    let decimals = usize::from(number.abs() < 10.0);
    format!("{number:.decimals$}")
}

/// A line of a Markdown table.
#[derive(Serialize, Deserialize)]
pub struct Row {
    /// Rows with the same header make one table.
    header: Vec<String>,
    cells: Vec<String>,
}

impl Row {
    /// The first cell names the work. Rows of the same work are shown together.
    pub fn new(header: &[&str], cells: Vec<String>) -> Self {
        let header = header.iter().map(|&name| name.to_owned()).collect();
        Self { header, cells }
    }
}

/// Two figures, of which less is better.
pub struct Comparison<'a> {
    pub work: &'a str,
    pub unit: Unit,
    pub peer: &'a str,
    pub theirs: f64,
    pub ours: f64,
    /// The least that `theirs / ours` may be.
    pub target: f64,
}

impl Comparison<'_> {
    pub fn row(&self, bench: &Bench) -> Row {
        let ratio = self.theirs / self.ours;
        let cells = [
            format!("{}: {}", self.peer, self.unit.show(self.theirs)),
            self.unit.show(self.ours),
            format!("{}x", rounded(ratio)),
            format!("{}x", self.target),
        ];
        judged(bench, self.work, cells, ratio >= self.target)
    }
}

/// A row of the main table, from the peer's figure, probebox's, the ratio and the target.
pub fn judged(bench: &Bench, work: &str, cells: [String; 4], met: bool) -> Row {
    let header = [
        "Work", "Kernel", "Peer", "probebox", "Ratio", "Target", "Met",
    ];
    let emulated = if vm::inside() { ", emulated" } else { "" };
    let start = [work.to_owned(), format!("{}{emulated}", bench.series)];
    let verdict = if met { "yes" } else { "**no**" }.to_owned();
    let row = Row::new(&header, [&start[..], &cells, &[verdict]].concat());
    eprintln!("{}", line(&row.cells));
    row
}

fn line(cells: &[String]) -> String {
    format!("| {} |", cells.join(" | "))
}

pub fn print(rows: Vec<Row>) {
    let place = |row: &Row| {
        let in_table = |other: &Row| other.header == row.header;
        let of_work = |other: &Row| in_table(other) && other.cells[0] == row.cells[0];
        [
            rows.iter().position(in_table),
            rows.iter().position(of_work),
        ]
    };
    let mut ordered: Vec<_> = rows.iter().collect();
    ordered.sort_by_key(|row| place(row));
    for table in ordered.chunk_by(|a, b| a.header == b.header) {
        let header = &table[0].header;
        println!("{}\n|{}", line(header), "---|".repeat(header.len()));
        for row in table {
            println!("{}", line(&row.cells));
        }
        println!();
    }
}
