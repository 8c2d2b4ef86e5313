//! Turns the addresses of a kernel stack into its functions' names, without the tracer's own.

use probebox_debuginfo::{Placement, Site, Target};

use crate::event::batch::{Datum, DatumKind};
use crate::event::kernel_symbols::KernelSymbols;

const UNKNOWN: &str = "[unknown]";
/// How many of the tracer's frames a stack can start with.
const MAX_TRACER_FRAMES: usize = 8;
/// How the functions between a tracepoint and the stack's recording begin.
const EVENT_HANDLERS: [&str; 7] = [
    "trace_event_",
    "do_trace_event_",
    "__traceiter_",
    "ftrace_syscall_",
    "event_triggers_",
    "eprobe_",
    "__eprobe_",
];
/// A tracer puts these in place of a return address.
const RETURN_TRAMPOLINES: [&str; 4] = [
    "kretprobe_trampoline",
    "__kretprobe_trampoline",
    "arch_rethook_trampoline",
    "return_to_handler",
];
/// These run between two functions, and hide neither.
const CALL_TRAMPOLINES: [&str; 6] = [
    "ftrace_trampoline",
    "ftrace_call",
    "ftrace_regs_call",
    "bpf_trampoline_",
    "kprobe_insn_page",
    "kprobe_optinsn_page",
];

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

    /// The stack of a hit at the site. `addresses` come innermost first.
    pub fn at(&mut self, site: &Site, addresses: &[u64]) -> Datum<'_> {
        if !site.is_return || addresses.is_empty() {
            return self.at_entry(site, addresses, None);
        }
        // The function's own frame is gone already.
        self.text.clone_from(&site.symbol);
        self.add_callers(addresses, None)
    }

    /// The same, from inside the function. Older kernels stop at a call that has a return probe, and
    /// then `outer`, the stack of that call's entry, has the rest.
    pub fn at_entry(&mut self, site: &Site, addresses: &[u64], outer: Option<&str>) -> Datum<'_> {
        let is_tracepoint = matches!(site.placement, Ok(Placement::Tracepoint { .. }));
        let is_first = |name: &str| match is_tracepoint {
            true => !EVENT_HANDLERS.iter().any(|it| name.starts_with(it)),
            false => name == site.symbol || site.aliases.iter().any(|it| it == name),
        };
        let mut innermost = addresses.iter().take(MAX_TRACER_FRAMES);
        let first =
            innermost.position(|&it| self.symbols.at(it).is_some_and(|it| is_first(&it.symbol)));
        let Some((&own, callers)) = addresses[first.unwrap_or(0)..].split_first() else {
            return Datum::NULL;
        };
        self.text.clear();
        self.text.push_str(match first {
            Some(_) if !is_tracepoint => &site.symbol,
            _ => self.symbols.at(own).map_or(UNKNOWN, |it| &it.symbol),
        });
        self.add_callers(callers, outer)
    }

    fn add_callers(&mut self, addresses: &[u64], outer: Option<&str>) -> Datum<'_> {
        let mut was_interrupted = false;
        for &address in addresses {
            let here = self.symbols.at(address);
            let is_start = here.is_some_and(|it| it.offset == 0);
            if is_start && here.is_some_and(|it| RETURN_TRAMPOLINES.contains(&&*it.symbol)) {
                let rest = outer.and_then(|it| it.split_once('\n'));
                self.text
                    .extend(["\n", rest.map_or(UNKNOWN, |(_, callers)| callers)]);
                match rest {
                    Some(_) => break,
                    None => continue,
                }
            }
            // A call that never returns may be its function's last instruction.
            let frame = match is_start && !was_interrupted || here.is_none() {
                true => self.symbols.at(address.wrapping_sub(1)),
                false => here,
            };
            let name = frame.map_or(UNKNOWN, |frame| &frame.symbol);
            was_interrupted = name.starts_with("asm_");
            if !CALL_TRAMPOLINES.iter().any(|it| name.starts_with(it)) {
                self.text.extend(["\n", name]);
            }
        }
        Datum::text(DatumKind::Stack, &self.text)
    }
}
