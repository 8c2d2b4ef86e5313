//! Where a kprobe goes, and what the kernel would refuse, known before anything is written.

mod anchor;
mod instruction;

use anyhow::Result;

use crate::image::{Image, KernelTables};
use crate::live::Patched;
use crate::symbols::Symbol;
use crate::{SiteKind, Skip, SkipReason, Target, try_once};

impl Target {
    pub(crate) fn tables<'a>(&self, image: &'a Image) -> Result<&'a KernelTables> {
        try_once(&image.tables, || {
            let live = self.live.as_ref().filter(|_| self.is_loaded(image));
            KernelTables::read(image, self.arch(), live)
        })
    }

    /// Why there can be no probe at `pc`, which is in `symbol`.
    fn refusal(&self, image: &Image, symbol: &Symbol, pc: u64) -> Result<Option<Skip>> {
        let skip = |reason, detail: &str| Ok(Some(Skip::new(reason, detail)));
        let section = image.section_of(symbol).name;
        if section.starts_with(".exit") {
            return skip(
                SkipReason::Exit,
                "it runs only as its module is unloaded (exit code)",
            );
        }
        if image.is_freed(symbol.section, pc) {
            return skip(
                SkipReason::Init,
                "its code is freed after start-up (init code)",
            );
        }
        if let Some(patched) = self.patches_of(image, symbol).next() {
            let (patch, function) = (&patched.patch, &patched.function);
            let why = format!("the live patch {patch} replaces {function}");
            return skip(SkipReason::Livepatched, &why);
        }

        let tables = self.tables(image)?;
        // The kernel judges `f.cold` and its like by the first function that is named `f`.
        let parent = (symbol.kind() != SiteKind::Entry)
            .then(|| image.symbols.named(symbol.base()).next())
            .flatten();
        if tables.is_blacklisted(pc)
            || parent.is_some_and(|parent| tables.is_blacklisted(parent.address))
        {
            return skip(
                SkipReason::Blacklisted,
                "the kernel forbids probes here (kprobe blacklist)",
            );
        }
        let lacks_site = |symbol: &Symbol| tables.has_ftrace_site(symbol) == Some(false);
        if lacks_site(symbol)
            && parent.is_none_or(lacks_site)
            && !self.has_config("KPROBE_EVENTS_ON_NOTRACE")
        {
            let name = symbol.name;
            let why = format!("{name} has no ftrace site, so the kernel refuses probes in it");
            return skip(SkipReason::Notrace, &why);
        }
        let objection = match pc == symbol.entry() && !lacks_site(symbol) {
            true => None,
            false => instruction::objection(self.arch(), image, tables, symbol, pc),
        };
        Ok(objection.map(|why| Skip::new(SkipReason::Instruction, why)))
    }

    /// The enabled live patches that keep this code from running.
    pub(crate) fn patches_of<'a>(
        &'a self,
        image: &'a Image,
        symbol: &'a Symbol,
    ) -> impl Iterator<Item = &'a Patched> {
        let patches = self.live.iter().flat_map(|live| live.patches());
        patches.filter(move |patched| {
            let named = || image.symbols.named(&patched.function);
            let is_cold_part = || {
                patched.position == 0
                    && symbol.name.strip_suffix(".cold") == Some(&patched.function)
            };
            patched.module == image.name
                && (is_cold_part()
                    || named()
                        .nth(patched.position.saturating_sub(1))
                        .is_some_and(|old| old.address == symbol.address))
        })
    }
}
