//! Lists the files that `new` and `build` write, so that adding one needs no edit here.

use std::path::Path;
use std::{env, fs, io};

const EMBEDDED: [&str; 8] = [
    "guests/Cargo.lock",
    "guests/c",
    "guests/js",
    "guests/python",
    "guests/sdk/Cargo.toml",
    "guests/sdk/src",
    "guests/templates",
    "wit",
];

fn list(root: &Path, name: &str, entries: &mut Vec<String>) -> io::Result<()> {
    let path = root.join(name);
    if path.is_file() {
        entries.push(format!("({name:?}, include_bytes!({path:?})),"));
        return Ok(());
    }
    for entry in fs::read_dir(path)? {
        let child = entry?.file_name().display().to_string();
        if !child.starts_with(['.', '_']) {
            list(root, &format!("{name}/{child}"), entries)?;
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut entries = Vec::new();
    for name in EMBEDDED {
        println!("cargo::rerun-if-changed={}", root.join(name).display());
        list(&root, name, &mut entries)?;
    }
    entries.sort();
    let out = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(
        Path::new(&out).join("files.rs"),
        format!("&[{}]", entries.concat()),
    )
}
