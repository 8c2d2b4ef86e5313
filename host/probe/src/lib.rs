//! The seam between the engine and the kernel: probes as plain data, and what comes back.

mod fetch;
mod hit;
mod probe;

pub use fetch::{Base, Deref, FetchType, X86_64_REGISTERS};
pub use hit::UserStack;
pub use probe::{
    Filter, Function, Half, Literal, Op, Operand, Place, Probe, ProbeId, ProgramFile, Read,
};
