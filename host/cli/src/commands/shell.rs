//! `completions` and `man`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::Cli;
use crate::render::console;

pub fn completions(shell: Shell) -> Result<()> {
    console::print(|out| {
        clap_complete::generate(shell, &mut Cli::command(), "probebox", &mut out.buffer);
        Ok(())
    })
}

pub fn man(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
        .with_context(|| format!("cannot write the pages to {}", folder.display()))
}
