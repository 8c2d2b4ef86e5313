//! The tracefs crate on its own, for what no bundled recipe asks of it.

mod changes;
mod reads;

use std::ops::ControlFlow;
use std::process::Command;

use probebox_probe::{Base, Deref, FetchType, Function, Place, Probe, ProbeId, Read};
use probebox_tests::symbols::kallsyms;
use probebox_tracefs::{
    Hit, Mechanism, PlanOptions, Scope, Session, SessionOptions, Tracefs, Value, plan,
};

const TEXT: FetchType = FetchType::TEXT;
const INT: FetchType = FetchType::Scalar {
    bytes: 4,
    signed: true,
};

fn session() -> Session {
    let mut janitor = Command::new("probebox");
    janitor.arg("__janitor");
    let options = SessionOptions {
        scope: Scope::Everything,
        janitor,
    };
    Session::create(&Tracefs::open().unwrap(), options).unwrap()
}

fn try_arm(
    session: &mut Session,
    probes: Vec<Probe>,
    force: Option<Mechanism>,
) -> Vec<Result<ProbeId, String>> {
    let plan = plan(
        probes,
        Tracefs::open().unwrap().features(),
        PlanOptions {
            force,
            for_process: false,
        },
    )
    .unwrap();
    session
        .arm(plan, &mut |_, _| ControlFlow::Continue(()))
        .unwrap()
}

fn arm(session: &mut Session, probes: Vec<Probe>) -> Vec<ProbeId> {
    try_arm(session, probes, None)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

/// What `see` makes of each hit, up to now.
fn hits<T>(session: &mut Session, mut see: impl FnMut(&Hit) -> T) -> Vec<T> {
    let mut seen = Vec::new();
    session.read(usize::MAX, |hit| seen.push(see(hit))).unwrap();
    seen
}

/// A hit's first values, as text. A failed read is `-`.
fn values(hit: &Hit, count: usize) -> String {
    let show = |index| match hit.value(index) {
        None => "-".to_owned(),
        Some(Value::Int(number)) => (number as i64).to_string(),
        Some(Value::Bytes(bytes) | Value::Cut(bytes)) => bytes.escape_ascii().to_string(),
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
