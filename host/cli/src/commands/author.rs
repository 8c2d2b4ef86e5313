//! `new`, `build` and `test`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use probebox_authoring::{Case, Language, Project, give_manifest};
use probebox_diagnostic::{failed, usage};

use crate::args::Cache;
use crate::render::console::{self, Style};

#[derive(Args)]
pub struct New {
    /// rust, c, python or js
    #[arg(long)]
    lang: Language,
    /// The folder to write, which also names the recipe
    dir: PathBuf,
}

#[derive(Args)]
pub struct Build {
    /// A recipe's folder, or a .wasm file that another toolchain made
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Where to write the recipe [default: NAME.wasm, beside the manifest]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The manifest for a .wasm file [default: recipe.toml, beside it or here]
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
}

#[derive(Args)]
pub struct Test {
    /// A recipe's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Expect from now on what the recipe writes today
    #[arg(long)]
    update: bool,
    #[command(flatten)]
    cache: Cache,
}

pub fn new(New { lang, dir }: &New) -> Result<()> {
    probebox_authoring::new(*lang, dir)?;
    console::status_with_help(
        &format!("wrote a recipe to {}", dir.display()),
        "in that folder, run `probebox build` and `probebox test`",
    );
    Ok(())
}

pub fn build(args: &Build) -> Result<()> {
    let (dir, output, manifest) = (&args.dir, args.output.as_deref(), args.manifest.as_deref());
    if dir.is_file() || dir.extension().is_some_and(|extension| extension == "wasm") {
        return report(&give_manifest(dir, manifest, output)?);
    }
    ensure!(
        manifest.is_none(),
        usage("--manifest is for a .wasm file; a folder has its recipe.toml")
    );
    report(&Project::open(dir)?.build(output)?)
}

fn report(recipe: &Path) -> Result<()> {
    let kib = fs::metadata(recipe)?.len().div_ceil(1024);
    console::status(&format!("built {} ({kib} KiB)", recipe.display()));
    Ok(())
}

pub fn test(args: &Test) -> Result<()> {
    let project = Project::open(&args.dir)?;
    let cases = Case::all(&project)?;
    if project.is_stale()? {
        report(&project.build(None)?)?;
    }
    let mut failures = 0;
    for case in &cases {
        console::waiting_for(format!("replaying {}", case.recording.display()));
        let replayed = replay(&case.recording, &project.output(), &args.cache);
        let outcome = replayed.and_then(|results| {
            if args.update {
                case.update(&results)
            } else {
                case.check(&results)
            }
        });
        console::settle();
        let name = case.recording.display();
        match outcome {
            Ok(()) if args.update => console::status(&format!("wrote {}", case.expected.display())),
            Ok(()) => console::status(&format!("passed {name}")),
            Err(error) => {
                failures += 1;
                console::say(Style::Red, "failed:", &format!("{name}\n{error:#}"));
            }
        }
    }
    ensure!(
        failures == 0,
        failed(format!("{failures} of {} failed", cases.len()))
            .help("if the new results are right, `probebox test --update` expects them")
    );
    Ok(())
}

/// In a process of its own, so that a test sees exactly what `probebox replay --json` writes.
fn replay(recording: &Path, recipe: &Path, cache: &Cache) -> Result<Vec<u8>> {
    let mut replay = Command::new(env::current_exe()?);
    replay.args(["replay", "--json"]).stdin(Stdio::null());
    if let Some(folder) = &cache.cache_dir {
        replay.arg("--cache-dir").arg(folder);
    }
    let output = replay
        .arg("--")
        .args([recording, recipe])
        .output()
        .context("cannot start the replay")?;
    if !output.status.success() {
        bail!("{}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(output.stdout)
}
