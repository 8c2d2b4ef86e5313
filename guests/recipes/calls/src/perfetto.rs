//! Calls in the JSON trace event format, which Perfetto and Chromium open.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};

use probebox::print;

use crate::Format;
use crate::nesting::{Call, Thread};

#[derive(Default)]
pub struct Trace {
    /// The name that each thread was last given.
    names: BTreeMap<i64, String>,
    begun: bool,
}

impl Trace {
    fn event(&mut self, thread: &Thread, fields: fmt::Arguments) {
        let before = if self.begun { ',' } else { '[' };
        self.begun = true;
        let (pid, tid) = (thread.pid, thread.id);
        print(&format!(r#"{before}{{"pid":{pid},"tid":{tid},{fields}}}"#));
    }
}

impl Format for Trace {
    fn add(&mut self, thread: &Thread, root: Call) {
        if self.names.get(&thread.id) != Some(&thread.command) {
            self.names.insert(thread.id, thread.command.clone());
            let name = Quoted(&thread.command);
            self.event(
                thread,
                format_args!(r#""ph":"M","name":"thread_name","args":{{"name":{name}}}"#),
            );
        }
        root.walk(0, &mut |call, _| {
            let name = Quoted(&call.function);
            let (start, duration) = (Microseconds(call.start), Microseconds(call.duration));
            self.event(
                thread,
                format_args!(r#""ph":"X","name":{name},"ts":{start},"dur":{duration}"#),
            );
        });
    }

    fn finish(&mut self) {
        print(if self.begun { "]" } else { "[]" });
    }
}

struct Microseconds(u64);

impl Display for Microseconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

/// A JSON string in plain ASCII, which the host's escaping for terminals leaves alone.
struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for unit in self.0.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ b' '..=b'~') if !b"\"\\".contains(&byte) => f.write_char(byte.into())?,
                _ => write!(f, "\\u{unit:04x}")?,
            }
        }
        f.write_char('"')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_end_its_string() {
        let quoted = Quoted("a\"\\\n😀").to_string();
        assert_eq!(quoted, r#""a\u0022\u005c\u000a\ud83d\ude00""#);
    }
}
