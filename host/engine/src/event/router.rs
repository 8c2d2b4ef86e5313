//! Sends each event where its request asked: through the filter, then to the recipe or into a tally.

use anyhow::Result;
use cranelift_entity::PrimaryMap;
use probebox_diagnostic::refused;
use probebox_output::Group;

use crate::event::attachment::{Attachment, Selector};
use crate::event::batch::{Datum, EventBatch, EventRow};
use crate::event::fallback::Fallbacks;
use crate::event::shown::{Cell, Event};
use crate::event::tally::Tally;
use crate::filter::EventFilter;
use crate::ids::{AttachmentId, RequestId};
use crate::request::spec::ParsedRequest;

const MAX_UNFINISHED: usize = 1000;

/// Owns the run's requests and their attachments.
#[derive(Default)]
pub(crate) struct Router {
    /// The streamed events that the recipe is about to get. An event is built on its end, and
    /// `route` takes it off again unless it belongs there.
    pub batch: EventBatch,
    /// The hits that some request wanted. Whoever routes them counts them, since one can make several events.
    pub hits: u64,
    attachments: PrimaryMap<AttachmentId, (Attachment, FieldSelectors)>,
    requests: PrimaryMap<RequestId, RequestState>,
    tally_bytes: usize,
    fallbacks: Fallbacks,
}

/// Where an attachment's events have the fields that its request names.
struct FieldSelectors {
    condition: Vec<Selector>,
    keys: Vec<Selector>,
    measure: Option<Selector>,
}

struct RequestState {
    condition: Option<EventFilter>,
    tallies: Option<Tallies>,
    removed: bool,
    unfinished: EventBatch,
}

#[derive(Default)]
struct Tallies {
    /// What came since the recipe last looked; a recording stores these steps.
    fresh: Tally,
    settled: Tally,
}

impl Router {
    pub fn next_request(&self) -> RequestId {
        self.requests.next_key()
    }

    pub fn next_attachment(&self) -> AttachmentId {
        self.attachments.next_key()
    }

    pub fn add(&mut self, spec: &ParsedRequest, attachments: Vec<Attachment>) {
        self.fallbacks.add(self.next_request(), &spec.request);
        let tally = spec.request.tally.as_ref();
        for it in attachments {
            let select = |names: &[String]| names.iter().map(|name| it.selector(name)).collect();
            let selectors = FieldSelectors {
                condition: select(spec.tested()),
                keys: select(tally.map_or(&[], |tally| &tally.keys)),
                measure: tally.and_then(|tally| Some(it.selector(tally.measure.as_ref()?))),
            };
            self.attachments.push((it, selectors));
        }
        self.requests.push(RequestState {
            condition: spec.condition.clone(),
            tallies: tally.map(|_| Tallies::default()),
            removed: false,
            unfinished: EventBatch::default(),
        });
    }

    pub fn exists(&self, request: RequestId) -> bool {
        self.requests.is_valid(request)
    }

    pub fn is_armed(&self, request: RequestId) -> bool {
        self.requests.get(request).is_some_and(|it| !it.removed)
    }

    /// Whether an attachment's request has been removed, or is the one that is about to be.
    pub fn has_gone(&self, id: AttachmentId, leaving: RequestId) -> bool {
        let request = self.attachment(id).request;
        request == leaving || !self.is_armed(request)
    }

    pub fn remove(&mut self, request: RequestId) {
        let state = &mut self.requests[request];
        (state.removed, state.condition) = (true, None);
    }

    /// Whether every event of an attachment goes to the recipe.
    pub fn streams_all(&self, id: AttachmentId) -> bool {
        let state = &self.requests[self.attachment(id).request];
        state.condition.is_none() && state.tallies.is_none() && !state.removed
    }

    #[inline]
    fn passes(&self, row: EventRow<'_>) -> bool {
        let (attachment, selectors) = &self.attachments[row.head().attachment];
        let state = &self.requests[attachment.request];
        let get = |field: usize| attachment.get(row, selectors.condition[field]);
        state.condition.as_ref().is_none_or(|it| it.holds(get))
    }

