//! A program may be anyone's, so no change to its bytes may crash or hang the reading of it.

use std::fs;

use probebox_debuginfo::Query;
use probebox_tests::symbols::hex;
use probebox_tests::{program, sh, text, write};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tempfile::TempDir;

use super::try_open;

/// Asks every kind of question, and counts the values that can be read.
fn read_everything(path: &str) -> usize {
    let Ok(target) = try_open(path) else { return 0 };
    let mut readable = 0;
    for place in [
        "*",
        "*%return",
        "*:2",
        "*+4",
        "usdt:*:*",
        "geometry::measure",
        "missing",
    ] {
        let mut query = Query::new(format!("program:{place}").parse().unwrap());
        query.inlines = true;
        let _ = target.lines(&query);
        for site in target.sites(&query).unwrap_or_default().sites {
            let _ = (target.variables(&site), target.sources(&[&site]));
            for spec in [
                "$vars",
                "$retval",
                "item->next->id",
                "this->name:string",
                "label:string",
                "@library_level",
            ] {
                let values = target.values(&site, &spec.parse().unwrap());
                readable += values
                    .iter()
                    .flatten()
                    .filter(|it| it.access.is_ok())
                    .count();
            }
            for offset in super::offsets(&site) {
                let _ = (
                    target.symbolize_offset(*offset),
                    target.unwind_offset(*offset),
                );
            }
        }
    }
    readable
}

#[test]
fn changed_bytes_give_an_answer_or_an_error() {
    for (name, cases) in [
        ("calls", 400),
        ("libfixture.so", 1000),
        ("shapes-clang", 200),
    ] {
        let sound = fs::read(program(name)).unwrap();
        assert!(read_everything(&program(name)) > 0);
        // Each section is as likely as any other, and so are the tables at the file's two ends.
        let rows = sh(&format!(
            "objdump -h '{}' | awk '$1 ~ /^[0-9]+$/ {{ print $6, $3 }}'",
            program(name)
        ));
        let extent = |row: &str| {
            row.split_once(' ')
                .map(|(at, size)| (hex(at) as usize, hex(size) as usize))
        };
        let mut parts: Vec<_> = rows.lines().filter_map(extent).collect();
        parts.extend([(0, 800), (sound.len() - 2000, 2000)].repeat(4));
        let tables = sh(&format!(
            "readelf -SW '{}' | sed -n 's/.* SYMTAB *[0-9a-f]* \\([0-9a-f]* [0-9a-f]*\\).*/\\1/p'",
            program(name)
        ));
        parts.extend(tables.lines().filter_map(extent));
        parts.retain(|(at, size)| *size > 0 && at + size <= sound.len());

        let folder = TempDir::new().unwrap();
        let path = format!("{}/{name}", text(folder.path()));
        let config = Config {
            cases,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let byte = prop_oneof![0..24_u8, Just(0xff), any::<u8>()];
        let changes =
            prop::collection::vec((any::<Index>(), byte, prop_oneof![Just(1), Just(8)]), 1..6);
        let outcome = TestRunner::new(config).run(&(any::<Index>(), changes), |(part, changes)| {
            let (mut bytes, &(start, size)) = (sound.clone(), part.get(&parts));
            for (at, byte, run) in changes {
                let at = start + at.index(size);
                bytes[at..(at + run).min(start + size)].fill(byte);
            }
            // The last round's mapping is still there, so that file must not change.
            let _ = fs::remove_file(&path);
            write(&path, bytes);
            read_everything(&path);
            Ok(())
        });
        outcome.unwrap();
    }
}
