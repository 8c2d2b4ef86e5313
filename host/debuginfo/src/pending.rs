//! Stands in for the parts that values/ is about to provide.

use anyhow::{Result, bail};

use crate::{Site, Target};

impl Target {
    pub(crate) fn tracepoints(&self, _: &str, _: &str) -> Result<Vec<(String, String, String)>> {
        bail!("tracepoints are not supported yet")
    }

    pub(crate) fn takes(&self, _: &Site, _: &[String]) -> Result<bool> {
        bail!("selecting by parameter types is not supported yet")
    }
}
