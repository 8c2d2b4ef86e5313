//! The kernel's own functions and tracepoints.

use probebox_tests::{Kernel, probebox, sh, vm, write};
use serde_json::json;

use super::{assert_hit, hits, trace};

/// Each is known at a function's entry or return, so BTF is enough.
fn entry_values_are_what_the_workload_passed() {
    write("/tmp/known-file", "twenty bytes of text");
    let run = trace(
        &[],
        "workload reads 2 17 /tmp/known-file; workload opens 1 /no/such/file; workload connections 1",
        &[
            "vfs_read name=file->f_path.dentry->d_name.name:string count *pos $comm",
            "do_sys_openat2 dfd filename:ustring",
            "do_sys_openat2%return $retval error=$retval:errno",
            "tcp_v4_rcv skb->pkt_type skb->ip_summed skb->protocol:be device=skb->dev->name",
            "tcp_connect to=sk->__sk_common.skc_daddr:ipv4 port=sk->__sk_common.skc_dport:be \
             window=((struct tcp_sock *)sk)->snd_cwnd",
            "__x64_sys_openat filename:string",
            "__x64_sys_accept4 flags fourth=regs->r10",
        ],
    );
    let read = json!({ "name": "known-file", "count": 17, "pos": 0, "comm": "workload" });
    assert_eq!(
        hits(&run, "vfs_read", "name")
            .iter()
            .filter(|hit| **hit == read)
            .count(),
        2,
        "{run}"
    );
    assert_hit(
        &run,
        "do_sys_openat2",
        json!({ "dfd": libc::AT_FDCWD, "filename": "/no/such/file" }),
    );
    assert_hit(
        &run,
        "do_sys_openat2",
        json!({ "retval": -2, "error": "ENOENT" }),
    );
    // PACKET_HOST and CHECKSUM_PARTIAL.
    assert_hit(
        &run,
        "tcp_v4_rcv",
        json!({ "pkt_type": 0, "ip_summed": 3, "protocol": 0x800, "device": "lo" }),
    );
    assert_hit(
        &run,
        "tcp_connect",
        json!({ "to": "127.0.0.1", "port": 7070, "window": 10 }),
    );
    assert_hit(
        &run,
        "__x64_sys_openat",
        json!({ "filename": "/no/such/file" }),
    );
    assert_hit(
        &run,
        "__x64_sys_accept4",
        json!({ "flags": libc::SOCK_CLOEXEC, "fourth": libc::SOCK_CLOEXEC }),
    );
}

#[test]
fn entry_values_are_right_with_dwarf() {
    entry_values_are_what_the_workload_passed();
}

#[test]
fn entry_values_are_right_with_btf_alone() {
    vm::hide_debug_package();
    entry_values_are_what_the_workload_passed();
}

#[test]
fn an_inlined_copy_in_the_kernel_has_its_parameters_and_globals_have_their_values() {
    let run = trace(
        &[],
        "workload opens 1 /no/such/file",
        &["do_sys_open filename:ustring init_task.comm release=@init_uts_ns.name.release"],
    );
    let expected = json!({
        "filename": "/no/such/file", "comm": "swapper/0", "release": Kernel::running().release,
    });
    assert_hit(&run, "do_sys_open", expected);
}

#[test]
fn tracepoints_have_typed_fields() {
    vm::hide_debug_package();
    let run = trace(
        &[],
        "/bin/bash -c 'echo >/dev/udp/127.0.0.1/9'; workload opens 1 /no/such/file",
        &[
            "tracepoint:skb:kfree_skb reason protocol location:symbol",
            "tracepoint:sched:sched_process_exec filename",
            "tracepoint:syscalls:sys_enter_openat dfd filename:string",
            "tracepoint:syscalls:sys_exit_openat ret:errno",
        ],
    );
    let drops = hits(&run, "skb:kfree_skb", "reason");
    let drop = drops
        .iter()
        .find(|drop| drop["reason"] == "SKB_DROP_REASON_NO_SOCKET");
    let drop = drop.unwrap_or_else(|| panic!("the datagram was not dropped: {run}"));
    assert_eq!(drop["protocol"], 0x800);
    assert!(drop["location"].as_str().unwrap().contains("udp"), "{drop}");
    assert_hit(
        &run,
        "sched:sched_process_exec",
        json!({ "filename": "/bin/bash" }),
    );
    assert_hit(
        &run,
        "syscalls:sys_enter_openat",
        json!({ "dfd": libc::AT_FDCWD, "filename": "/no/such/file" }),
    );
    assert_hit(&run, "syscalls:sys_exit_openat", json!({ "ret": "ENOENT" }));
}

#[test]
fn the_files_describe_the_same_tracepoint_fields_as_tracefs() {
    let fields = |options: &[&str], place| {
        let sites = probebox([&["vars", "--json"], options, &[place]].concat())
            .succeeds()
            .json("site");
        sites
            .into_iter()
            .map(|site| (site["function"].to_string(), site["variables"].to_string()))
            .collect::<Vec<_>>()
    };
    let live = fields(&[], "tracepoint:[st]c[hp]*:*");
    let listed = sh("cd /sys/kernel/tracing/events; ls -d [st]c[hp]*/*/ | wc -l");
    assert_eq!(live.len(), listed.trim().parse::<usize>().unwrap());
    assert_eq!(live, fields(&["--root", "/"], "tracepoint:[st]c[hp]*:*"));
}
