//! Starting probebox and other programs.

use std::env;
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::{Output, Running, vm};

/// A command that has not started yet.
#[must_use]
pub struct Cmd(Command);

/// The probebox that was built with these tests.
#[track_caller]
pub fn probebox(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cmd {
    if vm::inside() {
        return command("probebox", args);
    }
    let tests = env::current_exe().expect("the test knows its path");
    let built = tests.ancestors().nth(2).expect("tests are in deps/");
    let binary = built.join("probebox");
    assert!(binary.exists(), "probebox is not built; use tests/run");

    let probebox = command(binary, args);
    let has = |words: &[&str]| {
        probebox
            .0
            .get_args()
            .any(|arg| words.iter().any(|word| arg == *word))
    };
    assert!(
        !has(&["run", "add", "del", "clean"]) || has(&["--help", "-h", "help"]),
        "{:?} could change this machine's kernel; move the test to tests/vm",
        probebox.0
    );
    probebox.env("XDG_CACHE_HOME", built.join("test-cache"))
}

pub fn command(
    program: impl AsRef<OsStr>,
    args: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Cmd {
    let mut command = Command::new(program);
    command.args(args);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Cmd(command)
}

/// Runs a bash script that must succeed, and returns its standard output.
#[track_caller]
pub fn sh(script: &str) -> String {
    command("bash", ["-e", "-o", "pipefail", "-c", script])
        .succeeds()
        .stdout
}

/// Runs the workload program to its end, as in `workload("reads 100 7")`.
#[track_caller]
pub fn workload(args: &str) -> Output {
    command("workload", args.split(' ')).succeeds()
}

impl Cmd {
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.0.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.0.current_dir(folder);
        self
    }

    pub fn stdin(mut self, source: impl Into<Stdio>) -> Self {
        self.0.stdin(source);
        self
    }

    /// Sends standard output there instead of collecting it.
    pub fn stdout(mut self, sink: impl Into<Stdio>) -> Self {
        self.0.stdout(sink);
        self
    }

    /// Runs it as [`vm::USER`], who has no privileges.
    pub fn unprivileged(mut self) -> Self {
        self.0.uid(vm::USER).gid(vm::USER);
        self.env("HOME", vm::user_home())
    }

    /// As a shell would take it, for a [`crate::Terminal`]. Its words must not hold `$`.
    pub fn shell_line(&self) -> String {
        format!("{:?}", self.0)
    }

    /// Starts it in the background, as the leader of a process group.
    #[track_caller]
    pub fn spawn(mut self) -> Running {
        self.0.process_group(0);
        Running::start(self.0)
    }

    /// Runs it to its end, whatever its status.
    #[track_caller]
    pub fn output(self) -> Output {
        self.spawn().wait()
    }

    #[track_caller]
    pub fn succeeds(self) -> Output {
        self.output().exited(0)
    }

    /// Runs it, and checks its exit status and that standard error holds each of `words`.
    #[track_caller]
    pub fn fails(self, status: i32, words: &[&str]) -> Output {
        self.output().exited(status).said(words)
    }
}
