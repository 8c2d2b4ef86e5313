//! User programs: which file a place means, and what is in it.
//!
//! Anyone may have written such a file. The supervisor only opens it, once, and that open file is what
//! the policy names, what a confined process parses and what the kernel probes.
#![deny(missing_docs)]

mod address_spaces;
mod changes;
mod containers;
mod debug_files;
mod files;
mod identity;
mod libraries;
mod maps;
mod parser;
mod stacks;
mod targets;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use probebox_debuginfo::Site;
use probebox_diagnostic::{failed, not_found};
use probebox_policy::Grants;
use probebox_probe::{ProgramFile, UserStack};
use probebox_system::proc::in_pid_namespace;

use address_spaces::AddressSpaces;
use changes::WatchedFile;
pub use changes::{FileChange, RewrittenFile};
use files::{OpenFile, RootDir};
use identity::FileIdentity;
use libraries::ExpectedLibrary;
use parser::ParsedProgram;
pub use parser::parser_main;
use stacks::Unwinder;
pub use targets::Targets;

/// Each takes a process.
const MAX_PROGRAMS: usize = 64;
/// Found or not. Each is remembered, or costs a search.
const MAX_PREFIXES: usize = 256;

/// Whose files the paths and short names in places mean.
#[derive(Clone, Debug, Default)]
pub struct ProgramContext {
    /// The top folder of another machine's files.
    pub root: Option<PathBuf>,
    /// A running process, whose view of the files holds. A run traces only it and its new children.
    pub pid: Option<u32>,
    /// A shell command that has not started yet.
    pub command: Option<String>,
    /// A run traces only the command and its children.
    pub traces_command: bool,
    /// The top folder of their source, if it is not where they were built.
    pub source: Option<PathBuf>,
    /// The user and group that source is read as, if that is not root itself.
    pub operator: Option<(u32, u32)>,
}

/// The programs that one command deals with.
pub struct Programs {
    context: ProgramContext,
    root: OnceLock<Arc<RootDir>>,
    state: Mutex<OpenPrograms>,
}

#[derive(Default)]
struct OpenPrograms {
    by_prefix: HashMap<String, Arc<ParsedProgram>>,
    by_path: HashMap<Arc<str>, Arc<ParsedProgram>>,
    watched: Vec<WatchedFile>,
    /// Those that are still to be told.
    changes: Vec<FileChange>,
    prefixes: usize,
    expected: Vec<ExpectedLibrary>,
    spaces: Option<AddressSpaces>,
    unwinder: Unwinder,
}

