//! What a search could not see, and why it found nothing.

use anyhow::Result;
use probebox_diagnostic::{Diagnostic, not_found};

use super::Search;
use crate::Site;
use crate::dwarf::Named;
use crate::error::{clauses, did_you_mean};
use crate::image::Image;
use crate::place::Point;
use crate::program::thunks;
use crate::symbols::Symbol;

impl Search<'_> {
    /// What keeps the answer from being complete.
    pub(super) fn caveats(&self, sites: &[Site]) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        let wants_copies = (self.query.inlines || self.name.exact().is_some())
            && matches!(self.place.point, Point::Entry | Point::Return);
        let has_site = |image: &Image| sites.iter().any(|site| site.module == image.name);
        for image in self.images.iter().filter(|image| has_site(image)) {
            let name = &image.name;
            notes.extend(image.refused.iter().cloned());
            if wants_copies && let Some(missing) = self.missing_debug_info(image, sites)? {
                notes.push(format!("{name} has no debug info{missing}, so inlined copies cannot be seen, and calls through them are missed"));
            }
            if image.binary().is_none() && self.target.tables(image)?.ftrace.is_none() {
                notes.push(format!("without {name}'s ELF file or tracefs, the functions that have no ftrace site are not known"));
            }
            if !self.target.is_loaded(image) {
                notes.push(format!(
                    "{name} is not loaded; its probes take effect when it loads"
                ));
            }
        }
        Ok(notes)
    }

    /// What the image lacks debug info for, as the end of a sentence. A program may have it for only some of its files.
    fn missing_debug_info(&self, image: &Image, sites: &[Site]) -> Result<Option<String>> {
        let Some(debug) = image.debug() else {
            return Ok(Some(String::new()));
        };
        let Some(name) = self.name.exact().filter(|_| image.is_program()) else {
            return Ok(None);
        };
        for code in sites.iter().filter_map(|site| site.code.as_ref()) {
            let is_thunk = thunks::method_of(image, code.start).is_some();
            if !is_thunk && debug.reading(|| code.body(debug))?.is_none() {
                return Ok(Some(format!(" for {name}")));
            }
        }
        Ok(None)
    }

    pub(super) fn explain_nothing(&self, wants_lines: bool) -> Result<Diagnostic> {
        if wants_lines && let Some(error) = self.explain_no_line()? {
            return Ok(error);
        }
        if let Some(program) = &self.target.program {
            return Ok(self.explain_no_function(&program.image));
        }
        let scope = match (&self.place.module, self.target.is_live()) {
            (Some(module), _) => module,
            (None, true) => "the kernel or its loaded modules",
            (None, false) => "the kernel",
        };
        let Some(name) = self.name.exact() else {
            let what = format!("no function in {scope} matches `{}`", self.wanted());
            return Ok(not_found(what).help(self.hint()));
        };
        let symbols = self.images.iter().flat_map(|it| &it.symbols.functions);
        let mut names: Vec<_> = symbols.map(Symbol::base).collect();
        for image in &self.images {
            if let Some(debug) = image.debug() {
                names.extend(debug.reading(|| debug.names(Named::Function))?);
            }
        }
        if let Some(file) = self.place.file.as_ref().filter(|_| names.contains(&name)) {
            return Ok(not_found(format!("no function `{name}` is in `{file}`"))
                .help(format!("`probebox funcs {name}` lists its files")));
        }
        if let (Some(live), None) = (&self.target.live, &self.place.module) {
            let lines = live.module_symbols()?.lines.iter();
            names.extend(lines.filter(|it| it.is_function()).map(|it| it.name));
        }
        let refused = clauses(self.images.iter().flat_map(|image| &image.refused));
        // A system call's function has a prefix for the architecture.
        let call = ["__x64_", "__arm64_"].map(|prefix| format!("{prefix}{name}"));
        let call = call.iter().find(|call| names.contains(&call.as_str()));
        let help = call.map(|call| format!("did you mean `{call}`?"));
        let otherwise = match self.has_debug() {
            true => self.hint(),
            false => "if it is always inlined, it cannot be seen without the debug package",
        };
        let help = help.or_else(|| did_you_mean(name, names));
        let error = not_found(format!("there is no function `{name}` in {scope}{refused}"));
        Ok(error.help(help.as_deref().unwrap_or(otherwise)))
    }

    pub(super) fn has_debug(&self) -> bool {
        self.images.iter().any(|image| image.debug().is_some())
    }

    /// The place's `FUNC` or `FUNC@FILE`.
    pub(super) fn wanted(&self) -> String {
        let function = self.place.function.as_deref().unwrap_or("*");
        let file = self.place.file.as_ref();
        file.map_or(function.into(), |file| format!("{function}@{file}"))
    }

    fn hint(&self) -> &'static str {
        match self.place.module {
            None => "a module that is not loaded needs its prefix, as in MODULE:FUNC",
            Some(_) => "`probebox funcs 'MODULE:*'` lists a module's functions",
        }
    }
}
