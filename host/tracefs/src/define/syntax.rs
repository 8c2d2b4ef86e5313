//! The text of definitions, put together from checked names and numbers.

use std::fmt;
use std::os::fd::AsRawFd;

use probebox_probe::{Base, Deref, FetchType, Place, ProgramFile, Read};

use crate::fs::names::{EventName, WhyNot, checked, field, free_name, identifier, loose, symbol};

const MAX_ARGUMENT_NAME: usize = 32;
const MAX_FETCH: usize = 63;
const MAX_ARGUMENTS: usize = 128;
const MAX_LINE: usize = 4094;

/// The part of a definition before its arguments.
#[derive(Clone, Debug)]
pub(crate) struct Probed {
    kind: String,
    /// Each gets a line. A uprobe's comes with its offset in the file.
    targets: Vec<(String, u64)>,
    is_uprobe: bool,
}

/// The grammar has no quoting, and this needs none.
fn by_descriptor(program: &ProgramFile) -> String {
    format!("/proc/self/fd/{}", program.file.as_raw_fd())
}

/// Makes a definition usable by others, if the grammar allows the file's path.
pub(crate) fn by_path(program: &ProgramFile, definition: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/_.+-@~".contains(c);
    match program.path.chars().all(is_plain) {
        true => definition.replace(&by_descriptor(program), &program.path),
        false => definition.to_owned(),
    }
}

impl Probed {
    /// A kprobe, a uprobe or an event probe.
    pub fn at(place: &Place, returns: bool) -> Result<Self, WhyNot> {
        let mut kind = if returns { "r" } else { "p" };
        let target = match place {
            Place::Code {
                module,
                anchor,
                offset,
            } => {
                let module = match module {
                    Some(module) => format!("{}:", loose("a module", module)?),
                    None => String::new(),
                };

                match offset {
                    0 => format!("{module}{}", symbol(anchor)?),
                    _ => format!("{module}{}+{offset}", symbol(anchor)?),
                }
            }
            Place::File {
                file,
                offsets,
                semaphore,
            } => {
                let semaphore = semaphore.map(|at| format!("({at:#x})"));
                let (file, semaphore) = (by_descriptor(file), semaphore.unwrap_or_default());
                let target = |&offset| (format!("{file}:{offset:#x}{semaphore}"), offset);
                return Ok(Self {
                    kind: kind.into(),
                    targets: offsets.iter().map(target).collect(),
                    is_uprobe: true,
                });
            }
            Place::Address(address) => format!("{address:#x}"),
            Place::Tracepoint { .. } if returns => {
                return Err("a tracepoint has no return".into());
            }
            Place::Tracepoint { group, name } => {
                kind = "e";
                let event = EventName::new(group, name)?;
                format!("{}.{}", event.group(), event.name())
            }
        };
        Ok(Self {
            kind: kind.into(),
            targets: vec![(target, 0)],
            is_uprobe: false,
        })
    }

    /// If this is a return probe in the kernel, gives it room for so many calls in progress.
    pub fn with_room(mut self, calls: usize) -> Self {
        if self.kind == "r" && !self.is_uprobe {
            self.kind = format!("r{calls}");
        }
        self
    }

    /// An fprobe on the functions with this name, or with names that start so.
    pub fn functions(name: &str, is_prefix: bool) -> Result<Self, WhyNot> {
        let star = if is_prefix { "*" } else { "" };
        Ok(Self {
            kind: "f".into(),
            targets: vec![(format!("{}{star}", symbol(name)?), 0)],
            is_uprobe: false,
        })
    }
}

/// `FETCH:TYPE`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FetchArg {
    source: String,
    kind: String,
    /// The offset of the program's global that it starts from, if it does.
    global: Option<i64>,
}

impl FetchArg {
    pub fn new(base: &Base, derefs: &[Deref], shape: FetchType) -> Result<Self, WhyNot> {
        let mut derefs = derefs.to_vec();
        let kind = match shape {
            FetchType::String { .. } => {
                if derefs.is_empty() && *base != Base::Comm {
                    // A tracepoint's string field evaluates to its own address.
                    derefs.push(Deref::CERTAIN);
                }
                let user = derefs
                    .last_mut()
                    .is_some_and(|deref| std::mem::take(&mut deref.user));
                if user { "ustring" } else { "string" }.into()
            }
            FetchType::Scalar { bytes, signed } => integer(bytes, signed)?,
            FetchType::Array {
                bytes,
                signed,
                count,
            } => {
                // The kernel refuses `+u` for an array, and finds user memory without it.
                if let Some(last) = derefs.last_mut() {
                    last.user = false;
                }
                format!("{}[{count}]", integer(bytes, signed)?)
            }
            FetchType::Bits {
                bytes,
                shift,
                width,
                ..
            } => {
                integer(bytes, false)?;
                if width == 0 || u32::from(shift) + u32::from(width) > u32::from(bytes) * 8 {
                    return Err(format!(
                        "{width} bits at {shift} do not fit in {bytes} bytes"
                    ));
                }
                format!("b{width}@{shift}/{}", bytes * 8)
            }
        };
        spell(base, &derefs, kind)
    }

