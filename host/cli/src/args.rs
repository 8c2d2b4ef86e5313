//! The command line, as typed.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::error::{ContextKind, ErrorKind};
use clap::{Args, Parser, ValueEnum};
use clap_complete::Shell;
use probebox_diagnostic::usage;
use probebox_policy::Capability;
use probebox_policy::units::{parse_duration, parse_integer, parse_size};

use crate::commands::author;
use crate::render::console::HELP;

const EXAMPLES: &str = "Examples:
  sudo probebox run count 'nf_conntrack:nf_ct*'
  sudo probebox run -c 'cat /etc/hosts' trace 'vfs_read count'
  sudo probebox run --allow 'probe=tcp_*' --allow values ./retransmits.wasm --port 443
  probebox vars tcp_v4_rcv";

const RUN_USAGE: &str =
    "What follows the recipe is the recipe's own: see `probebox run RECIPE --help`.";

/// Trace Linux with recipes that you need not trust
#[derive(Parser)]
#[command(name = "probebox", version, max_term_width = 100, after_help = EXAMPLES)]
pub enum Cli {
    /// Run a recipe
    #[command(after_help = RUN_USAGE, override_usage = "probebox run [OPTIONS] RECIPE [ARGS]...")]
    Run(RunArgs),
    /// Show the sites, definitions and grants that a run would need; changes nothing
    #[command(after_help = RUN_USAGE, override_usage = "probebox plan [OPTIONS] RECIPE [ARGS]...")]
    Plan(PlanArgs),
    /// Run a recording again, through its own recipe or an edited one
    Replay(ReplayArgs),
    /// Join the --json results of one recipe on many hosts
    Merge(MergeArgs),
    /// List the bundled recipes
    Recipes(FormatArgs),
    /// Show what a recipe is and what it asks for, without running it
    Inspect(InspectArgs),
    /// List the sites that a place stands for
    Funcs(FuncsArgs),
    /// List the variables that can be read at a place
    Vars(LookupArgs),
    /// Show a function's source, and the lines that can be probed
    Lines(LookupArgs),
    /// Define persistent probes, for perf record and other tools
    Add(AddArgs),
    /// List the persistent probes
    List(FormatArgs),
    /// Delete persistent probes
    Del {
        /// A probe's name, or a glob
        pattern: String,
    },
    /// Remove what killed runs left behind
    Clean,
    /// Say what this machine can do, and how to mend what it lacks; changes nothing
    Doctor(FormatArgs),
    /// Start a recipe in Rust, C, Python or JavaScript
    New(author::New),
    /// Build a recipe's folder, or give another toolchain's component its manifest
    Build(author::Build),
    /// Replay a recipe's recordings against their expected results; needs no root
    Test(author::Test),
    /// Print a shell's completion script
    Completions { shell: Shell },
    /// Write the man pages to a folder
    Man {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

#[derive(Args)]
pub struct FormatArgs {
    /// Write JSON Lines
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Strict {
    /// Fail on any skipped site, missed hit or lost event
    #[arg(long)]
    pub strict: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Kernel files")]
pub struct RootArgs {
    /// Analyse another machine's files (boot/, lib/modules/, usr/lib/debug/)
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Kernel files")]
pub struct Files {
    /// The kernel's ELF file, with debug info
    #[arg(long, value_name = "FILE")]
    pub vmlinux: Option<PathBuf>,
    /// A module's file; may be repeated
    #[arg(long, value_name = "FILE")]
    pub module: Vec<PathBuf>,
    /// The top of the source tree
    #[arg(long, value_name = "DIR")]
    pub source: Option<PathBuf>,
    /// Fetch missing debug info from the servers in $DEBUGINFOD_URLS, which sudo keeps only with
    /// --preserve-env=DEBUGINFOD_URLS
    #[arg(long)]
    pub debuginfod: bool,
    #[command(flatten)]
    pub cache: Cache,
}

#[derive(Args)]
pub struct Cache {
    /// Where to keep indexes and compiled recipes
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Policy")]
pub struct PolicyArg {
    /// Apply this policy too; the system's stays the ceiling
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Policy")]
pub struct Allow {
    /// Grant probe=PATTERN, values, memory=TYPE.FIELD, strings, cast=FROM:TO, user-memory, stacks,
    /// addresses or raw; may be repeated
    #[arg(long, value_name = "CAP")]
    pub allow: Vec<Capability>,
    #[command(flatten)]
    pub file: PolicyArg,
}

#[derive(Args)]
#[command(next_help_heading = "Policy")]
pub struct MaxSites {
    /// The most sites to probe [default: 4096]
    #[arg(long, value_name = "N", value_parser = count::<usize>)]
    pub max_sites: Option<usize>,
}

#[derive(Args)]
#[command(next_help_heading = "Policy")]
pub struct MaxMemory {
    /// The most memory for the recipe [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub max_memory: Option<u64>,
}

#[derive(Args)]
pub struct RunArgs {
    /// A bundled recipe's name or a .wasm file, then its own arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "RECIPE")]
    pub recipe: Vec<String>,
    /// Start this with `sh -c` once armed, trace it and its children, and stop when it ends
    #[arg(short, long)]
    pub command: Option<String>,
    /// With -c: trace the whole machine
    #[arg(short, long, conflicts_with_all = ["pid", "cgroup"])]
    pub all: bool,
    /// Trace this process, its threads and its new children
    #[arg(short, long, value_parser = count::<u32>, conflicts_with = "cgroup")]
    pub pid: Option<u32>,
    /// Trace the processes of this cgroup
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
    /// Stop after this long, such as 5s
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    pub duration: Option<Duration>,
    /// Also write a recording, for `probebox replay`
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// The kernel mechanism to use
    #[arg(long, value_enum, default_value_t)]
    pub mechanism: MechanismArg,
    #[command(flatten)]
    pub format: FormatArgs,
    #[command(flatten)]
    pub strict: Strict,
    #[command(flatten)]
    pub allow: Allow,
    #[command(flatten)]
    pub max_sites: MaxSites,
    /// Stop past this many hits a second on one CPU [default: 500000]
    #[arg(long, value_name = "N", value_parser = count::<u64>, help_heading = "Policy")]
    pub max_rate: Option<u64>,
    #[command(flatten)]
    pub max_memory: MaxMemory,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum MechanismArg {
    #[default]
    Auto,
    Kprobe,
    Fprobe,
    Ftrace,
}

#[derive(Args)]
pub struct PlanArgs {
    /// Write bare tracefs lines, for a machine without probebox
    #[arg(long, conflicts_with = "json")]
    pub definitions: bool,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub root: RootArgs,
}

#[derive(Args)]
pub struct ReplayArgs {
    /// A file from `probebox run --record`
    pub file: PathBuf,
    /// A recipe to use in place of the recorded one
    pub recipe: Option<String>,
    #[command(flatten)]
    pub format: FormatArgs,
    #[command(flatten)]
    pub strict: Strict,
    #[command(flatten)]
    pub cache: Cache,
    #[command(flatten)]
    pub policy: PolicyArg,
    #[command(flatten)]
    pub max_memory: MaxMemory,
}

#[derive(Args)]
pub struct MergeArgs {
    /// What `probebox run --json` wrote, a file for each host
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Show each host's rows and histograms, in place of their totals
    #[arg(long)]
    pub per_host: bool,
    #[command(flatten)]
    pub format: FormatArgs,
    #[command(flatten)]
    pub strict: Strict,
}

#[derive(Args)]
pub struct InspectArgs {
    /// A bundled recipe's name or a .wasm file
    pub recipe: String,
    #[command(flatten)]
    pub format: FormatArgs,
    #[command(flatten)]
    pub allow: Allow,
}

#[derive(Args)]
pub struct LookupArgs {
    /// Such as vfs_read, 'nf_conntrack:nf_ct*', tcp_v4_rcv:12, net/ipv4/tcp.c:300 or /bin/bash:readline
    pub place: String,
    #[command(flatten)]
    pub process: ProcessArgs,
    #[command(flatten)]
    pub format: FormatArgs,
    #[command(flatten)]
    pub selectors: Selectors,
    #[command(flatten)]
    pub root: RootArgs,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
pub struct ProcessArgs {
    /// Take a program's path, or a short name such as libc, as this process does
    #[arg(short, long, value_parser = count::<u32>)]
    pub pid: Option<u32>,
}

#[derive(Args)]
#[command(next_help_heading = "Selecting")]
pub struct Selectors {
    /// Add inlined copies to what a wildcard matches
    #[arg(long)]
    pub inlines: bool,
    /// Leave out the functions that match; may be repeated
    #[arg(short = 'x', long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// Keep the functions whose source file matches, such as 'net/ipv4/*'
    #[arg(long, value_name = "GLOB")]
    pub file: Option<String>,
    /// Keep the functions whose ELF section matches
    #[arg(long, value_name = "GLOB")]
    pub section: Option<String>,
    /// Keep the functions whose name matches
    #[arg(long)]
    pub regex: Option<String>,
    /// Keep the functions with a parameter of this type; may be repeated
    #[arg(long, value_name = "TYPE")]
    pub taking: Vec<String>,
    /// Add what the matches call directly, to this depth
    #[arg(
        long,
        value_name = "DEPTH",
        default_value_t = 0,
        hide_default_value = true
    )]
    pub callees: u32,
}

#[derive(Args)]
pub struct FuncsArgs {
    #[command(flatten)]
    pub strict: Strict,
    #[command(flatten)]
    pub lookup: LookupArgs,
}

#[derive(Args)]
pub struct AddArgs {
    /// A place, then the values to read there, such as 'vfs_read count'
    #[arg(required = true, value_name = "PLACE")]
    pub definition: Vec<String>,
    /// The event's name [default: the function's]
    #[arg(long, value_parser = event_name)]
    pub name: Option<String>,
    /// Add inlined copies to what a wildcard matches
    #[arg(long)]
    pub inlines: bool,
    #[command(flatten)]
    pub process: ProcessArgs,
    #[command(flatten)]
    pub strict: Strict,
    #[command(flatten)]
    pub policy: PolicyArg,
    #[command(flatten)]
    pub max_sites: MaxSites,
    #[command(flatten)]
    pub files: Files,
}

fn event_name(text: &str) -> Result<String> {
    ensure!(
        text.len() <= 60
            && text.starts_with(|c: char| !c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        "a name is up to 60 letters, digits and `_`, and does not start with a digit"
    );
    Ok(text.to_owned())
}

fn count<T: TryFrom<i64>>(text: &str) -> Result<T> {
    let number = parse_integer(text)?;
    ensure!(number > 0, "it must be at least 1");
    T::try_from(number).map_err(|_| anyhow::anyhow!("it is too large"))
}

/// One of clap's errors in the form of all the others. A request for help stays as it is.
pub fn usage_error(error: clap::Error, help: &str) -> anyhow::Error {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        return error.into();
    }
    let rendered = error.render().to_string();
    let cause = rendered.split("\n\n").next().unwrap_or_default();
    let message = cause.trim_start_matches("error: ").replace("\n  ", " ");
    let similar = [
        ContextKind::SuggestedArg,
        ContextKind::SuggestedSubcommand,
        ContextKind::SuggestedValue,
    ];
    let similar = similar.into_iter().find_map(|kind| error.get(kind));
    // A value's parser may have given help of its own.
    let has_help = message.lines().any(|line| line.starts_with(HELP));
    let general = (!has_help).then(|| help.to_owned());
    let similar = similar.map(|it| format!("did you mean `{it}`?"));
    usage(message).helps(similar.or(general)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_after_the_recipe_is_the_recipes() {
        let line = [
            "probebox", "run", "--json", "count", "--json", "-c", "--help", "--", "x",
        ];
        let Ok(Cli::Run(run)) = Cli::try_parse_from(line) else {
            panic!("it does not parse");
        };
        assert!(run.format.json && run.command.is_none());
        assert_eq!(run.recipe, line[3..]);
    }
}
