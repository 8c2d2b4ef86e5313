//! The `probebox` command: arguments in, rendering out.
#![deny(missing_docs)]

mod args;
mod commands;
mod doctor;
mod merge;
mod operator;
mod parameters;
mod recipes;
mod render;
mod target;

use std::env;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use probebox_diagnostic::DiagnosticKind;

use crate::args::Cli;
use crate::commands::{author, inspect, persistent, places, run, shell};
use crate::render::console::{self, Style};

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const REFUSED: u8 = 3;

fn main() -> ExitCode {
    let first = env::args_os().nth(1).unwrap_or_default();
    if first == probebox_sandbox::WORKER_ARGUMENT {
        return probebox_sandbox::worker_main();
    }
    if first == probebox_sandbox::PARSER_ARGUMENT {
        return probebox_process::parser_main();
    }
    if first == probebox_tracefs::JANITOR_ARGUMENT {
        return probebox_tracefs::janitor_main();
    }
    let outcome = parse(&first.to_string_lossy())
        .and_then(dispatch)
        .or_else(|error| show_help(error.downcast()?));
    console::settle();
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    let status = match DiagnosticKind::of(&error) {
        DiagnosticKind::OutputClosed => return ExitCode::SUCCESS,
        DiagnosticKind::Refused => REFUSED,
        DiagnosticKind::Usage | DiagnosticKind::Invalid => WRONG_USAGE,
        _ => FAILED,
    };
    console::say(Style::Red, "error:", &format!("{error:#}"));
    status.into()
}

fn parse(first: &str) -> Result<Cli> {
    Cli::try_parse().map_err(|error| {
        let help = match Cli::command().find_subcommand(first) {
            Some(_) => format!("see `probebox {first} --help`"),
            None if recipes::is_bundled(first) => {
                format!("for that recipe, write `probebox run {first}`")
            }
            None => "see `probebox --help`".to_owned(),
        };
        args::usage_error(error, &help)
    })
}

/// A recipe's help is a stranger's text, so it goes the way of other results.
fn show_help(help: clap::Error) -> Result<()> {
    if help.use_stderr() {
        help.exit();
    }
    console::print(|out| {
        let text = match out.paint.is_on() {
            true => help.render().ansi().to_string(),
            false => help.render().to_string(),
        };
        text.lines().try_for_each(|line| out.line(line))
    })
}

fn dispatch(command: Cli) -> Result<()> {
    match command {
        Cli::Run(args) => run::run(&args),
        Cli::Plan(args) => run::plan(&args),
        Cli::Replay(args) => run::replay(&args),
        Cli::Recipes(format) => inspect::recipes(&format),
        Cli::Inspect(args) => inspect::inspect(&args),
        Cli::Funcs(args) => places::funcs(&args),
        Cli::Vars(args) => places::vars(&args),
        Cli::Lines(args) => places::lines(&args),
        Cli::Add(args) => persistent::add(&args),
        Cli::List(format) => persistent::list(&format),
        Cli::Del { pattern } => persistent::del(&pattern),
        Cli::New(args) => author::new(&args),
        Cli::Build(args) => author::build(&args),
        Cli::Test(args) => author::test(&args),
        Cli::Clean => persistent::clean(),
        Cli::Doctor(format) => commands::doctor::doctor(&format),
        Cli::Merge(args) => commands::merge::merge(&args),
        Cli::Completions { shell } => shell::completions(shell),
        Cli::Man { folder } => shell::man(&folder),
    }
}
