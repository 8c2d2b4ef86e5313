//! Who is behind a run that sudo made root.

use anyhow::{Context, Result};

/// The invoking user's uid and gid.
pub fn invoking_ids() -> Result<Option<(u32, u32)>> {
    let id = |name| {
        let text = std::env::var(name)
            .ok()
            .filter(|_| rustix::process::geteuid().is_root());
        let id = text.map(|text| text.parse().ok().filter(|&id| id != u32::MAX));
        id.map(|id| id.with_context(|| format!("{name} is not a valid id")))
            .transpose()
    };
    Ok(id("SUDO_UID")?.zip(id("SUDO_GID")?))
}
