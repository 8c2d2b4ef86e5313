//! Starts, builds and tests a recipe's folder.
//!
//! The templates, the WIT and each language's helper are part of this crate, so a recipe depends on
//! no published package.
#![deny(missing_docs)]

mod build;
mod case;
mod component;
mod files;
mod language;
mod new;
mod quickjs;
mod toolchain;

pub use build::{Project, give_manifest};
pub use case::Case;
pub use language::Language;
pub use new::new;
pub use toolchain::quoted;

/// The manifest's file in a recipe's folder.
const MANIFEST: &str = "recipe.toml";
/// Where the WIT and the language's helper go in a recipe's folder. Each build renews them.
const SDK: &str = "probebox-sdk";
