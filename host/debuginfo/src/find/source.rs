//! Where sites are in the source, and the source's text.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use probebox_diagnostic::not_found;
use rayon::prelude::*;
use rustix::process::{Gid, Uid};

use crate::dwarf::{DebugInfo, Die};
use crate::site::Code;
use crate::{Site, SiteKind, SourceLine, Target};

impl Target {
    /// For a line or an offset, that line; for any other site, the declaration of its function.
    pub fn sources(&self, sites: &[&Site]) -> Result<Vec<Option<SourceLine>>> {
        each_instance(sites, |site, code, die| match (site.kind, code.line) {
            (SiteKind::Offset, _) if die.debug.function_at(code.pc)?.is_some() => {
                die.source_at(code.pc)
            }
            (_, Some(line)) => Ok(die.source()?.map(|source| SourceLine { line, ..source })),
            _ => die.source(),
        })
    }

    /// The file that each site was compiled in; empty if unknown.
    pub(super) fn unit_files(&self, sites: &[Site]) -> Result<Vec<String>> {
        let files = each_instance(&sites.iter().collect::<Vec<_>>(), |_, _, die| {
            Ok(die.unit_file())
        })?;
        Ok(files.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// The text of a file that [`Target::lines`] or [`Target::sources`] named, read as the invoking user.
    pub fn source_text(&self, file: &str) -> Result<String> {
        // Each unit of a program may have been built in a folder of its own.
        if let Some(debug) = self.program.as_ref().and_then(|it| it.image.debug()) {
            let mut folders = debug.reading(|| debug.build_folders())?.into_iter();
            if let Some(text) = folders.find_map(|folder| self.source_in(file, &folder).ok()) {
                return Ok(text);
            }
        }
        self.source_in(file, Path::new(""))
    }

    pub(super) fn source_in(&self, file: &str, build_folder: &Path) -> Result<String> {
        let root = &self.locator.root;
        let series: Vec<_> = self.release().split(['.', '-', '+']).take(2).collect();
        let mut folders = Vec::from([
            build_folder.to_owned(),
            PathBuf::new(),
            root.join(format!("usr/src/linux-source-{}", series.join("."))),
        ]);
        folders.extend(build_folder.strip_prefix("/").map(|inner| root.join(inner)));
        for folder in self.locator.module_folders() {
            folders.extend([folder.join("source"), folder.join("build")]);
        }
        if self.program.is_some() {
            folders.truncate(1);
        }
        // The given tree may be a copy of any folder above the file.
        let tails = [file]
            .into_iter()
            .chain(file.match_indices('/').map(|(at, _)| &file[at + 1..]));
        let given = tails
            .filter(|tail| !tail.starts_with('/'))
            .filter_map(|tail| Some(self.options.source.as_ref()?.join(tail)));
        let mut paths = given.chain(folders.iter().map(|folder| folder.join(file)));
        let text = as_user(self.options.operator, || {
            paths.find_map(|path| self.locator.text(&path))
        })?;
        match text {
            Some(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
            None => bail!(
                not_found(format!("cannot read the source file {file}"))
                    .help("give the top folder of the source with --source DIR")
            ),
        }
    }
}

/// Asks about the body or inlined copy of each site that has DWARF.
fn each_instance<'a, T: Send>(
    sites: &[&'a Site],
    ask: impl Fn(&Site, &Code, Die) -> Result<Option<T>> + Sync,
) -> Result<Vec<Option<T>>> {
    let debug_of = |site: &&'a Site| site.code.as_ref()?.image.debug();
    sites
        .iter()
        .filter_map(debug_of)
        .try_for_each(DebugInfo::prepare)?;
    let one = |site: &&'a Site| {
        let (Some(code), Some(debug)) = (&site.code, debug_of(site)) else {
            return Ok(None);
        };
        debug.reading(|| match code.instance(debug)? {
            Some(die) => ask(site, code, die),
            None => debug
                .folded(&site.function)?
                .map_or(Ok(None), |die| ask(site, code, die)),
        })
    };
    sites.par_iter().map(one).collect()
}

/// Debug info can name any path, so its files are not read with root's rights.
pub fn as_user<T: Send>(ids: Option<(u32, u32)>, read: impl FnOnce() -> T + Send) -> Result<T> {
    let Some((user, group)) = ids else {
        return Ok(read());
    };
    // The kernel keeps credentials per thread, so these end with this one. Only the effective ones
    // change, or the user could signal this process, and stall it in a FUSE mount.
    let drop_and_read = move || {
        rustix::thread::set_thread_groups(&[])?;
        rustix::thread::set_thread_res_gid(None, Gid::from_raw(group), None)?;
        rustix::thread::set_thread_res_uid(None, Uid::from_raw(user), None)?;
        Ok(read())
    };
    std::thread::scope(|scope| scope.spawn(drop_and_read).join())
        .map_err(|_| anyhow!("reading a source file failed"))?
}
