//! The worker process: it gives up its privileges, loads one recipe, and runs its exports.

mod confine;
pub mod imports;
mod link;
mod load;
mod mapped;
mod memory;
pub mod parser;
mod seccomp;
mod trap;

use std::io;
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use wasmtime::Store;
use wasmtime::component::Resource;

use crate::bindings::{Recipe, RecipePre};
use crate::limits::{MAX_HANDLES, MAX_MESSAGE_BYTES};
use crate::protocol::Export;
use crate::wire::{CodeSource, Failure, Setup, WorkerMessage};
use imports::WorkerState;
use link::Link;

/// The whole life of a worker. Its standard input is the socket to the supervisor.
pub fn worker_main() -> ExitCode {
    // The supervisor ends a healthy worker by killing it.
    let _ = serve(Link::new(take_socket()));
    ExitCode::FAILURE
}

fn take_socket() -> UnixStream {
    // SAFETY: standard input is open in every Rust program, and a process takes it only once.
    unsafe { UnixStream::from_raw_fd(libc::STDIN_FILENO) }
}

fn serve(mut link: Link) -> io::Result<()> {
    let setup: Setup = link.receive()?;
    let cached = match &setup.code {
        CodeSource::Compiled(entry) => Some(mapped::map(entry.as_ref())?),
        CodeSource::Wasm { .. } => None,
    };
    let compilers = match confine::confine(&setup) {
        Ok(compilers) => compilers,
        Err(error) => return link.fail(Failure::Unconfined(format!("{error:#}"))),
    };
    let component = match compilers {
        Some(compilers) => load::compile(&link.receive_bytes()?, &compilers),
        None => mapped::load(cached.unwrap_or_default()),
    };
    let recipe = match load::check(component) {
        Ok(recipe) => recipe,
        Err(failure) => return link.fail(failure),
    };
    link.send(&WorkerMessage::Ready)?;
    if setup.code == (CodeSource::Wasm { send_back: true }) {
        let component = recipe.instance_pre().component();
        link.send_bytes(&component.serialize().map_err(io::Error::other)?)?;
    }

    let mut store = Store::new(recipe.engine(), WorkerState::new(link, setup.limits));
    store.limiter(|state| &mut state.memory);
    store.set_hostcall_fuel(MAX_MESSAGE_BYTES);
    store.set_max_component_handles(MAX_HANDLES);
    let Err(error) = run(&recipe, &mut store);
    // Last words often lack a line break.
    let _ = store.data_mut().end_lines();
    store.data_mut().link.fail(trap::describe(&error))
}

fn run(
    recipe: &RecipePre<WorkerState>,
    store: &mut Store<WorkerState>,
) -> wasmtime::Result<std::convert::Infallible> {
    let mut call = store.data_mut().next_call()?;
    // Instantiating runs the recipe's code, so it is part of the first call.
    let instance: Recipe = recipe.instantiate(&mut *store)?;
    let exports = instance.probebox_tracing_lifecycle();
    loop {
        let returned = match call {
            Export::Start => exports.call_start(&mut *store),
            // The size is all that the worker knows of a batch, so it serves as the handle's value.
            Export::Events { size } => exports.call_events(&mut *store, Resource::new_borrow(size)),
            Export::Tick => exports.call_tick(&mut *store),
            Export::Finish => exports.call_finish(&mut *store),
        }?;
        let state = store.data_mut();
        if returned.is_err() || matches!(call, Export::Start | Export::Finish) {
            state.end_lines()?;
        }
        state.link.send(&WorkerMessage::Returned(returned))?;
        call = state.next_call()?;
    }
}
