//! The system policy and `--policy`, taken together.

use std::path::Path;

use anyhow::Result;
use minisign_verify::Error::UnexpectedKeyId;
use probebox_diagnostic::{Diagnostic, refused};

use crate::file::{GrantRule, PolicyFile};
use crate::places::Places;
use crate::{BudgetFlags, Budgets, Capability, Grants, Recipe, budgets};

/// The ceiling. Nothing moves this path, so that nothing can raise it.
pub const SYSTEM_POLICY: &str = "/etc/probebox/policy.toml";

/// The policies in force. The default is none at all.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub(crate) system: Option<PolicyFile>,
    pub(crate) file: Option<PolicyFile>,
}

/// A key that a policy lists, and that signed a recipe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signer {
    /// What the policy calls it.
    pub name: Option<String>,
    /// In base64, as on the last line of minisign's `.pub` file.
    pub key: String,
    /// The signature's trusted comment.
    pub comment: String,
}

impl Policy {
    /// Reads the system policy, if there is one, and the file given with `--policy`.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        Ok(Self {
            system: PolicyFile::load_protected(Path::new(SYSTEM_POLICY))?,
            file: file.map(PolicyFile::load).transpose()?,
        })
    }

    /// Under a system policy, only root's debug files may say what a grant means.
    pub fn has_system_policy(&self) -> bool {
        self.system.is_some()
    }

    /// The limits of a run. A flag above the system policy is refused.
    pub fn budgets(&self, flags: BudgetFlags) -> Result<Budgets, Diagnostic> {
        let stated =
            |rules: &Option<PolicyFile>| rules.as_ref().map(|r| r.budgets).unwrap_or_default();
        budgets::settle(stated(&self.system), stated(&self.file), flags)
    }

    /// Verifies a recipe's signature, if it claims to be from a key that a policy lists.
    pub fn signer(&self, recipe: &Recipe) -> Result<Option<Signer>, Diagnostic> {
        let Some(signature) = &recipe.signature else {
            return Ok(None);
        };
        for entry in self.entries() {
            let Some(signer) = &entry.signer else {
                continue;
            };
            let name = entry.name.as_deref().unwrap_or("the signer");
            return match signer.key.verify(&recipe.bytes, signature, true) {
                Err(UnexpectedKeyId) => continue,
                Ok(()) => Ok(Some(Signer {
                    name: entry.name.clone(),
                    key: signer.text.clone(),
                    comment: signature.trusted_comment().to_owned(),
                })),
                Err(_) => Err(refused(format!(
                    "the signature of `{}` does not match: one of the two changed after signing",
                    recipe.manifest.name
                ))
                .help(format!("get both files again from {name}"))),
            };
        }
        Ok(None)
    }

    /// What a recipe may do, given the operator's `--allow` flags. See [`Grants::admit`].
    pub fn grants(&self, recipe: &Recipe, allowed: &[Capability]) -> Result<Grants, Diagnostic> {
        let signer = self.signer(recipe)?.map(|signer| signer.key);
        let applies = |entry: &&GrantRule| {
            entry.digest.is_none_or(|digest| digest == recipe.digest)
                && (entry.signer.as_ref()).is_none_or(|key| Some(&key.text) == signer.as_ref())
        };
        let listed = self.entries().filter(applies).flat_map(|e| &e.allow);
        let mut declared: Vec<_> = recipe.manifest.declared().cloned().collect();
        // A recipe that takes any place takes a program's too, once that is granted by its path.
        if declared.contains(&Capability::Probe(Places::Everywhere)) {
            declared.push(Capability::Probe(Places::every_program()));
        }
        let implied = (declared.iter())
            .filter(|c| recipe.bundled && !matches!(c, Capability::Addresses | Capability::Raw));
        let granted = allowed.iter().chain(listed).chain(implied);
        Ok(Grants {
            subject: format!("`{}`", recipe.manifest.name),
            needs: recipe.manifest.needs.clone(),
            granted: granted.cloned().collect(),
            declared,
            ..self.operator_grants()
        })
    }

    /// What operators may do by hand, with no recipe: all that the policies leave open.
    pub fn operator_grants(&self) -> Grants {
        Grants {
            subject: "this command".to_owned(),
            needs: Vec::new(),
            declared: Capability::everything(),
            granted: Capability::everything(),
            rules: self.rules().cloned().collect(),
            assumed: None,
        }
    }

    fn rules(&self) -> impl Iterator<Item = &PolicyFile> {
        self.system.iter().chain(&self.file)
    }

    fn entries(&self) -> impl Iterator<Item = &GrantRule> {
        self.rules().flat_map(|rules| &rules.entries)
    }
}
