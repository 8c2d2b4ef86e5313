//! Aligned columns.

use std::io;
use std::iter::repeat_n;

use super::console::Results;
use super::escape::width;

/// A longer cell pushes its own row along, rather than padding every other.
const WIDEST: usize = 64;

#[derive(Clone, Copy, Default)]
pub struct Track {
    pub width: usize,
    pub right: bool,
}

/// The widths of columns whose cells are already escaped.
#[derive(Default)]
pub struct Grid(pub Vec<Track>);

impl Grid {
    /// Widens the columns to hold this row.
    pub fn fit(&mut self, row: &[impl AsRef<str>]) {
        if self.0.len() < row.len() {
            self.0.resize(row.len(), Track::default());
        }
        for (track, cell) in self.0.iter_mut().zip(row) {
            track.width = track.width.max(width(cell.as_ref()).min(WIDEST));
        }
    }

    pub fn line(&self, row: &[impl AsRef<str>]) -> String {
        let mut line = String::with_capacity(128);
        let mut owed = 0;
        for (track, cell) in self.0.iter().zip(row) {
            let cell = cell.as_ref();
            let padding = track.width.saturating_sub(width(cell));
            let before = if track.right { padding } else { 0 };
            owed += before;
            if !cell.is_empty() {
                line.extend(repeat_n(' ', std::mem::take(&mut owed)));
                line.push_str(cell);
            }
            owed += padding - before + 2;
        }
        line
    }

    pub fn write(&self, out: &mut Results, rows: &[Vec<String>]) -> io::Result<()> {
        rows.iter().try_for_each(|row| out.line(&self.line(row)))
    }
}

/// Writes left-aligned rows of escaped cells under a header, leaving out columns that are empty.
pub fn write<const N: usize>(
    out: &mut Results,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows = Vec::from_iter(rows);
    let used: Vec<_> = (0..N)
        .filter(|&at| rows.iter().any(|row| !row[at].is_empty()))
        .collect();
    if used.is_empty() {
        return Ok(());
    }
    let header: Vec<_> = used.iter().map(|&at| header[at]).collect();
    let rows = || (rows.iter()).map(|row| Vec::from_iter(used.iter().map(|&at| &row[at])));
    let mut grid = Grid::default();
    grid.fit(&header);
    rows().for_each(|row| grid.fit(&row));
    out.heading(&grid.line(&header))?;
    rows().try_for_each(|row| out.line(&grid.line(&row)))
}

/// Writes left-aligned rows of escaped cells, as the body of a section.
pub fn write_indented<const N: usize>(out: &mut Results, rows: &[[String; N]]) -> io::Result<()> {
    let mut grid = Grid::default();
    rows.iter().for_each(|row| grid.fit(row));
    rows.iter()
        .try_for_each(|row| out.line(&format!("  {}", grid.line(row))))
}
