//! Sorts wasmtime's errors into limits and crashes.

use wasmtime::component::ResourceTableError;
use wasmtime::{FrameInfo, OutOfMemory, Trap, WasmBacktrace};

use crate::limits::Limit;
use crate::wire::Failure;

/// The limits whose errors have no public type, by a part of their text.
const UNTYPED_LIMITS: [(&str, Limit); 4] = [
    ("count too high", Limit::Instances),
    ("handle limit exceeded", Limit::Handles),
    ("fuel allocated for hostcalls", Limit::MessageSize),
    ("Cannot allocate memory", Limit::ProcessMemory),
];

pub fn describe(error: &wasmtime::Error) -> Failure {
    let reason = error.root_cause().to_string();
    if let Some(limit) = limit(error, &reason) {
        return Failure::Limit(limit);
    }
    let frames = error.downcast_ref().map_or(&[][..], WasmBacktrace::frames);
    Failure::Trap {
        reason: reason.trim_start_matches("wasm trap: ").to_owned(),
        frames: frames.iter().map(frame).collect(),
    }
}

fn limit(error: &wasmtime::Error, reason: &str) -> Option<Limit> {
    if let Some(Trap::StackOverflow) = error.downcast_ref() {
        Some(Limit::Stack)
    } else if let Some(ResourceTableError::Full) = error.downcast_ref() {
        Some(Limit::Handles)
    } else if error.is::<OutOfMemory>() {
        Some(Limit::ProcessMemory)
    } else {
        let untyped = UNTYPED_LIMITS
            .iter()
            .find(|(text, _)| reason.contains(text));
        error
            .downcast_ref()
            .or(untyped.map(|(_, limit)| limit))
            .copied()
    }
}

fn frame(frame: &FrameInfo) -> String {
    let function = match frame.func_name() {
        Some(name) => format!("{:#}", rustc_demangle::demangle(name)),
        None => format!("function {}", frame.func_index()),
    };
    let source = frame
        .symbols()
        .first()
        .and_then(|symbol| symbol.file().zip(symbol.line()));
    match source {
        Some((file, line)) => format!("{function} at {file}:{line}"),
        None => function,
    }
}
