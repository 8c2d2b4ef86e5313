//! What `probebox funcs` lists.

use serde_json::Value;

use crate::probebox;
use crate::symbols::hex;

/// A site, or a skip.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listed {
    pub function: String,
    pub symbol: String,
    pub offset: u64,
    pub module: String,
    pub section: String,
    pub address: Option<u64>,
    pub kind: String,
    pub source: Option<(String, u64)>,
    /// `site`, or the reason for the skip.
    pub verdict: String,
}

impl Listed {
    pub fn new(object: &Value) -> Self {
        let text = |name: &str| object[name].as_str().map(str::to_owned);
        let required = |name| text(name).unwrap_or_else(|| panic!("no {name} in {object}"));
        Self {
            function: required("function"),
            symbol: required("symbol"),
            offset: object["offset"].as_u64().expect("it has an offset"),
            module: required("module"),
            section: text("section").unwrap_or_default(),
            address: text("address").as_deref().map(hex),
            kind: required("kind"),
            source: text("file").zip(object["line"].as_u64()),
            verdict: text("reason").unwrap_or_else(|| required("type")),
        }
    }
}

/// The sites, then the skips, of `probebox funcs` with these options and this place.
#[track_caller]
pub fn funcs(args: &[&str]) -> Vec<Listed> {
    let output = probebox([&["funcs", "--json"], args].concat()).succeeds();
    [output.json("site"), output.json("skip")]
        .concat()
        .iter()
        .map(Listed::new)
        .collect()
}

/// One field of each, sorted and joined by spaces, for short assertions.
pub fn each(listed: &[Listed], field: fn(&Listed) -> &str) -> String {
    let mut fields: Vec<_> = listed.iter().map(field).collect();
    fields.sort_unstable();
    fields.join(" ")
}

/// The place in a definition line, as its anchor and offset.
#[track_caller]
pub fn anchor(site: &Value) -> (String, u64) {
    let place = site["definition"]
        .as_str()
        .and_then(|line| line.split(' ').nth(1))
        .expect("it has a definition");
    let (anchor, offset) = place.split_once('+').unwrap_or((place, "0"));
    (
        anchor.to_owned(),
        offset.parse().unwrap_or_else(|_| hex(offset)),
    )
}
