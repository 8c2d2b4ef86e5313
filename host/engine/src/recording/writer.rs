//! Writes a recording as the run goes.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use foldhash::HashSet;
use probebox_debuginfo::Target;
use probebox_diagnostic::failed;
use probebox_output::Group;
use probebox_sandbox::protocol::{Answer, Lookup};
use serde::Serialize;

use super::format::{self, Fact, Piece, StoredCall};
use super::frames;
use crate::Job;
use crate::error::Reply;
use crate::event::router::Router;
use crate::ids::{AttachmentId, RequestId};
use crate::mode::{EventSource, Mode, Notice, Step};
use crate::report::{Report, RunInfo, Stopped, Summary};
use crate::request::spec::ParsedRequest;

const FRAME_BYTES: usize = 256 << 10;
const PROGRESS_NS: u64 = 1_000_000_000;

/// Passes everything on to `inner`, and keeps what the recipe gets to see.
pub(crate) struct Writer<'a, S> {
    inner: &'a mut S,
    target: &'a Target,
    log: Log,
    asked: HashSet<Lookup>,
    last_event_ns: u64,
    progress_due: u64,
}

struct Log {
    path: PathBuf,
    file: File,
    frame: Vec<u8>,
    /// The run has begun, so the file is worth keeping.
    keep: bool,
    /// The run goes on without its recording, and says so at the end.
    failure: Option<io::Error>,
}

impl Log {
    fn put(&mut self, item: &impl Serialize) {
        postcard::to_io(item, &mut self.frame).expect("a vector takes any bytes");
    }

    /// A frame ends only between pieces.
    fn piece(&mut self, piece: &Piece<'_>) {
        if self.frame.len() >= FRAME_BYTES {
            self.flush();
        }
        self.put(piece);
    }

    fn fact(&mut self, fact: &Fact) {
        self.piece(&Piece::Fact(
            &serde_json::to_vec(fact).expect("every fact has a JSON form"),
        ));
    }

    fn flush(&mut self) {
        if self.failure.is_none() && !self.frame.is_empty() {
            self.failure = frames::write_frame(&mut self.file, &self.frame).err();
        }
        self.frame.clear();
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.flush();
        if !self.keep {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl<'a, S: EventSource> Writer<'a, S> {
    pub fn create(
        path: &Path,
        owner: Option<(u32, u32)>,
        job: &Job,
        target: &'a Target,
        inner: &'a mut S,
    ) -> Result<Self> {
        let name = path.display();
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path);
        let file = file.map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => {
                anyhow!(
                    failed(format!("{name} exists already"))
                        .help("remove it, or record to another name")
                )
            }
            _ => anyhow!("cannot create {name}: {error}"),
        })?;
        let mut log = Log {
            path: path.into(),
            file,
            frame: Vec::new(),
            keep: false,
            failure: None,
        };
        if let Some((uid, gid)) = owner {
            // So that a replay needs no root. A file system without owners leaves it as it is.
            let _ = fchown(&log.file, Some(uid), Some(gid));
        }
        frames::write_header(&mut log.file).with_context(|| format!("cannot write {name}"))?;
        log.fact(&Fact::Arguments(job.args.clone()));
        job.recipe
            .bytes
            .chunks(FRAME_BYTES)
            .for_each(|chunk| log.piece(&Piece::Recipe(chunk)));
        Ok(Self {
            inner,
            target,
            log,
            asked: HashSet::default(),
            last_event_ns: 0,
            progress_due: 0,
        })
    }

    pub fn close(mut self) -> Result<()> {
        self.log.flush();
        let written = self
            .log
            .failure
            .take()
            .map_or_else(|| self.log.file.sync_all(), Err);
        written.with_context(|| format!("the recording {} is cut short", self.log.path.display()))
    }
}

