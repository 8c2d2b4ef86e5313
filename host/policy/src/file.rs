//! One policy file.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use minisign_verify::PublicKey;
use probebox_diagnostic::failed;
use probebox_system::{Ownership, ROOT};
use serde::Deserialize;

use crate::recipe::read_up_to;
use crate::{Capability, Digest, budgets, document};

const LARGEST: usize = 1 << 20;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PolicyFile {
    /// The file's path, for messages.
    #[serde(skip)]
    pub origin: String,
    #[serde(rename = "format")]
    _format: u32,
    /// The most that any recipe can be granted. Absent, there is no limit.
    pub ceiling: Option<Vec<Capability>>,
    #[serde(default)]
    pub deny: Vec<Capability>,
    #[serde(default)]
    pub budgets: budgets::BudgetTable,
    #[serde(default, rename = "grant")]
    pub entries: Vec<GrantRule>,
}

/// A `[[grant]]`. With both a digest and a signer, both must match.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GrantRule {
    pub name: Option<String>,
    pub digest: Option<Digest>,
    pub signer: Option<SignerKey>,
    pub allow: Vec<Capability>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct SignerKey {
    pub text: String,
    pub key: PublicKey,
}

impl TryFrom<String> for SignerKey {
    type Error = anyhow::Error;

    /// Takes the key alone, or the whole of its `.pub` file.
    fn try_from(text: String) -> Result<Self> {
        let text = text.trim().lines().last().unwrap_or_default().trim();
        let key = PublicKey::from_base64(text).map_err(|_| {
            failed("a signer is a minisign public key").help("use the last line of its .pub file")
        })?;
        Ok(Self {
            text: text.to_owned(),
            key,
        })
    }
}

impl PolicyFile {
    pub fn parse(bytes: &[u8], origin: &str) -> Result<Self> {
        let mut rules: Self = document::parse(bytes, LARGEST)?;
        rules.origin = origin.to_owned();
        // Programs go by their resolved paths, so a denial of /bin/su would otherwise deny nothing.
        let resolved = rules.deny.iter().filter_map(|denied| match denied {
            Capability::Probe(places) => places.resolved().map(Capability::Probe),
            _ => None,
        });
        rules.deny.extend(resolved.collect::<Vec<_>>());
        ensure!(
            (rules.entries.iter()).all(|entry| entry.digest.is_some() || entry.signer.is_some()),
            "a [[grant]] needs a `digest` or a `signer`"
        );
        Ok(rules)
    }

    pub fn load(path: &Path) -> Result<Self> {
        let origin = path.display().to_string();
        let bytes = read_up_to(path, LARGEST as u64)
            .with_context(|| format!("cannot read the policy {origin}"))?;
        Self::parse(&bytes, &origin).with_context(|| format!("the policy {origin}"))
    }

    /// Loads a file, if it exists, that nobody but root can change, replace or remove.
    pub fn load_protected(path: &Path) -> Result<Option<Self>> {
        let exists = protected(path, 0)
            .with_context(|| format!("cannot trust the policy {}", path.display()))?;
        exists.then(|| Self::load(path)).transpose()
    }

    /// The denial that rules out a capability without wildcards.
    pub fn denial(&self, wanted: &Capability) -> Option<&Capability> {
        self.deny.iter().find(|denied| match (denied, wanted) {
            (Capability::Probe(_), _) => false,
            // Raw reads could fetch whatever else is denied.
            (_, Capability::Raw) => true,
            (Capability::Raw, _) => false,
            _ => denied.includes(wanted),
        })
    }
}

/// Checks every folder and link on the way to `path`, and says whether it exists.
fn protected(path: &Path, links_followed: u32) -> Result<bool> {
    ensure!(links_followed < 16, "too many symbolic links");
    let steps: Vec<_> = path.ancestors().collect();
    for step in steps.into_iter().rev() {
        let metadata = match fs::symlink_metadata(step) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            metadata => metadata.with_context(|| step.display().to_string())?,
        };
        if metadata.is_symlink() {
            let target = step.with_file_name(fs::read_link(step)?);
            let found = protected(&target, links_followed + 1)?;
            ensure!(found, "{} is a broken link", step.display());
        } else if !metadata.writable_only_by(ROOT) {
            let step = step.display();
            let mend = format!("chown root {step} && chmod go-w {step}");
            bail!(failed(format!("users other than root can write {step}")).command(mend));
        }
    }
    Ok(true)
}
