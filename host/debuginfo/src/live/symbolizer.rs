//! Names the running kernel's addresses, as its modules come and go.

use std::path::Path;
use std::time::{Duration, Instant};

use probebox_system::LoadedModules;

use super::KALLSYMS;
use crate::SymbolOffset;
use crate::address::RuntimeAddress;
use crate::file::read_text;
use crate::kallsyms::Line;
use crate::symbols::is_noise;

const CHECK_MODULES_EVERY: Duration = Duration::from_millis(20);
/// No function is this long, so such an address is past the end of a module.
const MAX_OFFSET: u64 = 1 << 20;

/// Its list is never one from an earlier run, since BPF programs and trampolines come and go without a module.
#[derive(Default)]
pub(super) struct Symbolizer {
    text: String,
    /// Each symbol's address and where its line starts, sorted.
    starts: Vec<(u64, usize)>,
    /// As they were when the text was read.
    modules: Option<LoadedModules>,
    checked: Option<Instant>,
}

impl Symbolizer {
    pub fn function_at(&mut self, RuntimeAddress(address): RuntimeAddress) -> Option<SymbolOffset> {
        if self
            .checked
            .is_none_or(|at| at.elapsed() > CHECK_MODULES_EVERY)
        {
            self.refresh();
        }
        let after = self.starts.partition_point(|&(start, _)| start <= address);
        let &(_, at) = self.starts[..after].last()?;
        let line = Line::parse(self.text[at..].lines().next()?)?;
        let offset = address - line.address;
        (line.is_function() && offset < MAX_OFFSET).then(|| SymbolOffset {
            symbol: line.name.into(),
            offset,
            module: line.module.into(),
        })
    }

    fn refresh(&mut self) {
        let modules = Some(LoadedModules::now());
        if modules != self.modules {
            self.modules = modules;
            self.text = read_text(Path::new(KALLSYMS)).unwrap_or_default();
            let (mut symbols, mut at) = (Vec::new(), 0);
            for text in self.text.split_inclusive('\n') {
                let line =
                    Line::parse(text.trim_end()).filter(|it| it.address != 0 && !is_noise(it.name));
                symbols.extend(line.map(|it| (it.address, !it.is_function(), at)));
                at += text.len();
            }
            symbols.sort_unstable();
            symbols.dedup_by_key(|symbol| symbol.0);
            self.starts = Vec::from_iter(symbols.iter().map(|&(address, _, at)| (address, at)));
        }
        self.checked = Some(Instant::now());
    }
}
