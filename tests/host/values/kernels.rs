//! Values and types in Debian's kernels.

use probebox_debuginfo::{Query, Target, TargetOptions};
use probebox_tests::{Kernel, probebox, sh, text};
use serde_json::json;

use super::{fetches, plan};

/// A member's offset according to pahole, as its bytes and, for a bitfield, its bits.
fn pahole_offset(kernel: &Kernel, record: &str, member: &str) -> (u64, u64) {
    let layout = sh(&format!("pahole -F btf -C {record} '{}'", kernel.vmlinux()));
    let declares = |line: &&str| {
        [';', ':', ' ', '[']
            .iter()
            .any(|end| line.contains(&format!(" {member}{end}")))
    };
    let numbers = layout
        .lines()
        .find(declares)
        .unwrap()
        .split_once("/*")
        .unwrap()
        .1;
    let numbers: Vec<u64> = numbers
        .split([' ', ':'])
        .filter_map(|word| word.parse().ok())
        .collect();
    (numbers[0], if numbers.len() == 3 { numbers[1] } else { 0 })
}

#[test]
fn fields_and_bitfields_in_anonymous_members_are_where_pahole_has_them() {
    for kernel in Kernel::both() {
        let at = |member| pahole_offset(&kernel, "sk_buff", member);
        let expected = json!({
            "len": format!("+{}(%di):u32", at("len").0),
            "ip_summed": format!("+{}(%di):b2@{}/8", at("ip_summed").0, at("ip_summed").1),
            "mark": format!("+{}(%di):u32", at("mark").0),
        });
        assert_eq!(
            fetches(
                &["--root", &kernel.root],
                "tcp_v4_rcv skb->len skb->ip_summed skb->mark"
            ),
            expected
        );
    }
}

#[test]
fn vars_lists_a_system_calls_arguments_and_a_tracepoints_fields() {
    for kernel in Kernel::both() {
        let names = |place| {
            let site = &probebox(["vars", "--json", "--root", &kernel.root, place])
                .succeeds()
                .json("site")[0];
            let variables = site["variables"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|it| it["available"] == true);
            variables
                .map(|it| {
                    format!(
                        "{} {}",
                        it["type"].as_str().unwrap(),
                        it["name"].as_str().unwrap()
                    )
                })
                .collect::<Vec<_>>()
        };
        assert_eq!(
            names("__x64_sys_accept4")[3..],
            ["int * upeer_addrlen", "int flags"]
        );
        assert!(names("tracepoint:skb:kfree_skb").contains(&"enum skb_drop_reason reason".into()));
    }
}

#[test]
fn a_struct_that_a_module_only_declares_is_completed_from_the_kernel() {
    let kernel = Kernel::get("6.1");
    let module = kernel.test_module("pbtest");
    let found = fetches(
        &["--root", &kernel.root, "--module", &module],
        "pbtest:take_request file->f_ep:x64 file->f_inode->i_sb->s_magic",
    );
    let offset = pahole_offset(&kernel, "super_block", "s_magic").0;
    assert!(
        found["s_magic"]
            .as_str()
            .unwrap()
            .starts_with(&format!("+{offset}(+")),
        "{found}"
    );
}

