//! From a stream of bytes to whole lines of text.

/// How much is kept back while waiting for the end of a line.
pub const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Printer {
    begun: Vec<u8>,
}

impl Printer {
    /// The lines that these bytes complete, without the last line break.
    pub fn write(&mut self, bytes: &[u8]) -> Option<String> {
        let Some(end) = bytes.iter().rposition(|&byte| byte == b'\n') else {
            self.begun.extend(bytes);
            return (self.begun.len() > MAX_LINE_BYTES).then(|| self.take());
        };
        self.begun.extend(&bytes[..end]);
        let lines = self.take();
        self.begun.extend(&bytes[end + 1..]);
        Some(lines)
    }

    pub fn rest(&mut self) -> Option<String> {
        (!self.begun.is_empty()).then(|| self.take())
    }

    fn take(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.begun)).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_are_the_same_wherever_the_writes_are_cut() {
        let text = "größe\n\n→ two\nunended";
        for size in 1..=text.len() {
            let mut printer = Printer::default();
            let writes = text.as_bytes().chunks(size);
            let mut lines: Vec<_> = writes.filter_map(|bytes| printer.write(bytes)).collect();
            lines.extend(printer.rest());
            assert_eq!(lines.join("\n"), text);
            assert_eq!(printer.rest(), None);
        }
    }

    #[test]
    fn a_line_without_an_end_is_not_kept_for_ever() {
        let mut printer = Printer::default();
        assert_eq!(printer.write(&[b'x'; MAX_LINE_BYTES]), None);
        assert_eq!(printer.write(b"x").unwrap().len(), MAX_LINE_BYTES + 1);
    }
}
