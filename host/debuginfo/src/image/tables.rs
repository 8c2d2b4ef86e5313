//! The kernel's own tables about its code: from an image's file, or else from the running kernel.

use std::ops::Range;

use anyhow::Result;

use super::Image;
use crate::Arch;
use crate::elf::{Elf, little_endian};
use crate::live::LiveKernel;
use crate::symbols::Symbol;

/// Every list is sorted, and holds image addresses.
#[derive(Default)]
pub(crate) struct KernelTables {
    /// `None` if unknown, or if the kernel has no ftrace.
    pub ftrace: Option<Vec<u64>>,
    blacklist: Vec<Range<u64>>,
    /// Instructions that the kernel rewrites or recovers from, and what they are.
    pub reserved: Vec<(u64, &'static str)>,
    /// On x86, code that is replaced at boot by instructions of other lengths.
    alternatives: Vec<Range<u64>>,
}

impl KernelTables {
    /// `live` is the running kernel, if it has the image loaded.
    pub fn read(image: &Image, arch: Arch, live: Option<&LiveKernel>) -> Result<Self> {
        let mut tables = Self::default();
        let mut listed = None;
        if let Some(file) = image.binary() {
            let reader = TableReader { image, file };
            tables.ftrace = reader.ftrace_sites()?;
            listed = file.pointers(reader.table("kprobe_blacklist", "_kprobe_blacklist"))?;
            tables.reserved = reader.reserved()?;
            tables.alternatives = reader.alternatives()?;
        }
        if tables.ftrace.is_none() {
            tables.ftrace = live
                .and_then(|live| live.traceable(&image.name))
                .map(|names| addresses(image, &names));
        }
        let listed = listed.unwrap_or_else(|| {
            // Each entry of the table is a variable named for its function, and so needs no debugfs.
            let data = image.symbols.data.iter();
            let marked = data.filter_map(|symbol| symbol.name.strip_prefix("_kbl_addr_"));
            let mut found = addresses(image, &marked.collect::<Vec<_>>());
            let names = live.and_then(|live| live.blacklist(&image.name));
            found.extend(addresses(image, &names.unwrap_or_default()));
            found
        });
        tables.blacklist = listed
            .iter()
            .filter_map(|address| image.symbols.containing(*address))
            .map(Symbol::range)
            .collect();
        tables.blacklist.extend(forbidden_text(arch, image));

        tables.ftrace.iter_mut().for_each(|sites| sites.sort());
        merge(&mut tables.blacklist);
        tables.reserved.sort_by_key(|(address, _)| *address);
        merge(&mut tables.alternatives);
        Ok(tables)
    }

    pub fn is_blacklisted(&self, address: u64) -> bool {
        range_at(&self.blacklist, address).is_some()
    }

    pub fn is_inside_alternative(&self, address: u64) -> bool {
        range_at(&self.alternatives, address).is_some_and(|range| range.start != address)
    }

    pub fn has_ftrace_site(&self, symbol: &Symbol) -> Option<bool> {
        let sites = self.ftrace.as_ref()?;
        let next = sites.get(sites.partition_point(|site| *site < symbol.address));
        Some(next.is_some_and(|site| symbol.range().contains(site)))
    }
}

/// Sorts ranges, and joins those that overlap.
fn merge(ranges: &mut Vec<Range<u64>>) {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, merged| {
        let overlaps = next.start < merged.end;
        if overlaps {
            merged.end = merged.end.max(next.end);
        }
        overlaps
    });
}

fn range_at(merged: &[Range<u64>], address: u64) -> Option<&Range<u64>> {
    let before = &merged[..merged.partition_point(|range| range.start <= address)];
    before.last().filter(|range| range.contains(&address))
}

/// The addresses of listed functions. The lists are in address order, which tells namesakes apart.
fn addresses(image: &Image, names: &[&str]) -> Vec<u64> {
    let mut found = Vec::new();
    for name in names {
        let namesakes = || image.symbols.named(name).map(|symbol| symbol.address);
        found.extend(
            namesakes()
                .find(|address| Some(address) > found.last())
                .or_else(|| namesakes().next()),
        );
    }
    found
}

/// Whole stretches of code in which the kernel allows no probe.
fn forbidden_text(arch: Arch, image: &Image) -> Vec<Range<u64>> {
    let sections = |names: [&'static str; 2]| {
        let named = (image.sections.iter()).filter(move |section| names.contains(&section.name));
        named.map(|section| section.range.clone())
    };
    if !image.is_kernel() {
        return sections([".kprobes.text", ".noinstr.text"]).collect();
    }
    let own: &[&str] = match arch {
        Arch::X86_64 => &["entry"],
        Arch::Arm64 => &["entry", "irqentry", "hyp", "hyp_idmap", "idmap"],
        Arch::Arm => &["entry", "irqentry", "idmap"],
        Arch::Ppc64le => &[],
    };
    let symbols = &image.symbols;
    let between = |name| {
        symbols.between(
            &format!("__{name}_text_start"),
            &format!("__{name}_text_end"),
        )
    };
    let names = ["kprobes", "noinstr"].iter().chain(own);
    let mut ranges: Vec<_> = names.filter_map(between).collect();
    ranges.extend(symbols.between("_stext", "__head_end"));
    ranges.extend(sections([".head.text", ".rodata.text"]));
    ranges
}

