//! Recipes that try to learn addresses, or bytes that they were not granted.

use std::fs::File;
use std::os::fd::AsRawFd;

use probebox_tests::guest::Guest;
use probebox_tests::guest::steps::*;
use probebox_tests::{Output, probebox, sh, tracefs, vm, workload};
use serde_json::{Value, json};

use super::{GETSID, ITEM, PATIENT, Trial, cells};

const GRANTS: &str =
    "--allow probe=* --allow values --allow memory=* --allow strings --allow stacks";

/// Where the test module's variable of that name is.
fn address(variable: &str) -> u64 {
    let line = sh(&format!(
        r"grep -P ' {variable}\t\[pbtest\]' /proc/kallsyms"
    ));
    u64::from_str_radix(&line[..16], 16).unwrap()
}

/// Whether an address, or its lower half, shows in any of the ways in which numbers are written.
fn shows(output: &Output, address: u64) -> bool {
    let low = address as u32;
    let spellings = [
        format!("{low:x}"),
        format!("{low}"),
        format!("{}", low.cast_signed()),
        format!("{address}"),
        format!("{}", address.cast_signed()),
        format!("{}", address.swap_bytes()),
        format!("{:x}", low.swap_bytes()),
        format!("{}", low.swap_bytes()),
        std::net::Ipv4Addr::from(low.to_le_bytes()).to_string(),
    ];
    spellings
        .iter()
        .any(|spelling| output.stdout.contains(spelling) || output.stderr.contains(spelling))
}

#[test]
fn no_view_of_a_pointer_shows_its_address() {
    vm::load_test_module();
    let views = [
        "a=item",
        "b=item:u64",
        "c=item:s64",
        "d=item:be",
        "e=item:errno",
        "f=item:symbol",
        "g=&item->id",
        "h=item->next",
        "i=item->next_halves[0]",
        "j=item->next_halves[0]:be",
        "k=item->next_halves[0]:ipv4",
    ];
    let guest = Guest {
        start: trace(ITEM, &[&views[..], &["$callers"]].concat()) + &tally("a", None),
        events: views
            .iter()
            .map(|view| reveal(&view[..1]))
            .collect::<String>()
            + &reveal("$callers"),
        finish: reveal_groups(1),
        ..Guest::default()
    };
    let trial = Trial::new(guest, PATIENT);
    let [masked, plain] = ["", "--allow addresses"].map(|more| {
        let run = trial.armed(&format!("{GRANTS} {more}"));
        vm::call("item", 1);
        run.stop()
    });
    for address in ["first", "second"].map(address) {
        assert!(shows(&plain, address), "{plain}");
        assert!(!shows(&masked, address), "{masked}");
    }
    let values = cells(&masked, "values");
    assert_eq!(values.len(), views.len() + 1, "{masked}");
    assert_eq!(
        cells(&masked, "keys"),
        values[..1],
        "equal addresses have equal tokens"
    );
    assert_ne!(
        values[0], values[7],
        "different addresses have different tokens"
    );
    assert!(!masked.stdout.contains("0xffff"), "{masked}");
}

#[test]
fn an_address_in_an_array_of_bytes_is_masked_whole_and_a_byte_at_a_time() {
    vm::load_test_module();
    let values = |options: &[&str]| {
        let reads = "item->bytes low=item->bytes[3] high=item->bytes[10] other=item->bytes[20]";
        let run = probebox(["run", "--json", "-c", "workload call item 1"])
            .args(options)
            .args([
                "trace",
                "--filter",
                "other == 77",
                &format!("{ITEM} {reads}"),
            ]);
        run.succeeds().json("event")[0]["values"].take()
    };
    let (plain, masked) = (values(&["--allow", "addresses"]), values(&[]));
    let bytes = address("second").to_le_bytes();
    assert_eq!([&plain["low"], &plain["high"]], [bytes[0], bytes[7]]);
    assert!(
        masked["bytes"].as_str().unwrap().starts_with("0x1"),
        "{masked}"
    );
    assert_eq!([&masked["low"], &masked["high"]], [&masked["bytes"]; 2]);
}

