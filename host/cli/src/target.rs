//! From the options about files to an open target.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Result;
use probebox_debuginfo::{Target, TargetOptions};
use probebox_policy::Policy;
use probebox_process::ProgramContext;
use probebox_sandbox::private_folder;
use probebox_tracefs::Tracefs;

use crate::args::{Cache, Files};
use crate::operator::sudo::invoking_ids;
use crate::render::console;

/// The cache's folder, unless another user could put something in it.
pub fn cache_dir(cache: &Cache) -> Option<PathBuf> {
    static CHECKED: OnceLock<Option<PathBuf>> = OnceLock::new();
    let check = || {
        let checked = private_folder(&cache.cache_dir.clone().or_else(usual_cache_dir)?);
        if let (Some(given), None) = (&cache.cache_dir, &checked) {
            console::warning(&format!(
                "nothing is cached in {}: it cannot be made, or another user can change it",
                given.display()
            ));
        }
        checked
    };
    CHECKED.get_or_init(check).clone()
}

fn usual_cache_dir() -> Option<PathBuf> {
    // sudo may keep the user's HOME, which is no place for what root trusts.
    if rustix::process::geteuid().is_root() {
        return Some("/var/cache/probebox".into());
    }
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base = named.filter(|path| path.is_absolute());
    let base = base.or_else(|| Some(env::home_dir()?.join(".cache")))?;
    Some(base.join("probebox"))
}

/// The running kernel, to be probed.
pub fn live(files: &Files, tracefs: &Tracefs, policy: &Policy) -> Result<Target> {
    Target::open(TargetOptions {
        root_owned_only: policy.has_system_policy(),
        ..options(files, Some(tracefs))?
    })
}

/// A kernel to look at, with its tracefs if it is the running one and that is within reach.
pub fn for_reading(files: &Files, root: Option<&Path>) -> Result<(Target, Option<Tracefs>)> {
    let tracefs = root.is_none().then(Tracefs::open).and_then(Result::ok);
    let target = Target::open(TargetOptions {
        root: root.map(Path::to_owned),
        ..options(files, tracefs.as_ref())?
    })?;
    Ok((target, tracefs))
}

/// The running kernel as a run would see it, but with no cache to write to.
pub fn for_diagnosis(tracefs: Option<&Tracefs>, policy: Option<&Policy>) -> Result<Target> {
    Target::open(TargetOptions {
        operator: invoking_ids()?,
        root_owned_only: policy.is_some_and(Policy::has_system_policy),
        tracefs: tracefs.map(|tracefs| tracefs.path().to_owned()),
        ..TargetOptions::default()
    })
}

/// Whose files the programs in places are.
pub fn program_context(
    files: &Files,
    root: Option<&Path>,
    pid: Option<u32>,
) -> Result<ProgramContext> {
    Ok(ProgramContext {
        root: root.map(Path::to_owned),
        pid,
        source: files.source.clone(),
        operator: invoking_ids()?,
        ..ProgramContext::default()
    })
}

fn options(files: &Files, tracefs: Option<&Tracefs>) -> Result<TargetOptions> {
    Ok(TargetOptions {
        operator: invoking_ids()?,
        vmlinux: files.vmlinux.clone(),
        modules: files.module.clone(),
        source: files.source.clone(),
        cache_dir: cache_dir(&files.cache),
        debuginfod: files.debuginfod,
        tracefs: tracefs.map(|tracefs| tracefs.path().to_owned()),
        remember: tracefs.map(|_| probebox_tracefs::remembered as _),
        ..TargetOptions::default()
    })
}
