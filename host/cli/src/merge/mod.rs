//! Joins the results of one job on many hosts.

mod combine;
mod read;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use probebox_diagnostic::failed;
use probebox_engine::{RunInfo, Stopped};
use probebox_output::{Histogram, Table, Value};
use serde::Deserialize;

pub use combine::{Merged, combine};

/// What one file holds.
#[derive(Default)]
pub struct HostResults {
    /// Unique among those that are merged.
    pub name: String,
    pub file: PathBuf,
    /// Missing if the run never began.
    pub run: Option<RunInfo>,
    /// Missing if the file is cut short.
    pub account: Option<Account>,
    pub tables: Vec<Rows>,
    pub histograms: Vec<Histogram>,
    /// How many events and lines of text there are, which no merge can join.
    pub left_out: u64,
    /// How many sites stopped firing during the run.
    pub silent_sites: u64,
}

pub struct Rows {
    pub table: Table,
    pub rows: Vec<Vec<Value>>,
}

#[derive(Deserialize)]
pub struct Account {
    pub sites: u64,
    pub skipped: u64,
    pub hits: u64,
    pub missed: u64,
    pub lost: u64,
    #[serde(default)]
    pub unfinished: u64,
    pub stopped: Stopped,
}

impl HostResults {
    /// Unless its results are whole: a word for what is wrong with them, and the details.
    pub fn trouble(&self) -> Option<(&'static str, String)> {
        if self.run.is_none() {
            return Some(("failed", "its run never began".into()));
        }
        let Some(account) = &self.account else {
            return Some(("truncated", "its results end without a summary".into()));
        };
        let Account { missed, lost, .. } = *account;
        let ended = format!("its run ended as `{}`", account.stopped);
        match account.stopped {
            Stopped::Truncated | Stopped::OutputClosed => Some(("truncated", ended)),
            Stopped::MaxRate | Stopped::MaxRunTime | Stopped::Refused | Stopped::Failed => {
                Some(("failed", ended))
            }
            _ if missed > 0 || lost > 0 => Some(("lossy", format!("{missed} missed, {lost} lost"))),
            _ if self.silent_sites > 0 => {
                Some(("lossy", "sites stopped firing during its run".into()))
            }
            _ => None,
        }
    }
}

/// Reads the files, which must be of one job. The hosts come in the order of their names.
pub fn load(files: &[PathBuf]) -> Result<Vec<HostResults>> {
    let read = |file: &PathBuf| read::host(file).with_context(|| file.display().to_string());
    let mut hosts = files.iter().map(read).collect::<Result<Vec<_>>>()?;
    check_one_job(&hosts)?;
    let mut namesakes = BTreeMap::<String, usize>::new();
    for host in &hosts {
        *namesakes.entry(host.name.clone()).or_default() += 1;
    }
    for host in hosts.iter_mut().filter(|host| namesakes[&host.name] > 1) {
        host.name = format!("{} ({})", host.name, host.file.display());
    }
    hosts.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(hosts)
}

fn check_one_job(hosts: &[HostResults]) -> Result<()> {
    let runs = (hosts.iter()).filter_map(|host| Some((host.file.display(), host.run.as_ref()?)));
    let (first_file, first) = runs.clone().next().ok_or_else(|| {
        failed("no file holds a run").help("see what `probebox run --json` said on standard error")
    })?;
    let help = "merge the results of one recipe with the same arguments";
    let mut seen = BTreeMap::new();
    for (file, run) in runs {
        ensure!(
            run.digest == first.digest,
            failed(format!(
                "{first_file} and {file} are of different recipes: {:?} ({:?}) and {:?} ({:?})",
                first.recipe, first.digest, run.recipe, run.digest
            ))
            .help(help)
        );
        ensure!(
            run.args == first.args,
            failed(format!(
                "{first_file} and {file} are of different arguments: {:?} and {:?}",
                first.args, run.args
            ))
            .help(help)
        );
        if let Some(twin) = seen.insert((&run.host, run.start_unix_ns), file.to_string()) {
            let what = format!("{twin} and {file} hold the same run, which would count twice");
            bail!(failed(what).help("leave one out"));
        }
    }
    Ok(())
}
