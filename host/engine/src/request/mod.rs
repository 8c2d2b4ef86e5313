//! From what a recipe asks for to what tracefs is given: `spec` parses a request, `check` resolves
//! it and holds it to the grants, and `lower` says it in the kernel's terms.

pub mod catalog;
pub mod check;
pub mod lower;
mod prefilter;
pub mod resolver;
pub mod spec;
mod usage;
