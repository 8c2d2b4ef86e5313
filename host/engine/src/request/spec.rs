//! A recipe's request for a probe, parsed, with every field that it mentions made a read.

use std::sync::Arc;

use anyhow::{Result, ensure};
use probebox_debuginfo::ValueSpec;
use probebox_diagnostic::failed;
use probebox_sandbox::protocol::Request;

use crate::event::attachment::{CALLERS, DEPTH, DURATION, Field, Selector};
use crate::filter::EventFilter;

const MAX_READS: usize = 64;
const MAX_KEYS: usize = 16;

pub(crate) struct ParsedRequest {
    pub request: Request,
    pub reads: Vec<RequestedValue>,
    pub condition: Option<EventFilter>,
    /// Its records go to other tools, so the kernel must fetch each value just as it was asked for.
    pub is_persistent: bool,
}

pub(crate) struct RequestedValue {
    pub field: Field,
    pub source: ValueSource,
}

pub(crate) enum ValueSource {
    Value(ValueSpec),
    Callers,
    Duration,
    Depth,
}

impl RequestedValue {
    fn parse(text: &str, shown: bool) -> Result<Self> {
        let text = text.trim();
        let source = match text {
            CALLERS => ValueSource::Callers,
            DURATION => ValueSource::Duration,
            DEPTH => ValueSource::Depth,
            _ => ValueSource::Value(text.parse()?),
        };
        // A recording serves a value whether or not it was optional.
        let text = text.strip_suffix('?').unwrap_or(text).trim_end();
        let name = match &source {
            ValueSource::Value(value) => value.name(),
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
        Ok(Self { field, source })
    }

    /// Whether it may exist at none of the sites.
    pub fn is_optional(&self) -> bool {
        matches!(&self.source, ValueSource::Value(value) if value.is_optional())
    }

    /// Whether it stands for several fields, each under its own name.
    pub fn is_list(&self) -> bool {
        matches!(&self.source, ValueSource::Value(value) if value.is_list())
    }
}

impl ParsedRequest {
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
        let mut reads = Vec::<RequestedValue>::new();
        for (text, shown) in (request.reads.iter().map(|text| (text.as_str(), true)))
            .chain(of_pair.into_iter().filter(|_| request.paired))
            .chain(mentioned.map(|name| (name.as_str(), false)))
        {
            let known = |name: &str| reads.iter().find(|read| *read.field.name == *name);
            if !shown && (known(text).is_some() || Selector::common(text).is_some()) {
                continue;
            }
            let mut read = RequestedValue::parse(text, shown)?;
            if !shown {
                ensure!(
                    !read.is_list(),
                    "`{text}` is several values, where one is needed"
                );
                read.field.name = text.into();
            }
            ensure!(
                request.paired
                    || !matches!(read.source, ValueSource::Duration | ValueSource::Depth),
                "`{text}` exists only when entries are paired with returns"
            );
            match known(&read.field.name) {
                Some(first) => ensure!(
                    first.field.expression == read.field.expression,
                    failed(format!("two values are named `{}`", read.field.name)).help(format!(
                        "name one of them, as in `other={}`",
                        read.field.expression
                    ))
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
            is_persistent: false,
        })
    }

    /// The fields that its filter tests.
    pub fn tested(&self) -> &[String] {
        self.condition.as_ref().map_or(&[], |it| &it.fields)
    }
}
