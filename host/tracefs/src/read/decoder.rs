//! From records to hits: which probe fired, in which task, and whether that task is wanted.

use cranelift_entity::SecondaryMap;
use foldhash::{HashMap, HashSet};
use probebox_probe::{Firing, HitBatch, Place, Probe, ProbeId, Scope};

use crate::WORD;
use crate::fs::format::{RecordField, integer};
use crate::mechanism::filter_functions::SITE_REACH;
use crate::read::buffer::Record;
use crate::read::clock::Clock;
use crate::read::layout::RecordLayout;
use crate::read::merge::{BufferKind, Moment};
use crate::read::page::CpuContext;
use crate::tasks::table::Tasks;

/// How one event's records name their probes.
pub(crate) enum Demux {
    /// A field holds the probe's id.
    Numbered(RecordField),
    /// A field holds an address just inside one of these functions, which are sorted.
    ByAddress(RecordField, Vec<(u64, ProbeId)>),
    /// Each record belongs to all of them.
    Shared(Vec<ProbeId>),
}

/// What to do with one probe's records.
#[derive(Clone)]
pub(crate) struct Decoding {
    /// Unset if its hits are only counted.
    pub layout: Option<RecordLayout>,
    /// Where its fetches begin in a record.
    pub start: usize,
    pub reads: usize,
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

impl Decoding {
    pub fn new(probe: &Probe, layout: RecordLayout, start: usize, since: u64) -> Self {
        Self {
            layout: Some(layout).filter(|_| !probe.only_counts()),
            start,
            reads: probe.reads.len(),
            stack: probe.stack,
            is_unfiltered: false,
            is_return: probe.ends_call(),
            is_call: probe.counts_as_call(),
            may_trap: probe.function.is_none() && probe.place.is_in_kernel_code(),
            in_program: matches!(probe.place, Place::File { .. }),
            during: since..u64::MAX,
        }
    }
}

/// Where a stack's record keeps its depth and its first frame.
#[derive(Clone, Copy)]
pub(crate) struct StackFormat {
    pub depth: RecordField,
    pub frames_at: usize,
}

#[derive(Default)]
pub(crate) struct HitDecoder {
    pub demux: HashMap<u16, Demux>,
    /// The events of which some probe needs each record.
    pub ordered: HashSet<u16>,
    /// Unset for a probe that was refused or that writes no records.
    pub probes: SecondaryMap<ProbeId, Option<Decoding>>,
    /// How many of each probe's records passed.
    pub seen: SecondaryMap<ProbeId, u64>,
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
    pub clock: Clock,
}

impl HitDecoder {
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            ..Self::default()
        }
    }

    /// Returns how many hits it added to the batch.
    #[inline]
    pub fn take(
        &mut self,
        kind: BufferKind,
        cpu: u32,
        record: &Record,
        moment: &Moment,
        batch: &mut HitBatch,
    ) -> usize {
        if kind == BufferKind::Tasks {
            (self.tasks.as_mut()).and_then(|tasks| tasks.apply(record, moment.task_gap));
            return 0;
        }
        let count = u64::from(record.count);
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
            let in_task = CpuContext::of(record.common.flags, true) == CpuContext::Task;
            *records += count * u64::from(!in_task || self.own.binary_search(&tid).is_err());
        }
        let (pid, comm, is_inside) = match &mut self.tasks {
            None => (tid, "", Some(true)),
            Some(_) if tid == 0 => {
                let name = self.idle_names.entry(cpu);
                let name = name.or_insert_with(|| format!("swapper/{cpu}"));
                (0, name.as_str(), Some(self.scope == Scope::Everything))
            }
            Some(tasks) => tasks.identify(tid, record.time, moment.task_gap),
        };
        let is_own = self.own.binary_search(&pid).is_ok();
        let mut delivered = 0;
        for &probe in probes {
            let Some(decoding) = &self.probes[probe] else {
                continue;
            };
            let is_inside = if decoding.is_return {
                Some(true)
            } else {
                is_inside
            };
            if is_inside == Some(false) {
                continue;
            }
            let context = match decoding.in_program {
                true => CpuContext::Task,
                false => CpuContext::of(record.common.flags, decoding.may_trap),
            };
            if (is_own && context == CpuContext::Task) || !decoding.during.contains(&record.time) {
                continue;
            }
            // Where the kernel has applied the scope, its word will do.
            if is_inside.is_none()
                && (decoding.is_unfiltered || matches!(self.scope, Scope::Cgroup(_)))
            {
                self.doubtful += count * u64::from(decoding.is_call);
                continue;
            }
            self.seen[probe] += count;
            let Some(layout) = &decoding.layout else {
                continue;
            };
            let firing = Firing {
                probe,
                count: record.count,
                time_ns: self.clock.ours(moment.time),
                stamp_ns: self.clock.ours(record.time),
                gaps: self.clock.our_gaps(moment.gaps),
                cpu,
                pid,
                tid,
            };
            let format = self.stack_format.filter(|_| decoding.stack);
            batch.push(
                firing,
                comm,
                format.into_iter().flat_map(|it| it.frames(record.stack)),
                layout.user_stack(record.bytes, decoding.start),
                (0..decoding.reads)
                    .map(|read| layout.value(record.bytes, decoding.start, read, comm)),
            );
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
