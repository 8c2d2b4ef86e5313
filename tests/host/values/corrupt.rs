//! Damaged types and locations.

use std::fs;

use probebox_debuginfo::{Query, Target, TargetOptions};
use probebox_diagnostic::DiagnosticKind;
use probebox_tests::{sh, write};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tempfile::TempDir;

use super::conventions::build;
use super::plan;

/// Where a section is in a file.
fn extent(path: &str, section: &str) -> std::ops::Range<usize> {
    let row = sh(&format!(
        "objdump -h '{path}' | awk '$2 == \"{section}\" {{ print $6, $3 }}'"
    ));
    let [start, size] = [0, 1]
        .map(|at| usize::from_str_radix(row.split_whitespace().nth(at).unwrap(), 16).unwrap());
    start..start + size
}

fn read_everything(path: &str) -> anyhow::Result<()> {
    let target = Target::open(TargetOptions {
        vmlinux: Some(path.into()),
        ..TargetOptions::default()
    })?;
    for site in target.sites(&Query::new("*".parse()?))?.sites {
        for value in [
            "$vars",
            "bits->across",
            "*bits:u64",
            "bits->wide:string",
            "((struct large *)e)->words[2]",
        ] {
            match target.values(&site, &value.parse()?) {
                Err(error)
                    if !DiagnosticKind::NotFound.is(&error)
                        && !DiagnosticKind::Invalid.is(&error) =>
                {
                    return Err(error);
                }
                _ => {}
            }
        }
    }
    Ok(())
}

#[test]
fn changed_bytes_give_an_answer_or_an_error_that_names_the_file() {
    for (section, btf_alone) in [
        (".BTF", true),
        (".debug_info", false),
        (".debug_loclists", false),
    ] {
        let folder = TempDir::new().unwrap();
        let path = build(&folder, "gcc-12 -O2", btf_alone);
        let (sound, extent) = (fs::read(&path).unwrap(), extent(&path, section));
        read_everything(&path).unwrap();
        let config = Config {
            cases: 300,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        // Small numbers are other types' ids, and so make cycles.
        let changes =
            prop::collection::vec((any::<Index>(), prop_oneof![0..24_u8, any::<u8>()]), 1..5);
        let outcome = TestRunner::new(config).run(&changes, |changes| {
            let mut bytes = sound.clone();
            for (at, byte) in changes {
                bytes[extent.start + at.index(extent.len())] = byte;
            }
            // The last round's mapping is still there, so that file must not change.
            fs::remove_file(&path).unwrap();
            write(&path, bytes);
            if let Err(error) = read_everything(&path) {
                prop_assert!(format!("{error:#}").contains(&path), "{error:#}");
            }
            Ok(())
        });
        outcome.unwrap();
    }
}

#[test]
fn btf_that_claims_to_be_huge_is_refused_by_name() {
    let folder = TempDir::new().unwrap();
    let path = build(&folder, "gcc-12 -O2", true);
    let mut bytes = fs::read(&path).unwrap();
    bytes[extent(&path, ".BTF").start + 12..][..4].fill(0xf0);
    write(&path, bytes);
    plan(&["--vmlinux", &path], &["many a"]).fails(1, &[&path, "BTF is corrupt"]);
}
