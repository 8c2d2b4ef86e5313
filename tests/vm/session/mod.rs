//! The tracefs crate on its own, for what no bundled recipe asks of it.

mod changes;
mod reads;

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU32, Ordering};

use probebox_probe::{
    Backend, Base, Deref, FetchType, Function, Hit, HitBatch, Place, Probe, ProbeId, RawValue,
    Read, Scope, Session,
};
use probebox_tests::symbols::kallsyms;
use probebox_tracefs::{Mechanism, PlanOptions, Tracefs, TracefsBackend, TracefsSession};

const TEXT: FetchType = FetchType::TEXT;
const INT: FetchType = FetchType::Scalar {
    bytes: 4,
    signed: true,
};

/// A test has its own process, and one session at a time.
static NEXT_ID: AtomicU32 = AtomicU32::new(0);

fn backend(force: Option<Mechanism>) -> TracefsBackend {
    TracefsBackend {
        tracefs: Some(Tracefs::open().unwrap()),
        options: PlanOptions {
            force,
            for_process: false,
        },
        janitor: "probebox".into(),
    }
}

fn session() -> TracefsSession {
    NEXT_ID.store(0, Ordering::Relaxed);
    backend(None).open(Scope::Everything).unwrap()
}

/// Numbers the probes from where the last call left off.
fn try_arm(
    session: &mut TracefsSession,
    mut probes: Vec<Probe>,
    force: Option<Mechanism>,
) -> Vec<Result<ProbeId, String>> {
    for probe in &mut probes {
        probe.id = ProbeId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
    }
    let plan = backend(force).plan(probes.clone()).unwrap();
    let outcomes = session
        .arm(plan, &mut |_, _| ControlFlow::Continue(()))
        .unwrap();
    (outcomes.into_iter().zip(probes))
        .map(|(it, probe)| it.map(|()| probe.id))
        .collect()
}

fn arm(session: &mut TracefsSession, probes: Vec<Probe>) -> Vec<ProbeId> {
    try_arm(session, probes, None)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

/// What `see` makes of each hit, up to now.
fn hits<T>(session: &mut TracefsSession, mut see: impl FnMut(&Hit) -> T) -> Vec<T> {
    let mut batch = HitBatch::default();
    session.read(usize::MAX, &mut batch).unwrap();
    batch.iter().map(|hit| see(&hit)).collect()
}

/// A hit's first values, as text. A failed read is `-`.
fn values(hit: &Hit, count: usize) -> String {
    let show = |index| match hit.value(index) {
        None => "-".to_owned(),
        Some(RawValue::Int(number)) => (number as i64).to_string(),
        Some(RawValue::Bytes(bytes) | RawValue::Cut(bytes)) => bytes.escape_ascii().to_string(),
    };
    (0..count).map(show).collect::<Vec<_>>().join(" ")
}

/// At `function` or `module:function`.
fn at(place: &str, reads: Vec<Read>) -> Probe {
    let (module, anchor) = place
        .split_once(':')
        .map_or((None, place), |(module, name)| (Some(module.into()), name));
    Probe {
        reads,
        ..Probe::new(
            anchor,
            Place::Code {
                module,
                anchor: anchor.into(),
                offset: 0,
            },
        )
    }
}

/// Like `at`, with what lets the planner use every mechanism.
fn entries(places: &[&str]) -> Vec<Probe> {
    let symbols = kallsyms();
    let entry = |place: &&str| {
        let probe = at(place, Vec::new());
        let symbol = symbols
            .iter()
            .find(|symbol| symbol.name == probe.name)
            .unwrap();
        let aliases = symbols
            .iter()
            .filter(|alias| alias.address == symbol.address);
        let function = Function {
            names: aliases.map(|alias| alias.name.clone()).collect(),
            module: place.split_once(':').map(|(module, _)| module.into()),
            address: Some(symbol.address),
        };
        Probe {
            function: Some(function),
            ..probe
        }
    };
    places.iter().map(entry).collect()
}

fn tracepoint(name: &str, reads: Vec<Read>) -> Probe {
    Probe {
        reads,
        ..Probe::new(
            name,
            Place::Tracepoint {
                group: "syscalls".into(),
                name: name.into(),
            },
        )
    }
}

fn read(base: Base, offsets: &[i64], shape: FetchType) -> Read {
    let derefs = offsets.iter().map(|&offset| Deref {
        offset,
        user: false,
        certain: false,
    });
    Read {
        name: "value".into(),
        base,
        derefs: derefs.collect(),
        shape,
        user_too: false,
    }
}

fn user_read(base: Base, offset: i64, shape: FetchType) -> Read {
    Read {
        derefs: vec![Deref {
            offset,
            user: true,
            certain: false,
        }],
        ..read(base, &[], shape)
    }
}

fn field(name: &str) -> Base {
    Base::Field {
        name: name.into(),
        offset: 0,
    }
}
