//! Finds probe sites and typed value locations in ELF, DWARF, BTF and kallsyms.
//!
//! A [`Target`] is a kernel with its modules. It turns a [`Query`] into [`Site`]s, each of which
//! either says where to put the probe or why there can be none.

mod arch;
mod dwarf;
mod error;
mod image;
mod place;
mod site;
mod target;

pub use arch::Arch;
pub use error::{Invalid, NotFound};
pub use place::{Place, Query, split_definition};
pub use site::{Entry, Found, Frame, Kind, Lines, Placement, Reason, Site, Skip, Source};
pub use target::{Options, Target};
