//! Answers a recipe from a recording.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};
use cranelift_entity::PrimaryMap;
use foldhash::{HashMap, HashSet};
use probebox_diagnostic::failed;
use probebox_output::Group;
use probebox_sandbox::protocol::{self as wit, Answer, Lookup};

use super::Recording;
use super::format::{self, Fact, StoredCall};
use super::matching::{self, Recorded};
use crate::Job;
use crate::error::Reply;
use crate::event::batch::{EventBatch, EventHead};
use crate::event::router::Router;
use crate::event::tally::Tally;
use crate::guest::driver::{Driver, spawn_worker};
use crate::ids::{AttachmentId, RequestId};
use crate::mode::{EventSource, Mode, Notice, Step};
use crate::report::{Phase, Report, RunInfo, Stopped, Summary};
use crate::request::spec::ParsedRequest;

/// Of facts that are held at one time, measured as they are stored.
const MAX_FACT_BYTES: usize = 128 << 20;
const MAX_FIELDS: usize = 1024;

/// Gives the job's recipe, which need not be the recorded one, the events of a recording.
pub fn replay(job: &Job, recording: Recording, report: &mut dyn Report) -> Result<Summary> {
    let worker = spawn_worker(job)?;
    let summary = Driver::new(job, worker, &mut Replay::new(recording)?, report).trace();
    report.phase(Phase::Done);
    summary
}

pub(super) struct Replay {
    recording: Recording,
    run: Option<RunInfo>,
    /// The answers to each look-up, in the order that they were given.
    lookups: HashMap<String, VecDeque<Result<String, wit::Error>>>,
    sources: HashMap<u32, Option<wit::Source>>,
    recorded: Vec<Recorded>,
    /// Where in `recorded` each probe that did not fail is.
    numbered: PrimaryMap<RequestId, usize>,
    /// For each recorded attachment: its number of fields, and where its events go.
    widths: Vec<usize>,
    feeds: PrimaryMap<AttachmentId, Feed>,
    /// For each of the recipe's probes: how many sites it has, and the recorded tally behind it.
    probes: PrimaryMap<RequestId, (usize, Option<usize>)>,
    /// The recorded recipe's readings of tallies in this step: which, how many groups, and the groups.
    readings: Vec<(usize, usize, Vec<Group>)>,
    /// What earlier readings held that this recipe did not ask for at the time.
    unread: HashMap<usize, Tally>,
    /// The tallies that are known as of this step.
    current: HashSet<usize>,
    unfinished: Vec<StoredCall>,
    kept_bytes: usize,
    events: EventBatch,
    notices: Vec<Notice>,
    now: u64,
    stopping: Option<Stopped>,
    account: Summary,
}

#[derive(Default)]
struct Feed {
    /// The recipe's attachments, each with the recorded fields that it takes.
    attachments: Vec<(AttachmentId, Vec<usize>)>,
    /// There is one, with the recorded number and fields.
    is_verbatim: bool,
}

impl Replay {
    pub fn new(recording: Recording) -> Result<Self> {
        let mut replay = Self {
            recording,
            run: None,
            lookups: HashMap::default(),
            sources: HashMap::default(),
            recorded: Vec::new(),
            numbered: PrimaryMap::new(),
            widths: Vec::new(),
            feeds: PrimaryMap::new(),
            probes: PrimaryMap::new(),
            readings: Vec::new(),
            unread: HashMap::default(),
            current: HashSet::default(),
            unfinished: Vec::new(),
            kept_bytes: 0,
            events: EventBatch::default(),
            notices: Vec::new(),
            now: 0,
            stopping: None,
            account: Summary::empty(Stopped::Truncated),
        };
        replay.read_facts().map_err(|error| replay.damaged(error))?;
        ensure!(
            replay.run.is_some(),
            "cannot replay {}: it ends before its run began",
            replay.recording.name
        );
        Ok(replay)
    }

    fn damaged(&self, error: anyhow::Error) -> anyhow::Error {
        error.context(format!("the recording {} is damaged", self.recording.name))
    }

    fn not_recorded(&self, what: &str) -> anyhow::Error {
        failed(format!(
            "the recipe asks for something that was not recorded: {} does not hold {what}",
            self.recording.name
        ))
        .help("record a run of this recipe")
        .into()
    }