    pub fn of(read: &Read) -> Result<Self, WhyNot> {
        Self::new(&read.base, &read.derefs, read.shape)
    }

    /// The user string to which the word at the end of `derefs` points, as an array of one.
    pub fn pointed_to(base: &Base, derefs: &[Deref]) -> Result<Self, WhyNot> {
        spell(base, derefs, "ustring[1]".into())
    }

    /// A string that takes up room in the record and can never fail.
    pub fn filler() -> Self {
        Self {
            source: "\\\".\"".into(),
            kind: "string".into(),
            global: None,
        }
    }

    /// Its text in a probe at that offset in a file. Many kernels add the offset of `@+OFFSET` twice, so a
    /// program's global is found by its distance from the instruction.
    fn text_at(&self, probe: u64) -> Result<String, WhyNot> {
        let Some(global) = self.global else {
            return Ok(self.to_string());
        };
        let distance = i32::try_from(global.wrapping_sub_unsigned(probe));
        let distance = distance.or(Err("a global lies too far from the probe for the kernel"))?;
        Ok((self.to_string()).replace(&format!("@+{global}"), &format!("{distance:+}(%ip)")))
    }

    /// Whether it reads a pointer from memory on its way.
    pub fn is_chain(&self) -> bool {
        self.source.matches(['(', '@']).count() > 1
    }

    pub fn number(value: u32) -> Self {
        Self {
            source: format!("\\{value}"),
            kind: "u32".into(),
            global: None,
        }
    }

    pub fn kind(&self) -> &str {
        &self.kind
    }
}

impl fmt::Display for FetchArg {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.source, self.kind)
    }
}

fn integer(bytes: u8, signed: bool) -> Result<String, WhyNot> {
    match bytes {
        1 | 2 | 4 | 8 => Ok(format!("{}{}", if signed { 's' } else { 'u' }, bytes * 8)),
        _ => Err(format!(
            "the kernel cannot fetch an integer of {bytes} bytes"
        )),
    }
}

fn spell(base: &Base, mut derefs: &[Deref], kind: String) -> Result<FetchArg, WhyNot> {
    let mut global = None;
    // The kernel keeps an offset in an int, and would cut a larger one short without a word.
    let narrow = |offset: i64| {
        i32::try_from(offset)
            .map_err(|_| format!("the offset {offset} is too large for the kernel"))
    };
    // `@` reads memory by itself, so it stands for the first deref too.
    let mut first_deref = || {
        let first = derefs
            .split_off_first()
            .ok_or("the kernel cannot fetch a bare address")?;
        Ok::<_, WhyNot>(first.offset)
    };
    let mut text = match base {
        Base::Register(name) => format!("%{}", checked("a register", name, "")?),
        Base::Stack => "$stack".into(),
        Base::Argument(number) => format!("$arg{number}"),
        Base::Retval => "$retval".into(),
        Base::Comm => "$comm".into(),
        Base::Constant(value) => format!("\\{value:#x}"),
        Base::Field { name, offset: 0 } => format!("${}", field(name)?),
        Base::Field { name, .. } => {
            return Err(format!(
                "the kernel cannot fetch an item of `{name}` together with values behind pointers"
            ));
        }
        Base::Address(address) => format!("@{:#x}", address.wrapping_add_signed(first_deref()?)),
        Base::File(offset) => format!("@+{}", global.insert(offset.wrapping_add(first_deref()?))),
        Base::Symbol { name, offset } => match narrow(offset.saturating_add(first_deref()?))? {
            0 => format!("@{}", symbol(name)?),
            offset => format!("@{}{offset:+}", symbol(name)?),
        },
    };
    for deref in derefs {
        let sign = if deref.offset < 0 { '-' } else { '+' };
        let user = if deref.user { "u" } else { "" };
        text = format!(
            "{sign}{user}{}({text})",
            narrow(deref.offset)?.unsigned_abs()
        );
    }
    Ok(FetchArg {
        source: text,
        kind,
        global,
    })
}

/// A fetch and the name of the field that holds its result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NamedFetch {
    name: String,
    pub fetch: FetchArg,
}

impl NamedFetch {
    pub fn new(name: &str, fetch: FetchArg) -> Self {
        Self {
            name: identifier(name, "", MAX_ARGUMENT_NAME),
            fetch,
        }
    }

    /// One of a run's own, which go by their place in the record.
    pub fn numbered(position: usize, fetch: &FetchArg) -> Self {
        Self::new(&Self::number_name(position), fetch.clone())
    }

    pub fn number_name(position: usize) -> String {
        format!("a{position}")
    }

