//! Fills a paired call's null values from a hit that came during the call.
//!
//! This comes before the call's filter, so neither a recipe nor a recording gets the inner hit of
//! a call that the filter excludes.

use foldhash::HashMap;
use probebox_sandbox::protocol::Request;

use crate::event::attachment::{Attachment, DURATION};
use crate::event::batch::{DatumKind, EventBatch, EventRow};
use crate::ids::{AttachmentId, RequestId};

/// A hit outside any call is never claimed, so the oldest make way.
const MAX_HITS_OF_THREAD: usize = 8;
const MAX_THREADS: usize = 8192;

#[derive(Default)]
pub(crate) struct Fallbacks {
    roles: HashMap<RequestId, FallbackRole>,
    /// By request and thread, oldest first. Each hit is a batch of one event.
    waiting: HashMap<(RequestId, u32), Vec<EventBatch>>,
}

#[derive(Clone, Copy)]
enum FallbackRole {
    StandsBy,
    FillsFrom(RequestId),
}

fn time(hit: &EventBatch) -> u64 {
    hit.row(0).head().time_ns
}

fn copy(row: EventRow<'_>) -> EventBatch {
    let mut hit = EventBatch::default();
    hit.add(row.head(), row.comm(), row.data());
    hit
}

impl Fallbacks {
    pub fn add(&mut self, id: RequestId, request: &Request) {
        let role = (request.stands_by.then_some(FallbackRole::StandsBy)).or(request
            .fills_from
            .map(RequestId)
            .map(FallbackRole::FillsFrom));
        self.roles.extend(role.map(|role| (id, role)));
    }

    /// Keeps or fills the batch's last event. Returns whether it has left the batch.
    #[inline]
    pub fn take<'t>(
        &mut self,
        batch: &mut EventBatch,
        attachment_of: impl Fn(AttachmentId) -> &'t Attachment,
    ) -> bool {
        if self.roles.is_empty() {
            return false;
        }
        let last = batch.len() - 1;
        let row = batch.row(last);
        let attachment = attachment_of(row.head().attachment);
        match self.roles.get(&attachment.request) {
            Some(FallbackRole::StandsBy) => {
                self.keep(attachment.request, row);
                batch.truncate(last);
                return true;
            }
            Some(&FallbackRole::FillsFrom(request)) => {
                if let Some(inner) = self.claim(request, attachment, row) {
                    let (call, inner) = (copy(row), inner.row(0));
                    let (call, inner_attachment) =
                        (call.row(0), attachment_of(inner.head().attachment));
                    let data =
                        call.data().zip(&attachment.fields).map(|(datum, field)| {
                            match datum.kind {
                                DatumKind::Null => inner_attachment
                                    .get(inner, inner_attachment.selector(&field.name)),
                                _ => datum,
                            }
                        });
                    batch.truncate(last);
                    batch.add(call.head(), call.comm(), data);
                }
            }
            None => {}
        }
        false
    }

    fn keep(&mut self, request: RequestId, hit: EventRow<'_>) {
        // Every CPU's idle task has the id 0, so their hits cannot be told apart.
        if hit.head().tid == 0 {
            return;
        }
        if self.waiting.len() == MAX_THREADS {
            let newest = |hits: &Vec<EventBatch>| hits.last().map_or(0, time);
            let mut times: Vec<_> = self.waiting.values().map(newest).collect();
            let median = *times.select_nth_unstable(MAX_THREADS / 2).1;
            self.waiting.retain(|_, hits| newest(hits) > median);
        }
        let hits = self.waiting.entry((request, hit.head().tid)).or_default();
        if hits.len() == MAX_HITS_OF_THREAD {
            hits.remove(0);
        }
        hits.push(copy(hit));
    }

    /// The first hit during a call.
    fn claim(
        &mut self,
        request: RequestId,
        attachment: &Attachment,
        call: EventRow<'_>,
    ) -> Option<EventBatch> {
        let duration = attachment.get(call, attachment.selector(DURATION)).number;
        let began = call.head().time_ns.saturating_sub(duration);
        let hits = self.waiting.remove(&(request, call.head().tid))?;
        hits.into_iter().find(|hit| time(hit) >= began)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::attachment::Field;
    use crate::event::batch::{Datum, EventHead};
    use crate::ids::SiteId;

    #[test]
    fn a_null_is_filled_by_the_first_hit_of_the_same_thread_during_the_call() {
        let attachment = |id, names: &[&str]| Attachment {
            request: RequestId(id),
            site: SiteId(0),
            function: String::new(),
            module: String::new(),
            returns: false,
            fields: Vec::from_iter(names.iter().map(|&name| Field {
                name: name.into(),
                expression: name.into(),
                shown: true,
            })),
        };
        let attachments = [attachment(0, &["path"]), attachment(1, &["path", DURATION])];
        let mut fallbacks = Fallbacks::default();
        fallbacks.add(
            RequestId(0),
            &Request {
                stands_by: true,
                ..Request::default()
            },
        );
        fallbacks.add(
            RequestId(1),
            &Request {
                fills_from: Some(0),
                ..Request::default()
            },
        );

        let mut batch = EventBatch::default();
        // Each call has taken 10 ns.
        for (attachment, tid, time_ns, path) in [
            (0, 1, 5, Some("too early")),
            (0, 2, 11, Some("another thread's")),
            (0, 1, 12, Some("first")),
            (0, 1, 13, Some("second")),
            (1, 1, 20, None),
            (1, 2, 20, Some("its own")),
            (1, 1, 21, None),
        ] {
            let path = path.map_or(Datum::NULL, |path| Datum::text(DatumKind::Text, path));
            let data = [path, Datum::number(DatumKind::Unsigned, 10)];
            let head = EventHead {
                attachment: AttachmentId(attachment),
                tid,
                time_ns,
                ..EventHead::default()
            };
            batch.add(head, "", data.into_iter().take(1 + attachment as usize));
            assert_eq!(
                fallbacks.take(&mut batch, |attachment| &attachments[attachment.0 as usize]),
                attachment == 0
            );
        }
        let paths: Vec<_> = batch.rows().map(|row| row.datum(0).text).collect();
        assert_eq!(paths, ["first", "its own", ""]);
    }
}
