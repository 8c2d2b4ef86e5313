//! `trace`, which prints every event.

use probebox_tests::{probebox, vm};

use super::record;

#[test]
fn trace_prints_several_definitions_in_order_up_to_its_limit() {
    vm::load_test_module();
    let options = [
        "--json",
        "trace",
        "--stack",
        "--filter",
        "round >= 2",
        "--limit",
        "3",
    ];
    let definitions = [
        "pbtest:pbtest_plain round",
        "pbtest:pbtest_arguments round text:string",
    ];
    let run = record("trace", &[&options[..], &definitions].concat());
    vm::call("plain", 4);
    vm::call("arguments", 10);
    let run = run.wait();

    let events = run.json("event");
    let seen = events.iter().map(|event| {
        let values = &event["values"];
        format!(
            "{} {} {} {}",
            event["function"], values["round"], values["text"], values["$callers"][1]
        )
    });
    let expected = [
        r#""pbtest_plain" 2 null "run_plain""#,
        r#""pbtest_plain" 3 null "run_plain""#,
        r#""pbtest_arguments" 2 "hello" "run_arguments""#,
    ];
    assert_eq!(seen.collect::<Vec<_>>(), expected, "{run}");
    assert_eq!(run.summary()["stopped"], "recipe");
}

fn dd(reads: usize) -> String {
    format!("dd if=/dev/zero of=/dev/null bs=1 count={reads} status=none")
}

#[test]
fn trace_prints_every_one_of_300_000_reads_with_default_settings() {
    let run = probebox(["run", "-c", &dd(300_000), "trace", "vfs_read count"]).succeeds();
    let printed = run.stdout.lines().filter(|line| line.ends_with(" count=1"));
    assert_eq!(printed.count(), 300_000, "{run}");
}

mod slow {
    use std::fs::File;

    use probebox_tests::{command, probebox, read, sh};

    /// The most memory that the supervisor and the worker held, in KiB, while tracing so many reads.
    fn peak_memory(reads: usize) -> u64 {
        let file = tempfile::NamedTempFile::new().unwrap();
        let run = probebox([
            "run",
            "trace",
            "--filter",
            r#"$comm == "dd""#,
            "vfs_read count",
        ]);
        let run = run.stdout(File::create(&file).unwrap()).spawn().armed();
        command("sh", ["-c", &super::dd(reads)]).succeeds();
        let peak = |pid: u32| {
            let status = read(format!("/proc/{pid}/status"));
            let line = status
                .lines()
                .find_map(|line| line.strip_prefix("VmHWM:"))
                .unwrap();
            line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
        };
        let memory = peak(run.pid()) + peak(run.child("__worker"));
        let run = run.stop();
        let printed = sh(&format!("grep -c ' count=1$' {}", file.path().display()));
        assert_eq!(printed.trim(), reads.to_string(), "{run}");
        memory
    }

    #[test]
    fn ten_times_the_events_take_no_more_memory() {
        // The first run may compile and index, which would flatter the second.
        peak_memory(1);
        let (usual, tenfold) = (peak_memory(300_000), peak_memory(3_000_000));
        println!("peak memory: {usual} KiB, and {tenfold} KiB for ten times the events");
        // Keeping even 8 bytes of each further event would exceed this.
        assert!(
            tenfold < usual + 20_000,
            "{usual} KiB grew to {tenfold} KiB"
        );
    }
}