impl<S: EventSource> Mode for Writer<'_, S> {
    fn lookup(&mut self, lookup: &Lookup) -> Result<Answer> {
        let answer = self.inner.lookup(lookup)?;
        // A search that failed may succeed later, when its module has been loaded.
        if matches!(answer, Answer::Failed(_)) || self.asked.insert(lookup.clone()) {
            format::store_lookup(lookup, &answer)
                .iter()
                .for_each(|fact| self.log.fact(fact));
        }
        Ok(answer)
    }

    fn attach(&mut self, spec: &ParsedRequest, router: &mut Router) -> Reply<()> {
        let first = router.next_attachment();
        let outcome = self.inner.attach(spec, router)?;
        self.log.fact(&Fact::Probe {
            request: spec.into(),
            failure: outcome.clone().err(),
        });
        for id in (first.0..router.next_attachment().0).map(AttachmentId) {
            self.log.fact(&Fact::Tap(router.attachment(id).clone()));
        }
        Ok(outcome)
    }

    fn remove(&mut self, request: RequestId, router: &mut Router) -> Result<()> {
        self.log.fact(&Fact::Removed { probe: request });
        self.inner.remove(request, router)
    }

    fn gained(&mut self, request: RequestId, router: &mut Router) -> Result<Vec<Group>> {
        let groups = self.inner.gained(request, router)?;
        // The count lets a replay know a reading that the cut went through.
        self.log.fact(&Fact::Reading {
            probe: request,
            groups: groups.len(),
        });
        groups
            .iter()
            .for_each(|group| self.log.fact(&Fact::Group(group.clone())));
        Ok(groups)
    }

    fn find_unfinished(&mut self, request: RequestId, router: &mut Router) -> Result<()> {
        self.inner.find_unfinished(request, router)?;
        for call in router.unfinished(request).rows() {
            self.log.fact(&Fact::Unfinished(StoredCall::new(call)));
        }
        Ok(())
    }

    fn notices(&mut self) -> Vec<Notice> {
        let notices = self.inner.notices();
        for notice in &notices {
            self.log.fact(&match notice {
                Notice::Site(..) => continue,
                Notice::Warning(text) => Fact::Warning(text.clone()),
                Notice::Skip(skip) => Fact::Skip(skip.clone()),
            });
        }
        // This ends each step, so a crash loses no more than one.
        self.log.flush();
        notices
    }
}

impl<S: EventSource> EventSource for Writer<'_, S> {
    fn begin(&mut self, router: &mut Router, report: &mut dyn Report) -> Result<RunInfo> {
        let run = self.inner.begin(router, report)?;
        self.log.keep = true;
        self.log.fact(&Fact::BuildIds(
            self.target.build_ids().into_iter().collect(),
        ));
        self.log.fact(&Fact::Run(run.clone()));
        Ok(run)
    }

    fn commit(&mut self, router: &mut Router) -> Result<()> {
        self.inner.commit(router)
    }

    fn armed(&self) -> usize {
        self.inner.armed()
    }

    fn step(&mut self, until: u64, router: &mut Router) -> Result<Step> {
        let step = self.inner.step(until, router)?;
        for row in router.batch.rows() {
            let head = row.head();
            let after_ns = head
                .time_ns
                .wrapping_sub(std::mem::replace(&mut self.last_event_ns, head.time_ns));
            let (attachment, cpu, pid, tid, comm) =
                (head.attachment, head.cpu, head.pid, head.tid, row.comm());
            self.log.piece(&Piece::Event {
                attachment,
                after_ns,
                cpu,
                pid,
                tid,
                comm,
            });
            row.data()
                .for_each(|datum| self.log.put(&format::store_datum(datum)));
        }
        self.log.piece(&Piece::Step { now: step.now });
        if let Some(stopped) = step.stopped {
            self.log.fact(&Fact::Stopping(stopped));
        } else if step.now >= self.progress_due {
            self.progress_due = step.now + PROGRESS_NS;
            let so_far = self.inner.account(Stopped::Truncated, router)?;
            self.log.fact(&Fact::Progress(so_far));
        }
        Ok(step)
    }

    fn halt(&mut self) {
        self.inner.halt();
    }

    fn account(&mut self, stopped: Stopped, router: &mut Router) -> Result<Summary> {
        let summary = self.inner.account(stopped, router)?;
        self.log.fact(&Fact::End(summary.clone()));
        self.log.flush();
        Ok(summary)
    }
}
