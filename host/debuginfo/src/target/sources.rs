//! What there is to learn about a kernel from, beyond its symbols.

use std::path::PathBuf;

use anyhow::Result;

use crate::Target;
use crate::image::KERNEL;
use crate::types::Catalog;

impl Target {
    pub fn has_btf(&self) -> Result<bool> {
        Ok(Catalog::named(self, KERNEL).near()[0].btf()?.is_some())
    }

    /// The file with the kernel's DWARF, or else why each one that was met is not used.
    pub fn debug_file(&self) -> Result<Result<PathBuf, Vec<String>>> {
        let image = self.image(None)?;
        let path = image.debug().map(|debug| debug.file().path.clone());
        Ok(path.ok_or_else(|| image.refused.clone()))
    }
}
