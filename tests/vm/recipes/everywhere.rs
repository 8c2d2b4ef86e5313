//! Every bundled recipe, on whichever kernel runs, with and without its debug package.

use std::fs::{self, File};
use std::net::{TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::ptr;

use probebox_tests::{Kernel, command, probebox, vm, wait_until, workload, write};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use serde_json::json;

use super::{cells, number, record};

const GETSID: &str = "__x64_sys_getsid";

/// Makes two tests of a function that takes the name for its recording.
macro_rules! with_dwarf_and_with_btf_alone {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn with_dwarf() {
                super::$test(concat!(stringify!($test), "-dwarf"));
            }

            #[test]
            fn with_btf_alone() {
                probebox_tests::vm::hide_debug_package();
                super::$test(concat!(stringify!($test), "-btf"));
            }
        }
    )*};
}

with_dwarf_and_with_btf_alone!(
    count_keeps_entries_and_returns_apart,
    trace_reads_parameters_fields_and_user_memory,
    latency_times_each_sleep_and_lists_those_that_go_on,
    errors_names_the_errno_and_the_caller,
    stacks_start_at_the_probed_function,
    calls_nests_a_callee_in_its_caller,
    opens_gives_each_path_with_its_descriptor_or_error,
    drops_counts_datagrams_to_a_closed_port,
    conntrack_follows_connections_and_sees_a_clash
);

fn count_keeps_entries_and_returns_apart(name: &str) {
    let exit = format!("{GETSID}%return");
    let run = record(name, &["--json", "count", GETSID, &exit]);
    workload("getsids 40");
    let run = run.stop();
    assert_eq!(
        run.counts(),
        [(GETSID.into(), 40), (exit, 40)].into(),
        "{run}"
    );
}

fn trace_reads_parameters_fields_and_user_memory(name: &str) {
    write("/tmp/known-file", "twenty bytes of text");
    let read = "vfs_read count name=file->f_path.dentry->d_name.name:string gone?";
    let connect = "__x64_sys_connect count=addrlen name=uservaddr->sa_family";
    let filter = "$comm == workload && count == 17 || $function ~ '*connect' && count == 16";
    let run = record(
        name,
        &["--json", "trace", "--filter", filter, read, connect],
    );
    workload("reads 2 17 /tmp/known-file");
    TcpStream::connect("127.0.0.1:9").unwrap_err();
    let run = run.stop();
    let read = json!({ "count": 17, "name": "known-file", "gone": null });
    let connect = json!({ "count": 16, "name": libc::AF_INET });
    let values = run
        .json("event")
        .into_iter()
        .map(|mut event| event["values"].take());
    assert_eq!(
        Vec::from_iter(values),
        [read.clone(), read, connect],
        "{run}"
    );
}

fn latency_times_each_sleep_and_lists_those_that_go_on(name: &str) {
    let filter = [
        "--filter",
        "$comm == workload || $comm == sleep",
        "__x64_sys_clock_nanosleep",
    ];
    let run = record(name, &[&["--json", "latency"], &filter[..]].concat());
    let hung = [(); 2].map(|()| {
        let sleeper = command("sleep", ["1000"]).spawn();
        wait_until("it sleeps", || sleeper.is_asleep());
        sleeper
    });
    workload("sleepers 3 50");
    let run = run.stop();
    let row = &run.rows("latency")[0];
    assert_eq!(row["calls"], 3, "{run}");
    assert!(number(&row["min"]) >= 49_000_000, "{run}");

    let oldest_first = hung.each_ref().map(|it| format!("{} sleep", it.pid()));
    assert_eq!(
        cells(&run, "unfinished", &["pid", "comm"]),
        oldest_first,
        "{run}"
    );
    let running = number(&run.rows("unfinished")[1]["running"]);
    assert!(running > number(&row["max"]), "{run}");
}

fn errors_names_the_errno_and_the_caller(name: &str) {
    let run = record(name, &["--json", "errors", "--frames", "1", GETSID]);
    for _ in 0..7 {
        // SAFETY: it takes no pointer. No process has so high an id.
        unsafe { libc::getsid(i32::MAX) };
    }
    workload("getsids 5");
    let run = run.stop();
    let rows = cells(&run, "errors", &["function", "error", "count", "callers"]);
    assert_eq!(rows, [format!("{GETSID} ESRCH 7 do_syscall_64")], "{run}");
}

