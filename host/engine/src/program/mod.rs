//! User programs: which file a place means, and what is in it.
//!
//! Anyone may have written such a file. The supervisor only opens it, once, and that open file is what
//! the policy names, what a confined process parses and what the kernel probes.

mod changes;
mod files;
mod homes;
mod identity;
mod libraries;
mod maps;
mod parsed;
mod related;
mod spaces;
mod stacks;
mod targets;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use probebox_debuginfo::Site;
use probebox_diagnostic::not_found;
use probebox_policy::Grants;
use probebox_probe::ProgramFile;
use probebox_tracefs::{Hit, in_pid_namespace};

pub(crate) use changes::Rewritten;
use changes::{Change, Watched};
use files::{Opened, Root};
use identity::Identity;
use libraries::Guess;
use parsed::Program;
pub use parsed::parser_main;
use spaces::Spaces;
use stacks::Unwinder;
pub use targets::Targets;

/// Each takes a process.
const MAX_PROGRAMS: usize = 64;
/// Found or not. Each is remembered, or costs a search.
const MAX_PREFIXES: usize = 256;

/// Whose files the paths and short names in places mean.
#[derive(Clone, Debug, Default)]
pub struct Whose {
    /// Another machine's.
    pub root: Option<PathBuf>,
    pub pid: Option<u32>,
    /// A shell command that has not started yet.
    pub command: Option<String>,
    /// The top folder of their source, if it is not where they were built.
    pub source: Option<PathBuf>,
    /// The user and group that source is read as, if that is not root itself.
    pub operator: Option<(u32, u32)>,
}

/// The programs that one command deals with.
pub struct Programs {
    whose: Whose,
    root: OnceLock<Arc<Root>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_prefix: HashMap<String, Arc<Program>>,
    by_path: HashMap<Arc<str>, Arc<Program>>,
    watched: Vec<Watched>,
    /// Those that are still to be told.
    changes: Vec<Change>,
    prefixes: usize,
    guesses: Vec<Guess>,
    spaces: Option<Spaces>,
    unwinder: Unwinder,
}

