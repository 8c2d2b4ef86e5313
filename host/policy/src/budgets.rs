//! How much a run may consume.

use std::fmt::Display;
use std::time::Duration;

use probebox_diagnostic::{Diagnostic, refused};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::SYSTEM_POLICY;
use crate::units::{parse_duration, parse_size};

/// The limits of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budgets {
    /// Armed at once. A paired return counts as a site.
    pub max_sites: usize,
    /// `None` lets it run until it is stopped.
    pub max_run_time: Option<Duration>,
    /// Sustained hits a second, on any one CPU.
    pub max_rate: u64,
    /// Bytes, in all of the recipe's memories together.
    pub max_memory: u64,
    /// Processor time in one call of the recipe.
    pub call_time: Duration,
    /// Processor time to compile it.
    pub compile_time: Duration,
    /// Bytes of its file.
    pub max_recipe_size: u64,
}

impl Default for Budgets {
    fn default() -> Self {
        Self {
            max_sites: 4096,
            max_run_time: None,
            max_rate: 500_000,
            max_memory: 256 << 20,
            call_time: Duration::from_secs(5),
            compile_time: Duration::from_secs(120),
            max_recipe_size: 64 << 20,
        }
    }
}

/// What the command line asks for.
#[derive(Clone, Copy, Debug, Default)]
pub struct BudgetFlags {
    /// `--max-sites`
    pub max_sites: Option<usize>,
    /// `--max-rate`
    pub max_rate: Option<u64>,
    /// `--max-memory`
    pub max_memory: Option<u64>,
    /// Nothing else bounds the run: the recipe is from a file, and there is no `--duration`.
    pub open_ended: bool,
}

const OPEN_ENDED_RUN_TIME: Duration = Duration::from_secs(600);

/// A policy's `[budgets]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct BudgetTable {
    max_sites: Option<usize>,
    #[serde(deserialize_with = "duration")]
    max_run_time: Option<Duration>,
    max_rate: Option<u64>,
    #[serde(deserialize_with = "size")]
    max_memory: Option<u64>,
    #[serde(deserialize_with = "duration")]
    max_call_time: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    max_compile_time: Option<Duration>,
    #[serde(deserialize_with = "size")]
    max_recipe_size: Option<u64>,
}

fn quantity<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: fn(&str) -> anyhow::Result<T>,
) -> Result<Option<T>, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => parse(&text),
        other => parse(&other.to_string()),
    }
    .map(Some)
    .map_err(D::Error::custom)
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    quantity(deserializer, parse_duration)
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    quantity(deserializer, parse_size)
}

/// A flag overrides `--policy`, which overrides the default; the system policy caps them all.
pub(crate) fn settle(
    system: BudgetTable,
    file: BudgetTable,
    flags: BudgetFlags,
) -> Result<Budgets, Diagnostic> {
    macro_rules! lower {
        ($key:ident) => {
            system.$key.into_iter().chain(file.$key).min()
        };
    }
    macro_rules! asked {
        ($key:ident) => {
            under_cap(stringify!($key), flags.$key, system.$key)?.or(lower!($key))
        };
    }
    let default = Budgets::default();
    Ok(Budgets {
        max_sites: asked!(max_sites).unwrap_or(default.max_sites),
        max_rate: asked!(max_rate).unwrap_or(default.max_rate),
        max_memory: asked!(max_memory).unwrap_or(default.max_memory),
        max_run_time: lower!(max_run_time).or(flags.open_ended.then_some(OPEN_ENDED_RUN_TIME)),
        call_time: lower!(max_call_time).unwrap_or(default.call_time),
        compile_time: lower!(max_compile_time).unwrap_or(default.compile_time),
        max_recipe_size: lower!(max_recipe_size).unwrap_or(default.max_recipe_size),
    })
}

fn under_cap<T: Ord + Display>(
    key: &str,
    asked: Option<T>,
    cap: Option<T>,
) -> Result<Option<T>, Diagnostic> {
    match (asked, cap) {
        (Some(asked), Some(most)) if asked > most => {
            let name = key.replace('_', "-");
            let what = format!("--{name} {asked} is above the {name} of {most} in {SYSTEM_POLICY}");
            Err(refused(what).help("no flag raises that; ask whoever keeps the policy"))
        }
        (asked, _) => Ok(asked),
    }
}