fn stacks_start_at_the_probed_function(name: &str) {
    let run = record(name, &["--json", "stacks", "--format", "table", GETSID]);
    workload("getsids 9");
    let run = run.stop();
    let expected = format!("9 entry_SYSCALL_64_after_hwframe;do_syscall_64;{GETSID}");
    assert_eq!(
        cells(&run, "stacks", &["count", "stack"]),
        [expected],
        "{run}"
    );
}

fn calls_nests_a_callee_in_its_caller(name: &str) {
    let places = ["--depth", "0", "--also", "find_task_by_vpid", GETSID];
    let run = record(name, &[&["--json", "calls"], &places[..]].concat());
    for _ in 0..6 {
        // SAFETY: it takes no pointer.
        unsafe { libc::getsid(1) };
    }
    let run = run.stop();
    let expected = [format!("6 {GETSID}"), "6   find_task_by_vpid".into()];
    assert_eq!(
        cells(&run, "tree", &["calls", "function"]),
        expected,
        "{run}"
    );
}

#[test]
fn a_system_calls_tracepoint_shows_no_user_memory_without_the_grant() {
    vm::hide_debug_package();
    let names = |place| {
        let site = &probebox(["vars", "--json", place]).succeeds().json("site")[0];
        let variables = site["variables"].as_array().unwrap().iter();
        Vec::from_iter(variables.map(|it| it["name"].as_str().unwrap().to_owned()))
    };
    assert_eq!(names("__x64_sys_write"), ["regs", "fd", "buf", "count"]);

    const WRITE: &str = "tracepoint:syscalls:sys_enter_write";
    write("/tmp/denies.toml", "format = 1\ndeny = ['user-memory']");
    let trace = |value: &str| {
        probebox([
            "run",
            "--policy",
            "/tmp/denies.toml",
            "-c",
            "printf SECRET >/dev/null",
        ])
        .args(["trace", &format!("{WRITE} {value}")])
    };
    let run = trace("$params").succeeds();
    assert!(
        run.stdout.contains("count=6") && !run.stdout.contains("SECRET"),
        "{run}"
    );
    trace("buf:string").fails(3, &["user-memory"]);
    // Newer kernels copy what the pointer leads to.
    for copy in names(WRITE).iter().filter(|name| name.ends_with("_val")) {
        for value in [copy, &format!("{copy}:ustring"), "$vars"] {
            trace(value).fails(3, &["user-memory"]);
        }
    }
}

#[test]
fn a_recording_of_opens_lacks_the_paths_that_were_filtered_out() {
    vm::hide_debug_package();
    // The shell joins the names, so that the recorded arguments do not hold them.
    let opens = "cat /no/KEPT''NAME /no/HIDDEN''NAME /tmp/HIDDEN''NAME; true";
    write("/tmp/HIDDENNAME", "");
    for (filter, hidden) in [
        (&["--filter", "path ~ '*KEPT*'"][..], "HIDDENNAME"),
        (&["--path", "KEPT"], "HIDDENNAME"),
        (&["--failed"], "/tmp/HIDDENNAME"),
    ] {
        let run = probebox(["run", "--record", "/tmp/opens", "-c", opens, "opens"]);
        run.args(filter).succeeds();
        let recorded = unpacked("/tmp/opens");
        assert!(
            recorded.contains("/no/KEPTNAME") && !recorded.contains(hidden),
            "{filter:?}"
        );
        fs::remove_file("/tmp/opens").unwrap();
    }
    probebox(["run", "-c", opens, "opens", "--path", "*"]).fails(2, &["plain text"]);
}

/// The frames of a recording, decompressed as docs/recordings.md describes.
fn unpacked(path: &str) -> String {
    let (file, mut plain) = (fs::read(path).unwrap(), Vec::new());
    let mut rest = &file[16..];
    while let Some((header, after)) = rest.split_first_chunk::<12>() {
        let [packed, size] = [0, 1].map(|at| u32::from_le_bytes(header.as_chunks().0[at]) as usize);
        plain.extend(lz4_flex::block::decompress(&after[..packed], size).unwrap());
        rest = &after[packed..];
    }
    String::from_utf8_lossy(&plain).into_owned()
}

