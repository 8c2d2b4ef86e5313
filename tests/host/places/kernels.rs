//! Debian's kernels, with readelf as the judge.

use std::collections::BTreeSet;

use probebox_tests::Kernel;
use probebox_tests::listing::{Listed, anchor, each, funcs};
use probebox_tests::symbols::readelf;

#[track_caller]
fn find(kernel: &Kernel, place: &str) -> Vec<Listed> {
    funcs(&["--root", &kernel.root, place])
}

/// Checks that a module's wildcard accounts for exactly its symbols, and returns their sections.
#[track_caller]
fn accounts_for(found: &[Listed], file: &str, prefix: &str) -> BTreeSet<String> {
    let symbols = readelf(file)
        .into_iter()
        .filter(|symbol| symbol.name.starts_with(prefix));
    let expected: BTreeSet<_> = symbols
        .map(|symbol| (symbol.name, symbol.section, symbol.address))
        .collect();
    let start = |site: &Listed| {
        (
            site.symbol.clone(),
            site.section.clone(),
            site.address.unwrap_or(0) - site.offset,
        )
    };
    assert_eq!(found.iter().map(start).collect::<BTreeSet<_>>(), expected);
    assert_eq!(found.len(), expected.len());
    expected
        .into_iter()
        .map(|(_, section, _)| section)
        .collect()
}

#[test]
fn fault_1_module_functions_are_found_in_every_section() {
    for kernel in Kernel::both() {
        for module in [
            "nf_conntrack",
            "nf-conntrack",
            &kernel.module("nf_conntrack"),
        ] {
            let sections = accounts_for(
                &find(&kernel, &format!("{module}:nf_ct*")),
                &kernel.debug_module("nf_conntrack"),
                "nf_ct",
            );
            assert!(!kernel.is("6.1") || sections.contains(".text.unlikely"));
        }
        let file = kernel.test_module("pbtest");
        let sections = accounts_for(&find(&kernel, &format!("{file}:run_*")), &file, "run_");
        assert!(sections.len() > 10, "{sections:?}");
    }
}

#[test]
fn fault_3_what_the_kernel_would_refuse_is_skipped_with_the_reason() {
    for kernel in Kernel::both() {
        for (place, reason) in [
            ("notify_die", "blacklisted"),
            ("do_user_addr_fault", "blacklisted"),
            ("t_show", "notrace"),
            ("crc32_le", "notrace"),
            ("start_kernel", "init"),
        ] {
            let found = find(&kernel, place);
            assert!(
                found.iter().all(|site| site.verdict == reason),
                "{found:#?}"
            );
        }
        let found = find(&kernel, "request_resource");
        assert!(
            found.iter().any(|site| site.verdict == "site"),
            "{found:#?}"
        );
        assert!(
            found
                .iter()
                .any(|site| site.symbol == "reserve_setup" && site.verdict == "init"),
            "{found:#?}"
        );
        kernel
            .plan(["count", "notify_die"])
            .fails(1, &["notify_die", "blacklist"]);
    }
}

#[test]
fn fault_5_every_namesake_and_weak_symbol_is_found() {
    for kernel in Kernel::both() {
        let symbols = readelf(&kernel.vmlinux());
        for (name, least) in [
            ("load_elf_phdrs", 2),
            ("c_start", 3),
            ("arch_cpu_idle_exit", 1),
            ("__ia32_sys_getpid", 1),
            ("__do_sys_getpid", 1),
        ] {
            let expected: BTreeSet<_> = symbols
                .iter()
                .filter(|symbol| symbol.name == name)
                .map(|symbol| symbol.address)
                .collect();
            let found = find(&kernel, name)
                .into_iter()
                .filter(|site| site.kind == "entry" && site.verdict == "site");
            assert_eq!(
                found
                    .filter_map(|site| site.address)
                    .collect::<BTreeSet<_>>(),
                expected,
                "{name}"
            );
            assert!(expected.len() >= least, "{name}");
        }
        assert_eq!(find(&kernel, "*_sys_getpid").len(), 1);
        let [native, compat] = ["binfmt_elf.c", "compat_binfmt_elf.c"]
            .map(|file| find(&kernel, &format!("load_elf_phdrs@{file}")));
        assert!(
            native.len() == 1 && compat.len() == 1 && native != compat,
            "{native:#?} {compat:#?}"
        );
    }
}

