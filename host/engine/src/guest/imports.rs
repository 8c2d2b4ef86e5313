//! The supervisor's side of a recipe's imports.

use anyhow::{Result, bail};
use foldhash::HashSet;
use probebox_debuginfo::split_definition;
use probebox_diagnostic::{invalid, refused};
use probebox_sandbox::protocol::{Action, Answer, Definition, Error, Host, Question, Request};

use crate::Job;
use crate::error::{Reply, invalid_call, reply};
use crate::event::batch::Datum;
use crate::event::router::Router;
use crate::event::shown::Cell;
use crate::guest::output::Output;
use crate::ids::RequestId;
use crate::mode::Mode;
use crate::request::spec::ParsedRequest;

const SHORTEST_TICK_NS: u64 = 10_000_000;
/// Removed and failed requests count too, since something is kept of each.
const MAX_REQUESTS: u32 = 16_384;

pub(crate) struct Imports<'a, B> {
    pub job: &'a Job,
    pub mode: &'a mut B,
    pub output: Output<'a>,
    pub router: Router,
    pub now: u64,
    /// The wall clock when `now` is zero.
    pub zero_unix_ns: u64,
    seed: u64,
    pub ticks: Option<Ticks>,
    pub stop: bool,
    /// The last error that the recipe was given, to know it again if the recipe returns it.
    pub last_error: String,
    requests: u32,
    standing_by: Vec<u32>,
    asked_for_unfinished: HashSet<RequestId>,
}

#[derive(Clone, Copy)]
pub(crate) struct Ticks {
    pub interval: u64,
    pub due: u64,
}

impl<'a, B: Mode> Imports<'a, B> {
    pub fn new(job: &'a Job, mode: &'a mut B, output: Output<'a>) -> Self {
        Self {
            zero_unix_ns: mode.launch_unix_ns(),
            seed: mode.launch_unix_ns(),
            job,
            mode,
            output,
            router: Router::default(),
            now: 0,
            ticks: None,
            stop: false,
            last_error: String::new(),
            requests: 0,
            standing_by: Vec::new(),
            asked_for_unfinished: HashSet::default(),
        }
    }

    fn attach(&mut self, request: Request) -> Reply<Answer> {
        self.requests += 1;
        if self.requests > MAX_REQUESTS {
            let message = format!(
                "the recipe passed the limit of {MAX_REQUESTS} requests for probes in one run"
            );
            bail!(refused(message));
        }
        let spec = match ParsedRequest::parse(request) {
            Ok(spec) => spec,
            Err(error) => return Ok(Err(invalid_call(error))),
        };
        if let Some(other) = spec
            .request
            .fills_from
            .filter(|id| !self.standing_by.contains(id))
        {
            return Ok(Err(invalid_call(format!(
                "no probe with the id {other} stands by"
            ))));
        }
        let RequestId(probe) = self.router.next_request();
        let attached = self.mode.attach(&spec, &mut self.router)?;
        if attached.is_ok() && spec.request.stands_by {
            self.standing_by.push(probe);
        }
        Ok(attached.map(|()| Answer::Number(probe.into())))
    }

    fn reply_to(&mut self, question: Question) -> Reply<Answer> {
        // Errors quote these, and a line break in one would let the recipe write a line of its own.
        if !matches!(question, Question::Parameter(_))
            && let Some(text) = (question.names().into_iter().flatten())
                .find(|text| text.contains(char::is_control))
        {
            return Ok(Err(invalid_call(format!(
                "{text:?} holds a control character"
            ))));
        }
        let router = &mut self.router;
        Ok(match question {
            Question::Parameter(name) => {
                let found = self.job.parameters.iter().find(|(known, _)| *known == name);
                Ok(Answer::Values(
                    found.map(|(_, values)| values.clone()).unwrap_or_default(),
                ))
            }
            Question::Now => Ok(Answer::Number(self.now)),
            Question::WallClock => Ok(Answer::Number(self.zero_unix_ns.saturating_add(self.now))),
            Question::Seed => Ok(Answer::Number(self.seed)),
            Question::Lookup(lookup) => Ok(self.mode.lookup(&lookup)?),
            Question::Parse(text) => reply(split_definition(&text))?
                .map(|(place, values)| Answer::Definition(Definition { place, values })),
            Question::Attach(request) => self.attach(request)?,
            Question::Groups { probe, take } if router.is_tally(RequestId(probe)) => {
                let probe = RequestId(probe);
                let gained = self.mode.gained(probe, router)?;
                router.settle(probe, &gained);
                Ok(Answer::Groups(router.groups(probe, take)))
            }
            Question::Groups { probe, .. } => Err(invalid_call(format!(
                "there is no tally with the id {probe}"
            ))),
            Question::Remove(probe) if router.is_armed(RequestId(probe)) => {
                self.mode.remove(RequestId(probe), router)?;
                router.remove(RequestId(probe));
                Ok(Answer::Done)
            }
            Question::Unfinished(probe) if router.exists(RequestId(probe)) => {
                if self.asked_for_unfinished.insert(RequestId(probe)) {
                    self.mode.find_unfinished(RequestId(probe), router)?;
                }
                router.batch = router.unfinished(RequestId(probe)).clone();
                Ok(Answer::Number(router.batch.len() as u64))
            }
            Question::Remove(probe) | Question::Unfinished(probe) => Err(invalid_call(format!(
                "there is no probe with the id {probe}"
            ))),
            Question::Numbers(field) => {
                column(router, &field, |it| it.number as i64).map(Answer::Numbers)
            }
            Question::Texts(field) => {
                column(router, &field, |it| Cell::from(it).to_string()).map(Answer::Texts)
            }
            Question::Values(field) => {
                column(router, &field, |it| Cell::from(it).into()).map(Answer::Values)
            }
        })
    }
}

fn column<T>(router: &Router, field: &str, convert: impl Fn(Datum) -> T) -> Result<Vec<T>, Error> {
    router.column(field, convert).ok_or_else(|| {
        let missing = invalid(format!("no probe has a field `{field}`"));
        invalid_call(missing.help("read it in the request"))
    })
}

impl<B: Mode> Host for Imports<'_, B> {
    fn answer(&mut self, question: Question) -> Result<Answer> {
        let answer = self.reply_to(question)?.unwrap_or_else(Answer::Failed);
        if let Answer::Failed(error) = &answer {
            self.last_error.clone_from(&error.message);
        }
        Ok(answer)
    }

    fn act(&mut self, action: Action) -> Result<()> {
        match action {
            Action::Stop => self.stop = true,
            Action::TickEvery(0) => self.ticks = None,
            Action::TickEvery(interval) => {
                let interval = interval.max(SHORTEST_TICK_NS);
                self.ticks = Some(Ticks {
                    interval,
                    due: self.now.saturating_add(interval),
                });
            }
            _ => self.output.accept(action, &self.router, self.now)?,
        }
        Ok(())
    }
}
