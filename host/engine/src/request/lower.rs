//! Says a checked site in the words of tracefs.

use probebox_debuginfo::{Format, Placement, Site};
use probebox_tracefs::{Base, Function, Place, Probe, ProgramFile, Read, Shape};

use crate::request::check::{Checked, Fetch, Origin};
use crate::request::prefilter;
use crate::request::spec::Spec;

/// One probe for the kernel, and the tap that it serves.
pub(crate) struct Lowered {
    pub tap: u32,
    pub at_exit: bool,
    pub probe: Probe,
}

/// The site's probe, then that of its paired return.
pub(crate) fn lower(spec: &Spec, tap: u32, checked: &Checked) -> Vec<Lowered> {
    let paired = checked.exit().is_some();
    let halves = [(checked.site(), false)]
        .into_iter()
        .chain(checked.exit().map(|exit| (exit, true)));
    let lower_half = |(site, at_exit): (&Site, bool)| {
        let mut probe = at(site, checked.file());
        probe.reads = checked
            .fetches(at_exit)
            .map(|(field, fetch)| read(&field.name, fetch))
            .collect();
        let wants_stack = !at_exit
            && checked
                .slots()
                .iter()
                .any(|(_, origin)| matches!(origin, Origin::Callers));
        if checked.file().is_some() {
            probe.user_stack = wants_stack;
            // A uprobe reads nothing else, and needs no mark for it.
            let hops = probe.reads.iter_mut().flat_map(|read| &mut read.hops);
            hops.for_each(|hop| hop.user = false);
        } else {
            probe.stack = wants_stack;
        }
        probe.count_only = spec.needs_only_totals();
        if paired {
            probe.reads.push(Read {
                name: "sp".into(),
                base: Base::Stack,
                hops: Vec::new(),
                shape: Shape::POINTER,
                user_too: false,
            });
        } else {
            // Half of a pair cannot be left out: the other half, and the depth of the rest, need it.
            probe.filter = spec
                .condition
                .as_ref()
                .and_then(|condition| prefilter::of(condition, checked));
        }
        Lowered {
            tap,
            at_exit,
            probe,
        }
    };
    halves.map(lower_half).collect()
}

fn at(site: &Site, file: Option<&ProgramFile>) -> Probe {
    let mut returns = site.is_return;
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
            returns = false;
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
    if let Shape::Scalar { signed, .. } | Shape::Bits { signed, .. } = &mut shape {
        *signed = match format {
            Format::Errno => true,
            Format::Hex | Format::Pointer | Format::Symbol => false,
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
        hops: access.hops.clone(),
        shape,
        user_too: *user_too,
    }
}
