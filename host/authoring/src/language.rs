//! The languages that have a template and a helper.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use probebox_diagnostic::failed;

use crate::{SDK, files};

/// What a recipe is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// Built by cargo.
    Rust,
    /// Built by clang.
    C,
    /// Built by componentize-py.
    Python,
    /// Built by componentize-qjs.
    Js,
}

impl Language {
    const ALL: [Self; 4] = [Self::Rust, Self::C, Self::Python, Self::Js];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::C => "c",
            Self::Python => "python",
            Self::Js => "js",
        }
    }

    /// The file that marks a folder as being in this language.
    fn main_file(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::C => "recipe.c",
            Self::Python => "recipe.py",
            Self::Js => "recipe.js",
        }
    }

    pub(crate) fn main_files() -> String {
        Self::ALL.map(Self::main_file).join(", ")
    }

    pub(crate) fn of(folder: &Path) -> Result<Option<Self>> {
        let mut found = Self::ALL
            .into_iter()
            .filter(|language| folder.join(language.main_file()).exists());
        match (found.next(), found.next()) {
            (Some(one), Some(other)) => {
                let (folder, one, other) = (folder.display(), one.main_file(), other.main_file());
                let what =
                    format!("{folder} has both {one} and {other}, so its language is unclear");
                bail!(failed(what).help("move one of them away"))
            }
            (language, _) => Ok(language),
        }
    }

    /// Puts the WIT and this language's helper in a recipe's folder.
    pub(crate) fn write_sdk(self, folder: &Path) -> Result<()> {
        let sdk = folder.join(SDK);
        let helper = if self == Self::Rust {
            "sdk"
        } else {
            self.name()
        };
        let ignore = b"# probebox build writes this folder.\n*\n";
        files::renew(&sdk.join(".gitignore"), ignore)?;
        let copy = |prefix: &str, to: &Path| {
            files::under(prefix).try_for_each(|(name, bytes)| files::renew(&to.join(name), bytes))
        };
        copy("wit/", &sdk.join("wit"))?;
        copy(&format!("guests/{helper}/"), &sdk)
    }
}

impl FromStr for Language {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        (Self::ALL
            .into_iter()
            .find(|language| language.name() == name))
        .with_context(|| format!("the languages are {}", Self::ALL.map(Self::name).join(", ")))
    }
}
