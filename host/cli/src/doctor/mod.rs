//! What this machine can do. Each finding comes from the code that a run would use.

mod mend;

use std::fs;

use anyhow::{Error, Result};
use probebox_debuginfo::Target;
use probebox_diagnostic::{Diagnostic, Help};
use probebox_engine::Job;
use probebox_policy::{Budgets, Policy, SYSTEM_POLICY};
use probebox_tracefs::{Features, Obstacle, Tracefs};

use crate::render::console::{HELP, first_line};
use crate::render::quantity::counted;
use crate::{recipes, target};
pub use mend::Mend;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Ok,
    /// Runs work, but with less.
    Limited,
    /// No run can work.
    Blocked,
    /// Something else is in the way of finding out.
    Unknown,
}

pub struct Finding {
    pub state: Health,
    pub detail: String,
    pub mend: Option<Mend>,
}

impl Finding {
    fn new(state: Health, detail: impl Into<String>, mend: Option<Mend>) -> Self {
        Self {
            state,
            detail: detail.into(),
            mend,
        }
    }

    fn ok(detail: impl Into<String>) -> Self {
        Self::new(Health::Ok, detail, None)
    }

    fn limited(detail: impl Into<String>, mend: Mend) -> Self {
        Self::new(Health::Limited, detail, Some(mend))
    }

    fn unknown(detail: &str) -> Self {
        Self::new(Health::Unknown, detail, None)
    }

    fn failed(state: Health, error: &Error) -> Self {
        let helps = error
            .downcast_ref()
            .map_or(&[][..], |it: &Diagnostic| &it.help);
        let mend = helps.iter().find_map(|help| match help {
            Help::Command(command) => Some(Mend::anywhere(command)),
            Help::Advice(_) => None,
        });
        let text = format!("{error:#}");
        let separator = format!("\n{HELP}");
        // Advice goes with the cause, and a command goes below the table.
        let parts = text
            .split(&separator)
            .take(if mend.is_some() { 1 } else { usize::MAX });
        Self::new(state, Vec::from_iter(parts).join("; "), mend)
    }
}

/// Every check's name and finding. Nothing is armed, mounted or cached.
pub fn examine() -> Vec<(&'static str, Finding)> {
    let opened = Tracefs::open();
    let obstacle = opened.as_ref().err().and_then(Error::downcast_ref);
    let tracefs = opened.as_ref().ok();
    let policy = Policy::load(None);
    let kernel = target::for_diagnosis(tracefs, policy.as_ref().ok());
    let of_kernel = |check: fn(&Target) -> Result<Finding>| match &kernel {
        Ok(kernel) => {
            check(kernel).unwrap_or_else(|error| Finding::failed(Health::Limited, &error))
        }
        Err(error) => Finding::failed(Health::Blocked, error),
    };
    let out_of_reach = || Finding::unknown("tracefs is out of reach");

    let mut findings = vec![
        ("privileges", privileges(tracefs.is_some())),
        ("lockdown", lockdown(obstacle, tracefs.is_some())),
        ("tracefs", mount(&opened)),
        ("kprobes", tracefs.map_or_else(out_of_reach, |_| kprobes())),
    ];
    for feature in FEATURES {
        let finding = match tracefs.map(Tracefs::features).map(feature.is_there) {
            Some(true) => Finding::ok(feature.gives),
            Some(false) => {
                Finding::limited(format!("missing: no {}", feature.gives), (feature.mend)())
            }
            None => out_of_reach(),
        };
        findings.push((feature.name, finding));
    }
    findings.extend([
        ("pid-namespace", pid_namespace()),
        ("symbols", symbols()),
        ("btf", of_kernel(btf)),
        ("debug-info", of_kernel(debug_info)),
        ("confinement", confinement()),
        ("policy", system_policy(&policy)),
        ("leftovers", tracefs.map_or_else(out_of_reach, leftovers)),
    ]);
    findings
}

fn privileges(can_trace: bool) -> Finding {
    if rustix::process::geteuid().is_root() {
        Finding::ok("root")
    } else if can_trace {
        Finding::ok("not root, but allowed to write to tracefs")
    } else {
        let detail = "not root: only plan, funcs, vars, lines, replay and merge work";
        Finding::new(Health::Blocked, detail, Some(Mend::sudo()))
    }
}

fn lockdown(obstacle: Option<&Obstacle>, can_trace: bool) -> Finding {
    // The file lists the modes, with the present one in brackets.
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    match modes.split(['[', ']']).nth(1) {
        mode if mode == Some("confidentiality")
            || matches!(obstacle, Some(Obstacle::LockedDown)) =>
        {
            let detail = "confidentiality, which forbids tracing";
            Finding::new(Health::Blocked, detail, Some(Mend::lockdown()))
        }
        Some(mode) => Finding::ok(mode),
        None if can_trace => Finding::ok("none that forbids tracing"),
        None => Finding::unknown("neither securityfs nor tracefs tells"),
    }
}

