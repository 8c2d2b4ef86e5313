//! The kernel that is traced, or planned for.

use crate::{Result, wit};

pub use wit::target::{architecture, release};

/// The names of the modules: those that are loaded or, under `--root`, those that are installed.
pub fn modules() -> Result<Vec<String>> {
    Ok(wit::target::modules()?)
}
