//! What a query finds.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::dwarf::{DebugInfo, Die, DieId};
use crate::image::Image;
use crate::symbols::Symbol;
use crate::{Placement, SiteKind, Skip, SkipReason};

/// One point in the code that a place stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    /// The name in the source. A wildcard lists a fragment under its own symbol.
    pub function: String,
    /// Every other name of this code.
    pub aliases: Vec<String>,
    /// The function that an inlined copy is in.
    pub container: Option<String>,
    /// Every other name of the container.
    pub container_aliases: Vec<String>,
    /// The symbol that the probe lands in.
    pub symbol: String,
    /// How far into `symbol` it lands.
    pub offset: u64,
    /// `vmlinux`, a module's name, or a program's path.
    pub module: String,
    /// The ELF section, or empty if it has none.
    pub section: String,
    /// The link-time address; in a module, the distance from the section's start. Zero if unknown.
    pub address: u64,
    /// How it relates to `function`.
    pub kind: SiteKind,
    /// It fires as the function returns, though `offset` and `address` are those of the entry.
    pub is_return: bool,
    /// Where the probe goes, or why there can be none.
    pub placement: Result<Placement, Skip>,
    /// For the caller to know the site again by, after it has been through serde. It starts as 0.
    pub handle: u32,
    /// Absent for a tracepoint, and for a function without code.
    #[serde(skip)]
    pub(crate) code: Option<Code>,
}

impl Site {
    /// Whether it takes a uprobe.
    pub fn is_in_program(&self) -> bool {
        self.module.starts_with('/')
    }

    /// The skip that stands for a function of which an image has no known code.
    pub(crate) fn no_instance(function: &str, image: &Image, why: &str) -> Self {
        let skip = Err(Skip::new(SkipReason::NoInstance, why));
        Self::without_code(function.into(), image.name.clone(), SiteKind::Entry, skip)
    }

    pub(crate) fn without_code(
        function: String,
        module: String,
        kind: SiteKind,
        placement: Result<Placement, Skip>,
    ) -> Self {
        Self {
            symbol: function.clone(),
            function,
            aliases: Vec::new(),
            container_aliases: Vec::new(),
            container: None,
            offset: 0,
            module,
            section: String::new(),
            address: 0,
            kind,
            is_return: false,
            placement,
            handle: 0,
            code: None,
        }
    }
}

/// How to find a site again in its image.
#[derive(Clone, Debug)]
pub(crate) struct Code {
    pub image: Arc<Image>,
    /// The image address of the probed instruction.
    pub pc: u64,
    /// The image address of the symbol around it.
    pub start: u64,
    /// Whether calls arrive here, with registers and stack as the caller left them.
    pub at_entry: bool,
    /// The inlined copy that the site stands for or is in, if it is not the body itself.
    pub die: Option<DieId>,
    /// The line, if the site was found by one.
    pub line: Option<u32>,
}

impl Code {
    /// The instruction at `pc`, taken as part of the body of `symbol`.
    pub fn at(image: &Arc<Image>, symbol: &Symbol, pc: u64) -> Self {
        Self {
            image: image.clone(),
            pc,
            start: symbol.address,
            at_entry: false,
            die: None,
            line: None,
        }
    }

    /// The function whose body it is in.
    pub fn body<'a>(&self, debug: &'a DebugInfo) -> Result<Option<Die<'a>>> {
        // On arm64 the DWARF of a function starts after the instructions that ftrace patches.
        let symbol = self.image.symbols.containing(self.start);
        let later = [8, 12]
            .map(|offset| self.start.wrapping_add(offset))
            .into_iter();
        let later = later.filter(|at| symbol.is_some_and(|symbol| symbol.range().contains(at)));
        let mut addresses = [self.pc].into_iter().chain(later);
        (addresses.find_map(|address| debug.function_at(address).transpose())).transpose()
    }

    /// The inlined copy or the body that it stands for.
    pub fn instance<'a>(&self, debug: &'a DebugInfo) -> Result<Option<Die<'a>>> {
        (self.die).map_or_else(|| self.body(debug), |id| debug.die(id).map(Some))
    }

    /// Outermost first. At an entry they end with the function entered; elsewhere with its innermost block.
    pub fn scopes<'a>(&self, debug: &'a DebugInfo) -> Result<Vec<Die<'a>>> {
        let Some(body) = self.body(debug)? else {
            return Ok(Vec::new());
        };
        let is_entry = self.at_entry || self.die.is_some() && self.line.is_none();
        body.scopes(
            self.die.unwrap_or(body.id()),
            (!is_entry).then_some(self.pc),
        )
    }
}

/// The answer to a query.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Found {
    /// Those that are skipped too.
    pub sites: Vec<Site>,
    /// What the user should know about the answer, such as that inlined copies cannot be seen.
    pub notes: Vec<String>,
}
