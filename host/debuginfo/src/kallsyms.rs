//! The kernel's list of its own symbols, as in /proc/kallsyms and System.map.

use foldhash::HashSet;

use crate::Arch;
use crate::address::SectionId;
use crate::elf::Section;
use crate::name_index::NameIndex;
use crate::symbols::{Flavour, KERNEL, Symbol, Symbols, is_noise};

/// Stands in for hidden addresses, keeping only the order of the list.
const HIDDEN_STEP: u64 = 64;

#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    /// Zero if hidden.
    pub address: u64,
    letter: u8,
    pub name: &'a str,
    pub module: &'a str,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = line.split_once(' ')?;
        let (letter, rest) = rest.split_at_checked(2)?;
        let (name, module) = match rest.strip_suffix(']') {
            Some(rest) => rest.split_once("\t[")?,
            None => (rest, KERNEL),
        };
        let address = u64::from_str_radix(address, 16).ok()?;
        Some(Self {
            address,
            letter: letter.as_bytes()[0],
            name,
            module,
        })
    }

    pub fn is_function(&self) -> bool {
        b"tTwW".contains(&self.letter) && !self.is_label()
    }

    fn is_label(&self) -> bool {
        let names = [
            "_text",
            "_stext",
            "_etext",
            "_sinittext",
            "_einittext",
            "__init_begin",
            "__init_end",
        ];
        self.name.starts_with('_')
            && (names.contains(&self.name)
                || self.name.ends_with("_text_start")
                || self.name.ends_with("_text_end"))
    }
}

pub(crate) struct Kallsyms {
    by_name: NameIndex,
    pub lines: Vec<Line<'static>>,
    pub hidden: bool,
}

impl Kallsyms {
    pub fn parse(text: String) -> Self {
        let lines: Vec<_> = text
            .leak()
            .lines()
            .filter_map(Line::parse)
            .filter(|line| !is_noise(line.name))
            .collect();
        Self {
            by_name: NameIndex::default(),
            hidden: lines.iter().all(|line| line.address == 0),
            lines,
        }
    }

    /// How many symbols of the kernel and its modules have a name.
    pub fn count(&self, name: &str) -> usize {
        self.related(name, |line| line.name == name).len()
    }

    /// The symbols that are `wanted`, each of which has the name, give or take suffixes.
    pub fn related(
        &self,
        name: &str,
        wanted: impl Fn(&&Line<'static>) -> bool,
    ) -> Vec<&Line<'static>> {
        (self.by_name).find(self.lines.iter(), |line| line.name, name, wanted)
    }

    /// One image's symbols, at their listed addresses. `starts` are those of a module's sections.
    pub fn symbols(
        &self,
        module: &str,
        arch: Arch,
        mut starts: Vec<(&'static str, u64)>,
        traceable: &[&str],
    ) -> (Vec<Section>, Symbols) {
        let mut symbols = Symbols::default();
        // Calls pass there whether or not the function has a local entry.
        let has_local_entry = arch == Arch::Ppc64le && !self.hidden;
        let lines = self.lines.iter().filter(|line| line.module == module);
        for (position, line) in (1..).zip(lines) {
            let stand_in = position * HIDDEN_STEP;
            let symbol = Symbol {
                name: line.name,
                address: if self.hidden { stand_in } else { line.address },
                size: 0,
                section: SectionId(0),
                entry_offset: if has_local_entry { 8 } else { 0 },
                global: line.letter.is_ascii_uppercase(),
                typed: true,
                thumb: false,
                flavour: Flavour::Kernel,
            };
            match line {
                _ if line.is_label() => symbols.labels.push(symbol),
                _ if line.is_function() => symbols.functions.push(symbol),
                _ => symbols.data.push(symbol),
            }
        }
        if self.hidden {
            join_system_calls(&mut symbols.functions, traceable);
        }
        symbols.sort();

        for (name, label) in [
            (".head.text", "_text"),
            (".text", "_stext"),
            (".init.text", "_sinittext"),
            (".exit.text", "_einittext"),
        ] {
            starts.extend(symbols.label(label).map(|address| (name, address)));
        }
        // Among equal hidden addresses the list's order is arbitrary, so `_text` may follow `_stext`.
        if self.hidden {
            starts.retain(|(name, _)| *name != ".head.text");
            starts
                .iter_mut()
                .filter(|(name, _)| *name == ".text")
                .for_each(|(_, address)| *address = 0);
        }
        starts.insert(0, ("", 0));
        starts.sort_by_key(|(_, address)| *address);
        let ends = starts[1..].iter().map(|(_, address)| *address);
        let sections: Vec<_> = starts
            .iter()
            .zip(ends.chain([u64::MAX]))
            .map(|(&(name, start), end)| Section {
                name,
                range: start..end,
                executable: true,
            })
            .collect();

        // A function is taken to reach the next one, and the last one to have no size.
        let mut next = None;
        let mut end = 0;
        for symbol in symbols.functions.iter_mut().rev() {
            if next != Some(symbol.address) {
                end = next.replace(symbol.address).unwrap_or(symbol.address);
            }
            symbol.size = end - symbol.address;
        }
        for symbol in symbols.functions.iter_mut().chain(&mut symbols.data) {
            let after = sections.partition_point(|section| section.range.start <= symbol.address);
            symbol.section = SectionId(after as u32 - 1);
        }
        (sections, symbols)
    }
}

/// Finds, without addresses, the aliases that users meet: the wrappers of a system call that has no
/// arguments are one function, so they are listed side by side, and ftrace knows only one of them.
fn join_system_calls(functions: &mut [Symbol], traceable: &[&str]) {
    let call = |symbol: &Symbol| Some(symbol.name.strip_prefix("__")?.split_once("_sys_")?.1);
    let calls = traceable.iter().filter(|name| name.contains("_sys_"));
    let traceable: HashSet<_> = calls.collect();
    let is_traceable = |symbol: &&Symbol| traceable.contains(&symbol.name);
    for run in functions.chunk_by_mut(|one, next| call(one).is_some() && call(one) == call(next)) {
        if run.len() > 1 && run.iter().filter(is_traceable).count() == 1 {
            let address = run[0].address;
            run.iter_mut().for_each(|symbol| symbol.address = address);
        }
    }
}