fn mount(opened: &Result<Tracefs>) -> Finding {
    let error = match opened {
        Ok(tracefs) => return Finding::ok(tracefs.path().display().to_string()),
        Err(error) => error,
    };
    let mend = match error.downcast_ref() {
        None => return Finding::failed(Health::Blocked, error),
        Some(Obstacle::NotRoot) => return Finding::unknown("only root can open it"),
        Some(Obstacle::LockedDown) => return Finding::unknown("lockdown closes it"),
        Some(Obstacle::NotMounted) => {
            Mend::anywhere("sudo mount -t tracefs tracefs /sys/kernel/tracing")
        }
        Some(Obstacle::ReadOnly(mount)) => Mend::remount(mount),
        Some(Obstacle::NoKprobes(_)) => Mend::stock_kernel(),
        Some(Obstacle::OldKernel) => Mend::newer_kernel(),
    };
    Finding::new(Health::Blocked, first_line(error), Some(mend))
}

struct FeatureCheck {
    name: &'static str,
    is_there: fn(&Features) -> bool,
    gives: &'static str,
    mend: fn() -> Mend,
}

const FEATURES: [FeatureCheck; 5] = [
    FeatureCheck {
        name: "uprobes",
        is_there: |features| features.uprobes,
        gives: "probes in user programs",
        mend: Mend::stock_kernel,
    },
    FeatureCheck {
        name: "function-tracer",
        is_there: |features| features.function_tracer,
        gives: "quick arming of many functions",
        mend: Mend::stock_kernel,
    },
    FeatureCheck {
        name: "fprobes",
        is_there: |features| features.fprobes,
        gives: "quick arming of many functions with values",
        mend: Mend::newer_kernel,
    },
    FeatureCheck {
        name: "event-probes",
        is_there: |features| features.event_probes,
        gives: "reads through a tracepoint's pointers",
        mend: Mend::newer_kernel,
    },
    FeatureCheck {
        name: "hist-triggers",
        is_there: |features| features.hist_triggers,
        gives: "counting in the kernel",
        mend: Mend::stock_kernel,
    },
];

/// Tracefs does not open without them.
fn kprobes() -> Finding {
    match probebox_tracefs::switched_off() {
        None => Finding::ok("probes in the kernel"),
        Some(switch) => Finding::limited(
            "switched off: only tracepoints and programs can be probed",
            Mend::anywhere(&format!("echo 1 | sudo tee {switch}")),
        ),
    }
}

fn pid_namespace() -> Finding {
    match probebox_system::proc::in_pid_namespace() {
        Ok(false) => Finding::ok("the host's, so every process can be traced"),
        Ok(true) => {
            let detail = "not the host's: only -p, -c and plain counts work, without a program's stacks; \
                          for the rest, share the host's pid namespace";
            Finding::new(Health::Limited, detail, None)
        }
        Err(error) => Finding::failed(Health::Blocked, &error),
    }
}

fn symbols() -> Finding {
    match fs::read_to_string("/proc/sys/kernel/kptr_restrict").as_deref() {
        Ok("2\n") => Finding::limited(
            "kptr_restrict=2 hides addresses from root: no names in stacks",
            Mend::anywhere("sudo sysctl kernel.kptr_restrict=1"),
        ),
        Ok(_) => Finding::ok("root can name the kernel's addresses"),
        Err(_) => Finding::unknown("kptr_restrict cannot be read"),
    }
}

fn btf(kernel: &Target) -> Result<Finding> {
    Ok(match kernel.has_btf()? {
        true => Finding::ok("parameters and fields"),
        false => Finding::limited(
            "missing: no parameters or fields without debug info",
            Mend::stock_kernel(),
        ),
    })
}

fn debug_info(kernel: &Target) -> Result<Finding> {
    Ok(match kernel.debug_file()? {
        Ok(path) => Finding::ok(path.display().to_string()),
        Err(refused) => {
            let refused: String = refused.iter().map(|why| format!("; {why}")).collect();
            Finding::limited(
                format!("missing: no inlined copies, lines or locals{refused}"),
                Mend::debug_package(),
            )
        }
    })
}

fn confinement() -> Finding {
    let start_worker = || {
        let job = Job {
            recipe: recipes::open("trace", &Policy::default())?,
            args: Vec::new(),
            parameters: Vec::new(),
            budgets: Budgets::default(),
            cache_dir: None,
        };
        probebox_engine::spawn_worker(&job)?.confined_user()
    };
    match start_worker() {
        Ok(user) if probebox_sandbox::has_landlock() => Finding::ok(format!(
            "recipes run as uid {user}, under seccomp and Landlock"
        )),
        Ok(user) => Finding::limited(
            format!("recipes run as uid {user}, under seccomp but without Landlock"),
            Mend::newer_kernel(),
        ),
        Err(error) => Finding::failed(Health::Blocked, &error),
    }
}

fn system_policy(policy: &Result<Policy>) -> Finding {
    match policy {
        Ok(policy) if policy.has_system_policy() => Finding::ok(SYSTEM_POLICY),
        Ok(_) => Finding::ok(format!("no {SYSTEM_POLICY}, so no ceiling on grants")),
        Err(error) => {
            let mut finding = Finding::failed(Health::Blocked, error);
            let edit = || Mend::anywhere(&format!("sudoedit {SYSTEM_POLICY}"));
            finding.mend.get_or_insert_with(edit);
            finding
        }
    }
}

fn leftovers(tracefs: &Tracefs) -> Finding {
    match probebox_tracefs::leftovers(tracefs) {
        Ok(0) => Finding::ok("none"),
        Ok(runs) => Finding::limited(
            format!("the probes of {}", counted(runs as u64, "killed run")),
            Mend::anywhere("sudo probebox clean"),
        ),
        Err(error) => Finding::failed(Health::Unknown, &error),
    }
}
