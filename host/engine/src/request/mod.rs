//! From what a recipe asks for to what a back end is given: `spec` parses a request, `check` resolves
//! it and holds it to the grants, `lower` makes probes of it, and `probes` keeps those.

pub mod check;
pub mod found_sites;
pub mod lower;
mod prefilter;
pub mod probes;
pub mod resolver;
pub mod spec;
#[cfg(test)]
mod tests;
mod usage;
