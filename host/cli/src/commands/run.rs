//! `run`, `plan` and `replay`.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use probebox_engine::{Job, Probing, Recording, Tracing};
use probebox_policy::{BudgetFlags, Grants, Policy, Recipe};
use probebox_probe::Scope;
use probebox_process::{ProgramContext, Programs};
use probebox_tracefs::{Mechanism, PlanOptions, Tracefs, TracefsBackend};

use crate::operator::command::StoppedChild;
use crate::operator::signals::Signals;
use crate::operator::sudo::invoking_ids;
use crate::render::console;
use crate::render::{Form, RunPrinter};
use crate::{args, parameters, recipes, target};

pub fn run(args: &args::RunArgs) -> Result<()> {
    let (policy, job, mut grants) = prepare(args)?;
    grants.admit_under_ceiling()?;
    // Nobody is asked for grants that the run could not use anyway.
    let tracefs = Tracefs::open();
    if tracefs.is_ok() {
        ask(&job.recipe, &mut grants)?;
    }
    grants.admit()?;
    let tracefs = tracefs?;
    let probing = Probing {
        target: &target::live(&args.files, &tracefs, &policy)?,
        programs: &programs(args, None)?,
        grants: &grants,
    };
    let tracing = Tracing {
        scope: match (args.pid, &args.cgroup) {
            (Some(pid), _) => Some(Scope::Process(pid)),
            (_, Some(path)) => Some(Scope::Cgroup(path.clone())),
            _ => (!traces_command(args)).then_some(Scope::Everything),
        },
        operator: invoking_ids()?,
        duration: args.duration,
        record: args.record.clone(),
    };
    let (form, strict) = (form(&args.format), args.strict.strict);
    let mut printer = RunPrinter::for_run(form, strict, args.command.is_some());
    // Forked before the run begins, so that it holds none of its descriptors, its lock or its signal handlers.
    let fork = |line| StoppedChild::fork(line, args.format.json).map(|it| Box::new(it) as _);
    let command = args.command.as_deref().map(fork).transpose()?;
    let backend = backend(args, Some(tracefs));
    let signals = Box::<Signals>::default();
    let outcome = probebox_engine::run(
        &job,
        &probing,
        &backend,
        &tracing,
        command,
        signals,
        &mut printer,
    );
    printer.judge(outcome)
}

pub fn plan(plan: &args::PlanArgs) -> Result<()> {
    let (args, root) = (&plan.run, plan.root.root.as_deref());
    let (_, job, mut grants) = prepare(args)?;
    grants.assume_manifest();
    grants.admit()?;
    let (target, tracefs) = target::for_reading(&args.files, root)?;
    let probing = Probing {
        target: &target,
        programs: &programs(args, root)?,
        grants: &grants,
    };
    let form = if plan.definitions {
        Form::Definitions
    } else {
        form(&args.format)
    };
    let mut printer = RunPrinter::for_plan(form, args.strict.strict, &grants);
    let (backend, with_sources) = (backend(args, tracefs), form == Form::Json);
    let outcome = probebox_engine::plan(&job, &probing, &backend, with_sources, &mut printer);
    printer.judge(outcome)
}

pub fn replay(args: &args::ReplayArgs) -> Result<()> {
    let policy = Policy::load(args.policy.policy.as_deref())?;
    let recording = Recording::open(&args.file)?;
    let recipe = match &args.recipe {
        Some(name) => recipes::open(name, &policy)?,
        None => Recipe::from_bytes(recording.recipe_bytes())
            .with_context(|| format!("the recipe in {}", args.file.display()))?,
    };
    let name = &recipe.manifest.name;
    // Not a usage error, nor help to show: the operator did not type these.
    let parameters =
        parameters::parse(&recipe.manifest, name, recording.args()).map_err(|error| {
            let why = console::first_line(&error);
            anyhow!("the recorded arguments do not suit `{name}`: {why}")
        })?;
    let job = Job {
        args: recording.args().to_vec(),
        parameters,
        budgets: policy.budgets(BudgetFlags {
            max_memory: args.max_memory.max_memory,
            ..BudgetFlags::default()
        })?,
        cache_dir: target::cache_dir(&args.cache),
        recipe,
    };
    let mut printer = RunPrinter::for_replay(form(&args.format), args.strict.strict);
    let outcome = probebox_engine::replay(&job, recording, &mut printer);
    printer.judge(outcome)
}

fn prepare(args: &args::RunArgs) -> Result<(Policy, Job, Grants)> {
    let (name, recipe_args) = args.recipe.split_first().context("no recipe was given")?;
    let policy = Policy::load(args.allow.file.policy.as_deref())?;
    let recipe = recipes::open(name, &policy)?;
    let parameters = parameters::parse(&recipe.manifest, name, recipe_args)?;
    let grants = policy.grants(&recipe, &args.allow.allow)?;
    let job = Job {
        args: recipe_args.to_vec(),
        parameters,
        budgets: policy.budgets(BudgetFlags {
            max_sites: args.max_sites.max_sites,
            max_rate: args.max_rate,
            max_memory: args.max_memory.max_memory,
            open_ended: !recipe.bundled && args.duration.is_none(),
        })?,
        cache_dir: target::cache_dir(&args.files.cache),
        recipe,
    };
    Ok((policy, job, grants))
}

/// Offers the grants that a recipe from a file lacks to someone at a terminal.
fn ask(recipe: &Recipe, grants: &mut Grants) -> Result<()> {
    let missing = grants.missing();
    if missing.is_empty() || !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Ok(());
    }
    let (manifest, digest) = (&recipe.manifest, recipe.digest);
    let mut text = format!("{} {} asks to:", manifest.name, manifest.version);
    for capability in &missing {
        text += &format!("\n- {}", capability.in_words());
    }
    console::status(&format!("{text}\n{digest}"));
    if console::confirm("Allow this, for this run?").context("cannot read the answer")? {
        grants.allow(missing);
    }
    Ok(())
}

fn programs(args: &args::RunArgs, root: Option<&Path>) -> Result<Programs> {
    Ok(Programs::new(ProgramContext {
        command: args.command.clone(),
        traces_command: traces_command(args),
        ..target::program_context(&args.files, root, args.pid)?
    }))
}

/// Whether the run's scope is the command and its children.
fn traces_command(args: &args::RunArgs) -> bool {
    args.command.is_some() && !args.all && args.pid.is_none() && args.cgroup.is_none()
}

fn form(format: &args::FormatArgs) -> Form {
    if format.json { Form::Json } else { Form::Text }
}

/// The one place that picks a back end.
fn backend(args: &args::RunArgs, tracefs: Option<Tracefs>) -> TracefsBackend {
    let options = PlanOptions {
        force: match args.mechanism {
            args::MechanismArg::Auto => None,
            args::MechanismArg::Kprobe => Some(Mechanism::Kprobe),
            args::MechanismArg::Fprobe => Some(Mechanism::Fprobe),
            args::MechanismArg::Ftrace => Some(Mechanism::Ftrace),
        },
        for_process: args.pid.is_some() || traces_command(args),
    };
    TracefsBackend {
        tracefs,
        options,
        janitor: "/proc/self/exe".into(),
    }
}