    /// Deals with the last event of the batch, which stands for `count` like it. Says whether it was wanted.
    pub fn route(&mut self, count: u64) -> bool {
        if self
            .fallbacks
            .take(&mut self.batch, |id| &self.attachments[id].0)
        {
            return false;
        }
        let last = self.batch.len() - 1;
        let row = self.batch.row(last);
        let (attachment, selectors) = &self.attachments[row.head().attachment];
        let is_wanted = self.passes(row) && !self.requests[attachment.request].removed;
        match &mut self.requests[attachment.request].tallies {
            _ if !is_wanted => {}
            None => return true,
            Some(Tallies { fresh, .. }) => {
                let get = |&selector: &Selector| attachment.get(row, selector);
                let measure = selectors.measure.as_ref().map(|it| get(it).quantity());
                if measure != Some(None) {
                    let measure =
                        (measure.flatten()).map(|it| i64::try_from(it).unwrap_or(i64::MAX));
                    let before = fresh.bytes();
                    fresh.add(
                        selectors.keys.iter().map(get).map(Cell::from),
                        count,
                        measure,
                    );
                    self.tally_bytes += fresh.bytes() - before;
                }
            }
        }
        self.batch.truncate(last);
        is_wanted
    }

    /// Takes the last event off the batch, and says whether it passes its filter.
    pub fn test_last(&mut self) -> bool {
        let last = self.batch.len() - 1;
        let passes = self.passes(self.batch.row(last));
        self.batch.truncate(last);
        passes
    }

    /// Takes the last event off the batch. If it is wanted, it joins its request's unfinished calls.
    pub fn keep_unfinished(&mut self) {
        let last = self.batch.len() - 1;
        let row = self.batch.row(last);
        let (passes, request) = (
            self.passes(row),
            self.attachment(row.head().attachment).request,
        );
        let state = &mut self.requests[request];
        if passes && !state.removed && state.unfinished.len() < MAX_UNFINISHED {
            state.unfinished.add(row.head(), row.comm(), row.data());
        }
        self.batch.truncate(last);
    }

    /// The oldest calls of a paired request that were running when the run ended, the oldest first.
    pub fn unfinished(&self, request: RequestId) -> &EventBatch {
        &self.requests[request].unfinished
    }

    pub fn check_memory(&self, limit: u64) -> Result<()> {
        if self.tally_bytes as u64 <= limit {
            return Ok(());
        }
        Err(refused(format!(
            "the recipe's tallies outgrew the memory limit of {} MiB",
            limit >> 20
        ))
        .help("count by fewer distinct keys, or raise --max-memory")
        .into())
    }

    pub fn is_tally(&self, request: RequestId) -> bool {
        self.requests
            .get(request)
            .is_some_and(|state| state.tallies.is_some())
    }

    fn change_tallies<T: Default>(
        &mut self,
        request: RequestId,
        change: impl FnOnce(&mut Tallies) -> T,
    ) -> T {
        let Some(tallies) = &mut self.requests[request].tallies else {
            return T::default();
        };
        self.tally_bytes -= tallies.fresh.bytes() + tallies.settled.bytes();
        let result = change(tallies);
        self.tally_bytes += tallies.fresh.bytes() + tallies.settled.bytes();
        result
    }

    /// What a tally gained since the last call.
    pub fn take_fresh(&mut self, request: RequestId) -> Vec<Group> {
        self.change_tallies(request, |tallies| {
            std::mem::take(&mut tallies.fresh).groups()
        })
    }

    pub fn settle(&mut self, request: RequestId, groups: &[Group]) {
        self.change_tallies(request, |tallies| {
            groups.iter().for_each(|group| tallies.settled.merge(group))
        });
    }

    pub fn groups(&mut self, request: RequestId, take: bool) -> Vec<Group> {
        self.change_tallies(request, |tallies| match take {
            true => std::mem::take(&mut tallies.settled).groups(),
            false => tallies.settled.groups(),
        })
    }

    pub fn attachment(&self, attachment: AttachmentId) -> &Attachment {
        &self.attachments[attachment].0
    }

    pub fn event(&self, position: usize) -> Event<'_> {
        let row = self.batch.row(position);
        Event::new(self.attachment(row.head().attachment), row)
    }

    /// One field of every event in the batch, unless no request has a field of that name.
    pub fn column<'a, T>(&'a self, name: &str, convert: impl Fn(Datum<'a>) -> T) -> Option<Vec<T>> {
        let (mut exists, mut last) = (false, None);
        let common = Selector::common(name);
        let mut column = Vec::with_capacity(self.batch.len());
        for row in self.batch.rows() {
            let id = row.head().attachment;
            let (_, attachment, selector) = match last {
                Some(known @ (same, _, _)) if same == id => known,
                _ => {
                    let attachment = self.attachment(id);
                    let selector = common.unwrap_or_else(|| attachment.selector(name));
                    exists |= selector != Selector::Absent;
                    *last.insert((id, attachment, selector))
                }
            };
            column.push(convert(attachment.get(row, selector)));
        }
        let elsewhere = || {
            self.attachments
                .values()
                .any(|(it, _)| it.selector(name) != Selector::Absent)
        };
        (exists || elsewhere()).then_some(column)
    }
}
