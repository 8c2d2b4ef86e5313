//! Events as the recipe may see them: decoded, masked, and packed for reuse without allocating.

use serde::{Deserialize, Serialize};

use crate::ids::AttachmentId;

/// What a slot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum DatumKind {
    Null,
    Bool,
    Signed,
    Unsigned,
    Hex,
    /// Stands for a kernel address: good for equality and nothing else.
    Token,
    Text,
    /// A number with a name, such as an enum case.
    Name,
    /// A name whose number is a token or means nothing, such as a symbol.
    Label,
    Stack,
}

/// One value of one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Datum<'a> {
    pub kind: DatumKind,
    pub number: u64,
    pub text: &'a str,
}

impl<'a> Datum<'a> {
    pub const NULL: Self = Self::number(DatumKind::Null, 0);

    pub const fn number(kind: DatumKind, number: u64) -> Self {
        Self {
            kind,
            number,
            text: "",
        }
    }

    pub const fn text(kind: DatumKind, text: &'a str) -> Self {
        Self {
            kind,
            number: 0,
            text,
        }
    }

    /// The value, if it is one that may be ordered and added.
    pub fn quantity(self) -> Option<i128> {
        match self.kind {
            DatumKind::Signed | DatumKind::Name => Some((self.number as i64).into()),
            DatumKind::Bool | DatumKind::Unsigned | DatumKind::Hex => Some(self.number.into()),
            _ => None,
        }
    }
}

/// What every event has. Recordings hold it under these names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EventHead {
    #[serde(rename = "tap")]
    pub attachment: AttachmentId,
    pub time_ns: u64,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
}

#[derive(Clone, Copy)]
struct PackedEvent {
    head: EventHead,
    /// Its text starts here, with the command name unless it shares an earlier event's. Each slot's
    /// text starts at the end of the last.
    text_start: u32,
    comm: (u32, u32),
    first_slot: u32,
}

#[derive(Clone, Copy)]
struct PackedDatum {
    number: u64,
    text_end: u32,
    kind: DatumKind,
}

#[derive(Clone, Default)]
pub(crate) struct EventBatch {
    entries: Vec<PackedEvent>,
    slots: Vec<PackedDatum>,
    text: String,
}

impl EventBatch {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.slots.clear();
        self.text.clear();
    }

    /// Starts an event, to which `push` adds values.
    #[inline]
    pub fn begin(&mut self, head: EventHead, comm: &str) {
        let text_start = self.text.len() as u32;
        self.text.push_str(comm);
        self.entries.push(PackedEvent {
            head,
            text_start,
            comm: (text_start, self.text.len() as u32),
            first_slot: self.slots.len() as u32,
        });
    }

    /// Starts an event on the last one's CPU and thread.
    #[inline]
    pub fn begin_like_last(&mut self, attachment: AttachmentId, time_ns: u64) {
        let last = self.entries.last().expect("an event came before");
        self.entries.push(PackedEvent {
            head: EventHead {
                attachment,
                time_ns,
                ..last.head
            },
            text_start: self.text.len() as u32,
            comm: last.comm,
            first_slot: self.slots.len() as u32,
        });
    }

    #[inline]
    pub fn push(&mut self, datum: Datum<'_>) {
        // Even copying nothing is a call.
        if !datum.text.is_empty() {
            self.text.push_str(datum.text);
        }
        self.slots.push(PackedDatum {
            number: datum.number,
            text_end: self.text.len() as u32,
            kind: datum.kind,
        });
    }

    /// Adds a whole event.
    pub fn add<'d>(
        &mut self,
        head: EventHead,
        comm: &str,
        data: impl IntoIterator<Item = Datum<'d>>,
    ) {
        self.begin(head, comm);
        data.into_iter().for_each(|datum| self.push(datum));
    }

    /// Keeps the first `len` events.
    pub fn truncate(&mut self, len: usize) {
        if let Some(first_gone) = self.entries.get(len) {
            self.slots.truncate(first_gone.first_slot as usize);
            self.text.truncate(first_gone.text_start as usize);
            self.entries.truncate(len);
        }
    }

    #[inline]
    pub fn row(&self, index: usize) -> EventRow<'_> {
        let entry = &self.entries[index];
        let next = self.entries.get(index + 1);
        let end = next.map_or(self.slots.len(), |next| next.first_slot as usize);
        EventRow {
            entry,
            slots: &self.slots[entry.first_slot as usize..end],
            text: &self.text,
        }
    }

    /// The attachment of each run of events that have the same one.
    pub fn attachments(&self) -> impl Iterator<Item = AttachmentId> {
        let runs = self
            .entries
            .chunk_by(|a, b| a.head.attachment == b.head.attachment);
        runs.map(|run| run[0].head.attachment)
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = EventRow<'_>> {
        (0..self.len()).map(|index| self.row(index))
    }
}

/// One event of a batch.
#[derive(Clone, Copy)]
pub(crate) struct EventRow<'a> {
    entry: &'a PackedEvent,
    slots: &'a [PackedDatum],
    text: &'a str,
}

impl<'a> EventRow<'a> {
    pub fn head(self) -> EventHead {
        self.entry.head
    }

    #[inline]
    pub fn comm(self) -> &'a str {
        self.between(self.entry.comm.0, self.entry.comm.1)
    }

    /// It cannot panic, so it costs nothing where the text goes unused.
    #[inline]
    fn between(self, start: u32, end: u32) -> &'a str {
        self.text
            .get(start as usize..end as usize)
            .unwrap_or_default()
    }

    #[inline]
    pub fn datum(self, index: usize) -> Datum<'a> {
        let Some(slot) = self.slots.get(index) else {
            return Datum::NULL;
        };
        let start = match index.checked_sub(1) {
            Some(before) => self.slots[before].text_end,
            None => self.entry.text_start.max(self.entry.comm.1),
        };
        Datum {
            kind: slot.kind,
            number: slot.number,
            text: self.between(start, slot.text_end),
        }
    }

    pub fn data(self) -> impl ExactSizeIterator<Item = Datum<'a>> {
        (0..self.slots.len()).map(move |index| self.datum(index))
    }
}