#[test]
fn a_pointer_from_a_process_is_not_followed_into_the_kernel() {
    vm::hide_debug_package();
    let banner = sh("grep -w linux_banner /proc/kallsyms");
    let banner = usize::from_str_radix(&banner[..16], 16).unwrap();
    let sink = File::create("/dev/null").unwrap();
    let write = ["--filter", "count == 4321", "vfs_write buf:string"];
    let run = probebox(["run", "--json", "trace"])
        .args(write)
        .spawn()
        .armed();
    for buffer in [banner as *const _, c"its own".as_ptr()] {
        // SAFETY: /dev/null reads nothing, and the kernel refuses an address of its own.
        unsafe { libc::write(sink.as_raw_fd(), buffer.cast(), 4321) };
    }
    let run = run.stop();
    let texts = run
        .json("event")
        .into_iter()
        .map(|mut event| event["values"]["buf"].take());
    assert_eq!(
        Vec::from_iter(texts),
        [Value::Null, json!("its own")],
        "{run}"
    );
}

#[test]
fn a_filter_tells_nothing_of_an_address_in_an_integer() {
    let count = |condition: &str| {
        request("tracepoint:kmem:kmalloc") + &filter(condition) + &tally("$probe", None)
    };
    let guest = Guest {
        start: [
            "call_site >= 0x8000000000000000",
            "!(call_site < 4096)",
            "call_site & 0xff0",
            "call_site != 0",
        ]
        .map(count)
        .concat(),
        finish: (0..4).map(reveal_groups).collect(),
        ..Guest::default()
    };
    let trial = Trial::new(guest, PATIENT);
    let run = trial.armed(GRANTS);
    workload("getsids 1");
    let output = run.stop();
    assert_eq!(cells(&output, "keys"), [3], "{output}");
}

#[test]
fn a_failed_read_gives_null_to_the_recipe_its_filters_and_its_tallies() {
    vm::load_test_module();
    let count = |condition: &str| request(ITEM) + &filter(condition) + &tally("$probe", None);
    let guest = Guest {
        start: trace(ITEM, &["id=item->next->id", "name=item->next->name:string"])
            + &count("item->id == 1")
            + &count("item->id != 1 || !(item->next->id == 2) || item->name:string != 'first'"),
        events: ["id", "name"].map(reveal).concat(),
        finish: reveal_groups(1) + &reveal_groups(2),
        ..Guest::default()
    };
    let trial = Trial::new(guest, PATIENT);
    let run = trial.armed(GRANTS);
    // The kernel builds a filtered event in a scratch page, where the last one's bytes still are.
    for action in ["item", "null", "item", "bad"] {
        vm::call(action, 20);
    }
    let output = run.stop();
    let seen = |table, value: Value| {
        cells(&output, table)
            .iter()
            .filter(|cell| **cell == value)
            .count()
    };
    let values = [json!(2), json!("second"), Value::Null].map(|value| seen("values", value));
    assert_eq!(values, [40, 40, 80], "{output}");
    assert_eq!(
        [json!("2"), json!("second"), json!("")].map(|text| seen("texts", text)),
        values
    );
    assert_eq!(seen("numbers", json!("0x0")), 120, "{output}");
    assert_eq!(cells(&output, "counts"), [40], "{output}");
}

#[test]
fn text_in_a_filter_is_no_command_to_the_kernel() {
    let texts = [
        "x # p:forged/probe vfs_write",
        "x\" || common_pid == 0 && comm == \"",
        "x\\",
    ];
    let filters = texts
        .map(|text| filter(&format!("$comm != '{text}'")))
        .concat();
    let guest = Guest {
        finish: reveal_groups(0),
        ..Guest::starting(request(GETSID) + &filters + &tally("$comm", None))
    };
    let trial = Trial::new(guest, PATIENT);
    let run = trial.armed(&format!("{GRANTS} --mechanism kprobe"));
    assert!(!tracefs::definitions().concat().contains("forged"));
    workload("getsids 7");
    let output = run.stop();
    assert_eq!(cells(&output, "counts"), [7], "{output}");
}
