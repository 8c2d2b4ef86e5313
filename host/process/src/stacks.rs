//! Turns a copy of a thread's stack into function names.
//!
//! It goes by each file's call frame information. Following frame pointers would skip callers without
//! a sign, at every function's entry and wherever code was built without them.
//!
//! framehop does not fit: where the tables fail it silently falls back on the frame pointer, and it must
//! parse them in the process that holds the stack, whereas here only a confined parser reads a file.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use probebox_debuginfo::{Placement, Site, SiteKind, Unwind};
use probebox_probe::UserStack;
use probebox_sandbox::ParserProcess;

use crate::address_spaces::AddressSpace;
use crate::containers::roots_in_use;
use crate::files::{OpenFile, RootDir};
use crate::maps::Mapping;
use crate::parser::ParsedProgram;

/// Ends a stack whose outer calls are not known.
const UNKNOWN: &str = "[unknown]";
/// Hits wait meanwhile, and nobody chose these files.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_FILES: usize = 64;
const MAX_FRAMES: usize = 1 << 16;
const MAX_NAME: usize = 1024;
/// Of one stack's names together, since a batch holds thousands of stacks.
const MAX_TEXT: usize = 16 << 10;

pub(crate) struct StackSample<'a> {
    pub pid: u32,
    pub space: &'a AddressSpace,
    /// That of the run's places.
    pub root: &'a Arc<RootDir>,
    /// The process's own, if that is not ours.
    pub container: Option<&'a Arc<RootDir>>,
    pub stack: UserStack<'a>,
}

impl StackSample<'_> {
    /// A process that came and went between two looks may have left others behind in its container.
    fn open(&self, mapping: &Mapping) -> Option<OpenFile> {
        let open = |root: &Arc<RootDir>| root.open_mapped(self.pid, mapping).ok();
        let known = self.container.into_iter().chain([self.root]).find_map(open);
        known.or_else(|| roots_in_use().find_map(|root| open(&root)))
    }
}

/// An inode and its path.
type FileId = (u64, Arc<Path>);

#[derive(Default)]
pub(crate) struct Unwinder {
    files: HashMap<FileId, Option<ParsedProgram>>,
    /// By the offset in the file.
    frames: HashMap<(FileId, u64), (String, Unwind)>,
    parsers: HashSet<u32>,
}

impl Unwinder {
    pub fn has_started(&self, pid: u32) -> bool {
        self.parsers.contains(&pid)
    }

    pub fn unwind(&mut self, thread: &StackSample, probed: &ParsedProgram, site: &Site) -> String {
        let mut text = String::new();
        if self.walk(thread, probed, site, &mut text).is_none() {
            text.push_str(UNKNOWN);
        } else {
            text.pop();
        }
        text
    }

    /// Ends each name with a line break. `None` if it does not reach the outermost call.
    fn walk(
        &mut self,
        thread: &StackSample,
        probed: &ParsedProgram,
        site: &Site,
        text: &mut String,
    ) -> Option<()> {
        let UserStack {
            instruction: mut address,
            stack_pointer: mut sp,
            frame_pointer: mut bp,
            bytes,
        } = thread.stack;
        let top = sp;
        let word = |address: u64| {
            let bytes = bytes.get(usize::try_from(address.checked_sub(top)?).ok()?..)?;
            bytes.first_chunk().copied().map(u64::from_ne_bytes)
        };
        let locate = |address: u64| {
            let (_, mapping) = thread.space.range(..=address).next_back()?;
            let offset = mapping.offset.wrapping_add(address - mapping.range.start);
            (address < mapping.range.end).then_some((mapping, offset))
        };
        let Ok(Placement::File { offsets, .. }) = &site.placement else {
            return None;
        };
        // Unless the probe lies where it must, these mappings are another process's.
        let is_probe = |(it, offset): (&Mapping, u64)| {
            it.is_of(&probed.opened.metadata) && offsets.contains(&offset)
        };
        if !locate(address).is_some_and(is_probe) {
            text.extend([&one_line(&site.function), "\n"]);
            return None;
        }
        // Of a function's aliases, the first frame goes by the one that was asked for.
        let mut first_name = (site.container.is_none() && site.kind != SiteKind::Marker)
            .then(|| one_line(&site.function));
        let mut is_return_address = false;
        loop {
            // A call that never returns may be its function's last instruction.
            let (mapping, offset) = locate(address.checked_sub(is_return_address.into())?)?;
            let (name, unwind) = self.frame(thread, probed, mapping, offset);
            text.extend([first_name.take().as_ref().unwrap_or(name), "\n"]);
            is_return_address = true;
            let &Unwind::Caller {
                from_bp,
                cfa,
                return_address,
                bp: saved_bp,
            } = unwind
            else {
                return matches!(unwind, Unwind::Outermost).then_some(());
            };
            let frame = if from_bp { bp } else { sp }.checked_add_signed(cfa)?;
            // The tables go on naming a slot that the function's epilogue has popped.
            let slot = saved_bp.map(|offset| frame.wrapping_add_signed(offset));
            if let Some(slot) = slot.filter(|slot| *slot >= sp) {
                bp = word(slot)?;
            }
            let slot = frame.checked_add_signed(return_address)?;
            if !(sp..frame).contains(&slot) || text.len() > MAX_TEXT {
                return None;
            }
            (address, sp) = (word(slot)?, frame);
        }
    }

    fn frame(
        &mut self,
        thread: &StackSample,
        probed: &ParsedProgram,
        mapping: &Mapping,
        offset: u64,
    ) -> &(String, Unwind) {
        if self.frames.len() >= MAX_FRAMES {
            self.frames.clear();
        }
        let id = (mapping.inode, mapping.path.clone());
        self.frames.entry((id.clone(), offset)).or_insert_with(|| {
            let is_probed = mapping.is_of(&probed.opened.metadata)
                && *thread.root.inside(&mapping.path) == *probed.file().path;
            if !is_probed && !self.files.contains_key(&id) {
                if self.files.len() >= MAX_FILES {
                    self.files.clear();
                }
                let opened = thread.open(mapping);
                let mut parse = |file| {
                    let parser = ParserProcess::spawn()?;
                    self.parsers.insert(parser.pid());
                    ParsedProgram::parse_in(parser, file, TIMEOUT)
                };
                let program = opened.and_then(|file| parse(file).ok());
                self.files.insert(id.clone(), program);
            }
            let program = if is_probed {
                Some(probed)
            } else {
                self.files[&id].as_ref()
            };
            let found = program.and_then(|program| program.frame(offset).ok());
            let (frame, unwind) = found.unwrap_or((None, Unwind::Unknown));
            let file = mapping.path.file_name().unwrap_or_default().display();
            let name = frame.map_or_else(|| format!("[{file}+{offset:#x}]"), |frame| frame.symbol);
            (one_line(&name), unwind)
        })
    }
}

fn one_line(name: &str) -> String {
    let shown = |c: char| if c.is_control() { '?' } else { c };
    name.chars().take(MAX_NAME).map(shown).collect()
}
