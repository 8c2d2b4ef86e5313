//! Work for the VM's kernel that times itself, so that a tool's set-up and its cost per hit come apart.

use std::fs;

use fastrand::Rng;
use probebox_tests::{IDLE_CALLS, read, text, workload};

const RESULT: &str = "/tmp/workload-seconds";

pub struct Workload(String);

impl Workload {
    /// From the words that `tests/README.md` lists.
    pub fn new(words: &str) -> Self {
        Self(format!("timed {RESULT} {words}"))
    }

    /// bpftrace wants a full path.
    pub fn command(&self) -> String {
        format!("{} {}", text(&crate::program("workload")), self.0)
    }

    /// How long the run that has just ended took.
    pub fn seconds(&self) -> f64 {
        let seconds = read(RESULT).parse().expect("it is a number");
        fs::remove_file(RESULT).expect("it was just read");
        seconds
    }

    /// Runs it under no tool, and returns its seconds.
    pub fn alone(&self) -> f64 {
        workload(&self.0);
        self.seconds()
    }
}

/// A function, and a workload that calls it so many times.
pub fn draw_call(random: &mut Rng, calls: u64) -> (String, Workload) {
    let (name, _) = IDLE_CALLS[random.usize(..IDLE_CALLS.len())];
    let workload = Workload::new(&format!("idle {name} {calls}"));
    (format!("__x64_sys_{name}"), workload)
}
