//! How long the worker may keep the supervisor waiting.

use std::io;
use std::time::Duration;

use crate::limits::Limit;

/// A worker that is stalled, or starved by a busy machine, is waited for this many times longer.
const IDLE_FACTOR: u32 = 10;

/// Runs out when the supervisor has waited for the time, and the worker has computed for it.
pub struct Allowance {
    clock: libc::clockid_t,
    time: Duration,
    limit: Limit,
    waited: Duration,
    computed_before: Duration,
}

impl Allowance {
    pub fn new(worker: u32) -> io::Result<Self> {
        let mut clock = 0;
        // SAFETY: the pointer is to a live local.
        match unsafe { libc::clock_getcpuclockid(worker.cast_signed(), &mut clock) } {
            0 => Ok(Self {
                clock,
                time: Duration::ZERO,
                limit: Limit::CompileTime,
                waited: Duration::ZERO,
                computed_before: Duration::ZERO,
            }),
            error => Err(io::Error::from_raw_os_error(error)),
        }
    }

    pub fn renew(&mut self, time: Duration, limit: Limit) {
        (self.time, self.limit, self.waited) = (time, limit, Duration::ZERO);
        self.computed_before = self.computed();
    }

    pub fn spend(&mut self, waited: Duration) {
        self.waited += waited;
    }

    pub fn check(&self) -> Result<(), Limit> {
        let is_spent = self.waited >= self.time
            && (self.waited / IDLE_FACTOR >= self.time
                || self.computed().saturating_sub(self.computed_before) >= self.time);
        if is_spent { Err(self.limit) } else { Ok(()) }
    }

    /// The worker's processor time, or zero once it is gone.
    fn computed(&self) -> Duration {
        let mut time = libc::timespec::default();
        // SAFETY: the pointer is to a live local.
        unsafe { libc::clock_gettime(self.clock, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_worker_that_gets_no_processor_is_waited_for_longer_but_not_for_ever() {
        let mut idle = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let time = Duration::from_secs(5);
        let mut allowance = Allowance::new(idle.id()).unwrap();
        allowance.renew(time, Limit::CallTime);
        allowance.spend(time * (IDLE_FACTOR - 1));
        assert_eq!(allowance.check(), Ok(()));
        allowance.spend(time);
        assert_eq!(allowance.check(), Err(Limit::CallTime));
        idle.wait().unwrap();
    }

    #[test]
    fn computing_counts_only_if_the_supervisor_has_waited_as_long() {
        let time = Duration::from_millis(10);
        let mut allowance = Allowance::new(std::process::id()).unwrap();
        allowance.renew(time, Limit::CallTime);
        while allowance.computed() < allowance.computed_before + time {}
        assert_eq!(allowance.check(), Ok(()));
        allowance.spend(time);
        assert_eq!(allowance.check(), Err(Limit::CallTime));
    }
}