impl Programs {
    /// Opens nothing until a place names a program.
    pub fn new(context: ProgramContext) -> Self {
        Self {
            context,
            root: OnceLock::new(),
            state: Mutex::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, OpenPrograms> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn root(&self) -> Result<&Arc<RootDir>> {
        if let Some(root) = self.root.get() {
            return Ok(root);
        }
        let mut root = match (self.context.pid, &self.context.root) {
            (Some(pid), _) => RootDir::of_process(pid)?,
            (None, folder) => RootDir::at(folder.as_deref().unwrap_or(Path::new("/")))?,
        };
        root.source.clone_from(&self.context.source);
        root.operator = self.context.operator;
        Ok(self.root.get_or_init(|| Arc::new(root)))
    }

    fn has_short_names(&self) -> bool {
        self.context.pid.is_some() || self.context.command.is_some()
    }

    /// The program that a path or a short name stands for. With `grants`, a recipe is asking.
    fn named(&self, prefix: &str, grants: Option<&Grants>) -> Result<Arc<ParsedProgram>> {
        let mut state = self.state();
        if let Some(program) = state.by_prefix.get(prefix) {
            return Ok(program.clone());
        }
        state.prefixes += 1;
        ensure!(
            state.prefixes <= MAX_PREFIXES,
            "a run is limited to {MAX_PREFIXES} names of programs"
        );
        let is_path = prefix.contains('/');
        let opened = match is_path {
            true => self.open_path(prefix, grants)?,
            false => self.open_short_name(prefix)?,
        };
        if let Some(grants) = grants {
            grants.look_into(&opened.file.path)?;
        }
        if !is_path && self.context.pid.is_none() {
            state.expected.push(ExpectedLibrary::new(prefix, &opened));
        }
        let given = PathBuf::from(if is_path { prefix } else { &opened.file.path });
        // Hard links and overlays give one file several paths, and it must be probed once.
        let identity = FileIdentity::of(&opened.file.file)?;
        let is_it = |it: &WatchedFile| {
            it.program.file().path == opened.file.path || it.identity.is(&identity)
        };
        let known = state.watched.iter().position(is_it);
        let at = known.unwrap_or(state.watched.len());
        if known.is_none() {
            ensure!(
                at < MAX_PROGRAMS,
                "a run is limited to {MAX_PROGRAMS} programs and libraries"
            );
            let program = Arc::new(ParsedProgram::parse(opened, parser::TIMEOUT)?);
            (state.by_path).insert(program.file().path.clone(), program.clone());
            state.watched.push(WatchedFile::new(program, identity));
        }
        state.watched[at].add_path(&given);
        let program = state.watched[at].program.clone();
        state.by_prefix.insert(prefix.to_owned(), program.clone());
        Ok(program)
    }

    fn open_path(&self, path: &str, grants: Option<&Grants>) -> Result<OpenFile> {
        let error = match self.root()?.open(Path::new(path)) {
            Ok(opened) => return Ok(opened),
            Err(error) => error,
        };
        // Otherwise a recipe could learn which files exist, anywhere.
        if let Some(grants) = grants {
            let stays_inside = path.starts_with('/') && !path.contains("/..");
            let judged = grants.look_into(if stays_inside { path } else { "/" });
            judged.with_context(|| format!("cannot use {path}"))?;
        }
        Err(not_found(format!("cannot use {path}: {error:#}")).into())
    }

    fn open_short_name(&self, name: &str) -> Result<OpenFile> {
        match (self.context.pid, &self.context.command) {
            (Some(pid), _) => libraries::of_process(self.root()?, pid, name),
            (_, command) => libraries::of_command(self.root()?, command.as_deref(), name),
        }
    }

    /// The program that a site was found in, unless it is in the kernel.
    fn of(&self, site: &Site) -> Option<Arc<ParsedProgram>> {
        let find = || self.state().by_path.get(site.module.as_str()).cloned();
        site.is_in_program().then(find)?
    }

    /// The open file to probe for a site, unless it is in the kernel.
    pub fn file_of(&self, site: &Site) -> Option<ProgramFile> {
        self.of(site).map(|program| program.file().clone())
    }

    /// Starts watching the files, and what processes map if stacks or a short name need that. `command` is
    /// the pid of the context's command.
    pub fn follow(&self, for_stacks: bool, command: Option<u32>) -> Result<()> {
        // A hit's pid would be taken for another process's.
        ensure!(
            !(for_stacks && in_pid_namespace()?),
            failed("from inside a pid namespace, a program's stacks cannot be named")
                .help("run probebox on the host")
        );
        let state = &mut *self.state();
        state.watched.iter_mut().for_each(WatchedFile::guard);
        if state.spaces.is_none() && (for_stacks || !state.expected.is_empty()) {
            let spaces = AddressSpaces::follow(command.or(self.context.pid));
            state.spaces = Some(spaces.context("cannot watch which files processes map")?);
        }
        if let Some(spaces) = state.spaces.as_mut().filter(|_| for_stacks) {
            let probed = state.watched.iter().map(|it| &it.program.opened.metadata);
            let command = command.filter(|_| self.context.traces_command);
            spaces.expect_hits_in(probed.cloned().collect(), self.context.pid.or(command));
        }
        Ok(())
    }

    /// What has happened to the files since the last time.
    pub fn changes(&self) -> Vec<FileChange> {
        let state = &mut *self.state();
        let changed = state.watched.iter_mut().filter_map(WatchedFile::check);
        changed.chain(state.changes.drain(..)).collect()
    }

    /// Says that every hit up to this time has been taken, and gives what the operator should know.
    pub fn catch_up(&self, time_ns: u64) -> Vec<String> {
        let state = &mut *self.state();
        let Some(spaces) = &mut state.spaces else {
            return Vec::new();
        };
        spaces.advance(time_ns);
        let mapped = spaces.take_mapped();
        let mut warnings = Vec::new();
        for library in &state.expected {
            let Some(warning) = mapped.iter().find_map(|mapping| library.check(mapping)) else {
                continue;
            };
            if let Some(program) = state.by_prefix.get(&library.name) {
                state.changes.push(FileChange {
                    file: program.file().clone(),
                    detail: warning.message.lines().next().unwrap_or_default().into(),
                    rewritten: None,
                });
            }
            warnings.push(warning.to_string());
        }
        warnings
    }

    /// A hit's stack: a function on each line, innermost first.
    pub fn stack(
        &self,
        pid: u32,
        time_ns: u64,
        stack: UserStack<'_>,
        site: &Site,
    ) -> Option<String> {
        let state = &mut *self.state();
        let probed = state.by_path.get(site.module.as_str())?;
        let process = state.spaces.as_mut()?.at(pid, time_ns);
        let thread = stacks::StackSample {
            pid,
            space: &process.space,
            container: process.container.as_ref().map(|container| &container.root),
            root: self.root.get()?,
            stack,
        };
        Some(state.unwinder.unwind(&thread, probed, site))
    }

    /// Whether this is one of the processes that name stacks, whose hits are our own doing.
    pub fn is_parser(&self, pid: u32, comm: &str) -> bool {
        // The name tells a parser that has ended from whoever has its pid now.
        (comm == "exe" || comm.starts_with("probebox")) && {
            let state = self.state();
            state.unwinder.has_started(pid) || state.by_path.values().any(|it| it.pid() == pid)
        }
    }
}
