//! Reading the versioned TOML of manifests and policies.

use anyhow::{Result, bail, ensure};
use probebox_diagnostic::failed;
use serde::Deserialize;
use serde::de::DeserializeOwned;

const FORMAT: i64 = 1;

/// Parses a document of at most `limit` bytes, whose type must accept the key `format`.
pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8], limit: usize) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: Option<i64>,
    }

    ensure!(
        bytes.len() <= limit,
        "it is larger than {} KiB",
        limit >> 10
    );
    let text = str::from_utf8(bytes)
        .map_err(|_| failed("it is not UTF-8 text").help("save it as UTF-8"))?
        .replace("\r\n", "\n");
    // The version comes first, since a later format will have keys that this one lacks.
    match from_toml::<Versioned>(&text)?.format {
        Some(FORMAT) => from_toml(&text),
        Some(other) => {
            let what = format!("it has format {other}, and this probebox reads format {FORMAT}");
            bail!(failed(what).help("upgrade probebox"))
        }
        None => {
            let help = format!("begin it with `format = {FORMAT}`");
            bail!(failed("it does not state its format").help(help))
        }
    }
}

fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T> {
    // The line is not quoted: under sudo, the file may be one that the user cannot read.
    toml::from_str(text).map_err(|error| {
        let start = error.span().map_or(0, |span| span.start);
        let breaks = text.bytes().take(start).filter(|&byte| byte == b'\n');
        let number = breaks.count();
        let line = text.lines().nth(number).unwrap_or_default();
        let help = (line.contains(['\u{a0}', '“', '”', '‘', '’']))
            .then(|| "it has a non-breaking space or a curly quote; retype the line".into());
        let what = format!("line {}: {}", number + 1, error.message().trim_end());
        failed(what).helps(help).into()
    })
}
