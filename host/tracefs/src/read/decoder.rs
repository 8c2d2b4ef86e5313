//! From records to hits: which probe fired, in which task, and whether that task is wanted.

use foldhash::HashMap;

use crate::WORD;
use crate::fs::format::{EventField, integer};
use crate::mechanism::filter_functions::SITE_REACH;
use crate::read::buffer::Record;
use crate::read::hit::{Context, Hit, RecordLayout};
use crate::read::merge::Gaps;
use crate::tasks::scope::Scope;
use crate::tasks::table::Tasks;
use probebox_probe::ProbeId;

/// How one event's records name their probes.
pub(crate) enum Demux {
    /// A field holds the probe's id.
    Numbered(EventField),
    /// A field holds an address just inside one of these functions, which are sorted.
    ByAddress(EventField, Vec<(u64, ProbeId)>),
    /// Each record belongs to all of them.
    Shared(Vec<ProbeId>),
}

/// What to do with one probe's records.
pub(crate) struct Decoding {
    /// Unset if its hits are only counted.
    pub layout: Option<RecordLayout>,
    /// Where its fetches begin in a record.
    pub start: usize,
    pub stack: bool,
    pub may_trap: bool,
    /// The kernel records it for every task, whatever the scope.
    pub is_unfiltered: bool,
    /// Of a paired call, which is wanted or not by its entry.
    pub is_return: bool,
    pub is_call: bool,
    /// A uprobe fires only in its task, and some kernels set every flag in its records.
    pub in_program: bool,
    /// Records from other times were written for another probe of the same event.
    pub during: std::ops::Range<u64>,
}

/// Where a stack's record keeps its depth and its first frame.
#[derive(Clone, Copy)]
pub(crate) struct StackFormat {
    pub depth: EventField,
    pub frames_at: usize,
}

pub(crate) struct Decoder {
    pub demux: HashMap<u16, Demux>,
    /// By probe; unset for one that was refused or that writes no records.
    pub targets: Vec<Option<Decoding>>,
    /// By probe, how many of its records passed.
    pub seen: Vec<u64>,
    /// Unset until some probe needs to know its tasks.
    pub tasks: Option<Tasks>,
    pub stack_format: Option<StackFormat>,
    /// Our own threads, sorted.
    pub own: Vec<u32>,
    /// By event, how many records there were of those whose twins write records too. Our own are
    /// left out, as they are there.
    pub twinned: HashMap<u16, u64>,
    /// Hits of tasks that may or may not have been in the scope.
    pub doubtful: u64,
    scope: Scope,
    /// The idle tasks all have the id 0, and a name for each CPU.
    idle_names: HashMap<u32, String>,
    frames: Vec<u64>,
}

impl Decoder {
    pub fn new(scope: Scope) -> Self {
        Self {
            demux: HashMap::default(),
            targets: Vec::new(),
            seen: Vec::new(),
            tasks: None,
            stack_format: None,
            own: Vec::new(),
            twinned: HashMap::default(),
            doubtful: 0,
            scope,
            idle_names: HashMap::default(),
            frames: Vec::new(),
        }
    }

    /// Returns how many hits it passed to `each`.
    #[inline]
    pub fn hits(
        &mut self,
        cpu: u32,
        record: &Record,
        gaps: Gaps,
        each: &mut impl FnMut(&Hit),
    ) -> usize {
        let mut one = [ProbeId(0)];
        let Some(probes) = self
            .demux
            .get(&record.common.event)
            .and_then(|demux| demux.of(record.bytes, &mut one))
        else {
            return 0;
        };
        let tid = record.common.tid;
        if let Some(records) = self.twinned.get_mut(&record.common.event) {
            let in_task = Context::of(record.common.flags, true) == Context::Task;
            *records += u64::from(!in_task || self.own.binary_search(&tid).is_err());
        }
        let (pid, comm, is_inside) = match &mut self.tasks {
            None => (tid, "", Some(true)),
            Some(_) if tid == 0 => {
                let name = self.idle_names.entry(cpu);
                let name = name.or_insert_with(|| format!("swapper/{cpu}"));
                (0, name.as_str(), Some(self.scope == Scope::Everything))
            }
            Some(tasks) => tasks.identify(tid, record.time, gaps.tasks),
        };
        let is_own = self.own.binary_search(&pid).is_ok();
        let mut delivered = 0;
        for &probe in probes {
            let Some(Some(target)) = self.targets.get(probe.index()) else {
                continue;
            };
            let is_inside = if target.is_return {
                Some(true)
            } else {
                is_inside
            };
            if is_inside == Some(false) {
                continue;
            }
            let context = match target.in_program {
                true => Context::Task,
                false => Context::of(record.common.flags, target.may_trap),
            };
            if (is_own && context == Context::Task) || !target.during.contains(&record.time) {
                continue;
            }
            // Where the kernel has applied the scope, its word will do.
            if is_inside.is_none()
                && (target.is_unfiltered || matches!(self.scope, Scope::Cgroup(_)))
            {
                self.doubtful += u64::from(target.is_call);
                continue;
            }
            self.seen[probe.index()] += 1;
            let Some(layout) = &target.layout else {
                continue;
            };
            self.frames.clear();
            if let Some(format) = self.stack_format.filter(|_| target.stack) {
                self.frames.extend(format.frames(record.stack));
            }
            each(&Hit {
                probe,
                time_ns: record.ordered_time,
                stamp_ns: record.time,
                gaps,
                cpu,
                pid,
                tid,
                comm,
                context,
                stack: &self.frames,
                record: record.bytes,
                start: target.start,
                layout,
            });
            delivered += 1;
        }
        delivered
    }
}

impl Demux {
    fn of<'a>(&'a self, record: &[u8], one: &'a mut [ProbeId; 1]) -> Option<&'a [ProbeId]> {
        one[0] = match self {
            Self::Shared(probes) => return Some(probes),
            Self::Numbered(field) => ProbeId(field.integer(record)? as u32),
            Self::ByAddress(field, functions) => function_at(functions, field.integer(record)?)?,
        };
        Some(one)
    }
}

/// Which of the sorted `functions` has its ftrace site at `address`.
pub(crate) fn function_at(functions: &[(u64, ProbeId)], address: u64) -> Option<ProbeId> {
    let after = functions.partition_point(|&(start, _)| start <= address);
    let &(start, probe) = functions[..after].last()?;
    (address - start < SITE_REACH).then_some(probe)
}

impl StackFormat {
    fn frames(self, record: &[u8]) -> impl Iterator<Item = u64> {
        let depth = self.depth.integer(record).unwrap_or(0) as usize;
        let words = record
            .get(self.frames_at..)
            .unwrap_or_default()
            .chunks_exact(WORD);
        words.take(depth).filter_map(integer)
    }
}
