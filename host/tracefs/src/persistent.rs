//! Named probes that outlive the process, for other tools such as `perf record` to use.

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use probebox_diagnostic::failed;
use probebox_probe::{Base, FetchType, Place, Probe};

use crate::define::kernel_fetches::intern;
use crate::define::syntax::{DynamicEvent, NamedFetch, Probed};
use crate::fs::mount::Tracefs;
use crate::fs::names::{EventName, PERSISTENT_GROUP, WhyNot};
use crate::fs::switches::{silenced, switched_off};

/// The event group that holds them.
pub const GROUP: &str = PERSISTENT_GROUP;

/// The most items that the kernel allows an array.
const TEXT_BYTES: u32 = 64;

/// One site of a persistent event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PersistentSite {
    /// The event's name, without the group.
    pub event: String,
    /// As the kernel lists it.
    pub definition: String,
}

pub(crate) fn line(probe: &Probe, event: &EventName) -> Result<DynamicEvent, WhyNot> {
    let head = Probed::at(&probe.place, probe.returns)?;
    let mut reads = probe.reads.clone();
    if let Place::File { .. } = probe.place {
        // A program can make the kernel's own strings overflow the page that holds a uprobe's values.
        for read in reads.iter_mut().filter(|read| read.base != Base::Comm) {
            if let FetchType::String { limit } = read.shape {
                read.shape = FetchType::Array {
                    bytes: 1,
                    signed: false,
                    count: limit.unwrap_or(TEXT_BYTES).min(TEXT_BYTES) as u8,
                };
            }
        }
    }
    DynamicEvent::define(event, &head, &NamedFetch::plain(&reads)?)
}

/// Defines the probes, and returns for each its event's name or why it was refused.
///
/// An event is named after its probe. Probes of one name share an event if their values agree in name
/// and type, and otherwise get `NAME_1`, `NAME_2`... Nothing is added if any name is already in use.
pub fn add(tracefs: &Tracefs, probes: &[Probe]) -> Result<Vec<Result<String, String>>> {
    let mut kinds = HashMap::<EventName, Vec<_>>::default();
    let (mut lines, switch) = (Vec::new(), switched_off());
    for probe in probes {
        let values: Vec<_> = probe
            .reads
            .iter()
            .map(|read| (&read.name, read.shape))
            .collect();
        let in_file = matches!(probe.place, Place::File { .. });
        let kind = (probe.returns, in_file, values, alone(probe));
        let namesakes = kinds
            .entry(EventName::persistent(&probe.name, 0))
            .or_default();
        let event = EventName::persistent(&probe.name, intern(namesakes, kind));
        let line = match probe.pairing {
            Some(_) => Err("other functions end in the same instructions, and only a run can tell their returns apart".into()),
            None => silenced(probe, switch).map_or_else(|| line(probe, &event), Err),
        };
        lines.push((line, event));
    }
    let existing = list(tracefs)?;
    for (_, event) in &lines {
        let name = event.name();
        ensure!(
            existing.iter().all(|site| site.event != name),
            failed(format!("the probe {GROUP}:{name} already exists")).help(format!(
                "choose another with --name, or run `probebox del {name}`"
            ))
        );
    }
    let define = |(line, event): (Result<DynamicEvent, WhyNot>, EventName)| {
        tracefs.define(&line?).map(|()| event.name().into())
    };
    Ok(lines.into_iter().map(define).collect())
}

/// The kernel lets only sites named by a symbol or a file share an event.
fn alone(probe: &Probe) -> Option<&Place> {
    Some(&probe.place).filter(|place| !matches!(place, Place::Code { .. } | Place::File { .. }))
}

/// The sites of every persistent event.
pub fn list(tracefs: &Tracefs) -> Result<Vec<PersistentSite>> {
    let ours = tracefs
        .definitions()?
        .into_iter()
        .filter(|site| site.group == GROUP);
    Ok(ours
        .map(|site| PersistentSite {
            event: site.event,
            definition: site.line,
        })
        .collect())
}

/// Deletes an event, named as [`list`] names it, with all its sites.
pub fn delete(tracefs: &Tracefs, name: &str) -> Result<()> {
    let event = EventName::new(GROUP, name).map_err(anyhow::Error::msg)?;
    match tracefs.submit(&DynamicEvent::delete(&event)) {
        Err(error) if error.kind() == std::io::ErrorKind::ResourceBusy => {
            bail!(
                failed(format!("{GROUP}:{name} is in use"))
                    .help("stop the tool that is recording it")
            )
        }
        result => result.with_context(|| format!("cannot delete {GROUP}:{name}")),
    }
}
