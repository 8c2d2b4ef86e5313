//! Tests that need a real kernel. `tests/run` boots one and runs them there, each in its own process.

mod conformance;
mod doctor;
mod end_to_end;
mod events;
mod harness;
mod hostile;
mod install;
mod languages;
mod manual;
mod merge;
mod places;
mod policy;
mod programs;
mod recipes;
mod recording;
mod rendering;
mod running;
mod session;
mod values;

/// Runs before `main`, so that no test, whatever it does, can start on a developer's own kernel.
#[used]
#[unsafe(link_section = ".init_array")]
static REFUSE_ELSEWHERE: extern "C" fn() = {
    extern "C" fn refuse_elsewhere() {
        if !probebox_tests::vm::inside() {
            eprintln!("error: these tests arm probes, so they run only in a VM; use tests/run");
            std::process::exit(1);
        }
    }
    refuse_elsewhere
};
