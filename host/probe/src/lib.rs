//! The seam between the engine and the kernel.
//!
//! The engine describes each [`Probe`] as plain data. A [`Backend`] arms it and gives back a
//! [`HitBatch`] at a time. A back end may spare the engine work, by dropping hits that fail a filter or
//! by counting equal hits as one, and the engine does whatever is left.
#![deny(missing_docs)]

mod backend;
mod fetch;
mod filter;
mod hit;
mod probe;

pub use backend::{
    Backend, Control, Description, Load, Losses, OnProgress, Outage, Progress, Scope, Session,
};
pub use fetch::{Base, Deref, FetchType, Read, X86_64_REGISTERS};
pub use filter::{Filter, Literal, Op, Operand};
pub use hit::{Firing, Gaps, Hit, HitBatch, RawValue, UserStack};
pub use probe::{Function, Pairing, Place, Probe, ProbeId, ProgramFile, Sink};
