//! Finds probe sites and typed value locations in ELF, DWARF, BTF and kallsyms.
//!
//! A [`Target`] is a kernel with its modules, or one program. It turns a [`Query`] into [`Site`]s, each of which
//! either says where to put the probe or why there can be none.
//!
//! The modules form layers. Each uses only those that are listed before it.
//!
//! 1. Plain data and syntax: `address`, `arch`, `options`, `error`, `name_index`, `demangle`, `x86`, `place`, `placement`.
//! 2. Files and the running kernel: `file`, `elf`, `symbols`, `kallsyms`, `live`, `locate`.
//! 3. Debug formats: `dwarf`, and `types` from DWARF or BTF.
//! 4. One kernel, module or program: `image`, a `site` in it, and for a `program` where a uprobe goes.
//! 5. All of them together: `target`, the `catalog` of its types, and where a `kprobe` goes.
//! 6. The questions, which are methods of [`Target`]: `values` at a site, and `find` for sites.
//!
//! An address that is a bare `u64` is an image address, as `image` explains, unless its comment says otherwise.

#![deny(missing_docs)]

mod address;
mod arch;
mod catalog;
mod demangle;
mod dwarf;
mod elf;
mod error;
mod file;
mod find;
mod image;
mod kallsyms;
mod kprobe;
mod live;
mod locate;
mod name_index;
mod options;
mod place;
mod placement;
mod program;
mod site;
mod symbols;
mod target;
mod types;
mod values;
mod x86;

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Result;

pub use arch::Arch;
pub use dwarf::SourceLine;
pub use find::{FunctionLines, as_user};
pub use locate::Opener;
pub use options::TargetOptions;
pub use place::{PlaceSpec, Query, split_definition};
pub use placement::{FtraceEntry, Placement, SiteKind, Skip, SkipReason};
pub use program::Linking;
pub use site::{Found, Site};
pub use symbols::SymbolOffset;
pub use target::{Target, Unwind};
#[cfg(feature = "fuzzing")]
pub use types::fuzzing;
pub use values::{
    Access, AddressRisk, Base, Deref, FetchType, Member, TypedValue, Use, ValueFormat, ValueSpec,
    Variable,
};

/// Has a type go through serde as the text that it is parsed from.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
serde_as_text!(PlaceSpec);
serde_as_text!(ValueSpec);

/// Fills a cell on first use. It never blocks: a thread that waited here could be the one that
/// rayon has given the filling work to.
fn try_once<T>(cell: &OnceLock<T>, fill: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = fill()?;
    Ok(cell.get_or_init(|| value))
}

/// Locks a table that a panic elsewhere leaves fit for use.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Property tests try the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
