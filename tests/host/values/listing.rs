//! Parameters' locations on x86-64 according to llvm-dwarfdump, which shares no code with probebox.

use std::ops::Range;

use probebox_tests::command;
use probebox_tests::symbols::hex;

/// The bodies and inlined copies of some functions.
pub struct Listing(Vec<Instance>);

#[derive(Default)]
struct Instance {
    name: String,
    /// The addresses that it mentions, its entry first.
    addresses: Vec<u64>,
    parameters: Vec<(String, Vec<Location>)>,
}

#[derive(Clone, Debug)]
pub struct Location {
    pub range: Range<u64>,
    /// Such as `DW_OP_breg5 RDI+8, DW_OP_stack_value`, or `const 0x05`.
    pub code: String,
}

impl Listing {
    pub fn of(file: &str, functions: &[String]) -> Self {
        let names = functions.iter().map(|name| format!("--name={name}"));
        let dump = command(
            "llvm-dwarfdump",
            ["--show-children", "--recurse-depth=1", file],
        )
        .args(names)
        .succeeds();
        let mut instances: Vec<Instance> = Vec::new();
        for entry in dump.stdout.split("\n\n") {
            let name = entry
                .lines()
                .find(|line| line.contains("_name\t") || line.contains("_origin\t"));
            let name = name
                .and_then(|line| line.split('"').nth(1))
                .unwrap_or_default()
                .to_owned();
            if entry.contains(": DW_TAG_") {
                let values = ["_entry_pc\t(", "_low_pc\t(", "  ["]
                    .iter()
                    .flat_map(|mark| entry.split(mark).skip(1));
                let addresses = values
                    .filter_map(|value| value.get(..18))
                    .filter(|it| it.starts_with("0xf"))
                    .map(hex)
                    .collect();
                instances.push(Instance {
                    name,
                    addresses,
                    ..Instance::default()
                });
            } else if entry.contains(":   DW_TAG_formal_parameter") {
                instances
                    .last_mut()
                    .unwrap()
                    .parameters
                    .push((name, entry.lines().filter_map(location).collect()));
            }
        }
        Self(instances)
    }

    fn at(&self, function: &str, address: u64) -> impl Iterator<Item = &Instance> {
        self.0
            .iter()
            .filter(move |it| it.name == function && it.addresses.contains(&address))
    }

    pub fn enters(&self, function: &str, address: u64) -> bool {
        self.at(function, address).next().is_some()
    }

    pub fn locations(&self, function: &str, address: u64, parameter: &str) -> Vec<Location> {
        let parameters = self.at(function, address).flat_map(|it| &it.parameters);
        parameters
            .filter(|(name, _)| name == parameter)
            .flat_map(|(_, locations)| locations.clone())
            .collect()
    }
}

fn location(line: &str) -> Option<Location> {
    let line = line.trim();
    let (range, code) = match line.split_once("\t(") {
        Some(("DW_AT_const_value", value)) => (0..u64::MAX, format!("const {value}")),
        Some(("DW_AT_location", code)) if code.starts_with("DW_OP") => (0..u64::MAX, code.into()),
        _ => {
            let (range, code) = line.strip_prefix('[')?.split_once("): ")?;
            let (start, end) = range.split_once(", ")?;
            (hex(start)..hex(end), code.into())
        }
    };
    Some(Location {
        range,
        code: code.trim_end_matches(')').into(),
    })
}

impl Location {
    /// The fetch that it plainly means, less any constant that is added afterwards; `\` for any immediate.
    fn fetch(&self) -> Option<String> {
        let register = |name: &str| match name.to_lowercase() {
            name if name.ends_with(|c: char| c.is_ascii_digit()) => format!("%{name}"),
            name => format!("%{}", &name[1..]),
        };
        let operations: Vec<_> = self
            .code
            .split(", ")
            .map(|it| it.split_once(' ').unwrap_or((it, "")))
            .collect();
        let (&(first, operand), rest) = operations.split_first()?;
        let rest: Vec<_> = rest
            .iter()
            .map(|(name, _)| name.trim_start_matches("DW_OP_"))
            .collect();
        let (base, offset) = operand.split_at(operand.find(['+', '-']).unwrap_or(operand.len()));
        let first = first.trim_start_matches("DW_OP_");
        Some(match rest[..] {
            [] if first == "const" => "\\".into(),
            ["stack_value"] if first.starts_with("lit") || first.starts_with("const") => {
                "\\".into()
            }
            [] if first.starts_with("reg") => register(base),
            ["stack_value"] if first.starts_with("breg") => register(base),
            [] | ["deref", "plus_uconst", "stack_value"] if first.starts_with("breg") => {
                format!("{offset}({})", register(base))
            }
            _ => return None,
        })
    }

    pub fn is_fetchable(&self) -> bool {
        self.fetch().is_some()
    }

    pub fn allows(&self, fetch: &str) -> bool {
        self.fetch()
            .is_some_and(|plain| plain == fetch || plain == "\\" && fetch.starts_with('\\'))
    }
}