fn opens_gives_each_path_with_its_descriptor_or_error(name: &str) {
    let folder = tempfile::Builder::new()
        .prefix("watched")
        .tempdir()
        .unwrap();
    let path = |file: &str| format!("{}/{file}", folder.path().display());
    write("/tmp/holds-a-path", path("untouched") + "\0");
    let holder = File::open("/tmp/holds-a-path").unwrap();

    let run = record(name, &["--json", "opens", "--path", &path("")]);
    let created = File::create(path("new")).unwrap();
    fs::read(path("missing")).unwrap_err();
    // No probe can read this path at the call's entry, since its page is not mapped yet.
    // SAFETY: the mapping is new, and holds a string that ends in NUL.
    unsafe {
        let page = mmap(
            ptr::null_mut(),
            4096,
            ProtFlags::READ,
            MapFlags::PRIVATE,
            &holder,
            0,
        );
        libc::open(page.unwrap().cast(), libc::O_RDWR);
    }
    let run = run.stop();

    let expected = [
        format!("{} null w,creat,trunc {}", created.as_raw_fd(), path("new")),
        format!("null ENOENT r {}", path("missing")),
        format!("null ENOENT rw {}", path("untouched")),
    ];
    assert_eq!(
        cells(&run, "opens", &["fd", "error", "mode", "path"]),
        expected,
        "{run}"
    );
    assert_eq!(run.rows("opens")[0]["pid"], std::process::id());
}

fn drops_counts_datagrams_to_a_closed_port(name: &str) {
    let (filter, reason, notes) = match Kernel::running().is("5.10") {
        true => ("place ~ '*udp*'", "null", &["gives no reasons"][..]),
        false => ("reason ~ '*NO_SOCKET'", "NO_SOCKET", &[][..]),
    };
    let run = record(name, &["--json", "drops", "--filter", filter]);
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    for _ in 0..25 {
        socket.send_to(b"x", "127.0.0.1:9").unwrap();
    }
    // Loopback keeps its order, so all of those have been dropped once this arrives.
    socket.send_to(b"x", socket.local_addr().unwrap()).unwrap();
    socket.recv(&mut [0]).unwrap();
    let run = run.stop().said(notes);

    let rows = cells(&run, "drops", &["reason", "protocol", "count", "place"]);
    assert!(
        rows.len() == 1
            && rows[0].starts_with(&format!("{reason} IPv4 25 "))
            && rows[0].contains("udp"),
        "{run}"
    );
}

/// Two datagrams from one socket are put in different zones, but expect the same reply. So the
/// second finds no entry, and clashes with the first when it is confirmed. Kernels differ in
/// whether they then drop it, which the sender can tell.
const CLASH: &str = r#"
    busybox ip link set lo up
    echo 40000 40000 >/proc/sys/net/ipv4/ip_local_port_range
    nft 'table ip6 clash {
        chain zones { type filter hook output priority raw;
            udp length 9 ct original zone set 1; udp length 10 ct original zone set 2; }
        chain sink { type filter hook input priority 0; ct state new drop; }; }'
    exec 3<>/dev/udp/::1/7070
    printf a >&3
    if printf bb >&3; then echo -n clash; else echo -n clash-drop; fi
"#;

fn conntrack_follows_connections_and_sees_a_clash(name: &str) {
    vm::modprobe("nf_conntrack");
    let mut run = record(name, &["--json", "conntrack", "--port", "7070"]);
    workload("connections 3");
    let sender = command("unshare", ["--net", "bash", "-ec", CLASH]).succeeds();
    // The kernel destroys the entries some time after their namespaces have ended.
    run.running.wait_for("all are destroyed", |run| {
        run.stdout().matches(r#""destroy""#).count() >= 4
    });
    let run = run.stop();

    let rows = cells(
        &run,
        "connections",
        &[
            "event",
            "protocol",
            "source",
            "sport",
            "destination",
            "dport",
        ],
    );
    let of = |event: &str| {
        let mut tuples: Vec<_> = rows
            .iter()
            .filter_map(|row| row.strip_prefix(event))
            .collect();
        tuples.sort_unstable();
        tuples
    };
    let destroyed = of("destroy ");
    assert_eq!(destroyed.len(), 4, "{run}");
    let is_tcp =
        |tuple: &&str| tuple.starts_with("tcp 127.0.0.1 ") && tuple.ends_with(" 127.0.0.1 7070");
    assert!(destroyed[..3].iter().all(is_tcp), "{run}");
    assert_eq!(destroyed[3], "udp ::1 40000 ::1 7070", "{run}");
    if name.ends_with("-btf") && !fs::exists("/sys/kernel/btf/nf_conntrack").unwrap() {
        assert_eq!(rows.len(), 4, "{run}");
        run.said(&["no BTF for its modules"]);
        return;
    }
    assert_eq!(of("confirm "), destroyed, "{run}");
    assert_eq!(
        of(&format!("{} ", sender.stdout)),
        ["udp ::1 7070 ::1 40000"],
        "{run}"
    );
}
