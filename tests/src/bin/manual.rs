//! Runs the commands of the manual's pages.
//!
//! In the VM: `manual PAGE...`. On the host, beforehand: `manual FOLDER KERNEL-ROOT CACHE`.

use std::env;

use anyhow::{Result, bail};
use probebox_tests::manual::{self, Page};
use probebox_tests::vm;

fn main() -> Result<()> {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        names if vm::inside() => names.iter().for_each(|name| Page::open(name).run()),
        [folder, kernel_root, cache] => {
            for page in manual::pages() {
                page.prepare(folder.as_ref(), kernel_root, cache);
            }
        }
        _ => bail!("pages run only in the test VM; use tests/run"),
    }
    Ok(())
}
