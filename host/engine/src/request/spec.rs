//! A recipe's request for a probe, parsed, with every field that it mentions made a read.

use std::sync::Arc;

use anyhow::{Result, ensure};
use probebox_debuginfo::ValueSpec;
use probebox_sandbox::protocol::Request;

use crate::event::tap::{CALLERS, DEPTH, DURATION, Field, Selector};
use crate::filter::EventFilter;

const MAX_READS: usize = 64;
const MAX_KEYS: usize = 16;

pub(crate) struct Spec {
    pub request: Request,
    pub reads: Vec<Read>,
    pub condition: Option<EventFilter>,
    /// Its records go to other tools, so the kernel must fetch each value just as it was asked for.
    pub is_lasting: bool,
}

pub(crate) struct Read {
    pub field: Field,
    pub subject: Subject,
}

pub(crate) enum Subject {
    Value(ValueSpec),
    Callers,
    Duration,
    Depth,
}

impl Read {
    fn parse(text: &str, shown: bool) -> Result<Self> {
        let text = text.trim();
        let subject = match text {
            CALLERS => Subject::Callers,
            DURATION => Subject::Duration,
            DEPTH => Subject::Depth,
            _ => Subject::Value(text.parse()?),
        };
        // A recording serves a value whether or not it was optional.
        let text = text.strip_suffix('?').unwrap_or(text).trim_end();
        let name = match &subject {
            Subject::Value(value) => value.name(),
            _ => text,
        };
        let unnamed = text
            .strip_prefix(name)
            .and_then(|rest| rest.strip_prefix('='));
        let field = Field {
            name: Arc::from(name),
            expression: Arc::from(unnamed.unwrap_or(text)),
            shown,
        };
        Ok(Self { field, subject })
    }

    /// Whether it may exist at none of the sites.
    pub fn is_optional(&self) -> bool {
        matches!(&self.subject, Subject::Value(value) if value.is_optional())
    }

    /// Whether it stands for several fields, each under its own name.
    pub fn is_list(&self) -> bool {
        matches!(&self.subject, Subject::Value(value) if value.is_list())
    }
}

impl Spec {
    pub fn parse(request: Request) -> Result<Self> {
        ensure!(!request.sites.is_empty(), "a probe needs at least one site");
        let condition = EventFilter::parse(&request.filters)?;
        let keys = request.tally.as_ref().map_or(&[][..], |tally| &tally.keys);
        ensure!(
            keys.len() <= MAX_KEYS,
            "a tally is limited to {MAX_KEYS} keys"
        );

        ensure!(
            request.paired || request.fills_from.is_none(),
            "only a paired call can be filled from another probe"
        );
        ensure!(
            !request.stands_by || condition.is_none() && !request.paired && request.tally.is_none(),
            "a probe that stands by is neither filtered nor paired"
        );

        let of_pair = [(DURATION, true), (DEPTH, false)];
        let mentioned = (condition.iter().flat_map(|condition| &condition.fields))
            .chain(keys)
            .chain(request.tally.iter().flat_map(|tally| &tally.measure));
        let mut reads = Vec::<Read>::new();
        for (text, shown) in (request.reads.iter().map(|text| (text.as_str(), true)))
            .chain(of_pair.into_iter().filter(|_| request.paired))
            .chain(mentioned.map(|name| (name.as_str(), false)))
        {
            let known = |name: &str| reads.iter().find(|read| *read.field.name == *name);
            if !shown && (known(text).is_some() || Selector::common(text).is_some()) {
                continue;
            }
            let mut read = Read::parse(text, shown)?;
            if !shown {
                ensure!(
                    !read.is_list(),
                    "`{text}` is several values, where one is needed"
                );
                read.field.name = text.into();
            }
            ensure!(
                request.paired || !matches!(read.subject, Subject::Duration | Subject::Depth),
                "`{text}` exists only when entries are paired with returns"
            );
            match known(&read.field.name) {
                Some(first) => ensure!(
                    first.field.expression == read.field.expression,
                    "two values are named `{}`\nhelp: name one of them, as in `other={}`",
                    read.field.name,
                    read.field.expression
                ),
                None => reads.push(read),
            }
            ensure!(
                reads.len() <= MAX_READS,
                "a probe is limited to {MAX_READS} values"
            );
        }
        Ok(Self {
            request,
            reads,
            condition,
            is_lasting: false,
        })
    }

    /// Whether a total for each site is all that its tally needs.
    pub fn needs_only_totals(&self) -> bool {
        let fixed = |key: &String| Selector::common(key).is_some_and(Selector::is_fixed);
        let plain = self.reads.is_empty() && self.condition.is_none();
        let tally = self.request.tally.as_ref();
        plain && tally.is_some_and(|tally| tally.measure.is_none() && tally.keys.iter().all(fixed))
    }
}