impl Programs {
    pub fn new(whose: Whose) -> Self {
        Self {
            whose,
            root: OnceLock::new(),
            state: Mutex::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn root(&self) -> Result<&Arc<Root>> {
        if let Some(root) = self.root.get() {
            return Ok(root);
        }
        let mut root = match &self.whose {
            Whose { pid: Some(pid), .. } => Root::of_process(*pid)?,
            Whose {
                root: Some(folder), ..
            } => Root::at(folder)?,
            _ => Root::ours()?,
        };
        root.source.clone_from(&self.whose.source);
        root.operator = self.whose.operator;
        Ok(self.root.get_or_init(|| Arc::new(root)))
    }

    fn has_short_names(&self) -> bool {
        self.whose.pid.is_some() || self.whose.command.is_some()
    }

    /// The program that a path or a short name stands for. With `grants`, a recipe is asking.
    fn named(&self, prefix: &str, grants: Option<&Grants>) -> Result<Arc<Program>> {
        let mut state = self.state();
        if let Some(program) = state.by_prefix.get(prefix) {
            return Ok(program.clone());
        }
        state.prefixes += 1;
        ensure!(
            state.prefixes <= MAX_PREFIXES,
            "a run is limited to {MAX_PREFIXES} names of programs"
        );
        let opened = match prefix.contains('/') {
            true => self.open_path(prefix, grants)?,
            false => self.open_short_name(prefix)?,
        };
        if let Some(grants) = grants {
            grants.look_into(&opened.file.path)?;
        }
        if !prefix.contains('/') && self.whose.pid.is_none() {
            state.guesses.push(Guess::new(prefix, &opened));
        }
        let given = if prefix.contains('/') {
            prefix
        } else {
            &opened.file.path
        };
        let given = PathBuf::from(given);
        // Hard links and overlays give one file several paths, and it must be probed once.
        let identity = Identity::of(&opened.file.file)?;
        let is_it =
            |it: &Watched| it.program.file().path == opened.file.path || it.identity.is(&identity);
        let at = state
            .watched
            .iter()
            .position(is_it)
            .unwrap_or(state.watched.len());
        if at == state.watched.len() {
            ensure!(
                at < MAX_PROGRAMS,
                "a run is limited to {MAX_PROGRAMS} programs and libraries"
            );
            let program = Arc::new(Program::parse(opened, parsed::PATIENCE)?);
            (state.by_path).insert(program.file().path.clone(), program.clone());
            state.watched.push(Watched::new(program, identity));
        }
        state.watched[at].add_path(&given);
        let program = state.watched[at].program.clone();
        state.by_prefix.insert(prefix.to_owned(), program.clone());
        Ok(program)
    }

    fn open_path(&self, path: &str, grants: Option<&Grants>) -> Result<Opened> {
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

    fn open_short_name(&self, name: &str) -> Result<Opened> {
        match (self.whose.pid, &self.whose.command) {
            (Some(pid), _) => libraries::of_process(self.root()?, pid, name),
            (_, command) => libraries::of_command(self.root()?, command.as_deref(), name),
        }
    }

    /// The program that a site was found in, unless it is in the kernel.
    fn of(&self, site: &Site) -> Option<Arc<Program>> {
        let find = || self.state().by_path.get(site.module.as_str()).cloned();
        site.is_in_program().then(find)?
    }

    pub(crate) fn file_of(&self, site: &Site) -> Option<ProgramFile> {
        self.of(site).map(|program| program.file().clone())
    }

    /// Starts watching the files, and what processes map if stacks or a short name need that. `traced` is
    /// the command or the process.
    pub(crate) fn follow(&self, for_stacks: bool, traced: Option<u32>) -> Result<()> {
        // A hit's pid would be taken for another process's.
        ensure!(
            !(for_stacks && in_pid_namespace()?),
            "from inside a pid namespace, a program's stacks cannot be named\nhelp: run probebox on the host"
        );
        let state = &mut *self.state();
        state.watched.iter_mut().for_each(Watched::guard);
        if state.spaces.is_none() && (for_stacks || !state.guesses.is_empty()) {
            let spaces = Spaces::follow(traced.or(self.whose.pid));
            state.spaces = Some(spaces.context("cannot watch which files processes map")?);
        }
        if let Some(spaces) = state.spaces.as_mut().filter(|_| for_stacks) {
            let probed = state
                .watched
                .iter()
                .map(|it| it.program.opened.metadata.clone());
            spaces.expect_hits_in(probed.collect());
        }
        Ok(())
    }

    /// What has happened to the files since the last time.
    pub(crate) fn changes(&self) -> Vec<Change> {
        let state = &mut *self.state();
        let changed = state.watched.iter_mut().filter_map(Watched::check);
        changed.chain(state.changes.drain(..)).collect()
    }

    /// Says that every hit up to this time has been taken, and gives what the operator should know.
    pub(crate) fn catch_up(&self, time_ns: u64) -> Vec<String> {
        let state = &mut *self.state();
        let Some(spaces) = &mut state.spaces else {
            return Vec::new();
        };
        spaces.advance(time_ns);
        let mapped = spaces.take_mapped();
        let check = |guess: &Guess| mapped.iter().find_map(|mapping| guess.check(mapping));
        let warnings = state
            .guesses
            .iter()
            .filter_map(|guess| Some((guess, check(guess)?)));
        let note = |(guess, warning): (&Guess, String)| {
            state
                .changes
                .extend(state.by_prefix.get(&guess.name).map(|program| Change {
                    file: program.file().clone(),
                    detail: warning.lines().next().unwrap_or_default().into(),
                    rewritten: None,
                }));
            warning
        };
        warnings.map(note).collect()
    }

    /// The hit's stack: a function on each line, innermost first.
    pub(crate) fn stack(&self, hit: &Hit<'_>, site: &Site) -> Option<String> {
        let state = &mut *self.state();
        let probed = state.by_path.get(site.module.as_str())?;
        let process = state.spaces.as_mut()?.at(hit.pid, hit.time_ns);
        let thread = stacks::Thread {
            pid: hit.pid,
            space: &process.space,
            home: process.home.as_ref().map(|home| &home.root),
            root: self.root.get()?,
            stack: hit.user_stack()?,
        };
        Some(state.unwinder.unwind(&thread, probed, site))
    }

    /// Whether this is one of the processes that name stacks, whose hits are our own doing.
    pub(crate) fn is_parser(&self, Hit { pid, comm, .. }: &Hit<'_>) -> bool {
        // The name tells a parser that has ended from whoever has its pid now.
        (*comm == "exe" || comm.starts_with("probebox")) && {
            let state = self.state();
            state.unwinder.has_started(*pid) || state.by_path.values().any(|it| it.pid() == *pid)
        }
    }
}
