//! Names the address of code in terms that the kernel resolves to that address and no other.

use anyhow::Result;

use crate::address::{RuntimeAddress, SectionId};
use crate::image::{Image, Origin};
use crate::symbols::Symbol;
use crate::{Arch, FtraceEntry, Placement, Site, SiteKind, Skip, SkipReason, Target};

impl Target {
    /// Offline, a module is planned for as if it were loaded.
    pub(crate) fn is_loaded(&self, image: &Image) -> bool {
        *image.loaded.get_or_init(|| {
            self.live
                .as_ref()
                .is_none_or(|live| live.is_loaded(&image.name))
        })
    }

    /// Where an image address is in the running kernel, unless that is hidden.
    pub(crate) fn runtime_address(
        &self,
        image: &Image,
        section: SectionId,
        address: u64,
    ) -> Option<RuntimeAddress> {
        let live = self.live.as_ref()?;
        let find_slide = || {
            let section = &image.sections[section.index()];
            let (loaded, linked) = match image.is_kernel() {
                true => (live.text_start()?, image.symbols.label("_stext")?),
                false => (
                    live.section_address(&image.name, section.name)?,
                    section.range.start,
                ),
            };
            Some(RuntimeAddress(loaded.0.wrapping_sub(linked)))
        };
        let slide = match image.origin {
            Origin::SystemMap | Origin::HiddenKallsyms => return None,
            Origin::Kallsyms => RuntimeAddress(0),
            Origin::File(_) => (*image.slides[section.index()].get_or_init(find_slide))?,
        };
        Some(RuntimeAddress(slide.0.wrapping_add(address)))
    }

    /// Whether a name, written without its module, can only mean this image's one symbol.
    pub(crate) fn is_unique(&self, image: &Image, name: &str) -> Result<bool> {
        match &self.live {
            Some(live) => Ok(
                live.kallsyms()?.count(name) == usize::from(self.is_loaded(image))
                    && (self.is_loaded(image) || image.count(name) == 1),
            ),
            None => Ok(image.count(name) == 1
                && (image.is_kernel()
                    || self.image(None).is_ok_and(|kernel| kernel.count(name) == 0))),
        }
    }

    /// The label from which the kernel's addresses are counted. Only x86 always has `_text` in kallsyms.
    pub(crate) fn kernel_anchor(&self, kernel: &Image) -> Option<(&'static str, u64)> {
        let names: &[_] = if self.arch() == Arch::X86_64 {
            &["_text", "_stext"]
        } else {
            &["_stext"]
        };
        let known = !matches!(kernel.origin, Origin::HiddenKallsyms);
        names
            .iter()
            .find_map(|name| Some((*name, kernel.symbols.label(name).filter(|_| known)?)))
    }

    /// The placement of `pc`, which is in `symbol`; `at_entry` if calls arrive there.
    pub(crate) fn placement(
        &self,
        image: &Image,
        symbol: &Symbol,
        pc: u64,
        at_entry: bool,
    ) -> Result<Result<Placement, Skip>> {
        if let Some(skip) = self.refusal(image, symbol, pc)? {
            return Ok(Err(skip));
        }
        let mut entry = None;
        if at_entry
            && self.is_loaded(image)
            && self.tables(image)?.has_ftrace_site(symbol) == Some(true)
        {
            let address = self.runtime_address(image, symbol.section, symbol.address);
            entry = Some(FtraceEntry {
                address: address.map(|it| it.0),
            });
        }
        let anchor = match image.origin {
            Origin::HiddenKallsyms if image.is_kernel() => self
                .is_unique(image, symbol.name)?
                .then_some((symbol.name, pc - symbol.address)),
            Origin::HiddenKallsyms => {
                (image.count(symbol.name) == 1).then_some((symbol.name, pc - symbol.address))
            }
            _ if image.is_kernel() => self
                .kernel_anchor(image)
                .and_then(|(name, address)| Some((name, pc.checked_sub(address)?))),
            _ => self.module_anchor(image, symbol, pc),
        };
        if let Some((anchor, offset)) = anchor {
            return Ok(Ok(Placement::Code {
                module: (!image.is_kernel()).then(|| image.name.clone()),
                anchor: anchor.to_owned(),
                offset,
                entry,
            }));
        }
        let why = format!(
            "several symbols are named {}, and no address or unique neighbour is known for this one",
            symbol.name
        );
        let address = self.runtime_address(image, symbol.section, pc);
        let placement = address.map(|address| Placement::Address(address.0));
        Ok(placement.ok_or(Skip::new(SkipReason::Ambiguous, why)))
    }

    /// The function itself if its name is unique in the module, or else the nearest one before it that is.
    fn module_anchor(
        &self,
        image: &Image,
        symbol: &Symbol,
        pc: u64,
    ) -> Option<(&'static str, u64)> {
        let is_unique = |other: &&Symbol| image.count(other.name) == 1;
        let before = image.symbols.up_to(symbol.address).iter().rev();
        let before = before.take_while(|other| other.section == symbol.section);
        if let Some(anchor) = [symbol].into_iter().chain(before).find(is_unique) {
            return Some((anchor.name, pc - anchor.address));
        }
        // The distance between two sections is known only once the module is loaded.
        let address = self.runtime_address(image, symbol.section, pc)?;
        let functions = image.symbols.functions.iter();
        let kept = functions.filter(|other| !image.is_freed(other.section, other.address));
        let distances = kept.filter(is_unique).filter_map(|other| {
            let start = self.runtime_address(image, other.section, other.address)?;
            Some((other.name, address.0.checked_sub(start.0)?))
        });
        distances.min_by_key(|(_, distance)| *distance)
    }

    /// The return of the function that a site enters.
    pub fn return_site(&self, site: &Site) -> Result<Site> {
        let mut site = Site {
            is_return: true,
            ..site.clone()
        };
        if let Some(code) = site.code.as_ref().filter(|code| code.at_entry)
            && let Some(program) = &self.program
        {
            site.placement = program.return_placement(code.start)?;
            return Ok(site);
        }
        let Ok(placement) = &mut site.placement else {
            return Ok(site);
        };
        let why = match (site.kind, placement) {
            (SiteKind::Inline, _) => "an inlined copy has no return of its own",
            (SiteKind::Tracepoint, _) => "a tracepoint has no return",
            (SiteKind::Marker, _) => "a marker has no return",
            (SiteKind::Cold, _) => "this fragment is jumped to, not called",
            _ if !site.code.as_ref().is_some_and(|code| code.at_entry) => {
                "a return probe must be placed at a function's entry"
            }
            (
                _,
                Placement::Code {
                    anchor,
                    offset: offset @ 1..,
                    entry,
                    ..
                },
            ) if self
                .live
                .as_ref()
                .is_some_and(|live| !live.takes_offset_returns()) =>
            {
                if let Some(code) = entry.and(site.code.as_ref())
                    && self.is_unique(&code.image, &site.symbol)?
                {
                    (*anchor, *offset) = (site.symbol.clone(), 0);
                    return Ok(site);
                }
                "this kernel places return probes only by name, and the name is not unique"
            }
            _ => return Ok(site),
        };
        site.placement = Err(Skip::new(SkipReason::NoReturn, why));
        Ok(site)
    }
}
