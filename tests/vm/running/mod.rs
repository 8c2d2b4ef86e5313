//! Runs on a live kernel: exact counts, scopes, mechanisms and what is left afterwards.

pub mod accounting;
pub mod leftovers;
pub mod mechanisms;
mod tasks;

use std::fs::File;

use probebox_tests::{Cmd, Output, Running, command, probebox};
use serde_json::Value;
use tempfile::NamedTempFile;

const GETSID: &str = "__x64_sys_getsid";

/// `probebox run --json`, with these words after it.
pub fn run(words: &str) -> Cmd {
    probebox(["run", "--json"]).args(words.split(' '))
}

pub fn number(value: &Value) -> u64 {
    value
        .as_u64()
        .unwrap_or_else(|| panic!("{value} is not a number"))
}

/// The summary's `hits`, `lost` and `missed`.
pub fn account(output: &Output) -> [u64; 3] {
    let summary = output.summary();
    ["hits", "lost", "missed"].map(|field| number(&summary[field]))
}

/// Holds shell scripts back until it is opened.
pub struct Gate {
    file: NamedTempFile,
}

impl Gate {
    pub fn closed() -> Self {
        let file = NamedTempFile::new().unwrap();
        file.as_file().lock().unwrap();
        Self { file }
    }

    /// A script that waits here, and then runs `script`.
    pub fn before(&self, script: &str) -> String {
        format!("flock -s 3 3<{}; {script}", self.file.path().display())
    }

    /// Starts a shell that waits here.
    pub fn spawn(&self, script: &str) -> Running {
        command("sh", ["-c", &self.before(script)]).spawn()
    }

    pub fn reopen(&self) -> File {
        self.file.reopen().unwrap()
    }

    pub fn open(&self) {
        self.file.as_file().unlock().unwrap();
    }
}
