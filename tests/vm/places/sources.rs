//! The answer does not depend on where the symbols come from.

use std::collections::BTreeSet;

use probebox_tests::listing::{each, funcs};
use probebox_tests::{Kernel, command, probebox, sh, vm, write};

#[test]
fn kallsyms_gives_the_verdicts_that_the_files_give() {
    vm::modprobe("nf_conntrack");
    let verdicts = |options: &[&str]| {
        let found = ["vmlinux:[cnt]*_[sd][hti]*", "nf_conntrack:nf_ct*"]
            .map(|place| funcs(&[options, &[place]].concat()))
            .concat();
        // Only the files say which freed section a function was in, and which assembly code is a function.
        let kept = found
            .into_iter()
            .filter(|site| !["init", "exit"].contains(&site.verdict.as_str()));
        kept.map(|site| (site.symbol, site.verdict))
            .collect::<BTreeSet<_>>()
    };
    let offline = verdicts(&["--root", "/"]);
    assert!(
        ["site", "notrace", "blacklisted"]
            .iter()
            .all(|wanted| offline.iter().any(|(_, verdict)| verdict == wanted))
    );

    vm::hide_debug_package();
    vm::hide(&format!("/lib/modules/{}", Kernel::running().release));
    assert_eq!(
        offline.difference(&verdicts(&[])).collect::<Vec<_>>(),
        [] as [&(String, String); 0]
    );
    assert_eq!(
        each(&funcs(&["load_elf_phdrs"]), |site| &site.verdict),
        "site site"
    );
    probebox(["funcs", "do_sys_open"])
        .succeeds()
        .said(&["inlined copies cannot be seen"]);

    write("/proc/sys/kernel/kptr_restrict", "2");
    assert_eq!(
        each(&funcs(&["load_elf_phdrs"]), |site| &site.verdict),
        "ambiguous ambiguous"
    );
    assert_eq!(
        each(&funcs(&["*_sys_getpid"]), |site| &site.verdict),
        "site"
    );
}

#[test]
fn a_file_that_is_not_the_loaded_module_is_refused() {
    vm::load_test_module();
    sh(&format!(
        "objcopy -R .note.gnu.build-id {} /tmp/pbtest.ko",
        Kernel::running().test_module("pbtest")
    ));
    probebox(["run", "count", "/tmp/pbtest.ko:pbtest_plain"])
        .fails(1, &["/tmp/pbtest.ko", "another build"]);
}

#[test]
fn debuginfod_is_asked_only_on_request() {
    let served = tempfile::tempdir().unwrap();
    let folder = probebox_tests::text(served.path());
    sh(&format!(
        "cp {} {folder}/served.debug",
        Kernel::running().debug_module("nf_defrag_ipv4")
    ));
    let place = "nf_defrag_ipv4:nf_defrag_ipv4_enable";
    let expected = funcs(&[place]);
    vm::hide_debug_package();

    let mut server = command("debuginfod", ["-d", ":memory:", "-p", "8002", "-F", folder])
        .env("DEBUGINFOD_URLS", "")
        .spawn();
    let ask = |options: &[&str]| {
        let client = probebox([&["funcs", "--json", place], options].concat())
            .env("DEBUGINFOD_URLS", "http://127.0.0.1:8002");
        // The client remembers a miss, so each try starts afresh.
        let cache = tempfile::tempdir().unwrap();
        client
            .env("DEBUGINFOD_CACHE_PATH", cache.path())
            .succeeds()
            .json("site")[0]["line"]
            .as_u64()
    };
    server.wait_for("the server has the file", |_| {
        ask(&["--debuginfod"]) == expected[0].source.as_ref().map(|(_, line)| *line)
    });
    assert_eq!(ask(&[]), None);
}
