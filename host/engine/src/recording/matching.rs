//! Finds the recorded probe that can serve a recipe's request.

use foldhash::HashSet;
use probebox_sandbox::protocol::Error;

use super::format::StoredRequest;
use crate::event::attachment::{Attachment, Field};
use crate::ids::{AttachmentId, RequestId};
use crate::request::spec::ParsedRequest;

/// A request that the recorded recipe made.
pub(super) struct Recorded {
    pub request: StoredRequest,
    pub failure: Option<Error>,
    /// With their numbers in the recording.
    pub attachments: Vec<(AttachmentId, Attachment)>,
    /// It has served a request already.
    pub taken: bool,
    /// It was disarmed before the end.
    pub removed: bool,
}

/// The very request, made once more; or else a stream that holds all that it asks for.
pub(super) fn find(recorded: &[Recorded], spec: &ParsedRequest) -> Result<usize, String> {
    let wanted = StoredRequest::from(spec);
    let is_same = |probe: &Recorded| !probe.taken && probe.request == wanted;
    if let Some(same) = recorded.iter().position(is_same) {
        return Ok(same);
    }
    let mut nearest = (0, "any probe".to_owned());
    for (index, probe) in (0..).zip(recorded).filter(|it| it.1.failure.is_none()) {
        match lack(probe, &wanted) {
            None => return Ok(index),
            Some(lack) => nearest = nearest.max(lack),
        }
    }
    Err(nearest.1)
}

/// What the probe does not have, with a rank that is higher the nearer it came.
fn lack(probe: &Recorded, wanted: &StoredRequest) -> Option<(u8, String)> {
    let had = &probe.request;
    let sites: HashSet<u32> = had.sites.iter().copied().collect();
    let fields = || probe.attachments.iter().flat_map(|(_, it)| &it.fields);
    let is_unread =
        |it: &&String| !had.expressions.contains(it) && !fields().any(|field| is_listed(field, it));
    let is_extra = |filter: &&String| !wanted.filters.contains(filter);
    let (rank, what) = if !wanted.sites.iter().all(|site| sites.contains(site)) {
        (1, "a probe on all of those sites")
    } else if had.stands_by {
        (2, "the events at those sites, which only stood by")
    } else if had.keys.is_some() {
        (
            2,
            "the events at those sites, only a different tally of them",
        )
    } else if probe.removed {
        (3, "the events at those sites to the end")
    } else if had.paired != wanted.paired {
        (
            4,
            if wanted.paired {
                "those sites with pairing"
            } else {
                "those sites without pairing"
            },
        )
    } else if let Some(filter) = had.filters.iter().find(is_extra) {
        return Some((5, format!("the events that its filter `{filter}` left out")));
    } else {
        let expression = wanted.expressions.iter().find(is_unread)?;
        return Some((6, format!("the value `{expression}`")));
    };
    Some((rank, what.into()))
}

/// Whether the field is the variable `wanted`, read as part of a list.
fn is_listed(field: &Field, wanted: &str) -> bool {
    *field.name == *wanted && matches!(&*field.expression, "$params" | "$vars")
}

/// The attachment as the request wants it, and the recorded field behind each of its own.
pub(super) fn project(
    stored: &Attachment,
    spec: &ParsedRequest,
    request: RequestId,
) -> (Attachment, Vec<usize>) {
    let (mut fields, mut sources) = (Vec::<Field>::new(), Vec::new());
    for read in &spec.reads {
        let wanted = &read.field;
        let serves =
            |it: &Field| it.expression == wanted.expression || is_listed(it, &wanted.expression);
        let mut serving = (0..).zip(&stored.fields).filter(|(_, it)| serves(it));
        let found = match read.is_list() {
            true => Vec::from_iter(serving),
            // An index past the end reads as null.
            false => vec![(serving.next().map_or(usize::MAX, |it| it.0), wanted)],
        };
        for (index, Field { name, .. }) in found {
            if fields.iter().all(|field| field.name != *name) {
                fields.push(Field {
                    name: name.clone(),
                    ..wanted.clone()
                });
                sources.push(index);
            }
        }
    }
    (
        Attachment {
            request,
            fields,
            ..stored.clone()
        },
        sources,
    )
}
