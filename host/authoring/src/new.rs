//! Writing a template.

use std::path::Path;

use anyhow::{Result, ensure};
use probebox_diagnostic::failed;

use crate::{Language, MANIFEST, files};

const LONGEST_NAME: usize = 64;

/// Writes a small working recipe into `folder`, and overwrites nothing.
pub fn new(language: Language, folder: &Path) -> Result<()> {
    let own = format!("guests/templates/{}/", language.name());
    let mut template = Vec::new();
    for (name, content) in files::under("guests/templates/common/").chain(files::under(&own)) {
        let content = match name {
            MANIFEST | "Cargo.toml" => str::from_utf8(content)?
                .replace("template", &recipe_name(folder))
                .into(),
            _ => content.to_vec(),
        };
        template.push((folder.join(name), content));
    }
    if language == Language::Rust {
        template.push((folder.join("Cargo.lock"), tested_crates()?.into()));
    }
    for (path, _) in &template {
        ensure!(
            path.symlink_metadata().is_err(),
            failed(format!("{} exists already", path.display())).help("name a new or empty folder")
        );
    }
    template
        .iter()
        .try_for_each(|(path, content)| files::write(path, content))?;

    let ignore = folder.join(".gitignore");
    let built = match language {
        Language::Rust => "/target/\n",
        Language::C => "",
        Language::Python => "/.venv/\n__pycache__/\n",
        Language::Js => "/node_modules/\n",
    };
    if ignore.symlink_metadata().is_err() {
        files::write(
            &ignore,
            format!("/*.wasm\n/*.wasm.minisig\n{built}").as_bytes(),
        )?;
    }
    language.write_sdk(folder)
}

/// The folder's name, as far as a manifest allows.
fn recipe_name(folder: &Path) -> String {
    let whole = std::path::absolute(folder).unwrap_or_default();
    let name = whole.file_name().unwrap_or_default().to_string_lossy();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    name.truncate(LONGEST_NAME);
    if name.is_empty() {
        "recipe".into()
    } else {
        name
    }
}

/// A lock file with the published crates that the bundled recipes are built from.
fn tested_crates() -> Result<String> {
    let (_, lock) = files::under("guests/Cargo.lock").next().unwrap_or_default();
    let entries = str::from_utf8(lock)?.split_inclusive("\n\n");
    Ok(entries
        .filter(|entry| !entry.starts_with("[[package]]") || entry.contains("\nsource = "))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Project;

    #[test]
    fn any_folder_gives_a_name_that_a_manifest_takes() {
        let top = tempfile::tempdir().unwrap();
        let long = "x".repeat(200);
        for (folder, name) in [
            ("tcp_calls", "tcp_calls"),
            ("My \"first\" one.d", "My-first-one-d"),
            ("-v2/.", "v2"),
            ("計数", "recipe"),
            (&long, &long[..LONGEST_NAME]),
        ] {
            let folder = top.path().join(folder);
            new(Language::C, &folder).unwrap();
            assert_eq!(
                Project::open(&folder).unwrap().output(),
                folder.join(format!("{name}.wasm"))
            );
        }
    }
}
