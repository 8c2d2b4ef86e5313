//! Uprobes: breakpoints in a program's file, which are armed as kprobes are.

use anyhow::Result;
use probebox_probe::Probe;

use super::armed::ProfileRow;
use super::arming::Prepared;
use crate::define::filter;
use crate::define::user_fetches::UserFetches;
use crate::fs::names::WhyNot;
use crate::read::layout::RecordLayout;

/// Uprobes are quick each, and the kernel waits for every CPU once for their event.
pub(super) const UPROBES_PER_EVENT: usize = 256;

impl Prepared {
    pub(super) fn in_program(index: usize, probe: &Probe) -> Result<Self, WhyNot> {
        let fetches = UserFetches::new(probe)?;
        Ok(Self {
            index,
            arguments: fetches.arguments().collect(),
            filter: filter::text(probe, &|read| fetches.field(read)),
            layout: RecordLayout::Copied(fetches),
        })
    }
}

/// `PATH EVENT HITS`. A uprobe's handler may sleep, so it misses none.
pub(super) fn uprobe_row(line: &str) -> Option<ProfileRow<'_>> {
    let mut columns = line.split_whitespace().skip(1);
    Some((columns.next()?, (columns.next()?.parse().ok()?, 0)))
}
