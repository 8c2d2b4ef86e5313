//! Tracepoints whose own fields are read, which need no definition.

use anyhow::Result;
use probebox_probe::{Base, FetchType, Place, Probe, Read};

use super::arming::Arming;
use super::event::{EventKind, EventSite, TraceEvent};
use crate::define::filter;
use crate::fs::format::{EventFormat, FieldStorage, RecordField};
use crate::fs::names;
use crate::read::decoder::Demux;
use crate::read::layout::RecordLayout;

impl Arming<'_> {
    pub(super) fn arm_tracepoint(&mut self, index: usize) -> Result<()> {
        let probe = &self.plan.probes[index];
        let Place::Tracepoint { group, name } = &probe.place else {
            unreachable!("only a tracepoint is routed here");
        };
        let instance = &self.shared.instances.hits;
        let (name, format) = instance.builtin(group, name)?;
        let (layout, filter) = resolve(probe, &format)?;
        let (id, records) = (self.id(index), self.records(probe));

        let mut armed = self.shared.armed();
        let known = armed.events.iter().position(|event| event.name == name);
        let at = known.unwrap_or_else(|| {
            armed.events.push(TraceEvent::new(
                instance,
                name,
                EventKind::Single,
                Vec::new(),
            ));
            armed.events.len() - 1
        });
        let event = &mut armed.events[at];
        event.sites.push(EventSite::new(id, records, filter));
        // Its trigger may have been counting for another probe.
        let applied = event
            .read_tallies()
            .and_then(|()| event.apply(self.has_triggers, &self.decoder.own));
        if let Err(error) = applied {
            event.sites.pop();
            return Err(error);
        }
        if let Some(site) = event.sites.last_mut() {
            site.tally.start = site.tally.end;
        }
        let probes = event.sites.iter().map(|site| site.probe).collect();
        drop(armed);
        self.decoder.demux.insert(format.id, Demux::Shared(probes));
        self.succeed(index, format.id, layout, 0, records);
        Ok(())
    }
}

/// Where the probe's values are, and its filter in the kernel's terms.
fn resolve(probe: &Probe, format: &EventFormat) -> Result<(RecordLayout, Option<String>)> {
    let fields = probe
        .reads
        .iter()
        .map(|read| Ok((field(read, format)?, read.shape)));
    let layout = RecordLayout::Fields(fields.collect::<Result<_>>()?);
    Ok((
        layout,
        filter::text(probe, &|index| whole_field(&probe.reads[index], format)),
    ))
}

fn field(read: &Read, format: &EventFormat) -> Result<Option<RecordField>> {
    let Base::Field { name, offset } = &read.base else {
        return Ok(None);
    };
    let (field, skip) = (format.field(name)?, usize::from(*offset));
    anyhow::ensure!(
        skip == 0 || (field.storage == FieldStorage::Inline && skip < field.size),
        "the field `{name}` has no byte {skip}"
    );
    Ok(Some(RecordField {
        offset: field.offset + skip,
        size: field.size - skip,
        ..field
    }))
}

/// The kernel compares a field by its declared type, so it may test only a read that is just that.
fn whole_field(read: &Read, format: &EventFormat) -> Option<String> {
    let Base::Field { name, offset: 0 } = &read.base else {
        return None;
    };
    let field = format.field(name).ok()?;
    let is_whole = match read.shape {
        FetchType::Scalar { signed, .. } => {
            field.size == read.shape.size() && field.signed == signed
        }
        FetchType::String { .. } => true,
        FetchType::Bits { .. } | FetchType::Array { .. } => false,
    };
    is_whole.then(|| names::field(name).ok().map(String::from))?
}
