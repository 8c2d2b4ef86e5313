//! Taps, each one probe at one site, and the names by which recipes reach their events' fields.

use std::sync::Arc;

use crate::event::batch::{Datum, Kind, Row};

pub(crate) const CALLERS: &str = "$callers";
pub(crate) const DURATION: &str = "$duration";
pub(crate) const DEPTH: &str = "$depth";

#[derive(Clone, Debug)]
pub(crate) struct Tap {
    pub probe: u32,
    pub site: u32,
    pub function: String,
    pub module: String,
    pub returns: bool,
    /// One for each slot of this tap's events.
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug)]
pub(crate) struct Field {
    pub name: Arc<str>,
    /// What was read, without its name; a replay finds the field by this.
    pub expression: Arc<str>,
    /// False when only a filter or a key asked for it.
    pub shown: bool,
}

/// Where in a tap's events a named field is.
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

    /// Whether all events of one tap agree in this field.
    pub fn is_fixed(self) -> bool {
        matches!(
            self,
            Self::Probe | Self::Site | Self::Function | Self::Module | Self::Absent
        )
    }
}

impl Tap {
    pub fn selector(&self, name: &str) -> Selector {
        let slot = || self.fields.iter().position(|field| *field.name == *name);
        Selector::common(name).unwrap_or_else(|| slot().map_or(Selector::Absent, Selector::Slot))
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, row: Row<'a>, selector: Selector) -> Datum<'a> {
        let unsigned = |number: u32| Datum::number(Kind::Unsigned, number.into());
        match selector {
            Selector::Time => Datum::number(Kind::Unsigned, row.head().time_ns),
            Selector::Cpu => unsigned(row.head().cpu),
            Selector::Pid => unsigned(row.head().pid),
            Selector::Tid => unsigned(row.head().tid),
            Selector::Comm => Datum::text(Kind::Text, row.comm()),
            Selector::Probe => unsigned(self.probe),
            Selector::Site => unsigned(self.site),
            Selector::Function => Datum::text(Kind::Text, &self.function),
            Selector::Module => Datum::text(Kind::Text, &self.module),
            Selector::Slot(index) => row.datum(index),
            Selector::Absent => Datum::NULL,
        }
    }
}
