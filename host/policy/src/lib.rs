//! Decides what a recipe may do.
//!
//! A [`Recipe`] declares [`Capability`]s in its [`Manifest`]. [`Policy`] weighs them against what
//! the operator allows and what the system's ceiling permits, and gives the [`Grants`] and
//! [`Budgets`] that a run is held to.
#![deny(missing_docs)]

mod budgets;
mod capability;
mod document;
mod file;
mod grants;
mod hazards;
mod manifest;
mod parameter;
mod pattern;
mod places;
mod policy;
mod recipe;
#[cfg(test)]
mod tests;
pub mod units;

pub use budgets::{BudgetFlags, Budgets};
pub use capability::{Capability, Need, STACK, flags};
pub use grants::{Grants, SiteVerdict};
pub use manifest::Manifest;
pub use parameter::{Parameter, ParameterType};
pub use places::{SiteNames, module_of_file};
pub use policy::{Policy, SYSTEM_POLICY, Signer};
pub use recipe::{Digest, Recipe, embed_manifest};
