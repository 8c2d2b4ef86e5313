//! From a recipe's folder to its file.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use probebox_diagnostic::failed;
use probebox_policy::{Manifest, Recipe, embed_manifest};

use crate::{Language, MANIFEST, SDK, component, files, toolchain};

/// What lies in a recipe's folder and is no source of it.
const NOT_SOURCES: [&str; 5] = ["tests", "target", "node_modules", "__pycache__", SDK];

/// A folder with a manifest.
pub struct Project {
    pub(crate) folder: PathBuf,
    manifest: String,
    name: String,
}

impl Project {
    /// Fails unless the folder has a sound manifest.
    pub fn open(folder: &Path) -> Result<Self> {
        let manifest = folder.join(MANIFEST);
        ensure!(
            manifest.exists(),
            failed(format!("there is no {}", manifest.display()))
                .help("`probebox new` starts a recipe's folder")
        );
        Self::of_manifest(&manifest)
    }

    fn of_manifest(path: &Path) -> Result<Self> {
        let text = files::read(path)?;
        let Manifest { name, .. } =
            Manifest::parse(&text).with_context(|| path.display().to_string())?;
        Ok(Self {
            folder: path.with_file_name(""),
            manifest: String::from_utf8(text)?,
            name,
        })
    }

    /// Where the built recipe goes by default.
    pub fn output(&self) -> PathBuf {
        self.folder.join(format!("{}.wasm", self.name))
    }

    /// Runs the language's toolchain, and gives the path of the recipe.
    pub fn build(&self, output: Option<&Path>) -> Result<PathBuf> {
        let Some(language) = Language::of(&self.folder)? else {
            let (folder, files) = (self.folder.display(), Language::main_files());
            bail!(failed(format!("{folder} has none of {files}")).help(
                "for another language, compile it yourself and run `probebox build FILE.wasm`"
            ));
        };
        language.write_sdk(&self.folder)?;
        let component = component::from_wasm(toolchain::compile(language, &self.folder)?)?;
        // Rust's helper embeds the manifest itself, perhaps from several files.
        match language {
            Language::Rust if Recipe::from_bytes(&component[..]).is_ok() => {
                self.write(&component, output)
            }
            _ => self.write(&embed_manifest(&component, &self.manifest)?, output),
        }
    }

    fn write(&self, recipe: &[u8], output: Option<&Path>) -> Result<PathBuf> {
        let path = output.map_or_else(|| self.output(), Path::to_owned);
        files::write(&path, recipe)?;
        Ok(path)
    }

    /// Whether the output is missing, or can be built and is older than a file in the folder.
    pub fn is_stale(&self) -> Result<bool> {
        let Ok(built) = fs::metadata(self.output()).and_then(|found| found.modified()) else {
            return Ok(true);
        };
        let changed = changed_since(&self.folder, built);
        Ok(Language::of(&self.folder)?.is_some()
            && changed.with_context(|| format!("cannot read {}", self.folder.display()))?)
    }
}

fn changed_since(folder: &Path, time: SystemTime) -> io::Result<bool> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name().display().to_string());
        let changed =
            if name.starts_with('.') || name.contains(".wasm") || NOT_SOURCES.contains(&&*name) {
                false
            } else if entry.file_type()?.is_dir() {
                changed_since(&path, time)?
            } else {
                // File times are coarse, so an equal one may be later.
                fs::metadata(&path)
                    .and_then(|found| found.modified())
                    .is_ok_and(|changed| changed >= time)
            };
        if changed {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Makes a recipe of what another toolchain built, be it a component or a core module.
/// The manifest is by default the one beside it, or else the one in the current folder.
pub fn give_manifest(
    wasm: &Path,
    manifest: Option<&Path>,
    output: Option<&Path>,
) -> Result<PathBuf> {
    let beside = wasm.with_file_name(MANIFEST);
    let mut usual = [&beside, Path::new(MANIFEST)].into_iter();
    let manifest = manifest
        .or_else(|| usual.find(|path| path.exists()))
        .ok_or_else(|| {
            failed(format!("there is no {}", beside.display()))
                .help("name the recipe's manifest with --manifest")
        })?;
    let project = Project::of_manifest(manifest)?;
    let component =
        component::from_wasm(files::read(wasm)?).with_context(|| wasm.display().to_string())?;
    project.write(&embed_manifest(&component, &project.manifest)?, output)
}
