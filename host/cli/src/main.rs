//! The `probebox` command: arguments in, rendering out.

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

use crate::args::Command;
use crate::commands::{author, inspect, lasting, places, run, shell};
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
    let Some(error) = outcome
        .err()
        .filter(|error| !DiagnosticKind::OutputClosed.is(&error))
    else {
        return ExitCode::SUCCESS;
    };
    console::say(Style::Red, "error:", &format!("{error:#}"));
    ExitCode::from(if DiagnosticKind::Refused.is(&error) {
        REFUSED
    } else if DiagnosticKind::Usage.is(&error) || DiagnosticKind::Invalid.is(&error) {
        WRONG_USAGE
    } else {
        FAILED
    })
}

fn parse(first: &str) -> Result<Command> {
    Command::try_parse().map_err(|error| {
        let help = match Command::command().find_subcommand(first) {
            Some(_) => format!("see `probebox {first} --help`"),
            None if recipes::is_bundled(first) => {
                format!("for that recipe, write `probebox run {first}`")
            }
            None => "see `probebox --help`".to_owned(),
        };
        args::usage_error(&error, &help).map_or_else(|| error.into(), Into::into)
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

fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Run(args) => run::run(&args),
        Command::Plan(args) => run::plan(&args),
        Command::Replay(args) => run::replay(&args),
        Command::Recipes(format) => inspect::recipes(&format),
        Command::Inspect(args) => inspect::inspect(&args),
        Command::Funcs(args) => places::funcs(&args),
        Command::Vars(args) => places::vars(&args),
        Command::Lines(args) => places::lines(&args),
        Command::Add(args) => lasting::add(&args),
        Command::List(format) => lasting::list(&format),
        Command::Del { pattern } => lasting::del(&pattern),
        Command::New(args) => author::new(&args),
        Command::Build(args) => author::build(&args),
        Command::Test(args) => author::test(&args),
        Command::Clean => lasting::clean(),
        Command::Doctor(format) => commands::doctor::doctor(&format),
        Command::Merge(args) => commands::merge::merge(&args),
        Command::Completions { shell } => shell::completions(shell),
        Command::Man { folder } => shell::man(&folder),
    }
}