#[test]
fn an_index_into_an_array_of_two_dimensions_is_right_or_refused() {
    let kernel = Kernel::get("6.12");
    // `avg` is `unsigned long [6][3]`.
    let avg = pahole_offset(&kernel, "psi_group", "avg").0;
    let row = json!({ "avg": format!("+{}(%di):u64[3]", avg + 3 * 8) });
    let item = json!({ "avg": format!("+{}(%di):u64", avg + 5 * 8) });
    let at = |value: &str| format!("psi_group_change {value}");
    let flat = at("((unsigned long *)group->avg)[5]");

    let with_dwarf = ["--root", &kernel.root];
    assert_eq!(fetches(&with_dwarf, &at("group->avg[1]")), row);
    assert_eq!(fetches(&with_dwarf, &flat), item);
    // A cast's type is looked for in BTF first.
    let cast = "vfs_read ((struct psi_group *)file)->avg[1][2]";
    assert_eq!(fetches(&with_dwarf, cast), item);

    let stripped = tempfile::NamedTempFile::new().unwrap();
    let path = text(stripped.path());
    sh(&format!(
        "objcopy --strip-debug -R .note* -R .notes '{}' {path}",
        kernel.vmlinux()
    ));
    let btf_alone = ["--vmlinux", path];
    assert_eq!(fetches(&btf_alone, &flat), item);
    for value in [
        "group->avg[1]",
        "group->avg[1][2]",
        "*group->avg",
        "&group->avg[1]",
    ] {
        plan(&btf_alone, &[&at(value)]).fails(2, &["`avg` has several dimensions"]);
    }
    fetches(
        &btf_alone,
        "tcp_connect sk->__sk_common.skc_v6_daddr.in6_u.u6_addr32[3]",
    );
}

#[test]
fn a_value_may_be_missing_if_it_says_so() {
    let target = ["--root", &Kernel::get("6.1").root];
    let planned = plan(&target, &["vfs_read count? gone? file->lost?"]).succeeds();
    let fetch = &planned.json("site")[0]["fetch"];
    assert_eq!(fetch["count"], "%dx:u64", "{planned}");
    assert!(!planned.stderr.contains("null"), "{planned}");
    plan(&target, &["vfs_read gone"]).fails(1, &["no variable `gone`"]);
    plan(&target, &["vfs_read file.f_mode?"]).fails(2, &["write `->f_mode`"]);
}

#[test]
fn a_mistake_in_a_value_is_named_with_the_way_out() {
    let kernel = Kernel::get("6.1");
    for (definition, words) in [
        ("tcp_v4_rcv skb->lenght", "did you mean `len`?"),
        ("tcp_v4_rcv skbb->len", "did you mean `skb`?"),
        ("tcp_v4_rcv skb.len", "write `->len`"),
        ("tcp_v4_rcv *skb", "name one of its fields"),
        (
            "tcp_connect sk->sk_state",
            "did you mean `__sk_common.skc_state`?",
        ),
        (
            "tcp_connect ((struct tcp_sokc *)sk)->snd_cwnd",
            "did you mean `tcp_sock`?",
        ),
        ("vfs_read file->private_data->x", "cast it"),
        ("vfs_read @init_tsak", "did you mean `init_task`?"),
        ("vfs_read count:u31", "the types are"),
        ("vfs_read %zz", "there are ax, dx"),
        ("tracepoint:skb:kfre_skb", "did you mean `skb:kfree_skb`?"),
    ] {
        let output = plan(&["--root", &kernel.root], &[definition])
            .output()
            .said(&[words]);
        assert!(!output.status.success(), "{output}");
    }
}

#[test]
fn types_answer_for_members_and_for_signatures() {
    let kernel = Kernel::get("6.12");
    let target = Target::open(TargetOptions {
        root: Some(kernel.root.clone().into()),
        ..TargetOptions::default()
    })
    .unwrap();
    let value = |ty, name: &str| {
        target
            .members(None, ty)
            .unwrap()
            .into_iter()
            .find(|it| it.name == name)
            .unwrap()
            .value
    };
    assert_eq!(
        value("struct sk_buff", "mark") as u64,
        pahole_offset(&kernel, "sk_buff", "mark").0
    );
    assert_eq!(value("ip_conntrack_info", "IP_CT_NEW"), 2);

    let taking = |types: &[&str]| {
        let query = Query {
            taking: types.iter().map(|&it| it.into()).collect(),
            ..Query::new("tcp_v4_*".parse().unwrap())
        };
        target
            .sites(&query)
            .unwrap()
            .sites
            .into_iter()
            .map(|site| site.function)
            .collect::<Vec<_>>()
    };
    let has = |found: &[String]| {
        ["tcp_v4_rcv", "tcp_v4_do_rcv", "tcp_v4_connect"].map(|name| found.contains(&name.into()))
    };
    assert_eq!(has(&taking(&["struct sk_buff *"])), [true, true, false]);
    assert_eq!(
        has(&taking(&["const sk_buff*", "struct sock *"])),
        [false, true, false]
    );
}

