//! Standard output and standard error, and the progress line and preview that are shown below them on a terminal.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::termios::{tcgetpgrp, tcgetwinsize};

use super::escape::{self, fitted, quote_mark};

const PATIENCE: Duration = Duration::from_millis(800);
const REFRESH: Duration = Duration::from_millis(200);
/// How a line of help begins. A recipe's error crosses the sandbox as text, so only this marks its help.
pub const HELP: &str = "help: ";
const FULL_BUFFER: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum Style {
    Bold,
    Dim,
    Red,
    Yellow,
    Cyan,
}

/// Whether a stream takes colour.
#[derive(Clone, Copy)]
pub struct Paint(bool);

impl Paint {
    fn of(stream: impl IsTerminal) -> Self {
        Self(is_screen(stream) && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()))
    }

    pub fn is_on(self) -> bool {
        self.0
    }

    pub fn apply(self, style: Style, text: &str) -> String {
        let code = match style {
            _ if !self.0 => return text.to_owned(),
            Style::Bold => "1",
            Style::Dim => "2",
            Style::Red => "1;31",
            Style::Yellow => "1;33",
            Style::Cyan => "1;36",
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }
}

fn is_screen(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// What is drawn below the cursor. The cursor stays at its top, so that erasing it takes no count
/// of lines, which a resized window or an echoed key would make wrong.
struct Overlay {
    /// What is being waited for, and since when.
    wait: Option<(String, Instant)>,
    /// Off a terminal: a line to write if this step of the wait is long, and when it began.
    notice: Option<(&'static str, Instant)>,
    preview: Vec<String>,
    drawn: String,
    /// Nothing else writes to the terminal, so whatever is on the cursor's line is an echoed key.
    is_alone: bool,
}

static OVERLAY: Mutex<Overlay> = Mutex::new(Overlay {
    wait: None,
    notice: None,
    preview: Vec::new(),
    drawn: String::new(),
    is_alone: false,
});

fn overlay() -> MutexGuard<'static, Overlay> {
    OVERLAY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A lost message is no reason to end a run, or to panic.
fn write_error(text: &str) {
    _ = io::stderr().write_all(text.as_bytes());
}

/// The terminal's rows and columns, unless another job has the foreground.
fn room() -> Option<(usize, usize)> {
    if tcgetpgrp(io::stderr()).is_ok_and(|group| group != rustix::process::getpgrp()) {
        return None;
    }
    let size = tcgetwinsize(io::stderr()).ok()?;
    let or = |known: u16, usual| if known == 0 { usual } else { known.into() };
    Some((or(size.ws_row, 24), or(size.ws_col, 80)))
}

impl Overlay {
    fn erase(&mut self) {
        if !self.drawn.is_empty() || (self.is_alone && room().is_some()) {
            self.drawn.clear();
            write_error("\r\x1b[J");
        }
    }

    fn draw(&mut self) {
        if let Some((text, _)) = self
            .notice
            .take_if(|(_, since)| since.elapsed() >= PATIENCE)
        {
            write_error(&format!("probebox: {text}\n"));
        }
        let Some((rows, columns)) = room() else {
            return;
        };
        let paint = Paint::of(io::stderr());
        // The last column is left free, since terminals differ on whether filling it wraps.
        let fit = |line: &str| fitted(line, columns - 1).to_owned();
        let mut lines = Vec::new();
        if let Some((what, since)) = &self.wait {
            let waited = since.elapsed();
            if waited >= PATIENCE {
                let line = format!("probebox: {what} ({:.0} s)", waited.as_secs_f32());
                lines.push(paint.apply(Style::Dim, &fit(&line)));
            }
        } else if let Some((header, body)) = self.preview.split_first() {
            let marked = |line: &String| fit(&format!("{}{line}", quote_mark(line)));
            let space = rows.saturating_sub(3);
            let shown = if body.len() > space {
                space.saturating_sub(1)
            } else {
                space
            };
            // Enter leaves the cursor's line behind, so that line is kept empty.
            lines.push(String::new());
            lines.push(paint.apply(Style::Bold, &marked(header)));
            lines.extend(body.iter().take(shown).map(marked));
            if body.len() > shown {
                let more = format!("... and {} more", body.len() - shown);
                lines.push(paint.apply(Style::Dim, &fit(&more)));
            }
            lines.truncate(rows);
        }
        let frame = match lines.len() {
            0 if self.drawn.is_empty() => return,
            0 => return self.erase(),
            1 => format!("\r{}\x1b[J", lines[0]),
            count => format!("\r{}\x1b[J\x1b[{}A\r", lines.join("\x1b[K\n"), count - 1),
        };
        if frame != self.drawn {
            write_error(&frame);
            self.drawn = frame;
        }
    }
}

/// Drawing is a thread's job, so that progress goes on while the caller is deep in one long step.
fn start_drawing() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        thread::spawn(|| {
            loop {
                thread::sleep(REFRESH);
                overlay().draw();
            }
        });
    });
}

