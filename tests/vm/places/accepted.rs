//! The kernel takes every definition that a plan offers, at the intended address, and refuses the skips.

use std::collections::{BTreeMap, BTreeSet};

use probebox_debuginfo::{Query, Target, TargetOptions};
use probebox_tests::listing::{Listed, funcs};
use probebox_tests::symbols::{LiveFunction, hex, kallsyms};
use probebox_tests::{probebox, read, tracefs, vm, write};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

/// Random places of every kind, until they have `wanted` sites between them.
fn random_places(wanted: usize) -> Vec<String> {
    let target = Target::open(TargetOptions {
        cache_dir: Some("/var/cache/probebox".into()),
        ..TargetOptions::default()
    })
    .unwrap();
    let query = |place: &str| Query::new(place.parse().unwrap());
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    let mut below = |limit: usize| random.next_u64() as usize % limit;
    let (in_module, in_kernel): (Vec<_>, Vec<_>) = kallsyms()
        .into_iter()
        .filter(|function| !function.name.starts_with("__pfx_"))
        .partition(|function| function.module == "nf_conntrack");

    let (mut places, mut sites) = (Vec::new(), BTreeSet::new());
    while sites.len() < wanted {
        let functions = if below(5) == 0 {
            &in_module
        } else {
            &in_kernel
        };
        let function = &functions[below(functions.len())];
        let point = match below(5) {
            0 => String::new(),
            1 => "%return".to_owned(),
            2 => format!(":{}", below(12)),
            _ => format!("+{}", below(200)),
        };
        let place = format!("{}:{}{point}", function.module, function.name);
        // Most guesses at a line have no code.
        let found = target
            .sites(&query(&place))
            .map(|found| found.sites)
            .unwrap_or_default();
        let offered: Vec<_> = found
            .iter()
            .filter(|site| site.placement.is_ok())
            .map(|site| (site.module.clone(), site.section.clone(), site.address))
            .collect();
        if (1..=wanted / 10).contains(&offered.len()) {
            sites.extend(offered);
            places.push(place);
        }
    }
    places
}

fn random_sites_are_accepted(wanted: usize) {
    vm::modprobe("nf_conntrack");
    write(
        "/tmp/patient.toml",
        "format = 1\n[budgets]\nmax-call-time = '300s'\n",
    );
    let plan = |places: &[String]| {
        let options = [
            "--json",
            "--policy",
            "/tmp/patient.toml",
            "--mechanism",
            "kprobe",
        ];
        probebox(["plan"])
            .args(options)
            .args(["count"])
            .args(places)
            .succeeds()
            .json("site")
    };
    // In parts, so that no one command outlasts the harness's patience on a busy machine.
    let sites: Vec<_> = random_places(wanted).chunks(150).flat_map(plan).collect();
    assert!(sites.len() >= wanted, "{sites:#?}");

    let mut starts = BTreeMap::<_, Vec<_>>::new();
    for function in kallsyms() {
        starts
            .entry((function.module, function.name))
            .or_default()
            .push(function.address);
    }
    let slide = starts[&("vmlinux".to_owned(), "vfs_read".to_owned())][0]
        - funcs(&["vmlinux:vfs_read"])[0].address.unwrap();
    let mut faults = Vec::new();
    for object in &sites {
        let site = Listed::new(object);
        let definition = object["definition"].as_str().unwrap();
        let (name, rest) = definition.split_once(' ').unwrap();
        if let Err(error) = tracefs::define(&format!(
            "{}:places/random {rest}",
            name.split(':').next().unwrap()
        )) {
            faults.push(format!("{error}: {definition} for {site:?}"));
            continue;
        }
        let list = read("/sys/kernel/debug/kprobes/list");
        tracefs::define("-:places/random").unwrap();

        let base = match site.module.as_str() {
            "vmlinux" => slide,
            module => hex(read(format!("/sys/module/{module}/sections/{}", site.section)).trim()),
        };
        let intended = base + site.address.unwrap_or(0);
        let is_in_symbol =
            starts[&(site.module.clone(), site.symbol.clone())].contains(&(intended - site.offset));
        // The kernel moves a probe on `endbr64` to the instruction after it.
        let moved = hex(list.split(' ').next().unwrap()).wrapping_sub(intended);
        if !is_in_symbol || !(moved == 0 || moved == 4 && site.offset == 0) {
            faults.push(format!("{definition} for {site:?} is at {list}"));
        }
    }
    assert!(
        faults.is_empty(),
        "{} of {}: {faults:#?}",
        faults.len(),
        sites.len()
    );
}

#[test]
fn a_hundred_random_sites_are_accepted() {
    random_sites_are_accepted(100);
}

#[test]
fn fault_3_the_kernel_refuses_what_is_skipped() {
    let skips: Vec<_> = funcs(&["--inlines", "vmlinux:*_d[ei][ce]"])
        .into_iter()
        .filter(|site| site.verdict != "site")
        .collect();
    let start = |function: &&LiveFunction| function.name == "_text" || function.name == "vfs_read";
    let [text, vfs_read] = kallsyms()
        .iter()
        .filter(start)
        .map(|function| function.address)
        .collect::<Vec<_>>()[..]
    else {
        panic!("kallsyms lacks them")
    };
    let link_time_text = funcs(&["vmlinux:vfs_read"])[0].address.unwrap() - (vfs_read - text);
    let mut reasons = BTreeMap::<_, usize>::new();
    for skip in &skips {
        let seen = reasons.entry(skip.verdict.as_str()).or_default();
        *seen += 1;
        let definition = format!(
            "p:places/skipped _text+{}",
            skip.address.unwrap() - link_time_text
        );
        assert!(
            *seen > 20 || tracefs::define(&definition).is_err(),
            "{skip:?}"
        );
    }
    assert!(
        reasons.contains_key("blacklisted") && reasons.contains_key("notrace"),
        "{reasons:?}"
    );
}

mod slow {
    #[test]
    fn a_thousand_random_sites_are_accepted() {
        super::random_sites_are_accepted(1000);
    }
}
