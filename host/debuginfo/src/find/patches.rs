//! Follows a live-patched function to its replacement.

use anyhow::Result;

use crate::image::Image;
use crate::symbols::Symbol;
use crate::{Found, Target};

impl Target {
    /// Adds the entry of each function that now runs in place of one that was found.
    pub(super) fn add_replacements(&self, found: &mut Found) -> Result<()> {
        let mut added = Vec::new();
        for old in &found.sites {
            let Some(code) = old.code.as_ref().filter(|code| code.at_entry) else {
                continue;
            };
            let Some(symbol) = code.image.symbols.containing(code.start) else {
                continue;
            };
            for patched in self.patches_of(&code.image, symbol) {
                let patch = self.image(Some(&patched.patch))?;
                let Some(new) = replacement(&patch, &patched.function)? else {
                    found.notes.push(format!(
                        "the replacement of {} in {} is not known, so its calls are missed; pass that module's file with --module",
                        patched.function, patched.patch
                    ));
                    continue;
                };
                let mut site = self.entry_site(&patch, new)?;
                site.function = old.function.clone();
                site.aliases.extend(old.aliases.iter().cloned());
                added.push(site);
            }
        }
        // First, so that a wildcard which also matches the new name keeps the old one.
        found.sites.splice(0..0, added);
        Ok(())
    }
}

fn replacement<'a>(patch: &'a Image, old: &str) -> Result<Option<&'a Symbol>> {
    let only = |mut found: Vec<&'a Symbol>| found.pop().filter(|_| found.is_empty());
    // The patch's own table has a pointer to the old name, then one to the new function.
    let mut listed = Vec::new();
    if let Some(file) = patch.binary() {
        let name = format!("{old}\0");
        let is_name = |text: &[u8]| text.starts_with(name.as_bytes());
        let sections = file.loaded_sections();
        for section in sections.filter(|section| section.name.starts_with(".data")) {
            let pointers = file.pointers(section.range.clone())?.unwrap_or_default();
            for pair in pointers.windows(2) {
                if file.bytes_at(pair[0]).is_some_and(is_name) {
                    listed.extend(patch.symbols.starting_at(pair[1]).first());
                }
            }
        }
    }
    // Without it there are the two conventions: generated patches keep the name, and written ones prefix it.
    let named = |wanted: &dyn Fn(&str) -> bool| {
        let functions = patch.symbols.functions.iter();
        only(functions.filter(|symbol| wanted(symbol.name)).collect())
    };
    let prefixed = format!("_{old}");
    Ok(only(listed)
        .or_else(|| named(&|name| name == old))
        .or_else(|| named(&|name| name.ends_with(&prefixed))))
}
