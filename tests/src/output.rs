//! What a finished program printed, and probebox's JSON Lines in it.

use std::collections::BTreeMap;
use std::fmt;
use std::process::ExitStatus;

use serde_json::Value;

/// Its `Display` is meant for assertion messages.
pub struct Output {
    pub(crate) command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Checks the exit status, and that nothing panicked.
    #[track_caller]
    pub fn exited(self, status: i32) -> Self {
        assert!(
            self.status.code() == Some(status),
            "expected status {status}: {self}"
        );
        let panic = |line: &str| line.contains("panicked at") && !line.starts_with("recipe: ");
        assert!(!self.stderr.lines().any(panic), "a panic: {self}");
        self
    }

    /// Checks that standard error holds each of `words`.
    #[track_caller]
    pub fn said(self, words: &[&str]) -> Self {
        for word in words {
            assert!(
                self.stderr.contains(word),
                "expected {word:?} on stderr: {self}"
            );
        }
        self
    }

    /// The objects of one `type`. Every line of standard output must be JSON.
    #[track_caller]
    pub fn json(&self, kind: &str) -> Vec<Value> {
        let objects = self.stdout.lines().map(|line| {
            serde_json::from_str::<Value>(line)
                .unwrap_or_else(|error| panic!("{line:?} is not JSON ({error}): {self}"))
        });
        objects.filter(|object| object["type"] == kind).collect()
    }

    /// The closing account, which must be the last line.
    #[track_caller]
    pub fn summary(&self) -> Value {
        let last = self.stdout.lines().next_back().unwrap_or_default();
        let summary: Value = serde_json::from_str(last).unwrap_or_default();
        assert!(
            summary["type"] == "summary",
            "the last line is no summary: {self}"
        );
        summary
    }

    /// The `values` of each row of one table.
    #[track_caller]
    pub fn rows(&self, table: &str) -> Vec<Value> {
        let rows = self
            .json("row")
            .into_iter()
            .filter(|row| row["table"] == table);
        rows.map(|mut row| row["values"].take()).collect()
    }

    /// Each function's last count in the table `calls`.
    #[track_caller]
    pub fn counts(&self) -> BTreeMap<String, u64> {
        let entry =
            |row: &Value| Some((row["function"].as_str()?.to_owned(), row["count"].as_u64()?));
        let entries: Option<_> = self.rows("calls").iter().map(entry).collect();
        entries.unwrap_or_else(|| panic!("a row lacks `function` or `count`: {self}"))
    }

    /// One function's count in the table `calls`; 0 if it has no row.
    #[track_caller]
    pub fn count(&self, function: &str) -> u64 {
        self.counts().get(function).copied().unwrap_or(0)
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 40;
        writeln!(f, "{} ({})", self.command, self.status)?;
        for (name, stream) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let lines = stream.lines().count();
            writeln!(
                f,
                "--- {name}, the last {} of {lines} lines",
                lines.min(SHOWN)
            )?;
            for line in stream.lines().skip(lines.saturating_sub(SHOWN)) {
                writeln!(f, "{line}")?;
            }
        }
        Ok(())
    }
}
