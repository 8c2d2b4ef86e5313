//! Recipes written in WebAssembly text, for tests of what no SDK would let one do.

pub mod steps;

use std::ffi::OsStr;
use std::io::Write;

use tempfile::NamedTempFile;
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};
use wit_parser::Resolve;

use crate::repository;

/// Every capability. A guest declares them all, so that only the operator's grants hold it back.
const DECLARED: &str = r#"needs = []
optional = ["probe=*", "values", "memory=*", "strings", "cast=*:*", "user-memory", "stacks", "addresses", "raw"]"#;

/// The code of a recipe. It may use `library.wat` and [`steps`].
#[derive(Default)]
pub struct Guest {
    /// More functions, memories and tables.
    pub items: String,
    pub start: String,
    /// The batch is `$batch`.
    pub events: String,
    pub tick: String,
    pub finish: String,
    /// The manifest's capabilities, if not all of them.
    pub declared: Option<&'static str>,
    /// A WIT package whose one world has more imports, and their declarations.
    pub more_imports: Option<(&'static str, &'static str)>,
}

impl Guest {
    pub fn starting(start: impl Into<String>) -> Self {
        Self {
            start: start.into(),
            ..Self::default()
        }
    }

    #[track_caller]
    pub fn build(&self) -> File {
        let Self {
            items,
            start,
            events,
            tick,
            finish,
            declared,
            more_imports,
        } = self;
        let export = |name| format!(r#"(export "probebox:tracing/lifecycle@0.1.0#{name}")"#);
        let [on_start, on_events, on_tick, on_finish] =
            ["start", "events", "tick", "finish"].map(export);
        let code = with_strings(&format!(
            "{items}
            (func $start {on_start} (result i32) {start} (i32.const 0))
            (func $events {on_events} (param $batch i32) (result i32)
              (block $events (result i32) {events} (i32.const 0)) (call $drop-batch (local.get $batch)))
            (func $tick {on_tick} (result i32) {tick} (i32.const 0))
            (func $finish {on_finish} (result i32) {finish} (i32.const 0))",
            events = events.replace("(return ", "(br $events "),
        ));
        let (library, manifest) = (
            include_str!("library.wat"),
            manifest(declared.unwrap_or(DECLARED)),
        );
        let (more_wit, imports) = more_imports.unzip();
        let imports = imports.unwrap_or_default();
        let mut module =
            wat::parse_str(format!("(module {imports} {library} {code} {manifest})")).unwrap();

        let mut wit = Resolve::default();
        let (package, _) = wit.push_dir(repository("wit")).unwrap();
        let more = more_wit.map(|more| wit.push_str("more.wit", more).unwrap());
        for package in more.into_iter().chain([package]) {
            let world = wit.select_world(&[package], None).unwrap();
            embed_component_metadata(&mut module, &wit, world, StringEncoding::UTF8).unwrap();
        }
        File::new(
            ComponentEncoder::default()
                .module(&module)
                .unwrap()
                .encode()
                .unwrap(),
            ".wasm",
        )
    }
}

/// A component with these items and a manifest, whatever world that makes it of.
#[track_caller]
pub fn component(items: &str) -> File {
    File::new(
        wat::parse_str(format!("(component {items} {})", manifest(DECLARED))).unwrap(),
        ".wasm",
    )
}

/// A policy file with these lines.
pub fn policy(lines: &str) -> File {
    File::new(format!("format = 1\n{lines}\n"), ".toml")
}

fn manifest(declared: &str) -> String {
    let toml = format!("format = 1\nname = \"hostile\"\nversion = \"1.0.0\"\n{declared}\n");
    format!("(@custom \"probebox-manifest\" {toml:?})")
}

/// Moves each string from [`steps::text`] into memory, and leaves its address and length.
fn with_strings(code: &str) -> String {
    let (mut out, mut data) = (String::new(), String::new());
    for (index, part) in code.split(steps::QUOTE).enumerate() {
        if index % 2 == 0 {
            out += part;
        } else {
            // Each byte is written as three characters.
            out += &format!(
                "(i32.const {}) (i32.const {})",
                64 + data.len() / 3,
                part.len() / 3
            );
            data += part;
        }
    }
    format!("{out} (data (i32.const 64) \"{data}\")")
}

/// A temporary file that anyone may read. It serves as an argument.
pub struct File(NamedTempFile);

impl File {
    pub fn new(content: impl AsRef<[u8]>, suffix: &str) -> Self {
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o644);
        let mut file = tempfile::Builder::new()
            .suffix(suffix)
            .permissions(readable)
            .tempfile()
            .unwrap();
        file.write_all(content.as_ref()).unwrap();
        Self(file)
    }

    pub fn path(&self) -> &str {
        crate::text(self.0.path())
    }
}

impl AsRef<OsStr> for File {
    fn as_ref(&self) -> &OsStr {
        self.0.path().as_os_str()
    }
}
