//! What the frames of a recording hold. Every later probebox must read this, so it only grows.
//!
//! A frame is a row of [`Piece`]s in postcard's encoding. Whatever is not an event is a [`Fact`] in
//! JSON, which can gain fields. First come `Arguments`, the recipe, the facts of `start` and `Run`;
//! then, again and again, events, their `Step`, and the facts that the recipe's calls gave rise to.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use probebox_output::Group;
use probebox_sandbox::protocol::{Answer, Error, Lookup, Source};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, from_str, json};

use crate::event::attachment::Attachment;
use crate::event::batch::{Datum, DatumKind, EventHead, EventRow};
use crate::ids::{AttachmentId, RequestId};
use crate::mode::SkippedSite;
use crate::report::{RunInfo, Stopped, Summary};
use crate::request::spec::ParsedRequest;

#[derive(Serialize, Deserialize)]
pub(super) enum Piece<'a> {
    /// A [`StoredDatum`] follows for each field of the attachment.
    Event {
        attachment: AttachmentId,
        after_ns: u64,
        cpu: u32,
        pid: u32,
        tid: u32,
        comm: &'a str,
    },
    Step {
        now: u64,
    },
    Fact(&'a [u8]),
    /// Part of the recipe's bytes.
    Recipe(&'a [u8]),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Fact {
    Arguments(Vec<String>),
    Run(RunInfo),
    BuildIds(BTreeMap<String, String>),
    Lookup {
        key: String,
        answer: Result<Json, Error>,
    },
    Source {
        site: u32,
        source: Option<Source>,
    },
    /// Those that did not fail are numbered from 0, and their attachments follow.
    Probe {
        request: StoredRequest,
        failure: Option<Error>,
    },
    /// Numbered from 0, across all probes.
    Tap(Attachment),
    Removed {
        probe: RequestId,
    },
    Skip(SkippedSite),
    Warning(String),
    /// The recipe read a tally, which had gained the groups that follow.
    Reading {
        probe: RequestId,
        groups: usize,
    },
    Group(Group),
    /// A call that had not returned when the run ended. The oldest of a probe comes first.
    Unfinished(StoredCall),
    /// The last step was the final one.
    Stopping(Stopped),
    /// The account so far, for a recording that gets cut.
    Progress(Summary),
    End(Summary),
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct StoredRequest {
    pub sites: Vec<u32>,
    /// Each read's expression, those for filters and keys too.
    pub expressions: Vec<String>,
    pub filters: Vec<String>,
    pub paired: bool,
    /// The keys, for a tally.
    pub keys: Option<Vec<String>>,
    pub measure: Option<String>,
    #[serde(default)]
    pub stands_by: bool,
    #[serde(default)]
    pub fills_from: Option<u32>,
}

impl From<&ParsedRequest> for StoredRequest {
    fn from(ParsedRequest { request, reads, .. }: &ParsedRequest) -> Self {
        Self {
            sites: request.sites.clone(),
            expressions: reads
                .iter()
                .map(|read| read.field.expression.to_string())
                .collect(),
            filters: request.filters.clone(),
            paired: request.paired,
            stands_by: request.stands_by,
            fills_from: request.fills_from,
            keys: request.tally.as_ref().map(|tally| tally.keys.clone()),
            measure: request
                .tally
                .as_ref()
                .and_then(|tally| tally.measure.clone()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredCall {
    pub head: EventHead,
    pub comm: String,
    /// As [`StoredDatum`]s.
    data: Vec<(u8, u64, String)>,
}

impl StoredCall {
    pub fn new(call: EventRow<'_>) -> Self {
        let data = call.data().map(store_datum);
        Self {
            head: call.head(),
            comm: call.comm().into(),
            data: data
                .map(|(kind, number, text)| (kind, number, text.into()))
                .collect(),
        }
    }

    /// Null for a field or a kind that does not exist.
    pub fn datum(&self, index: usize) -> Datum<'_> {
        let known = self.data.get(index).and_then(|&(kind, number, ref text)| {
            let kind = *KINDS.get(usize::from(kind))?;
            Some(Datum { kind, number, text })
        });
        known.unwrap_or(Datum::NULL)
    }
}

/// A kind's position in [`KINDS`], a number and a text.
pub(super) type StoredDatum<'a> = (u8, u64, &'a str);

pub(super) const KINDS: [DatumKind; 10] = [
    DatumKind::Null,
    DatumKind::Bool,
    DatumKind::Signed,
    DatumKind::Unsigned,
    DatumKind::Hex,
    DatumKind::Token,
    DatumKind::Text,
    DatumKind::Name,
    DatumKind::Label,
    DatumKind::Stack,
];

pub(super) fn store_datum(Datum { kind, number, text }: Datum<'_>) -> StoredDatum<'_> {
    let code = KINDS
        .iter()
        .position(|&known| known == kind)
        .expect("every kind has a code");
    (code as u8, number, text)
}

/// Names a look-up, in words that also serve to say that it was not recorded. An option that is
/// not used leaves no trace, so that new ones do not change old keys.
pub(super) fn key(lookup: &Lookup) -> String {
    match lookup {
        Lookup::Release => "the release".into(),
        Lookup::Architecture => "the architecture".into(),
        Lookup::Modules => "the modules".into(),
        Lookup::Sources(_) => "the sources of sites".into(),
        Lookup::Variables(site) => format!("the variables at site {site}"),
        Lookup::Lines(place) => format!("the lines of {}", json!(place)),
        Lookup::Members(name) => format!("the members of {}", json!(name)),
        Lookup::Sites { query, start } => {
            let options = [
                ("at-return", json!(query.at_return)),
                ("inlines", json!(query.inlines)),
                ("callees", json!(query.callees)),
                ("exclude", json!(query.exclude)),
                ("section", json!(query.section)),
                ("file", json!(query.file)),
                ("regex", json!(query.regex)),
                ("taking", json!(query.taking)),
                ("or-else", json!(query.or_else)),
                ("from", json!(start)),
            ];
            let unset = [json!(false), json!(0), json!([]), json!(null)];
            let used = options.iter().filter(|(_, value)| !unset.contains(value));
            let used: String = used
                .map(|(name, value)| format!(" {name}={value}"))
                .collect();
            format!("the sites of {}{used}", json!(query.place))
        }
    }
}

/// The facts that keep a look-up. They hold WIT types, which never change.
pub(super) fn store_lookup(lookup: &Lookup, answer: &Answer) -> Vec<Fact> {
    let answer = match (lookup, answer) {
        (Lookup::Sources(sites), Answer::Sources(sources)) => {
            let fact = |(&site, source): (_, &Option<_>)| Fact::Source {
                site,
                source: source.clone(),
            };
            return sites.iter().zip(sources).map(fact).collect();
        }
        (_, Answer::Failed(error)) => Err(error.clone()),
        (_, Answer::Text(text)) => Ok(json!(text)),
        (_, Answer::Texts(texts)) => Ok(json!(texts)),
        (_, Answer::Sites(sites)) => Ok(json!(sites)),
        (_, Answer::Variables(variables)) => Ok(json!(variables)),
        (_, Answer::Lines(lines)) => Ok(json!(lines)),
        (_, Answer::Members(members)) => Ok(json!(members)),
        _ => unreachable!("no look-up is answered with {answer:?}"),
    };
    vec![Fact::Lookup {
        key: key(lookup),
        answer,
    }]
}

pub(super) fn load_answer(lookup: &Lookup, stored: Result<String, Error>) -> Result<Answer> {
    let json = match stored {
        Ok(json) => json,
        Err(error) => return Ok(Answer::Failed(error)),
    };
    Ok(match lookup {
        Lookup::Release | Lookup::Architecture => Answer::Text(from_str(&json)?),
        Lookup::Modules => Answer::Texts(from_str(&json)?),
        Lookup::Sites { .. } => Answer::Sites(from_str(&json)?),
        Lookup::Variables(_) => Answer::Variables(from_str(&json)?),
        Lookup::Lines(_) => Answer::Lines(from_str(&json)?),
        Lookup::Members(_) => Answer::Members(from_str(&json)?),
        Lookup::Sources(_) => bail!("sources are stored site by site"),
    })
}
