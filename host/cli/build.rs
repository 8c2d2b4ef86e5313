//! Lists the bundled recipes, so that adding one needs no edit here, and links the unwinder in.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    // Without this the binary would need libgcc_s, which a minimal machine lacks.
    if env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu") {
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../guests/dist");
    println!("cargo::rerun-if-changed={}", folder.display());
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if let Some(name) = path
            .file_stem()
            .filter(|_| path.extension() == Some("wasm".as_ref()))
        {
            entries.push(format!("({name:?}, include_bytes!({path:?})),"));
        }
    }
    entries.sort();
    let out = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(
        Path::new(&out).join("bundled.rs"),
        format!("&[{}]", entries.concat()),
    )
}
