//! What the host says of a run on standard error: its progress, its skips and how it ended.

use std::collections::BTreeMap;

use probebox_engine::{Phase, SiteInfo, Stopped, Summary};

use super::console::{self, Style};
use super::escape::escaped;
use super::quantity::counted;

/// How many skips a run shows for each reason.
const SKIPS_SHOWN: u64 = 3;

/// Where a probe lands, if that is not simply the start of its function.
pub fn landing(site: &SiteInfo) -> String {
    match site.offset {
        0 if site.symbol == site.function => String::new(),
        0 => escaped(&site.symbol),
        offset => escaped(&format!("{}+{offset}", site.symbol)),
    }
}

/// A site's function, as a place would name it.
pub fn function(site: &SiteInfo) -> String {
    let suffix = if site.returns { "%return" } else { "" };
    escaped(&format!("{}{suffix}", site.function))
}

/// A site's function, module, section and kind, and then two cells that are already escaped.
pub fn site_row(site: &SiteInfo, fifth: String, sixth: String) -> [String; 6] {
    let [module, section, kind] = [&site.module, &site.section, &site.kind].map(|it| escaped(it));
    [function(site), module, section, kind, fifth, sixth]
}

pub fn site_name(site: &SiteInfo) -> String {
    match landing(site).as_str() {
        "" => function(site),
        landing => format!("{} at {landing}", function(site)),
    }
}

pub fn skipped(site: &SiteInfo, detail: &str) {
    let text = format!("{}: {}", site_name(site), escaped(detail));
    console::say(Style::Yellow, "skipped", &text);
}

/// Shows the first few skips of each reason, and counts the rest.
#[derive(Default)]
pub struct FewSkips {
    seen: BTreeMap<String, u64>,
    unsaid: BTreeMap<String, u64>,
}

impl FewSkips {
    pub fn add(&mut self, site: &SiteInfo, reason: &str, detail: &str) {
        let seen = self.seen.entry(reason.to_owned()).or_default();
        *seen += 1;
        if *seen <= SKIPS_SHOWN {
            skipped(site, detail);
        } else {
            *self.unsaid.entry(reason.to_owned()).or_default() += 1;
        }
    }

    pub fn say_the_rest(&mut self) {
        if self.unsaid.is_empty() {
            return;
        }
        let more = |(reason, count)| format!("{count} more as {reason}");
        let rest = std::mem::take(&mut self.unsaid).into_iter().map(more);
        let text = Vec::from_iter(rest).join(", ") + "; `probebox plan` and --json list them all";
        console::say(Style::Yellow, "skipped", &escaped(&text));
    }
}

pub fn phase(phase: Phase) {
    match phase {
        Phase::Compiling => {
            console::waiting_aloud_for("compiling the recipe; later runs find it in the cache")
        }
        Phase::Resolving => console::waiting_for("finding sites"),
        Phase::Arming { done, total } => console::waiting_for(format!("arming {done} of {total}")),
        Phase::Removing { done, total } => {
            console::waiting_for(format!("removing probes, {done} of {total}"));
        }
        Phase::Tracing { sites } => {
            console::settle();
            let sites = counted(sites as u64, "site");
            console::say(Style::Cyan, "tracing", &format!("{sites}; Ctrl-C stops"));
        }
        Phase::Done => console::settle(),
    }
}

/// The start of every closing account.
pub fn sites(sites: u64, skipped: u64) -> String {
    format!("{}, {skipped} skipped", counted(sites, "site"))
}

pub fn close(summary: &Summary) {
    let sites = sites(summary.sites, summary.skipped);
    let why = match summary.stopped {
        Stopped::Planned => return console::status(&sites),
        Stopped::Duration => "the duration is up",
        Stopped::Signal => "interrupted",
        Stopped::Command => "the command ended",
        Stopped::Process => "the process ended",
        Stopped::Recipe => "the recipe is done",
        Stopped::OutputClosed => "the output was closed",
        Stopped::MaxRate => "stopped by the hit-rate budget",
        Stopped::MaxRunTime => "stopped by the run-time budget",
        Stopped::Refused => "refused",
        Stopped::Failed => "failed",
        Stopped::Truncated => "the recording is cut short here",
    };
    let Summary { missed, lost, .. } = summary;
    let hits = counted(summary.hits, "hit");
    let mut text = format!("{sites}, {hits}, {missed} missed, {lost} lost");
    if summary.unfinished > 0 {
        text += &format!(", {} unfinished", summary.unfinished);
    }
    text += &format!("; {why}");
    for (function, hits) in &summary.hottest {
        text += &format!("\nhot: {} ({})", escaped(function), counted(*hits, "hit"));
    }
    console::status(&text);
}
