//! The bundled recipes on known workloads.

mod counting;
mod everywhere;
mod timing;
mod tracing;

use std::fs;

use probebox_tests::{Output, Running, probebox, write};
use serde_json::Value;

/// A run that is recorded. `tests/run` replays it outside the VM, and compares the output.
struct Recorded {
    running: Running,
    stem: String,
}

/// Starts `probebox run` with these arguments, and waits until it is armed.
#[track_caller]
fn record(name: &str, args: &[&str]) -> Recorded {
    fs::create_dir_all("/outbox").unwrap();
    let stem = format!("/outbox/{name}");
    let options = if args.contains(&"--json") {
        "--json"
    } else {
        ""
    };
    write(format!("{stem}.options"), options);
    let run = probebox(["run", "--record", &format!("{stem}.recording")]).args(args);
    Recorded {
        running: run.spawn().armed(),
        stem,
    }
}

impl Recorded {
    /// Presses Ctrl-C.
    #[track_caller]
    fn stop(self) -> Output {
        keep(&self.stem, self.running.stop())
    }

    /// Waits for the run to end by itself.
    #[track_caller]
    fn wait(self) -> Output {
        keep(&self.stem, self.running.wait().exited(0))
    }
}

fn keep(stem: &str, output: Output) -> Output {
    write(format!("{stem}.stdout"), &output.stdout);
    output
}

/// Each row of a table as the text of some of its cells, joined by spaces.
fn cells(output: &Output, table: &str, columns: &[&str]) -> Vec<String> {
    let text = |cell: &Value| {
        cell.as_str()
            .map_or_else(|| cell.to_string(), str::to_owned)
    };
    let line = |row: &Value| {
        let cells: Vec<_> = columns.iter().map(|column| text(&row[column])).collect();
        cells.join(" ")
    };
    output.rows(table).iter().map(line).collect()
}

fn number(value: &Value) -> u64 {
    value.as_u64().expect("it is a whole number")
}
