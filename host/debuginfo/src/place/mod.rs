//! The syntax of places, and the queries built on them.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};
use probebox_diagnostic::invalid;
use serde::{Deserialize, Serialize};

const FORMS: &str = "a place is [MODULE:]FUNC[@FILE], then one of +OFFSET, :LINE, ;PATTERN and \
                     %return; or [MODULE:]FILE:LINE; or tracepoint:GROUP:NAME; \
                     or PROGRAM:usdt:PROVIDER:NAME";
const BPFTRACE_KINDS: [&str; 8] = [
    "kprobe",
    "kretprobe",
    "uprobe",
    "uretprobe",
    "kfunc",
    "kretfunc",
    "fentry",
    "fexit",
];
const MAX_LENGTH: usize = 4096;

/// Where to probe, as the user writes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlaceSpec {
    text: String,
    pub(crate) what: PlaceKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PlaceKind {
    Code(CodePlace),
    /// Either part may be a wildcard.
    Tracepoint {
        group: String,
        name: String,
    },
    /// The last two may be wildcards.
    Marker {
        program: String,
        provider: String,
        name: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CodePlace {
    /// `vmlinux`, a module's or a library's name, or a path.
    pub module: Option<String>,
    /// A name or a wildcard. Absent when a file stands alone.
    pub function: Option<String>,
    pub file: Option<String>,
    pub point: Point,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Point {
    Entry,
    Return,
    Offset(u64),
    /// Counted from the function's declaration.
    RelativeLine(u32),
    Line(u32),
    /// The lines whose text matches.
    Pattern(String),
}

impl Point {
    pub fn is_line(&self) -> bool {
        matches!(
            self,
            Self::RelativeLine(_) | Self::Line(_) | Self::Pattern(_)
        )
    }
}

/// A place, and what narrows or widens it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    /// Where to look.
    pub place: PlaceSpec,
    /// The same as `%return` on the place.
    pub at_return: bool,
    /// Whether a wildcard also takes inlined copies. An exact name always does.
    pub inlines: bool,
    /// Wildcards for the functions to leave out.
    pub exclude: Vec<String>,
    /// A wildcard for the ELF section.
    pub section: Option<String>,
    /// A wildcard for the source file, or a folder.
    pub file: Option<String>,
    /// A regular expression that is searched for in the function's name.
    pub regex: Option<String>,
    /// Types that must all be among the function's parameters.
    pub taking: Vec<String>,
    /// Also what the matches call directly, to this depth.
    pub callees: u32,
}

impl Query {
    /// The place as it is, with no filter.
    pub fn new(place: PlaceSpec) -> Self {
        Self {
            place,
            at_return: false,
            inlines: false,
            exclude: Vec::new(),
            section: None,
            file: None,
            regex: None,
            taking: Vec::new(),
            callees: 0,
        }
    }
}

impl PlaceSpec {
    /// Whether the place ends in `%return`.
    pub fn is_return(&self) -> bool {
        matches!(&self.what, PlaceKind::Code(code) if code.point == Point::Return)
    }

    /// The prefix: `vmlinux`, a module's or a library's name, or the path of a file.
    pub fn module(&self) -> Option<&str> {
        match &self.what {
            PlaceKind::Code(code) => code.module.as_deref(),
            PlaceKind::Marker { program, .. } => Some(program),
            PlaceKind::Tracepoint { .. } => None,
        }
    }

    /// Whether resolving the place reads source text, as `;PATTERN` does.
    pub fn reads_source(&self) -> bool {
        matches!(&self.what, PlaceKind::Code(code) if matches!(code.point, Point::Pattern(_)))
    }
}

impl fmt::Display for PlaceSpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for PlaceSpec {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.len() > MAX_LENGTH {
            bail!(invalid(format!(
                "a place may have at most {MAX_LENGTH} characters"
            )));
        }
        match parse(text) {
            Ok(what) => Ok(Self {
                text: text.to_owned(),
                what,
            }),
            Err(why) => bail!(
                invalid(format!("`{}` is not a place: {why}", text.escape_debug())).help(FORMS)
            ),
        }
    }
}

fn parse(text: &str) -> Result<PlaceKind, &'static str> {
    if text.contains(char::is_control) {
        return Err("it holds a control character");
    }
    if text
        .split_once(':')
        .is_some_and(|(prefix, _)| BPFTRACE_KINDS.contains(&prefix))
    {
        return Err(
            "bpftrace's kinds of probe are written FUNC, FUNC%return, /PATH:FUNC and /PATH:usdt:PROVIDER:NAME",
        );
    }
    if let Some(rest) = text.strip_prefix("tracepoint:") {
        return match rest.split_once(':') {
            Some((group, name)) if is_name(group) && is_name(name) => Ok(PlaceKind::Tracepoint {
                group: group.to_owned(),
                name: name.to_owned(),
            }),
            _ => Err("a tracepoint needs a group and a name"),
        };
    }

    let mut points = Vec::new();
    let mut rest = text;
    // Rust's `[T; N]` has a semicolon too.
    let is_in_array = |at: usize| text[..at].rfind('[') > text[..at].rfind(']');
    if let Some((at, _)) = text.match_indices(';').find(|(at, _)| !is_in_array(*at)) {
        let (before, pattern) = (&text[..at], &text[at + 1..]);
        if pattern.trim().is_empty() {
            return Err("the pattern after `;` is empty");
        }
        points.push(Point::Pattern(pattern.to_owned()));
        rest = before;
    }
    if let Some(before) = rest.strip_suffix("%return") {
        points.push(Point::Return);
        rest = before;
    }
    // No function starts with a digit, which tells `FUNC:LINE` from `MODULE:FUNC`.
    let mut module = None;
    if let Some((before, after)) = rest.split_once(':')
        && (!starts_with_digit(after) || after.contains(':'))
    {
        if after.starts_with(':') {
            return Err("a C++ or Rust name needs its program first, as in ./server:ns::f");
        }
        if before == "usdt" {
            return Err("a marker needs its program first");
        }
        if before.is_empty() {
            return Err("the module before `:` is empty");
        }
        module = Some(before.to_owned());
        rest = after;
    }
    if let (Some(program), Some(marker)) = (&module, rest.strip_prefix("usdt:"))
        && !marker.starts_with(':')
    {
        return match marker.split_once(':') {
            _ if !points.is_empty() => Err("a marker has no return and no lines"),
            Some((provider, name)) if is_name(provider) && is_name(name) => Ok(PlaceKind::Marker {
                program: program.clone(),
                provider: provider.to_owned(),
                name: name.to_owned(),
            }),
            _ => Err("a marker needs a provider and a name"),
        };
    }
    // As in perf probe, `@FILE` may come before or after a line or an offset.
    let (mut name, mut file) = match rest.split_once('@') {
        Some((name, file)) => (name, Some(file)),
        None => (rest, None),
    };
    points.extend(take_number(&mut name, Point::RelativeLine)?);
    if let Some(file) = &mut file {
        points.extend(take_number(file, Point::Line)?);
    }
    let mut point = points.pop().unwrap_or(Point::Entry);
    if !points.is_empty() {
        return Err("it has more than one of an offset, a line, a pattern and %return");
    }

    // Go's names have folders in them, and so seems C++'s division to.
    let is_function = module.is_some()
        && !has_source_extension(name)
        && (!point.is_line() || name.contains("operator/"));
    if file.is_none() && is_source_file(name) && !is_function {
        file = Some(std::mem::take(&mut name));
    }
    if file.is_some_and(|file| file.is_empty() || file.contains([':', '%'])) {
        return Err("the file's name is empty or malformed");
    }
    if name.is_empty() && file.is_some() {
        point = match point {
            Point::RelativeLine(line) => Point::Line(line),
            Point::Line(_) | Point::Pattern(_) => point,
            _ => return Err("a file needs a line or a pattern; all its functions are *@FILE"),
        };
    } else if !(is_name(name) || module.is_some() && is_qualified_name(name)) {
        return Err("the function's name is empty or malformed");
    }
    Ok(PlaceKind::Code(CodePlace {
        module,
        function: (!name.is_empty()).then(|| name.to_owned()),
        file: file.map(str::to_owned),
        point,
    }))
}

