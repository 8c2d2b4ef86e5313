//! A flame graph as one HTML page. The browser lays it out and zooms it, with no script.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};

use crate::{Stack, share};

#[derive(Default)]
struct Frame<'a> {
    hits: u64,
    callees: BTreeMap<&'a str, Frame<'a>>,
}

/// Hands the page to `line`, a piece at a time.
pub fn draw(title: &str, stacks: &[Stack], line: &mut dyn FnMut(&str)) {
    let mut all = Frame::default();
    for (frames, count) in stacks {
        all.hits += count;
        let mut frame = &mut all;
        for name in frames {
            frame = frame.callees.entry(name).or_default();
            frame.hits += count;
        }
    }

    let (title, total) = (Escaped(title), all.hits);
    line(include_str!("flame.html").trim_end());
    line(&format!(
        "<title>Stacks at {title}</title>\n<h1>Stacks at {title}</h1>"
    ));
    line(&format!(
        "<p>Hits: {total}. Each function sits on its caller, and is as wide as its share. \
         Click one to zoom in, and <b>all</b> to zoom out.</p>"
    ));
    Page {
        total,
        next_id: 0,
        line,
    }
    .frame("all", &all);
    line("</html>");
}

struct Page<'a> {
    total: u64,
    next_id: usize,
    line: &'a mut dyn FnMut(&str),
}

impl Page<'_> {
    fn frame(&mut self, name: &str, frame: &Frame) {
        let (id, hits, share) = (self.next_id, frame.hits, share(frame.hits, self.total));
        self.next_id += 1;
        // The same function has the same warm colour wherever it is.
        let hue = name
            .bytes()
            .fold(0, |hue, byte| (hue * 31 + u32::from(byte)) % 53);
        let name = Escaped(name);
        (self.line)(&format!(
            "<div id=\"f{id}\" style=\"flex:{hits}\"><a href=\"#f{id}\" style=\"--hue:{hue}\" \
             title=\"{name}: {hits} ({share})\">{name}</a><section>"
        ));
        let mut own = hits;
        for (name, callee) in &frame.callees {
            self.frame(name, callee);
            own -= callee.hits;
        }
        (self.line)(&format!("<i style=\"flex:{own}\"></i></section></div>"));
    }
}

/// Text that is safe in an element and in an attribute.
struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if c.is_ascii_alphanumeric() || " _.:/*-".contains(c) {
                f.write_char(c)
            } else {
                write!(f, "&#{};", u32::from(c))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(title: &str, stacks: &[Stack]) -> String {
        let mut page = String::new();
        draw(title, stacks, &mut |line| page.push_str(line));
        page
    }

    #[test]
    fn a_caller_is_as_wide_as_all_its_stacks() {
        let page = page("f", &[(vec!["main", "f"], 3), (vec!["main", "g", "f"], 1)]);
        for title in ["main: 4 (100.0%)", "f: 3 (75.0%)", "g: 1 (25.0%)"] {
            assert!(page.contains(title), "{page}");
        }
    }

    #[test]
    fn names_cannot_add_markup() {
        let name = "\"><img src=x>&";
        let page = page(name, &[(vec![name], 1)]);
        assert!(!page.contains("<img"), "{page}");
        assert_eq!(
            page.matches("&#34;&#62;&#60;img src&#61;x&#62;&#38;")
                .count(),
            4
        );
    }
}