mod slow {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn btf_alone_puts_nearly_every_functions_parameters_where_dwarf_does() {
        let kernel = Kernel::get("6.12");
        let stripped = tempfile::NamedTempFile::new().unwrap();
        sh(&format!(
            "objcopy --strip-debug '{}' {:?}",
            kernel.vmlinux(),
            stripped.path()
        ));
        let [dwarf, btf] = [kernel.vmlinux().into(), stripped.path().to_owned()].map(|vmlinux| {
            let target = Target::open(TargetOptions {
                vmlinux: Some(vmlinux),
                ..TargetOptions::default()
            })
            .unwrap();
            let sites = target
                .sites(&Query::new("*".parse().unwrap()))
                .unwrap()
                .sites;
            let parameters = |site| {
                let values = target.values(site, &"$params".parse().unwrap()).ok()?;
                Some(
                    values
                        .into_iter()
                        .map(|value| value.access.ok())
                        .collect::<Vec<_>>(),
                )
            };
            let probed = sites.iter().filter(|site| site.placement.is_ok());
            probed
                .filter_map(|site| Some(((site.address, site.symbol.clone()), parameters(site)?)))
                .collect::<BTreeMap<_, _>>()
        });
        let differing = btf.iter().filter(|(function, parameters)| {
            let truth = dwarf.get(function).map_or(&[][..], Vec::as_slice);
            parameters
                .iter()
                .enumerate()
                .any(|(at, access)| access.is_some() && truth.get(at) != Some(access))
        });
        let differing: Vec<_> = differing.map(|((_, name), _)| name).collect();
        println!(
            "BTF describes {} of {} functions, and these wrongly: {differing:?}",
            btf.len(),
            dwarf.len()
        );
        assert!(
            btf.len() > dwarf.len() * 9 / 10 && btf.len() < dwarf.len() && differing.len() <= 2
        );
    }

    #[test]
    fn every_member_with_several_dimensions_in_dwarf_is_listed() {
        let list = "host/debuginfo/src/types/multidimensional.txt";
        let listed = probebox_tests::read(probebox_tests::repository(list));
        for name in ["5.10", "6.1", "6.12", "newest", "rt"] {
            let layouts = sh(&format!(
                "pahole -F dwarf '{}'",
                Kernel::get(name).vmlinux()
            ));
            let (mut owner, mut missing) = ("", Vec::new());
            for line in layouts.lines() {
                if line.starts_with("struct ") || line.starts_with("union ") {
                    owner = line.split(' ').nth(1).unwrap();
                } else if line.contains("][") {
                    let member = line.split('[').next().unwrap().rsplit([' ', '*']).next();
                    missing.push(format!("{owner}.{}", member.unwrap()));
                }
            }
            assert!(missing.len() > 20, "pahole lists few such members");
            missing.retain(|member| listed.lines().all(|line| line != member));
            assert!(missing.is_empty(), "on {name}, {list} lacks {missing:?}");
        }
    }

    #[test]
    fn the_other_processors_kernels_have_parameters_fields_and_tracepoints() {
        for (name, first, third) in [
            ("arm64", "%x0", "%x2:u64"),
            ("armhf", "%r0", "%r2:u32"),
            ("ppc64el", "%gpr3", "%gpr5:u64"),
        ] {
            let target = ["--root", &Kernel::get(name).root];
            let found = fetches(
                &target,
                "vfs_read count name=file->f_path.dentry->d_name.name:string",
            );
            assert_eq!(found["count"], third);
            assert!(
                found["name"]
                    .as_str()
                    .unwrap()
                    .ends_with(&format!("({first}))):string")),
                "{found}"
            );
            probebox([&["vars"], &target[..], &["tracepoint:sched:sched_switch"]].concat())
                .succeeds();
        }
    }
}
