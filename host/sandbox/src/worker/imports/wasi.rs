//! An inert WASI 0.2, for the toolchains that assume one.
//!
//! It reaches nothing that the other imports do not. Printing is `output.print` and `output.note`,
//! time and chance come from the run, and there is nothing to open. Each import is defined under
//! the name and version that the recipe asks for, and whatever is not listed here traps when called.

mod printer;

use wasmtime::component::types::ComponentItem;
use wasmtime::component::{
    Component, ComponentType, Linker, LinkerInstance, Lower, Resource, ResourceType, Val, WasmList,
};
use wasmtime::{Result, StoreContextMut, bail};

use super::{WorkerState, ask, certain};
use crate::limits::{Limit, MAX_MESSAGE_BYTES};
use crate::protocol::{Action, Question};
use printer::{MAX_LINE_BYTES, Printer};

pub const NAMESPACE: &str = "wasi:";

const STDOUT: u32 = 0;
const STDERR: u32 = 1;
/// Standard input, a pollable, a terminal or a network: none has any state.
const INERT: u32 = 2;
const SECOND: u64 = 1_000_000_000;

/// The type of every WASI resource. A handle's value is one of the three above.
struct WasiResource;
type Handle = Resource<WasiResource>;
type Caller<'a> = StoreContextMut<'a, WorkerState>;

#[derive(Default)]
pub struct Wasi {
    printers: [Printer; 2],
    random: Option<u64>,
    has_slept: bool,
}

