//! `add`, `list`, `del` and `clean`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use probebox_diagnostic::{failed, usage};
use probebox_engine::Probing;
use probebox_glob::Glob;
use probebox_policy::{BudgetFlags, Policy};
use probebox_probe::Probe;
use probebox_process::Programs;
use probebox_tracefs::Tracefs;
use probebox_tracefs::persistent::{self, GROUP};
use serde_json::json;

use crate::render::escape::escaped;
use crate::render::quantity::counted;
use crate::render::{Form, RunPrinter, account, console, forbid_skips, grid, json};
use crate::{args, target};

pub fn add(args: &args::AddArgs) -> Result<()> {
    let policy = Policy::load(args.policy.policy.as_deref())?;
    let budgets = policy.budgets(BudgetFlags {
        max_sites: args.max_sites.max_sites,
        ..BudgetFlags::default()
    })?;
    let tracefs = Tracefs::open()?;
    let grants = policy.operator_grants();
    console::waiting_for("finding sites");
    let probing = Probing {
        target: &target::live(&args.files, &tracefs, &policy)?,
        programs: &Programs::new(target::program_context(
            &args.files,
            None,
            args.process.pid,
        )?),
        grants: &grants,
    };
    let mut printer = RunPrinter::for_plan(Form::Text, args.strict.strict, &grants);
    let definition = args.definition.join(" ");
    let defined = probebox_engine::define(
        &probing,
        &definition,
        args.inlines,
        budgets.max_sites,
        &mut printer,
    )?;
    printer.judge_skips()?;

    let (sites, mut probes): (Vec<_>, Vec<Probe>) = defined.into_iter().unzip();
    if let Some(name) = &args.name {
        for probe in &mut probes {
            probe.name.clone_from(name);
        }
    }
    console::waiting_for("defining probes");
    let mut events = BTreeMap::<String, u64>::new();
    for (site, outcome) in sites.iter().zip(persistent::add(&tracefs, &probes)?) {
        match outcome {
            Ok(event) => *events.entry(event).or_default() += 1,
            Err(why) => account::skipped(site, &why),
        }
    }
    let added = events.values().sum::<u64>();
    ensure!(added > 0, "the kernel took no probe at {definition}");
    if args.strict.strict && added < sites.len() as u64 {
        for event in events.keys() {
            persistent::delete(&tracefs, event)?;
        }
        forbid_skips(sites.len() as u64 - added)?;
    }
    let mut names = events.keys().map(|event| format!("{GROUP}:{event}"));
    console::print(|out| names.try_for_each(|name| out.line(&name)))?;
    let events = counted(events.len() as u64, "event");
    let sites = counted(added, "site");
    console::status(&format!(
        "added {events} at {sites}, for `perf record -e` and others"
    ));
    Ok(())
}

pub fn list(format: &args::FormatArgs) -> Result<()> {
    let sites = persistent::list(&Tracefs::open()?)?;
    let event = |site: &persistent::PersistentSite| format!("{GROUP}:{}", site.event);
    let object =
        |it: &_| json!({ "type": "probe", "event": event(it), "definition": it.definition });
    let row = |it: &_| [escaped(&event(it)), escaped(&it.definition)];
    console::print(|out| match format.json {
        true => json::write_all(out, sites.iter().map(object)),
        false => grid::write(out, ["EVENT", "DEFINITION"], sites.iter().map(row)),
    })
}

pub fn del(pattern: &str) -> Result<()> {
    let name = pattern
        .strip_prefix(&format!("{GROUP}:"))
        .unwrap_or(pattern);
    let glob = Glob::new(name).map_err(|error| usage(error.message))?;
    let tracefs = Tracefs::open()?;
    let sites = persistent::list(&tracefs)?;
    let mut events = BTreeSet::from_iter(sites.into_iter().map(|site| site.event));
    events.retain(|event| glob.matches(event));
    ensure!(
        !events.is_empty(),
        failed(format!("no persistent probe matches `{pattern}`"))
            .help("`probebox list` shows them")
    );
    // One that is in use must not keep the others.
    let delete = |(done, event): (usize, &String)| {
        console::waiting_for(format!("deleting, {done} of {}", events.len()));
        persistent::delete(&tracefs, event)
            .inspect(|()| console::status(&format!("deleted {GROUP}:{event}")))
    };
    let outcomes: Vec<_> = events.iter().enumerate().map(delete).collect();
    outcomes.into_iter().collect()
}

pub fn clean() -> Result<()> {
    console::waiting_for("removing probes");
    let runs = probebox_tracefs::clean(&Tracefs::open()?)?;
    console::status(&match runs.len() {
        0 => "nothing was left behind".to_owned(),
        runs => format!("removed what {} left behind", counted(runs as u64, "run")),
    });
    Ok(())
}
