//! Settles which kernel a target is, and whether it is the running one.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use probebox_diagnostic::failed;

use super::images::{name_of_module, no_kernel, release_of_module};
use crate::elf::Elf;
use crate::file::TrustedOwners;
use crate::live::{LiveKernel, uname};
use crate::locate::{Locator, only_release, other_build};
use crate::symbols::KERNEL;
use crate::{Arch, Target, TargetOptions};

impl Target {
    /// Reads no more than the headers of the files that say which kernel this is.
    pub fn open(options: TargetOptions) -> Result<Self> {
        let open = |path: &Path| Elf::open(path, TrustedOwners::new(&options)).map(Arc::new);
        let mut kernel_file = options.vmlinux.as_deref().map(open).transpose()?;
        let mut given = BTreeMap::new();
        for path in &options.modules {
            let file = open(path)?;
            given.insert(name_of_module(&file)?, file);
        }

        let (running, machine) = uname()?;
        let live = LiveKernel::new(&options);
        let offline = match (&kernel_file, &options.root) {
            (Some(file), _) => offline_release(file, &options, &live)?,
            (None, Some(root)) => Some(only_release(root)?),
            // A module of another kernel is examined by itself, when nothing is going to be armed.
            (None, None) => {
                let mut releases = given.values().filter_map(|file| release_of_module(file));
                releases
                    .find(|release| *release != running && options.tracefs.is_none())
                    .map(str::to_owned)
            }
        };
        let live = offline.is_none().then_some(live);
        let locator = Arc::new(Locator::new(&options, offline.unwrap_or(running)));

        let mut refused = Vec::new();
        if live.is_none() && kernel_file.is_none() {
            let search = locator.kernel(None, |file| {
                let other = release_in(file).filter(|release| *release != locator.release)?;
                Some(format!("it is from another build ({other})"))
            })?;
            (kernel_file, refused) = (search.found.map(Arc::new), search.refused);
        }
        let arch = match (&live, kernel_file.as_ref().or(given.values().next())) {
            (Some(_), _) => Arch::from_machine(&machine)
                .with_context(|| format!("{machine} kernels are not supported"))?,
            (None, Some(file)) => file.arch,
            (None, None) => match locator.modules().values().next() {
                Some(path) => locator.open(path)?.arch,
                None => return Err(no_kernel(&locator, &refused)),
            },
        };
        Ok(Self {
            options,
            locator,
            live,
            arch,
            kernel_file,
            refused,
            given,
            images: Mutex::default(),
            indexes: Mutex::default(),
            program: None,
            config: OnceLock::new(),
            btf: Default::default(),
            tracepoints: Default::default(),
        })
    }
}

/// The release of a kernel that was given as a file, unless it stands for the running one.
fn offline_release(
    file: &Elf,
    options: &TargetOptions,
    live: &LiveKernel,
) -> Result<Option<String>> {
    let path = file.path.display();
    ensure!(
        !file.is_module(),
        failed(format!("{path} is a module, not a kernel")).help("pass it with --module")
    );
    if options.root.is_none() {
        let running = live.build_id(KERNEL);
        let Some(why) = other_build(file, running.as_deref().unwrap_or("unknown")) else {
            return Ok(None);
        };
        if options.tracefs.is_some() {
            bail!(
                failed(format!("{path} is not the running kernel: {why}"))
                    .help("pass this build's vmlinux, or examine the other with --root")
            );
        }
    }
    Ok(Some(
        release_in(file).unwrap_or_else(|| "unknown".to_owned()),
    ))
}

/// The release in a kernel's banner, `Linux version RELEASE ...`.
fn release_in(file: &Elf) -> Option<String> {
    let banner = file.bytes_at(file.find_symbol("linux_banner")?)?;
    let rest = banner.strip_prefix(b"Linux version ")?;
    let word = rest.split(|byte| !byte.is_ascii_graphic()).next()?;
    Some(String::from_utf8_lossy(word).into_owned())
}