/// Says what is being waited for. It shows on a terminal once the wait, over all its steps, is long.
pub fn waiting_for(what: impl Into<String>) {
    let mut overlay = overlay();
    overlay.notice = None;
    if is_screen(io::stderr()) {
        let since = overlay.wait.take().map_or_else(Instant::now, |wait| wait.1);
        overlay.wait = Some((what.into(), since));
        start_drawing();
    }
}

/// The same, for a wait that is worth a line in a log too.
pub fn waiting_aloud_for(what: &'static str) {
    waiting_for(what);
    if !is_screen(io::stderr()) {
        overlay().notice = Some((what, Instant::now()));
        start_drawing();
    }
}

/// Takes away the progress line and the preview.
pub fn settle() {
    let mut overlay = overlay();
    overlay.wait = None;
    overlay.notice = None;
    overlay.preview.clear();
    overlay.erase();
}

/// Takes the terminal for previews, if both streams go to one.
pub fn take_terminal() -> bool {
    let taken = is_screen(io::stdout()) && is_screen(io::stderr());
    overlay().is_alone = taken;
    taken
}

/// Shows a header and rows, already escaped, in place of the last preview.
pub fn preview(lines: Vec<String>) {
    overlay().preview = lines;
    start_drawing();
}

/// Writes one of the host's messages. Whatever `text` holds, only its first line is at the margin.
pub fn say(style: Style, label: &str, text: &str) {
    let paint = Paint::of(io::stderr());
    let mut lines = escape::lines(text.trim_end());
    let first = lines.next().unwrap_or_default();
    let mut message = format!("{} {first}\n", paint.apply(style, label));
    for line in lines {
        message += &match line.trim_start().strip_prefix("help:") {
            Some(help) => format!("  {}{help}\n", paint.apply(Style::Cyan, "help:")),
            None => format!("  {}{line}\n", quote_mark(&line)),
        };
    }
    let mut overlay = overlay();
    overlay.erase();
    write_error(&message);
}

pub fn status(text: &str) {
    say(Style::Cyan, "probebox:", text);
}

pub fn status_with_help(text: &str, help: &str) {
    status(&format!("{text}\n{HELP}{help}"));
}

/// An error's message, without its help.
pub fn first_line(error: &impl ToString) -> String {
    error.to_string().lines().take(1).collect()
}

pub fn warning(text: &str) {
    say(Style::Yellow, "warning:", text);
}

/// Asks a question on the terminal. Anything but a yes is a no.
pub fn confirm(question: &str) -> io::Result<bool> {
    write_error(&format!("{question} [y/N] "));
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        write_error("\n");
    }
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Buffered standard output.
pub struct Results {
    pub buffer: Vec<u8>,
    pub paint: Paint,
    is_terminal: bool,
}

impl Results {
    pub fn new() -> Self {
        Self {
            buffer: Vec::new(),
            paint: Paint::of(io::stdout()),
            is_terminal: io::stdout().is_terminal(),
        }
    }

    /// Writes a line that is already escaped.
    pub fn line(&mut self, line: &str) -> io::Result<()> {
        self.buffer.extend_from_slice(quote_mark(line).as_bytes());
        self.buffer.extend_from_slice(line.as_bytes());
        self.end_line()
    }

    pub fn heading(&mut self, line: &str) -> io::Result<()> {
        let line = format!("{}{line}", quote_mark(line));
        self.line(&self.paint.apply(Style::Bold, &line))
    }

    pub fn end_line(&mut self) -> io::Result<()> {
        self.buffer.push(b'\n');
        if self.buffer.len() < FULL_BUFFER {
            return Ok(());
        }
        self.flush()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let mut overlay = self.is_terminal.then(overlay);
        if let Some(overlay) = &mut overlay {
            overlay.erase();
        }
        let written = io::stdout().write_all(&self.buffer);
        self.buffer.clear();
        written
    }
}

/// Writes a command's whole output. A reader that leaves early has had what it wanted.
pub fn print(write: impl FnOnce(&mut Results) -> io::Result<()>) -> anyhow::Result<()> {
    settle();
    let mut results = Results::new();
    match write(&mut results).and_then(|()| results.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write the results"))
        }
        _ => Ok(()),
    }
}