    /// Reads up to the next step, so that what the coming calls will ask for is known.
    fn read_facts(&mut self) -> Result<()> {
        let mut passing_bytes = self.unread.values().map(Tally::bytes).sum::<usize>() / 4;
        while let Some((fact, size)) = self.recording.reader.fact()? {
            match fact {
                Fact::Lookup { .. }
                | Fact::Source { .. }
                | Fact::Probe { .. }
                | Fact::Tap(_)
                | Fact::Unfinished(_) => self.kept_bytes += size,
                _ => passing_bytes += size,
            }
            ensure!(
                self.kept_bytes + passing_bytes <= MAX_FACT_BYTES,
                "it holds too much beside its events"
            );
            self.learn(fact)?;
        }
        self.readings
            .retain(|(_, count, groups)| groups.len() == *count);
        Ok(())
    }

    fn learn(&mut self, fact: Fact) -> Result<()> {
        let numbered = |request: RequestId| {
            self.numbered
                .get(request)
                .copied()
                .context("a probe is unknown")
        };
        match fact {
            Fact::Arguments(_) => bail!("it begins twice"),
            Fact::BuildIds(_) => {}
            Fact::Run(run) => self.run = Some(run),
            Fact::Lookup { key, answer } => {
                self.lookups
                    .entry(key)
                    .or_default()
                    .push_back(answer.map(|json| json.to_string()));
            }
            Fact::Source { site, source } => _ = self.sources.insert(site, source),
            Fact::Probe { request, failure } => {
                if failure.is_none() {
                    self.numbered.push(self.recorded.len());
                }
                self.recorded.push(Recorded {
                    request,
                    failure,
                    attachments: Vec::new(),
                    taken: false,
                    removed: false,
                });
            }
            Fact::Tap(attachment) => {
                ensure!(
                    attachment.fields.len() <= MAX_FIELDS,
                    "a site has too many values"
                );
                self.widths.push(attachment.fields.len());
                let probe = self.recorded.last_mut().context("a site has no probe")?;
                probe
                    .attachments
                    .push((self.feeds.push(Feed::default()), attachment));
            }
            Fact::Removed { probe } => self.recorded[numbered(probe)?].removed = true,
            Fact::Skip(skip) => self.notices.push(Notice::Skip(skip)),
            Fact::Warning(text) => self.notices.push(Notice::Warning(text)),
            Fact::Reading { probe, groups } => {
                self.readings.push((numbered(probe)?, groups, Vec::new()))
            }
            Fact::Group(group) => self
                .readings
                .last_mut()
                .context("a group has no tally")?
                .2
                .push(group),
            Fact::Unfinished(call) => {
                ensure!(
                    self.feeds.is_valid(call.head.attachment),
                    "a call has no site"
                );
                self.unfinished.push(call);
            }
            Fact::Stopping(stopped) => self.stopping = Some(stopped),
            Fact::Progress(summary) => {
                self.account = Summary {
                    stopped: Stopped::Truncated,
                    ..summary
                }
            }
            Fact::End(summary) => self.account = summary,
        }
        Ok(())
    }

    fn set_readings_aside(&mut self) {
        for (tally, _, groups) in self.readings.drain(..) {
            self.current.insert(tally);
            let unread = self.unread.entry(tally).or_default();
            groups.iter().for_each(|group| unread.merge(group));
        }
    }

    fn feed(&mut self, router: &mut Router) {
        let passes = |attachment: AttachmentId| {
            self.feeds[attachment].is_verbatim && router.streams_all(attachment)
        };
        if self.events.attachments().all(passes) {
            router.hits += self.events.len() as u64;
            return std::mem::swap(&mut router.batch, &mut self.events);
        }
        for row in self.events.rows() {
            for &(attachment, ref sources) in &self.feeds[row.head().attachment].attachments {
                router.batch.begin(
                    EventHead {
                        attachment,
                        ..row.head()
                    },
                    row.comm(),
                );
                for &source in sources {
                    router.batch.push(row.datum(source));
                }
                router.hits += u64::from(router.route(1));
            }
        }
    }

    fn read_step(&mut self) -> Result<Step> {
        self.events.clear();
        let reader = &mut self.recording.reader;
        if let Some(now) = reader.step(&self.widths, &mut self.events)? {
            self.now = now;
            self.current.clear();
            self.read_facts()?;
            return Ok(Step {
                now,
                stopped: self.stopping,
            });
        }
        self.now = self.now.max(reader.time_ns);
        Ok(Step {
            now: self.now,
            stopped: Some(self.account.stopped),
        })
    }
}

impl Mode for Replay {
    fn launch_unix_ns(&self) -> u64 {
        self.run.as_ref().map_or(0, |run| run.launch_unix_ns)
    }