/// Takes `:LINE` or `+OFFSET` off the end of `text`.
fn take_number(text: &mut &str, line: fn(u32) -> Point) -> Result<Option<Point>, &'static str> {
    let Some(at) = text
        .rfind([':', '+'])
        .filter(|at| starts_with_digit(&text[at + 1..]))
    else {
        return Ok(None);
    };
    let number = &text[at + 1..];
    let point = if text[at..].starts_with(':') {
        line(number.parse().map_err(|_| "the line is not a number")?)
    } else {
        let offset = match number.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => number.parse(),
        };
        Point::Offset(offset.map_err(|_| "the offset is not a number")?)
    };
    *text = &text[..at];
    Ok(Some(point))
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

fn is_name(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_alphanumeric() || "_.$*?[]!^-".contains(c))
}

/// A name in C++, Rust or Go, which can hold nearly any character.
fn is_qualified_name(text: &str) -> bool {
    text.contains(['(', '<', '/']) || text.contains("::") || text.starts_with("operator")
}

/// Symbols have dots too, so only an extension or a folder marks a file.
pub(crate) fn is_source_file(text: &str) -> bool {
    text.contains('/') || has_source_extension(text)
}

fn has_source_extension(text: &str) -> bool {
    const EXTENSIONS: [&str; 14] = [
        "c", "h", "S", "rs", "go", "cc", "cpp", "cxx", "c++", "hh", "hpp", "hxx", "tcc", "inc",
    ];
    text.rsplit_once('.')
        .is_some_and(|(_, end)| EXTENSIONS.contains(&end))
}

/// Splits `PLACE VALUE VALUE...` at the spaces that are outside brackets and quotes.
///
/// Quotes let a name or a source pattern hold spaces, and are removed. A leading path needs none.
pub fn split_definition(text: &str) -> Result<(String, Vec<String>)> {
    let mut words = vec![String::new()];
    let mut depth = 0_usize;
    let mut quote = None;
    let text = text.trim();
    let is_path = ["/", "./", "../"]
        .iter()
        .any(|start| text.starts_with(start));
    let path_end = text.find([':', ';']).filter(|_| is_path).unwrap_or(0);
    words[0].push_str(&text[..path_end]);
    for c in text[path_end..].chars() {
        let in_place = words.len() == 1;
        let Some(word) = words.last_mut() else { break };
        match c {
            _ if quote == Some(c) => quote = None,
            _ if quote.is_some() => word.push(c),
            '"' | '\'' => quote = Some(c),
            // A cast and its operand are one value, as in `(struct tcp_sock *) sk`.
            _ if c.is_whitespace() && !in_place && word.ends_with("*)") => {}
            _ if c.is_whitespace() && depth == 0 => {
                if !word.is_empty() {
                    words.push(String::new());
                }
            }
            _ => {
                match c {
                    '(' | '[' if !in_place => depth += 1,
                    ')' | ']' => depth = depth.saturating_sub(1),
                    _ => {}
                }
                word.push(c);
            }
        }
    }
    if quote.is_some() || depth > 0 {
        bail!(invalid(format!(
            "`{}` has an unclosed quote or bracket",
            text.escape_debug()
        )));
    }
    let place = words.remove(0);
    Ok((place, words))
}

#[cfg(test)]
mod tests;
