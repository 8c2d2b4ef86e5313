//! SKELETON: signatures are final, bodies follow.
use crate::image::{DataAnchor, Image};
use crate::*;
use anyhow::Result;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub root: Option<PathBuf>,
    pub vmlinux: Option<PathBuf>,
    pub modules: Vec<PathBuf>,
    pub cache_dir: Option<PathBuf>,
    pub debuginfod: bool,
    pub root_owned_only: bool,
    pub tracefs: Option<PathBuf>,
}

pub struct Target {
    pub(crate) options: Options,
}

impl Target {
    pub fn open(options: Options) -> Result<Self> {
        Ok(Self { options })
    }
    pub fn release(&self) -> &str {
        todo!()
    }
    pub fn arch(&self) -> Arch {
        todo!()
    }
    pub fn modules(&self) -> Result<Vec<String>> {
        todo!()
    }
    pub fn build_ids(&self) -> Vec<(String, String)> {
        todo!()
    }
    pub fn sites(&self, _: &Query) -> Result<Found> {
        todo!()
    }
    pub fn return_site(&self, _: &Site) -> Result<Site> {
        todo!()
    }
    pub fn sources(&self, _: &[&Site]) -> Result<Vec<Option<Source>>> {
        todo!()
    }
    pub fn lines(&self, _: &Query) -> Result<Vec<Lines>> {
        todo!()
    }
    pub fn symbolize(&self, _: u64) -> Option<Frame> {
        todo!()
    }

    /// Whether this is the running kernel, so that /sys/kernel/btf describes it.
    pub(crate) fn is_live(&self) -> bool {
        todo!()
    }
    /// The kernel (`None` or `vmlinux`), or a module by name or path.
    pub(crate) fn image(&self, _module: Option<&str>) -> Result<Arc<Image>> {
        todo!()
    }
    /// The kernel, then the loaded modules and those given as files.
    pub(crate) fn images(&self) -> Result<Vec<Arc<Image>>> {
        todo!()
    }
    /// How a probe can name the data at an image address, or why it cannot (per-CPU, freed, hidden...).
    pub(crate) fn data_anchor(
        &self,
        _image: &Image,
        _address: u64,
    ) -> Result<Result<DataAnchor, String>> {
        todo!()
    }
}