    fn lookup(&mut self, lookup: &Lookup) -> Result<Answer> {
        if let Lookup::Sources(sites) = lookup
            && let Some(sources) = sites
                .iter()
                .map(|site| self.sources.get(site).cloned())
                .collect()
        {
            return Ok(Answer::Sources(sources));
        }
        let key = format::key(lookup);
        let answer = self
            .lookups
            .get_mut(&key)
            .and_then(|answers| match answers.len() {
                1 => answers.front().cloned(),
                _ => answers.pop_front(),
            });
        let answer = answer.ok_or_else(|| self.not_recorded(&key))?;
        format::load_answer(lookup, answer).map_err(|error| self.damaged(error))
    }

    fn attach(&mut self, spec: &ParsedRequest, router: &mut Router) -> Reply<()> {
        let index =
            matching::find(&self.recorded, spec).map_err(|lack| self.not_recorded(&lack))?;
        let recorded = &mut self.recorded[index];
        recorded.taken = true;
        if let Some(failure) = &recorded.failure {
            return Ok(Err(failure.clone()));
        }
        let wanted: HashSet<u32> = spec.request.sites.iter().copied().collect();
        let mut attachments = Vec::new();
        for (number, stored) in recorded
            .attachments
            .iter()
            .filter(|(_, attachment)| wanted.contains(&attachment.site.0))
        {
            let (attachment, sources) = matching::project(stored, spec, router.next_request());
            let id = AttachmentId(router.next_attachment().0 + attachments.len() as u32);
            let feed = &mut self.feeds[*number];
            feed.is_verbatim = feed.attachments.is_empty()
                && id == *number
                && sources.iter().copied().eq(0..stored.fields.len());
            feed.attachments.push((id, sources));
            attachments.push(attachment);
        }
        self.probes.push((
            attachments.len(),
            recorded.request.keys.is_some().then_some(index),
        ));
        router.add(spec, attachments);
        Ok(Ok(()))
    }

    fn remove(&mut self, request: RequestId, _: &mut Router) -> Result<()> {
        self.probes[request].0 = 0;
        Ok(())
    }

    fn gained(&mut self, request: RequestId, router: &mut Router) -> Result<Vec<Group>> {
        let Some(tally) = self.probes[request].1 else {
            return Ok(router.take_fresh(request));
        };
        let mut groups = self.unread.remove(&tally).unwrap_or_default().groups();
        if let Some(next) = self.readings.iter().position(|reading| reading.0 == tally) {
            groups.extend(self.readings.remove(next).2);
            self.current.insert(tally);
        }
        let at_cut =
            self.account.stopped == Stopped::Truncated && !self.recording.reader.has_more()?;
        if !self.current.contains(&tally) && !at_cut {
            return Err(
                self.not_recorded("that tally at this time, only at the times when it was read")
            );
        }
        Ok(groups)
    }

    /// As in a run, the first question settles every request.
    fn find_unfinished(&mut self, _: RequestId, router: &mut Router) -> Result<()> {
        for call in self.unfinished.drain(..) {
            for &(attachment, ref sources) in &self.feeds[call.head.attachment].attachments {
                let data = sources.iter().map(|&at| call.datum(at));
                (router.batch).add(
                    EventHead {
                        attachment,
                        ..call.head
                    },
                    &call.comm,
                    data,
                );
                router.keep_unfinished();
            }
        }
        Ok(())
    }

    fn notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }
}

impl EventSource for Replay {
    fn begin(&mut self, _: &mut Router, _: &mut dyn Report) -> Result<RunInfo> {
        self.run.take().context("the run has begun already")
    }

    fn commit(&mut self, _: &mut Router) -> Result<()> {
        Ok(())
    }

    fn armed(&self) -> usize {
        self.probes.values().map(|(sites, _)| sites).sum()
    }

    fn step(&mut self, _: u64, router: &mut Router) -> Result<Step> {
        self.set_readings_aside();
        let step = self.read_step().map_err(|error| self.damaged(error))?;
        self.feed(router);
        Ok(step)
    }

    fn halt(&mut self) {
        self.set_readings_aside();
    }

    fn account(&mut self, stopped: Stopped, router: &mut Router) -> Result<Summary> {
        let whole = self.account.stopped != Stopped::Truncated;
        if !whole && !self.recording.reader.has_more()? {
            self.notices.push(Notice::Warning(format!(
                "the recording {} is cut short: this is its run up to {:.3} s",
                self.recording.name,
                self.now as f64 / 1e9
            )));
        }
        let hits = if whole {
            self.account.hits
        } else {
            self.account.hits.max(router.hits)
        };
        Ok(Summary {
            stopped,
            hits,
            ..self.account.clone()
        })
    }
}
