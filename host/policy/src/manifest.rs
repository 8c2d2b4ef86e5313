//! What a recipe says of itself.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::parameter::is_name;
use crate::{Capability, Parameter, document};

const LARGEST: usize = 64 << 10;
const MOST_CAPABILITIES: usize = 256;

/// A recipe's manifest. Its `about` and help texts are a stranger's, and not yet escaped.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    format: u32,
    /// Up to 64 letters, digits, `-` and `_`.
    pub name: String,
    /// The recipe's own, such as 1.2.0.
    pub version: String,
    /// A summary on the first line, then the long help.
    #[serde(default)]
    pub about: String,
    /// The recipe does not start without some grant of each kind in here.
    #[serde(default)]
    pub needs: Vec<Capability>,
    /// What it may also use, depending on its arguments.
    #[serde(default)]
    pub optional: Vec<Capability>,
    /// Positional ones come in this order.
    #[serde(default, rename = "parameter")]
    pub parameters: Vec<Parameter>,
}

impl Manifest {
    /// Fails unless the names, capabilities and parameters are all well formed.
    pub fn parse(toml: &[u8]) -> Result<Self> {
        let manifest: Self = document::parse(toml, LARGEST)?;
        ensure!(
            is_name(&manifest.name),
            "`name` is up to 64 letters, digits, `-` and `_`"
        );
        ensure!(
            is_name(&manifest.version.replace(['.', '+'], "-")),
            "`version` should be like 1.2.0"
        );
        ensure!(
            manifest.declared().count() <= MOST_CAPABILITIES,
            "it lists more than {MOST_CAPABILITIES} capabilities"
        );
        manifest.validate_parameters()?;
        Ok(manifest)
    }

    /// The first line of `about`.
    pub fn summary(&self) -> &str {
        self.about.trim().lines().next().unwrap_or_default()
    }

    pub(crate) fn declared(&self) -> impl Iterator<Item = &Capability> {
        self.needs.iter().chain(&self.optional)
    }

    fn validate_parameters(&self) -> Result<()> {
        let (mut names, mut shorts) = (HashSet::new(), HashSet::new());
        for parameter in &self.parameters {
            let name = parameter.name.escape_debug();
            (parameter.validate()).with_context(|| format!("parameter `{name}`"))?;
            ensure!(
                names.insert(&parameter.name)
                    && parameter.short.is_none_or(|short| shorts.insert(short)),
                "parameter `{name}` repeats another's name or letter"
            );
        }
        let positional: Vec<_> = self.parameters.iter().filter(|p| p.positional).collect();
        for pair in positional.windows(2) {
            ensure!(
                !pair[0].repeated && (pair[0].required || !pair[1].required),
                "parameter `{}` cannot follow `{}`, which may be repeated or left out",
                pair[1].name,
                pair[0].name
            );
        }
        Ok(())
    }
}
