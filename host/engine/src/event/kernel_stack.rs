//! Turns the addresses of a kernel stack into its functions' names.

use probebox_debuginfo::{Site, Target};

use crate::event::batch::{Datum, Kind};
use crate::event::kernel_symbols::KernelSymbols;

pub(crate) struct KernelStacks<'a> {
    symbols: KernelSymbols<'a>,
    text: String,
}

impl<'a> KernelStacks<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self {
            symbols: KernelSymbols::new(target),
            text: String::new(),
        }
    }

    /// `addresses` are the probed one and then return addresses, innermost first.
    pub fn name(&mut self, site: &Site, addresses: &[u64]) -> Datum<'_> {
        if addresses.is_empty() {
            return Datum::NULL;
        }
        self.text.clear();
        // At a return the function's own frame is gone already.
        if site.is_return {
            self.text.push_str(&site.symbol);
        }
        for (depth, &address) in (usize::from(site.is_return)..).zip(addresses) {
            // A call that never returns may be its function's last instruction.
            let frame = self.symbols.at(address.wrapping_sub((depth > 0).into()));
            self.text.push_str(if depth == 0 { "" } else { "\n" });
            self.text
                .push_str(frame.map_or("[unknown]", |frame| &frame.symbol));
        }
        Datum::text(Kind::Stack, &self.text)
    }
}