#[derive(ComponentType, Lower)]
#[component(variant)]
enum StreamError {
    #[component(name = "last-operation-failed")]
    #[expect(dead_code, reason = "the type has to match WASI's")]
    Failed(Handle),
    #[component(name = "closed")]
    Closed,
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct Datetime {
    seconds: u64,
    nanoseconds: u32,
}

impl Datetime {
    fn new(ns: u64) -> Self {
        Self {
            seconds: ns / SECOND,
            nanoseconds: (ns % SECOND) as u32,
        }
    }
}

/// Defines the WASI interfaces that the component imports.
pub fn add_to_linker(linker: &mut Linker<WorkerState>, component: &Component) -> Result<()> {
    let (engine, world) = (component.engine(), component.component_type());
    for (name, import) in world.imports(engine) {
        let (Some(path), ComponentItem::ComponentInstance(items)) =
            (name.strip_prefix(NAMESPACE), import.ty)
        else {
            continue;
        };
        let interface = path.split('@').next().unwrap_or(path);
        let mut instance = linker.instance(name)?;
        for (item, export) in items.exports(engine) {
            match export.ty {
                ComponentItem::Resource(_) => {
                    instance.resource(item, ResourceType::host::<WasiResource>(), |_, _| Ok(()))?
                }
                ComponentItem::ComponentFunc(_) => define(&mut instance, interface, item)?,
                _ => {}
            }
        }
    }
    Ok(())
}

fn define(to: &mut LinkerInstance<WorkerState>, interface: &str, name: &str) -> Result<()> {
    let handle = |value| move |_: Caller, (): ()| Ok((Handle::new_own(value),));
    let method = name.strip_prefix("[method]").unwrap_or(name);
    match (interface, method) {
        ("cli/stdout", "get-stdout") => to.func_wrap(name, handle(STDOUT)),
        ("cli/stderr", "get-stderr") => to.func_wrap(name, handle(STDERR)),
        ("cli/stdin", "get-stdin") | ("sockets/instance-network", "instance-network") => {
            to.func_wrap(name, handle(INERT))
        }
        // A recipe never exits, so a C library would never flush anything but a terminal.
        ("cli/terminal-stdout", "get-terminal-stdout") => {
            to.func_wrap(name, |_, (): ()| Ok((Some(Handle::new_own(INERT)),)))
        }
        ("cli/terminal-stdin", "get-terminal-stdin")
        | ("cli/terminal-stderr", "get-terminal-stderr")
        | ("cli/environment", "initial-cwd") => constant(to, name, Val::Option(None)),
        ("cli/environment", "get-environment" | "get-arguments")
        | ("filesystem/preopens", "get-directories") => constant(to, name, Val::List(Vec::new())),
        ("cli/exit", _) => to.func_new(name, |_, _, _, _| {
            bail!("it called exit, instead of returning an error or calling `stop`")
        }),
        ("sockets/tcp-create-socket", "create-tcp-socket")
        | ("sockets/udp-create-socket", "create-udp-socket")
        | ("sockets/ip-name-lookup", "resolve-addresses") => {
            let denied = Val::Enum("access-denied".into());
            constant(to, name, Val::Result(Err(Some(denied.into()))))
        }

        ("io/streams", "output-stream.write" | "output-stream.blocking-write-and-flush") => {
            to.func_wrap(name, write)
        }
        ("io/streams", "output-stream.check-write") => {
            let room = Val::U64(MAX_LINE_BYTES as u64);
            constant(to, name, Val::Result(Ok(Some(room.into()))))
        }
        ("io/streams", "output-stream.flush" | "output-stream.blocking-flush") => {
            constant(to, name, Val::Result(Ok(None)))
        }
        ("io/streams", "input-stream.read" | "input-stream.blocking-read") => to
            .func_wrap(name, |_, _: (Handle, u64)| {
                Ok((Err::<Vec<u8>, _>(StreamError::Closed),))
            }),
        ("io/streams", "input-stream.subscribe" | "output-stream.subscribe") => {
            to.func_wrap(name, |_, _: (Handle,)| Ok((Handle::new_own(INERT),)))
        }
        ("io/poll", "pollable.ready") => constant(to, name, Val::Bool(true)),
        ("io/poll", "pollable.block") => to.func_wrap(name, |_, _: (Handle,)| Ok(())),
        ("io/poll", "poll") => to.func_wrap(name, |_, (all,): (Vec<Handle>,)| {
            Ok((Vec::from_iter(0..all.len() as u32),))
        }),

        ("clocks/monotonic-clock", "now") => to.func_wrap(name, |mut store: Caller, (): ()| {
            Ok((store.data_mut().number(Question::Now)?,))
        }),
        ("clocks/monotonic-clock", "resolution") => constant(to, name, Val::U64(1)),
        ("clocks/monotonic-clock", "subscribe-duration" | "subscribe-instant") => {
            to.func_wrap(name, sleep)
        }
        ("clocks/wall-clock", "now") => to.func_wrap(name, |mut store: Caller, (): ()| {
            Ok((Datetime::new(store.data_mut().number(Question::WallClock)?),))
        }),
        ("clocks/wall-clock", "resolution") => {
            to.func_wrap(name, |_, (): ()| Ok((Datetime::new(1),)))
        }

        ("random/random", "get-random-u64") | ("random/insecure", "get-insecure-random-u64") => to
            .func_wrap(name, |mut store: Caller, (): ()| {
                Ok((store.data_mut().random()?,))
            }),
        ("random/random", "get-random-bytes")
        | ("random/insecure", "get-insecure-random-bytes") => to.func_wrap(name, random_bytes),
        ("random/insecure-seed", "insecure-seed") => {
            to.func_wrap(name, |mut store: Caller, (): ()| {
                let state = store.data_mut();
                Ok(((state.random()?, state.random()?),))
            })
        }

        _ => {
            let message = format!(
                "it called `{method}` of {NAMESPACE}{interface}, which probebox does not provide"
            );
            to.func_new(name, move |_, _, _, _| bail!("{message}"))
        }
    }
}

/// Wasmtime checks the value against the type that the recipe expects, and traps if they differ.
fn constant(to: &mut LinkerInstance<WorkerState>, name: &str, value: Val) -> Result<()> {
    to.func_new(name, move |mut store, _, parameters, results| {
        for parameter in parameters {
            // A borrowed handle has to be given back.
            if let Val::Resource(handle) = parameter {
                handle.try_into_resource::<WasiResource>(&mut store)?;
            }
        }
        results.fill(value.clone());
        Ok(())
    })
}

fn write(
    mut store: Caller,
    (stream, bytes): (Handle, WasmList<u8>),
) -> Result<(Result<(), StreamError>,)> {
    if bytes.len() > MAX_MESSAGE_BYTES {
        return Err(Limit::MessageSize.into());
    }
    let bytes = bytes.as_le_slice(&store).to_vec();
    let state = store.data_mut();
    let Some(printer) = state.wasi.printers.get_mut(stream.rep() as usize) else {
        return Ok((Err(StreamError::Closed),));
    };
    if let Some(lines) = printer.write(&bytes) {
        state.print_to(stream.rep(), lines)?;
    }
    Ok((Ok(()),))
}

fn sleep(mut store: Caller, (ns,): (u64,)) -> Result<(Handle,)> {
    let state = store.data_mut();
    if ns > 0 && !std::mem::replace(&mut state.wasi.has_slept, true) {
        state.act(Action::Note(
            "a sleep ends at once; to wait, ask for ticks".into(),
        ))?;
    }
    Ok((Handle::new_own(INERT),))
}

fn random_bytes(mut store: Caller, (length,): (u64,)) -> Result<(Vec<u8>,)> {
    if length > MAX_MESSAGE_BYTES as u64 {
        return Err(Limit::MessageSize.into());
    }
    let mut bytes = vec![0; length as usize];
    for chunk in bytes.chunks_mut(size_of::<u64>()) {
        chunk.copy_from_slice(&store.data_mut().random()?.to_le_bytes()[..chunk.len()]);
    }
    Ok((bytes,))
}

impl WorkerState {
    /// Prints the lines that the recipe has begun and not ended.
    pub fn end_lines(&mut self) -> Result<()> {
        for stream in [STDOUT, STDERR] {
            if let Some(line) = self.wasi.printers[stream as usize].rest() {
                self.print_to(stream, line)?;
            }
        }
        Ok(())
    }

    fn print_to(&mut self, stream: u32, text: String) -> Result<()> {
        self.act(if stream == STDOUT {
            Action::Print(text)
        } else {
            Action::Note(text)
        })
    }

    pub(super) fn number(&mut self, question: Question) -> Result<u64> {
        certain(ask!(self, question, Number))
    }

    /// SplitMix64. A recording keeps only the seed, so this sequence must never change.
    fn random(&mut self) -> Result<u64> {
        let state = match self.wasi.random {
            Some(state) => state,
            None => self.number(Question::Seed)?,
        };
        let mut bits = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        self.wasi.random = Some(bits);
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Ok(bits ^ (bits >> 31))
    }
}
