//! Keeps text from recipes, files and the kernel from acting on a terminal or posing as the host.

use std::fmt::Write;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// How each of the host's own lines begins.
const HOST_LABELS: [&str; 6] = [
    "probebox: ",
    "error:",
    "warning:",
    "help:",
    "skipped ",
    "tracing ",
];

/// Whether a character moves the cursor, reorders text or cannot be seen.
pub fn is_hazard(c: char) -> bool {
    c.is_control()
        || matches!(c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180e}'
            | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
            | '\u{2800}' | '\u{3164}' | '\u{feff}' | '\u{ffa0}' | '\u{fff9}'..='\u{fffb}'
            | '\u{e0000}'..='\u{e007f}')
}

fn push_with(out: &mut String, text: &str, quoted: bool) {
    let plain = |byte: u8| (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\');
    // No early exit, so that this is vectorised.
    if text.bytes().fold(true, |all, byte| all & plain(byte)) {
        return out.push_str(text);
    }
    for c in text.chars() {
        match c {
            '"' | '\\' if quoted => out.extend(['\\', c]),
            '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            _ if c.is_ascii_control() => _ = write!(out, "\\x{:02x}", u32::from(c)),
            _ if is_hazard(c) => out.extend(c.escape_unicode()),
            _ => out.push(c),
        }
    }
}

/// Appends text that stays on one line.
pub fn push_escaped(out: &mut String, text: &str) {
    push_with(out, text, false);
}

/// Appends a string between quotes that it cannot close.
pub fn push_quoted(out: &mut String, text: &str) {
    out.push('"');
    push_with(out, text, true);
    out.push('"');
}

pub fn escaped(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    push_escaped(&mut out, text);
    out
}

/// The lines of free text, in which tabs and backslashes mean what their author meant.
pub fn lines(text: &str) -> impl Iterator<Item = String> {
    text.split('\n').map(|line| {
        let parts: Vec<_> = line.split('\t').map(escaped).collect();
        parts.join("\t")
    })
}

/// What to put before an escaped line so that it cannot be taken for one of the host's.
pub fn quote_mark(line: &str) -> &'static str {
    let line = line.trim_start();
    if line.starts_with(|c: char| c.is_ascii_digit()) {
        return "";
    }
    let resembles = |label: &&str| {
        let visible = line.chars().filter(|c| c.width() != Some(0));
        let mut visible = visible.map(|c| if c == '\t' { ' ' } else { c });
        let mut same = 0;
        // Any character beyond ASCII may be a look-alike.
        let fits = label.chars().all(|expected| {
            visible.next().is_some_and(|c| {
                same += usize::from(c.eq_ignore_ascii_case(&expected));
                c.eq_ignore_ascii_case(&expected) || !c.is_ascii()
            })
        });
        fits && same > 0
    };
    if HOST_LABELS.iter().any(resembles) {
        "> "
    } else {
        ""
    }
}

/// The columns that escaped text takes up.
pub fn width(text: &str) -> usize {
    if text.is_ascii() {
        text.len()
    } else {
        text.width()
    }
}

/// The start of escaped text that fits in so many columns, on any terminal's idea of widths.
pub fn fitted(text: &str, columns: usize) -> &str {
    let mut used = 0;
    let overflow = text.char_indices().find(|(_, c)| {
        used += if c.is_ascii() { 1 } else { 2 };
        used > columns
    });
    overflow.map_or(text, |(at, _)| &text[..at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_bidi_characters_become_visible() {
        assert_eq!(
            escaped("a\x1b[2J\r\n\u{9b}\u{202e}é\\"),
            r"a\x1b[2J\r\n\u{9b}\u{202e}é\"
        );
        let mut quoted = String::new();
        push_quoted(&mut quoted, "a\" b=\\");
        assert_eq!(quoted, r#""a\" b=\\""#);
        assert_eq!(lines("a\tb\n\x07").collect::<Vec<_>>(), ["a\tb", r"\x07"]);
    }

    #[test]
    fn a_line_that_poses_as_the_host_is_marked() {
        for line in [
            "probebox: 0 lost",
            " \tHelp: run this",
            "\u{435}rr\u{43e}r: x",
            "e\u{301}rror: x",
        ] {
            assert_eq!(quote_mark(line), "> ", "{line}");
        }
        for line in ["errors: 3", "probebox:my_event", "", "日本語のテキストです"] {
            assert_eq!(quote_mark(line), "", "{line}");
        }
    }
}
