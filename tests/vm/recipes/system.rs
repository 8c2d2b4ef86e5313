//! `opens`, `drops` and `conntrack`, which know the kernel's own functions and types.

use std::fs::{self, File};
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::ptr;

use probebox_tests::{command, vm, workload, write};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use super::{cells, record};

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
    opens_gives_each_path_with_its_descriptor_or_error,
    drops_counts_datagrams_to_a_closed_port,
    conntrack_follows_connections_and_sees_a_clash
);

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
    let run = record(
        name,
        &["--json", "drops", "--filter", r#"reason ~ "*NO_SOCKET""#],
    );
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    for _ in 0..25 {
        socket.send_to(b"x", "127.0.0.1:9").unwrap();
    }
    // Loopback keeps its order, so all of those have been dropped once this arrives.
    socket.send_to(b"x", socket.local_addr().unwrap()).unwrap();
    socket.recv(&mut [0]).unwrap();
    let run = run.stop();

    let rows = cells(&run, "drops", &["reason", "protocol", "count", "place"]);
    assert!(
        rows.len() == 1 && rows[0].starts_with("NO_SOCKET IPv4 25 __udp4_lib_rcv"),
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
    let confirmed = of("confirm ");
    assert_eq!(confirmed.len(), 4, "{run}");
    let is_tcp =
        |tuple: &&str| tuple.starts_with("tcp 127.0.0.1 ") && tuple.ends_with(" 127.0.0.1 7070");
    assert!(confirmed[..3].iter().all(is_tcp), "{run}");
    assert_eq!(confirmed[3], "udp ::1 40000 ::1 7070", "{run}");
    assert_eq!(of("destroy "), confirmed, "{run}");
    assert_eq!(
        of(&format!("{} ", sender.stdout)),
        ["udp ::1 7070 ::1 40000"],
        "{run}"
    );
}