#[test]
fn namesakes_in_one_module_get_anchors_of_their_own() {
    let kernel = Kernel::get("6.1");
    let symbols = readelf(&kernel.debug_module("nfsd"));
    let named = |name: &str| {
        symbols
            .iter()
            .filter(|symbol| symbol.name == name)
            .map(|symbol| symbol.address)
            .collect::<Vec<_>>()
    };
    let plan = kernel
        .plan(["--json", "count", "nfsd:nfsd_open%return"])
        .succeeds();
    let address = |site| {
        let (anchor, offset) = anchor(site);
        let [start] = named(anchor.trim_start_matches("nfsd:"))[..] else {
            panic!("{anchor} is not unique")
        };
        start + offset
    };
    let planned: BTreeSet<_> = plan.json("site").iter().map(address).collect();
    assert_eq!(
        (planned.len(), planned),
        (2, named("nfsd_open").into_iter().collect())
    );
}

#[test]
fn only_real_bodies_have_returns() {
    for kernel in Kernel::both() {
        let found = find(&kernel, "do_sys_open%return");
        assert!(
            found.len() > 1
                && found.iter().all(|site| site.verdict
                    == if site.kind == "inline" {
                        "no-return"
                    } else {
                        "site"
                    }),
            "{found:#?}"
        );
    }
    Kernel::get("6.1")
        .plan(["count", "do_open%return"])
        .fails(1, &["inlined"]);
}

#[test]
fn a_source_name_finds_its_clone_and_never_its_padding() {
    for kernel in Kernel::both() {
        assert_eq!(
            each(&find(&kernel, "finish_task_switch"), |site| &site.kind),
            "clone"
        );
        assert_eq!(
            each(&find(&kernel, "*tcp_v4_rcv"), |site| &site.symbol),
            "tcp_v4_rcv"
        );
    }
}

#[test]
fn a_built_in_module_stands_for_its_own_functions() {
    let found = find(&Kernel::get("6.12"), "ext4:*_read_iter");
    assert!(
        found
            .iter()
            .any(|site| site.function == "ext4_file_read_iter"),
        "{found:#?}"
    );
    assert!(
        found
            .iter()
            .all(|site| site.module == "vmlinux" && site.function.starts_with("ext4")),
        "{found:#?}"
    );
}

mod slow {
    use super::*;

    #[test]
    fn fault_2_debians_foreign_kernels_resolve() {
        for (name, entry) in [("arm64", 0), ("armhf", 0), ("ppc64el", 8)] {
            let kernel = Kernel::get(name);
            let symbols = readelf(&kernel.vmlinux());
            let symbol = symbols
                .iter()
                .find(|symbol| symbol.name == "generic_perform_write")
                .unwrap();
            let plan = kernel.plan(["--json", "count", &symbol.name]).succeeds();
            let [site] = &plan.json("site")[..] else {
                panic!("{plan}")
            };
            assert_eq!(
                (Listed::new(site).address, anchor(site).0.as_str()),
                (Some(symbol.address + entry), "_stext")
            );

            accounts_for(
                &find(&kernel, "nf_conntrack:nf_ct*"),
                &kernel.debug_module("nf_conntrack"),
                "nf_ct",
            );
            let verdicts = [
                "notify_die",
                "t_show",
                "start_kernel",
                "nf_conntrack:nf_ct_get_id",
                "skb_headlen",
            ]
            .map(|place| find(&kernel, place).remove(0).verdict);
            assert_eq!(
                verdicts,
                ["blacklisted", "notrace", "init", "site", "site"],
                "{name}"
            );
        }
    }
}
