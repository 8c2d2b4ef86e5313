//! Events as they are shown, to the operator and to the recipe.

use probebox_output::Value;

use crate::event::attachment::Attachment;
use crate::event::batch::{Datum, DatumKind, EventRow};

/// An event that the recipe chose to print.
#[expect(
    missing_docs,
    reason = "the fields that every event has, under their own names"
)]
pub struct Event<'a> {
    pub time_ns: u64,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
    pub comm: &'a str,
    pub function: &'a str,
    pub returns: bool,
    attachment: &'a Attachment,
    row: EventRow<'a>,
}

impl<'a> Event<'a> {
    pub(crate) fn new(attachment: &'a Attachment, row: EventRow<'a>) -> Self {
        let head = row.head();
        Self {
            time_ns: head.time_ns,
            cpu: head.cpu,
            pid: head.pid,
            tid: head.tid,
            comm: row.comm(),
            function: &attachment.function,
            returns: attachment.returns,
            attachment,
            row,
        }
    }

    /// The values that the recipe read, by name.
    pub fn values(&self) -> impl Iterator<Item = (&'a str, Cell<'a>)> {
        let fields = self.attachment.fields.iter().zip(self.row.data());
        fields
            .filter(|(field, _)| field.shown)
            .map(|(field, datum)| (&*field.name, datum.into()))
    }
}

/// One value of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the plain types")]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Hex(u64),
    /// A string, which is quoted when shown.
    Text(&'a str),
    /// An enum case, errno, symbol, network address or array, which is not.
    Name(&'a str),
    /// A frame to a line, innermost first.
    Stack(&'a str),
}

impl<'a> From<Datum<'a>> for Cell<'a> {
    fn from(Datum { kind, number, text }: Datum<'a>) -> Self {
        match kind {
            DatumKind::Null => Self::Null,
            DatumKind::Bool => Self::Bool(number != 0),
            DatumKind::Signed => Self::Signed(number as i64),
            DatumKind::Unsigned => Self::Unsigned(number),
            DatumKind::Hex | DatumKind::Token => Self::Hex(number),
            DatumKind::Text => Self::Text(text),
            DatumKind::Name | DatumKind::Label => Self::Name(text),
            DatumKind::Stack => Self::Stack(text),
        }
    }
}

impl From<Cell<'_>> for Value {
    fn from(cell: Cell<'_>) -> Self {
        match cell {
            Cell::Null => Self::Null,
            Cell::Bool(value) => Self::Boolean(value),
            Cell::Signed(value) => Self::Signed(value),
            Cell::Unsigned(value) => Self::Unsigned(value),
            Cell::Hex(value) => Self::Hex(value),
            Cell::Text(text) | Cell::Name(text) | Cell::Stack(text) => Self::Text(text.into()),
        }
    }
}

impl std::fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Bool(value) => value.fmt(f),
            Self::Signed(value) => value.fmt(f),
            Self::Unsigned(value) => value.fmt(f),
            Self::Hex(value) => write!(f, "{value:#x}"),
            Self::Text(text) | Self::Name(text) | Self::Stack(text) => text.fmt(f),
        }
    }
}
