//! Events as lines of text. This is the hot path: only a duration allocates or goes through `fmt`.

use std::io;

use probebox_engine::{Cell, Event};

use super::console::Results;
use super::escape::{push_escaped, push_quoted, width};
use super::quantity;

pub const HEADER: &str = "   TIME (s)  CPU      PID      TID  COMM             FUNCTION";
const COMM_WIDTH: usize = 15;
const SPACES: &str = "                                        ";

#[derive(Default)]
pub struct EventLines {
    line: String,
    origin: OriginColumns,
}

/// Where the last event came from. The next one mostly repeats that, so its text can be kept.
#[derive(Default)]
pub struct LastOrigin {
    numbers: Option<(u32, u32, u32, bool)>,
    comm: String,
    function: String,
}

impl LastOrigin {
    /// Whether this event's differs. It is the last from now on.
    #[inline]
    pub fn changes(&mut self, event: &Event<'_>) -> bool {
        let numbers = Some((event.cpu, event.pid, event.tid, event.returns));
        if numbers == self.numbers && event.comm == self.comm && event.function == self.function {
            return false;
        }
        self.numbers = numbers;
        event.comm.clone_into(&mut self.comm);
        event.function.clone_into(&mut self.function);
        true
    }
}

/// The columns from the CPU to the function.
#[derive(Default)]
struct OriginColumns {
    last: LastOrigin,
    columns: String,
    /// The widest function so far.
    function_width: usize,
    /// The spaces from this function to the values.
    gap: usize,
}

impl OriginColumns {
    fn of(&mut self, event: &Event<'_>) -> &str {
        if !self.last.changes(event) {
            return &self.columns;
        }
        let line = &mut self.columns;
        line.clear();
        push_right(line, event.cpu, 5);
        push_right(line, event.pid, 9);
        push_right(line, event.tid, 9);
        pad(line, 2);

        let start = line.len();
        push_escaped(line, event.comm);
        pad(line, COMM_WIDTH.saturating_sub(width(&line[start..])) + 2);

        let start = line.len();
        push_escaped(line, event.function);
        if event.returns {
            line.push_str("%return");
        }
        let used = line.len() - start;
        self.function_width = self.function_width.max(used);
        self.gap = self.function_width - used + 2;
        line
    }
}

fn pad(line: &mut String, count: usize) {
    line.push_str(&SPACES[..count.min(SPACES.len())]);
}

fn push_right(line: &mut String, number: impl itoa::Integer, columns: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    pad(line, columns.saturating_sub(digits.len()));
    line.push_str(digits);
}

fn push_hex(line: &mut String, number: u64) {
    line.push_str("0x");
    for place in (0..=number.checked_ilog2().unwrap_or(0) / 4).rev() {
        // The mask tells the compiler that the character is one byte long.
        let digit = b"0123456789abcdef"[(number >> (place * 4)) as usize & 15] & 0x7f;
        line.push(digit.into());
    }
}

impl EventLines {
    pub fn write(&mut self, out: &mut Results, event: &Event<'_>) -> io::Result<()> {
        let line = &mut self.line;
        line.clear();
        let microseconds = event.time_ns / 1000;
        push_right(line, microseconds / 1_000_000, 4);
        line.push('.');
        // The extra million supplies the leading zeros.
        line.push_str(&itoa::Buffer::new().format(microseconds % 1_000_000 + 1_000_000)[1..]);
        line.push_str(self.origin.of(event));

        let mut gap = self.origin.gap;
        let mut has_stack = false;
        for (name, cell) in event.values() {
            if matches!(cell, Cell::Stack(_)) {
                has_stack = true;
                continue;
            }
            pad(line, std::mem::replace(&mut gap, 1));
            push_escaped(line, name);
            line.push('=');
            match cell {
                Cell::Null | Cell::Stack(_) => line.push_str("null"),
                Cell::Bool(value) => line.push_str(if value { "true" } else { "false" }),
                Cell::Signed(number) => push_right(line, number, 0),
                Cell::Unsigned(ns) if name == "$duration" => {
                    line.push_str(&quantity::scaled(ns as f64, "ns"));
                }
                Cell::Unsigned(number) => push_right(line, number, 0),
                Cell::Hex(number) => push_hex(line, number),
                Cell::Text(text) => push_quoted(line, text),
                Cell::Name(name) => push_escaped(line, name),
            }
        }
        // It starts with the time, so it cannot pose as the host.
        out.buffer.extend_from_slice(line.as_bytes());
        out.end_line()?;
        if has_stack {
            self.write_stacks(out, event)?;
        }
        Ok(())
    }

    fn write_stacks(&mut self, out: &mut Results, event: &Event<'_>) -> io::Result<()> {
        for (_, cell) in event.values() {
            let Cell::Stack(frames) = cell else { continue };
            for frame in frames.lines() {
                self.line.clear();
                pad(&mut self.line, 13);
                push_escaped(&mut self.line, frame);
                out.line(&self.line)?;
            }
        }
        Ok(())
    }
}