/// A kernel marks its tables with labels, and a module gives each a section.
struct TableReader<'a> {
    image: &'a Image,
    file: &'a Elf,
}

impl TableReader<'_> {
    /// Empty if the image has no such table.
    fn range(&self, start: &str, end: &str, section: &str) -> Range<u64> {
        let own = self.file.sections.iter().find(|it| it.name == section);
        let labelled = self.image.symbols.between(start, end);
        labelled
            .or(own.map(|it| it.range.clone()))
            .unwrap_or_default()
    }

    /// The same, for a table with the usual labels.
    fn table(&self, name: &str, section: &str) -> Range<u64> {
        self.range(
            &format!("__start_{name}"),
            &format!("__stop_{name}"),
            section,
        )
    }

    fn ftrace_sites(&self) -> Result<Option<Vec<u64>>> {
        let is_arm64 = self.file.arch == Arch::Arm64;
        let section = if is_arm64 && self.file.index_of("__mcount_loc").is_none() {
            "__patchable_function_entries"
        } else {
            "__mcount_loc"
        };
        let sites = self.file.pointers(self.table("mcount_loc", section))?;
        // A module without sites is all notrace, if the kernel has ftrace; a kernel without any has not.
        let Some(mut sites) = sites.filter(|sites| !sites.is_empty() || !self.image.is_kernel())
        else {
            return Ok(None);
        };
        for site in &mut sites {
            let starts_function = |address| !self.image.symbols.starting_at(address).is_empty();
            if is_arm64 && section != "__mcount_loc" {
                // The table has the first of two no-ops, and newer kernels put two more before the function.
                if !starts_function(*site) && starts_function(site.wrapping_add(8)) {
                    let code = self.file.bytes_at(*site + 8);
                    let has_landing_pad = code.is_some_and(|code| code.starts_with(&BTI_C));
                    *site += if has_landing_pad { 12 } else { 8 };
                }
                *site = site.wrapping_add(4);
            } else if self.file.arch == Arch::Arm {
                *site &= !1;
            }
        }
        Ok(Some(sites))
    }

    /// The rows of a table whose first field is the distance to an instruction, with its address.
    ///
    /// A row's size depends on the kernel's version: it is the first that makes every row point at code.
    fn relative(&self, range: Range<u64>, sizes: &[usize]) -> Result<Vec<(u64, &'static [u8])>> {
        let bytes = self.file.table(range.clone())?.unwrap_or_default();
        let sections = self.image.sections.iter();
        let code: Vec<_> = sections.filter(|section| section.executable).collect();
        let rows = |size: usize| {
            let rows = bytes.chunks_exact(size).zip((range.start..).step_by(size));
            rows.map(|(row, at)| {
                let address = at.wrapping_add(little_endian(&row[..4]) as i32 as u64);
                code.iter()
                    .any(|section| (section.range.start..=section.range.end).contains(&address))
                    .then_some((address, row))
            })
            .collect()
        };
        let mut sizes = sizes.iter().copied().filter(|size| bytes.len() % size == 0);
        Ok(sizes.find_map(rows).unwrap_or_default())
    }

    fn reserved(&self) -> Result<Vec<(u64, &'static str)>> {
        const JUMP: &str = "a static branch, which the kernel rewrites";
        let rows = |name, section, sizes: &[usize], what: &'static str| {
            let rows = self.relative(self.table(name, section), sizes)?;
            anyhow::Ok(rows.into_iter().map(move |(address, _)| (address, what)))
        };
        let mut found: Vec<_> = rows("__jump_table", "__jump_table", &[16], JUMP)?.collect();
        if found.is_empty() {
            // arm, and older kernels, have rows of three pointers.
            let table = self.table("__jump_table", "__jump_table");
            let pointers = self.file.pointers(table)?.unwrap_or_default();
            found.extend(pointers.iter().step_by(3).map(|address| (*address, JUMP)));
        }
        let what = "a static call, which the kernel rewrites";
        found.extend(rows("static_call_sites", ".static_call_sites", &[8], what)?);
        if self.file.arch == Arch::Arm64 {
            let what = "an access that is expected to fault";
            found.extend(rows("__ex_table", "__ex_table", &[12, 8], what)?);
        }
        Ok(found)
    }

    fn alternatives(&self) -> Result<Vec<Range<u64>>> {
        if self.file.arch != Arch::X86_64 {
            return Ok(Vec::new());
        }
        let (start, end) = ("__alt_instructions", "__alt_instructions_end");
        let rows = self.relative(self.range(start, end, ".altinstructions"), &[12, 13, 14])?;
        let length = |row: &[u8]| u64::from(row[if row.len() == 14 { 12 } else { 10 }]);
        let code = |(address, row)| address..address + length(row);
        Ok(rows.into_iter().map(code).collect())
    }
}

const BTI_C: [u8; 4] = 0xd503_245f_u32.to_le_bytes();
