//! Finds the recorded probe that can serve a recipe's request.

use foldhash::HashSet;
use probebox_sandbox::protocol::Error;

use super::format::{StoredRequest, StoredTap};
use crate::event::attachment::{Attachment, Field};
use crate::ids::{AttachmentId, RequestId};
use crate::request::spec::ParsedRequest;

/// A request that the recorded recipe made.
pub(super) struct Recorded {
    pub request: StoredRequest,
    pub failure: Option<Error>,
    /// With their numbers in the recording.
    pub attachments: Vec<(AttachmentId, StoredTap)>,
    /// It has served a request already.
    pub taken: bool,
    /// It was disarmed before the end.
    pub removed: bool,
}

/// The very request, made once more; or else a stream that holds all that it asks for.
pub(super) fn find(recorded: &[Recorded], spec: &ParsedRequest) -> Result<usize, String> {
    let wanted = StoredRequest::from(spec);
    if let Some(same) = recorded
        .iter()
        .position(|probe| !probe.taken && probe.request == wanted)
    {
        return Ok(same);
    }
    let mut nearest = (0, "any probe".to_owned());
    for (index, probe) in recorded
        .iter()
        .enumerate()
        .filter(|(_, probe)| probe.failure.is_none())
    {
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
    let in_list = |name: &String| {
        probe
            .attachments
            .iter()
            .any(|(_, attachment)| attachment.fields.iter().any(|field| is_listed(field, name)))
    };
    let unread =
        |expression: &&String| !had.expressions.contains(expression) && !in_list(expression);
    if !wanted.sites.iter().all(|site| sites.contains(site)) {
        Some((1, "a probe on all of those sites".into()))
    } else if had.stands_by {
        Some((2, "the events at those sites, which only stood by".into()))
    } else if had.keys.is_some() {
        Some((
            2,
            "the events at those sites, only a different tally of them".into(),
        ))
    } else if probe.removed {
        Some((3, "the events at those sites to the end".into()))
    } else if had.paired != wanted.paired {
        Some((
            4,
            format!(
                "those sites {} pairing",
                if wanted.paired { "with" } else { "without" }
            ),
        ))
    } else if let Some(filter) = had
        .filters
        .iter()
        .find(|filter| !wanted.filters.contains(filter))
    {
        Some((5, format!("the events that its filter `{filter}` left out")))
    } else {
        wanted
            .expressions
            .iter()
            .find(unread)
            .map(|expression| (6, format!("the value `{expression}`")))
    }
}

/// Whether the field is the variable `wanted`, read as part of a list.
fn is_listed((name, expression): &(String, String), wanted: &str) -> bool {
    name == wanted && matches!(&**expression, "$params" | "$vars")
}

/// The attachment as the request wants it, and the recorded field behind each of its own.
pub(super) fn project(
    stored: &StoredTap,
    spec: &ParsedRequest,
    request: RequestId,
) -> (Attachment, Vec<usize>) {
    let (mut fields, mut sources) = (Vec::<Field>::new(), Vec::new());
    for read in &spec.reads {
        let expression = &*read.field.expression;
        let serves =
            |field: &(String, String)| field.1 == expression || is_listed(field, expression);
        let mut serving = stored
            .fields
            .iter()
            .enumerate()
            .filter(|(_, field)| serves(field));
        let found: Vec<_> = match read.is_list() {
            true => serving
                .map(|(index, (name, _))| (index, name.as_str().into()))
                .collect(),
            // An index past the end reads as null.
            false => vec![(
                serving.next().map_or(usize::MAX, |(index, _)| index),
                read.field.name.clone(),
            )],
        };
        for (index, name) in found {
            if fields.iter().all(|field| field.name != name) {
                fields.push(Field {
                    name,
                    ..read.field.clone()
                });
                sources.push(index);
            }
        }
    }
    let StoredTap {
        site,
        function,
        module,
        returns,
        ..
    } = stored;
    let attachment = Attachment {
        request,
        site: *site,
        function: function.clone(),
        module: module.clone(),
        returns: *returns,
        fields,
    };
    (attachment, sources)
}
