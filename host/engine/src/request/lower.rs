//! Says a checked site in the words of tracefs.

use probebox_debuginfo::{Access, Placement, Site, ValueFormat};
use probebox_probe::{Base, Deref, FetchType, Function, Half, Place, Probe, ProgramFile, Read};
use probebox_tracefs::Features;

use crate::request::check::{Checked, Fetch, Origin};
use crate::request::prefilter;
use crate::request::spec::Spec;

/// One probe for the kernel, and the tap that it serves.
pub(crate) struct Lowered {
    pub tap: u32,
    /// It is no site of the recipe's: the entry that a return needs in order to be understood.
    pub is_hidden: bool,
    pub probe: Probe,
}

impl Lowered {
    /// Whether it is the return of a paired call.
    pub fn is_exit(&self, checked: &Checked) -> bool {
        checked.exit().is_some() && self.probe.half == Some(Half::Return)
    }
}

/// The site's probe, or its entry's and then its return's.
pub(crate) fn lower(spec: &Spec, tap: u32, checked: &Checked, features: &Features) -> Vec<Lowered> {
    let site = checked.site();
    let mut own = with_values(site, checked, false);
    let mut halves = if let Some(exit) = checked.exit() {
        [own, with_values(exit, checked, true)]
    } else if let Some(entry) = hidden_entry(site, &mut own, features) {
        [entry, own]
    } else {
        own.count_only = spec.needs_only_totals();
        own.is_aside = spec.request.stands_by && !own.stack;
        // Half of a pair has no filter: the other half, and the depth of the rest, need every hit.
        own.filter = (spec.condition.as_ref()).and_then(|it| prefilter::of(it, checked));
        return vec![Lowered {
            tap,
            is_hidden: false,
            probe: own,
        }];
    };
    for (probe, half) in halves.iter_mut().zip([Half::Entry, Half::Return]) {
        probe.half = Some(half);
        let word = |name: &str, derefs| Read {
            name: name.into(),
            base: Base::Stack,
            derefs,
            shape: FetchType::POINTER,
            user_too: false,
        };
        probe.reads.push(word("sp", Vec::new()));
        // After an exception, another call can come to return at the same stack pointer.
        let top = Deref {
            offset: 0,
            user: false,
            certain: true,
        };
        (probe.reads).extend(checked.file().map(|_| word("caller", vec![top])));
    }
    let lowered = |probe: Probe| Lowered {
        tap,
        is_hidden: checked.exit().is_none() && probe.half == Some(Half::Entry),
        probe,
    };
    halves.map(lowered).into()
}

/// The entry that a return needs, to tell it from other functions' or to record its stack for it.
fn hidden_entry(site: &Site, exit: &mut Probe, features: &Features) -> Option<Probe> {
    let mut entry = Probe::new(&exit.name, exit.place.clone());
    match (&site.placement, &mut entry.place) {
        (Ok(Placement::File { entry: at, .. }), Place::File { offsets, .. }) => {
            *offsets = vec![(*at)?]
        }
        _ if exit.returns && exit.stack && !features.unwinds_through_returns => {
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
    let wants_stack = !at_exit && origins.any(|origin| matches!(origin, Origin::Callers));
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
pub(crate) fn internal(site: &Site, access: Access) -> Probe {
    let read = Read {
        name: "value".into(),
        base: access.base,
        derefs: access.derefs,
        shape: access.shape,
        user_too: false,
    };
    Probe {
        reads: vec![read],
        ..at(site, None)
    }
}

fn at(site: &Site, file: Option<&ProgramFile>) -> Probe {
    let returns = site.is_return && file.is_none();
    let placement = site
        .placement
        .clone()
        .expect("a checked site has a placement");
    let (place, function) = match placement {
        Placement::Code {
            module,
            anchor,
            offset,
            entry,
        } => {
            let function = entry.map(|entry| Function {
                names: [&site.symbol]
                    .into_iter()
                    .chain(&site.aliases)
                    .cloned()
                    .collect(),
                module: (site.module != "vmlinux").then(|| site.module.clone()),
                address: entry.address,
            });
            (
                Place::Code {
                    module,
                    anchor,
                    offset,
                },
                function,
            )
        }
        Placement::File {
            offsets, semaphore, ..
        } => {
            let file = file
                .expect("a checked site in a program has its file")
                .clone();
            (
                Place::File {
                    file,
                    offsets,
                    semaphore,
                },
                None,
            )
        }
        Placement::Address(address) => (Place::Address(address), None),
        Placement::Tracepoint { group, name } => (Place::Tracepoint { group, name }, None),
    };
    Probe {
        returns,
        function,
        ..Probe::new(&site.function, place)
    }
}

fn read(
    name: &str,
    Fetch {
        access,
        format,
        user_too,
        ..
    }: &Fetch,
) -> Read {
    // The kernel's filters must take the number as ours do.
    let mut shape = access.shape;
    if let FetchType::Scalar { signed, .. } | FetchType::Bits { signed, .. } = &mut shape {
        *signed = match format {
            ValueFormat::Errno => true,
            ValueFormat::Hex | ValueFormat::Pointer | ValueFormat::Symbol => false,
            _ => *signed,
        };
    }
    // The kernel cannot add, so a definition that other tools read names what it really records.
    let name = match access.addend {
        0 => name.into(),
        addend @ 1.. => format!("{name}_minus_{addend}"),
        addend => format!("{name}_plus_{}", addend.unsigned_abs()),
    };
    Read {
        name,
        base: access.base.clone(),
        derefs: access.derefs.clone(),
        shape,
        user_too: *user_too,
    }
}
