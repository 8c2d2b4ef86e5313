//! Makes the seam's probes of a checked site.

use probebox_debuginfo::{Access, Placement, Site, ValueFormat};
use probebox_probe::{
    Base, Deref, FetchType, Function, Operand, Pairing, Place, Probe, ProbeId, ProgramFile, Read,
    Sink,
};

use crate::event::attachment::Selector;
use crate::request::check::{Checked, CheckedRead, FieldOrigin};
use crate::request::prefilter;
use crate::request::spec::ParsedRequest;

/// The site's probe, or its entry's and then its return's, numbered from `id`.
pub(crate) fn lower(
    spec: &ParsedRequest,
    checked: &Checked,
    id: ProbeId,
    unwinds_through_returns: bool,
) -> Vec<Probe> {
    let site = checked.site();
    let mut own = with_values(site, checked, false);
    let sink = sink(spec, checked, &own);
    let [entry, exit] = if let Some(exit) = checked.exit() {
        [own, with_values(exit, checked, true)]
    } else if let Some(entry) = hidden_entry(site, &mut own, unwinds_through_returns) {
        [entry, own]
    } else {
        // Half of a pair has no filter: the other half, and the depth of the rest, need every hit.
        let filter = (spec.condition.as_ref()).and_then(|it| prefilter::of(it, checked));
        return vec![Probe {
            id,
            filter,
            sink,
            ..own
        }];
    };
    let mut halves = [
        Probe {
            id,
            pairing: Some(Pairing::Entry),
            ..entry
        },
        Probe {
            id: ProbeId(id.0 + 1),
            pairing: Some(Pairing::ReturnOf(id)),
            sink,
            ..exit
        },
    ];
    for probe in &mut halves {
        let word = |name: &str, derefs| Read {
            name: name.into(),
            base: Base::Stack,
            derefs,
            shape: FetchType::POINTER,
            user_too: false,
        };
        probe.reads.push(word("sp", Vec::new()));
        // After an exception, another call can come to return at the same stack pointer.
        (probe.reads).extend(checked.file().map(|_| word("caller", vec![Deref::CERTAIN])));
    }
    halves.into()
}

fn sink(spec: &ParsedRequest, checked: &Checked, probe: &Probe) -> Sink {
    let operand = |name: &String| operand(name, checked);
    match &spec.request.tally {
        Some(tally) => Sink::Tally {
            keys: tally
                .keys
                .iter()
                .chain(spec.tested())
                .filter_map(operand)
                .collect(),
            measure: tally.measure.as_ref().and_then(operand),
        },
        // A stack's record is lost and counted with the calls'.
        None if spec.request.stands_by && !probe.stack => Sink::Aside,
        None => Sink::Stream,
    }
}

/// What a field is made of, unless all of the site's events agree in it.
pub(super) fn operand(name: &str, checked: &Checked) -> Option<Operand> {
    let index = |at_exit| (checked.fetches(at_exit)).position(|(field, _)| *field.name == *name);
    Some(match Selector::common(name) {
        Some(Selector::Time) => Operand::Time,
        Some(Selector::Cpu) => Operand::Cpu,
        Some(Selector::Pid) => Operand::Pid,
        Some(Selector::Tid) => Operand::Tid,
        Some(Selector::Comm) => Operand::Comm,
        Some(_) => return None,
        None => match checked.origin(name)? {
            FieldOrigin::Fetch(it) if checked.exit().is_some() && !it.at_exit => {
                Operand::EntryRead(index(false)?)
            }
            FieldOrigin::Fetch(it) => Operand::Read(index(it.at_exit)?),
            FieldOrigin::Missing(_) => return None,
            FieldOrigin::Comm => Operand::Comm,
            FieldOrigin::Callers => Operand::Stack,
            FieldOrigin::Duration => Operand::Duration,
            FieldOrigin::Depth => Operand::Depth,
        },
    })
}

/// The entry that a return needs, to tell it from other functions' or to record its stack for it.
fn hidden_entry(site: &Site, exit: &mut Probe, unwinds_through_returns: bool) -> Option<Probe> {
    let mut entry = Probe::new(&exit.name, exit.place.clone());
    match (&site.placement, &mut entry.place) {
        (Ok(Placement::File { entry: at, .. }), Place::File { offsets, .. }) => {
            *offsets = vec![(*at)?]
        }
        _ if exit.returns && exit.stack && !unwinds_through_returns => {
            (entry.stack, exit.stack) = (true, false);
            entry.function.clone_from(&exit.function);
        }
        _ => return None,
    }
    Some(entry)
}

fn with_values(site: &Site, checked: &Checked, at_exit: bool) -> Probe {
    let mut probe = at(site, checked.file());
    let fetches = checked.fetches(at_exit);
    probe.reads = fetches
        .map(|(field, fetch)| read(&field.name, fetch))
        .collect();
    let mut origins = checked.slots().iter().map(|(_, origin)| origin);
    let wants_stack = !at_exit && origins.any(|origin| matches!(origin, FieldOrigin::Callers));
    if checked.file().is_some() {
        probe.user_stack = wants_stack;
        // A uprobe reads nothing else, and needs no mark for it.
        let derefs = probe.reads.iter_mut().flat_map(|read| &mut read.derefs);
        derefs.for_each(|deref| deref.user = false);
    } else {
        probe.stack = wants_stack;
    }
    probe
}

/// A probe of the host's own, on one value in the kernel.
pub(crate) fn internal(site: &Site, access: &Access) -> Probe {
    let reads = vec![plain_read("value", access)];
    Probe {
        reads,
        ..at(site, None)
    }
}

fn at(site: &Site, file: Option<&ProgramFile>) -> Probe {
    let placement = site.placement.clone();
    let mut function = None;
    let place = match placement.expect("a checked site has a placement") {
        Placement::Code {
            module,
            anchor,
            offset,
            entry,
        } => {
            function = entry.map(|entry| Function {
                names: [std::slice::from_ref(&site.symbol), &site.aliases].concat(),
                module: (site.module != "vmlinux").then(|| site.module.clone()),
                address: entry.address,
            });
            Place::Code {
                module,
                anchor,
                offset,
            }
        }
        Placement::File {
            offsets, semaphore, ..
        } => Place::File {
            file: file.expect("a site in a program has its file").clone(),
            offsets,
            semaphore,
        },
        Placement::Address(address) => Place::Address(address),
        Placement::Tracepoint { group, name } => Place::Tracepoint { group, name },
    };
    Probe {
        returns: site.is_return && file.is_none(),
        function,
        ..Probe::new(&site.function, place)
    }
}

fn plain_read(name: &str, access: &Access) -> Read {
    Read {
        name: name.into(),
        base: access.base.clone(),
        derefs: access.derefs.clone(),
        shape: access.shape,
        user_too: false,
    }
}

fn read(name: &str, checked: &CheckedRead) -> Read {
    let mut read = plain_read(name, &checked.access);
    read.user_too = checked.user_too;
    // The kernel's filters must take the number as ours do.
    if let FetchType::Scalar { signed, .. } | FetchType::Bits { signed, .. } = &mut read.shape {
        match checked.format {
            ValueFormat::Errno => *signed = true,
            ValueFormat::Hex | ValueFormat::Pointer | ValueFormat::Symbol => *signed = false,
            _ => {}
        }
    }
    // The kernel cannot add, so a definition that other tools read names what it really records.
    match checked.access.addend {
        0 => {}
        addend @ 1.. => read.name += &format!("_minus_{addend}"),
        addend => read.name += &format!("_plus_{}", addend.unsigned_abs()),
    }
    read
}
