//! Attachments, each one request at one site, and the names by which recipes reach their events' fields.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::event::batch::{Datum, DatumKind, EventRow};
use crate::ids::{RequestId, SiteId};

pub(crate) const CALLERS: &str = "$callers";
pub(crate) const DURATION: &str = "$duration";
pub(crate) const DEPTH: &str = "$depth";

/// Recordings hold it under these names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Attachment {
    #[serde(skip)]
    pub request: RequestId,
    pub site: SiteId,
    pub function: String,
    pub module: String,
    pub returns: bool,
    /// One for each slot of this attachment's events.
    pub fields: Vec<Field>,
}

/// Recordings hold its name and expression, as a pair.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "(Arc<str>, Arc<str>)", into = "(Arc<str>, Arc<str>)")]
pub(crate) struct Field {
    pub name: Arc<str>,
    /// What was read, without its name; a replay finds the field by this.
    pub expression: Arc<str>,
    /// False when only a filter or a key asked for it.
    pub shown: bool,
}

impl From<(Arc<str>, Arc<str>)> for Field {
    fn from((name, expression): (Arc<str>, Arc<str>)) -> Self {
        Self {
            name,
            expression,
            shown: true,
        }
    }
}

impl From<Field> for (Arc<str>, Arc<str>) {
    fn from(field: Field) -> Self {
        (field.name, field.expression)
    }
}

/// Where in an attachment's events a named field is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Selector {
    Time,
    Cpu,
    Pid,
    Tid,
    Comm,
    Probe,
    Site,
    Function,
    Module,
    Slot(usize),
    Absent,
}

impl Selector {
    /// The fields that every event has.
    pub fn common(name: &str) -> Option<Self> {
        Some(match name {
            "$time" => Self::Time,
            "$cpu" => Self::Cpu,
            "$pid" => Self::Pid,
            "$tid" => Self::Tid,
            "$comm" => Self::Comm,
            "$probe" => Self::Probe,
            "$site" => Self::Site,
            "$function" => Self::Function,
            "$module" => Self::Module,
            _ => return None,
        })
    }
}

impl Attachment {
    pub fn selector(&self, name: &str) -> Selector {
        let slot = || self.fields.iter().position(|field| *field.name == *name);
        Selector::common(name).unwrap_or_else(|| slot().map_or(Selector::Absent, Selector::Slot))
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, row: EventRow<'a>, selector: Selector) -> Datum<'a> {
        let unsigned = |number: u32| Datum::number(DatumKind::Unsigned, number.into());
        match selector {
            Selector::Time => Datum::number(DatumKind::Unsigned, row.head().time_ns),
            Selector::Cpu => unsigned(row.head().cpu),
            Selector::Pid => unsigned(row.head().pid),
            Selector::Tid => unsigned(row.head().tid),
            Selector::Comm => Datum::text(DatumKind::Text, row.comm()),
            Selector::Probe => unsigned(self.request.0),
            Selector::Site => unsigned(self.site.0),
            Selector::Function => Datum::text(DatumKind::Text, &self.function),
            Selector::Module => Datum::text(DatumKind::Text, &self.module),
            Selector::Slot(index) => row.datum(index),
            Selector::Absent => Datum::NULL,
        }
    }
}