    /// The reads as they are, under their own names, for other tools to show.
    pub fn plain(reads: &[Read]) -> Result<Vec<Self>, WhyNot> {
        let mut arguments: Vec<Self> = Vec::new();
        for read in reads {
            let name = free_name(&read.name, MAX_ARGUMENT_NAME, |name| {
                arguments.iter().all(|argument| argument.name != name)
            });
            arguments.push(Self {
                name,
                fetch: FetchArg::of(read)?,
            });
        }
        Ok(arguments)
    }
}

impl fmt::Display for NamedFetch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.name, self.fetch)
    }
}

/// One probe's commands for `dynamic_events`, within the kernel's limits.
#[derive(Clone, Debug)]
pub(crate) struct DynamicEvent(String);

impl DynamicEvent {
    pub fn define(
        event: &EventName,
        head: &Probed,
        arguments: &[NamedFetch],
    ) -> Result<Self, WhyNot> {
        if arguments.len() > MAX_ARGUMENTS {
            return Err(format!(
                "its values and their checks take {} fetches, and the kernel allows {MAX_ARGUMENTS}",
                arguments.len()
            ));
        }
        let line = |(target, offset): &(String, u64)| {
            let mut line = format!("{}:{event} {target}", head.kind);
            for NamedFetch { name, fetch } in arguments {
                let fetch = fetch.text_at(*offset)?;
                if fetch.len() > MAX_FETCH {
                    return Err(format!(
                        "the fetch {fetch} is longer than the {MAX_FETCH} characters that the kernel allows"
                    ));
                }
                line += &format!(" {name}={fetch}");
            }
            Ok(line)
        };
        let lines = head
            .targets
            .iter()
            .map(line)
            .collect::<Result<Vec<_>, _>>()?;
        if lines.iter().any(|line| line.len() > MAX_LINE) {
            return Err(format!(
                "its definition is longer than the {MAX_LINE} characters that the kernel allows"
            ));
        }
        Ok(Self(lines.join("\n")))
    }

    pub fn delete(event: &EventName) -> Self {
        Self(format!("-:{event}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for DynamicEvent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const WORD: FetchType = FetchType::Scalar {
        bytes: 4,
        signed: false,
    };

    fn deref(offset: i64, user: bool) -> Deref {
        Deref {
            offset,
            user,
            certain: false,
        }
    }

    #[test]
    fn fetches_are_spelt_as_the_kernel_documents_them() {
        let spelt = |base, derefs: &[Deref], shape| {
            FetchArg::new(&base, derefs, shape).unwrap().to_string()
        };
        let text = FetchType::TEXT;
        let global = Base::Symbol {
            name: "jiffies".into(),
            offset: 8,
        };
        assert_eq!(
            spelt(Base::Register("di"), &[deref(112, false)], WORD),
            "+112(%di):u32"
        );
        assert_eq!(
            spelt(Base::Stack, &[deref(-8, false), deref(4, true)], WORD),
            "+u4(-8($stack)):u32"
        );
        assert_eq!(
            spelt(Base::Argument(2), &[deref(0, true)], text),
            "+0($arg2):ustring"
        );
        assert_eq!(
            spelt(global, &[deref(-12, false), deref(0, false)], text),
            "+0(@jiffies-4):string"
        );
    }

    #[test]
    fn what_the_kernel_would_cut_short_is_refused() {
        let line = |derefs: &[Deref], count| {
            let argument = NamedFetch::new("a", FetchArg::new(&Base::Retval, derefs, WORD)?);
            DynamicEvent::define(
                &EventName::persistent("e", 0),
                &Probed::at(&Place::Address(1), true)?,
                &vec![argument; count],
            )
        };
        assert!(line(&[deref(8, false)], 128).is_ok());
        assert!(line(&[deref(8, false)], 129).unwrap_err().contains("128"));
        assert!(
            line(&[deref(1000, false); 8], 1)
                .unwrap_err()
                .contains("63 characters")
        );
        assert!(
            line(&[deref(1 << 32, false)], 1)
                .unwrap_err()
                .contains("too large")
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_name_can_add_a_word_or_a_command(
            [module, anchor, global] in prop::array::uniform3("a{1,3}[-_.: #/*\n\t\0é]?b?"),
            [event, value] in prop::array::uniform2("(?s).{0,80}"),
        ) {
            let line = || {
                let head = Probed::at(&Place::Code { module: Some(module), anchor, offset: 4 }, false)?;
                let fetch = FetchArg::new(&Base::Symbol { name: global, offset: 0 }, &[deref(0, false)], WORD)?;
                DynamicEvent::define(&EventName::persistent(&event, 0), &head, &[NamedFetch::new(&value, fetch)])
            };
            if let Ok(line) = line() {
                let mut marks = line.to_string();
                marks.retain(|c| !c.is_ascii_alphanumeric() && !"_.-".contains(c));
                prop_assert_eq!(marks, ":/ :+ =@:");
            }
        }
    }
}
