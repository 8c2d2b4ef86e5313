//! Finds probe sites and typed value locations in ELF, DWARF, BTF and kallsyms.
//!
//! A [`Target`] is a kernel with its modules, or one program. It turns a [`Query`] into [`Site`]s, each of which
//! either says where to put the probe or why there can be none.

mod anchor;
mod arch;
mod dwarf;
mod elf;
mod error;
mod file;
mod find;
mod frames;
mod glob;
mod image;
mod kallsyms;
mod live;
mod locate;
mod namesakes;
mod place;
mod program;
mod rules;
mod site;
mod symbolizer;
mod symbols;
mod target;
mod types;
mod values;
mod x86;

pub use arch::Arch;
pub use find::as_user;
pub use locate::Opener;
pub use place::{PlaceSpec, Query, split_definition};
pub use program::Linking;
pub use site::{
    Found, FtraceEntry, FunctionLines, Placement, Site, SiteKind, Skip, SkipReason, SourceLine,
    SymbolOffset, Unwind,
};
pub use target::{Target, TargetOptions};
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
fn try_once<T>(
    cell: &std::sync::OnceLock<T>,
    fill: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = fill()?;
    Ok(cell.get_or_init(|| value))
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
