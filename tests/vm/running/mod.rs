//! Runs on a live kernel: exact counts, scopes, mechanisms and what is left afterwards.

mod accounting;
mod leftovers;
mod mechanisms;
mod tasks;

use std::fs::File;

use probebox_tests::{Cmd, Output, Running, command, probebox};
use serde_json::Value;
use tempfile::NamedTempFile;

const GETSID: &str = "__x64_sys_getsid";

/// `probebox run --json`, with these words after it.
fn run(words: &str) -> Cmd {
    probebox(["run", "--json"]).args(words.split(' '))
}

fn number(value: &Value) -> u64 {
    value
        .as_u64()
        .unwrap_or_else(|| panic!("{value} is not a number"))
}

/// The summary's `hits`, `lost` and `missed`.
fn account(output: &Output) -> [u64; 3] {
    let summary = output.summary();
    ["hits", "lost", "missed"].map(|field| number(&summary[field]))
}

/// Holds shell scripts back until it is opened.
struct Gate {
    file: NamedTempFile,
}

impl Gate {
    fn closed() -> Self {
        let file = NamedTempFile::new().unwrap();
        file.as_file().lock().unwrap();
        Self { file }
    }

    /// A script that waits here, and then runs `script`.
    fn before(&self, script: &str) -> String {
        format!("flock -s 3 3<{}; {script}", self.file.path().display())
    }

    /// Starts a shell that waits here.
    fn spawn(&self, script: &str) -> Running {
        command("sh", ["-c", &self.before(script)]).spawn()
    }

    fn reopen(&self) -> File {
        self.file.reopen().unwrap()
    }

    fn open(&self) {
        self.file.as_file().unlock().unwrap();
    }
}
