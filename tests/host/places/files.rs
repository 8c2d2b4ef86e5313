//! Debug files in each of their forms, the cache, and files that are damaged.

use std::fs;

use probebox_debuginfo::{Query, Target, TargetOptions};
use probebox_diagnostic::DiagnosticKind;
use probebox_tests::listing::Listed;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::fixture::*;

const DEBUG_MODULE: &str = "usr/lib/debug/lib/modules/1.0-tiny/kernel/tiny-module.ko";

fn everything(fixture: &Fixture, prefix: &str) -> Vec<Listed> {
    fixture.funcs(&["--inlines", &format!("{prefix}:*")])
}

/// Checks that a script which rearranges the files changes nothing that is found.
#[track_caller]
fn changes_nothing(prefix: &str, scripts: &[String]) {
    for script in scripts {
        let fixture = Fixture::build(GCC);
        let before = everything(&fixture, prefix);
        assert!(before.iter().any(|site| site.kind == "inline"));
        fixture.sh(script);
        assert_eq!(everything(&fixture, prefix), before, "{script}");
    }
}

/// A script that moves the module's DWARF to a file, whose name may use `$id`.
fn split_off(debug_file: &str) -> String {
    format!(
        "id=$(readelf -n {MODULE} | awk '/Build ID/ {{ print $3 }}'); debug={debug_file}; mkdir -p $(dirname $debug)
         objcopy --only-keep-debug {MODULE} $debug; objcopy --strip-debug {MODULE}"
    )
}

#[test]
fn a_debug_file_is_found_by_build_id_by_link_and_by_its_folder() {
    let linked = format!(
        "{}; objcopy --add-gnu-debuglink=$debug {MODULE}",
        split_off("lib/modules/1.0-tiny/kernel/.debug/other-name")
    );
    let places = [
        "usr/lib/debug/.build-id/${id:0:2}/${id:2}.debug",
        DEBUG_MODULE,
        "usr/lib/debug/usr/lib/modules/1.0-tiny/kernel/tiny-module.ko.debug",
    ];
    changes_nothing(
        "tiny_module",
        &[&places.map(split_off)[..], &[linked]].concat(),
    );
}

#[test]
fn a_packed_module_is_the_same_module() {
    changes_nothing(
        "tiny_module",
        &["xz", "zstd -q --rm", "gzip"]
            .map(|pack| format!("{}; {pack} {MODULE}", split_off(DEBUG_MODULE))),
    );
}

#[test]
fn compressed_sections_are_the_same_sections() {
    for (prefix, file) in [("vmlinux", VMLINUX), ("tiny_module", MODULE)] {
        changes_nothing(
            prefix,
            &["zlib", "zstd"]
                .map(|method| format!("objcopy --compress-debug-sections={method} {file}")),
        );
    }
}

#[test]
fn what_dwz_moved_to_a_shared_file_is_followed() {
    let shrink = format!(
        "cp {VMLINUX} other; mkdir -p usr/lib/debug/.dwz; dwz -m usr/lib/debug/.dwz/tiny -M /usr/lib/debug/.dwz/tiny {VMLINUX} other"
    );
    changes_nothing("vmlinux", std::slice::from_ref(&shrink));

    let fixture = Fixture::build(GCC);
    fixture.sh(&format!("{shrink}; rm usr/lib/debug/.dwz/tiny"));
    fixture
        .probebox("funcs", &["note"])
        .fails(1, &[VMLINUX, ".dwz/tiny"]);
}

#[test]
fn minidebuginfo_and_system_map_give_the_functions() {
    let mini = format!(
        "objcopy --only-keep-debug {VMLINUX} mini; objcopy --strip-debug mini; xz mini
         objcopy --strip-all --add-section .gnu_debugdata=mini.xz {VMLINUX}"
    );
    for script in [
        mini,
        format!("nm -n {VMLINUX} > boot/System.map-1.0-tiny; rm {VMLINUX}"),
    ] {
        let fixture = Fixture::build(GCC);
        let found = || {
            fixture
                .funcs(&["twin"])
                .into_iter()
                .map(|site| (site.address, site.verdict))
                .collect::<Vec<_>>()
        };
        let before = found();
        fixture.sh(&script);
        assert_eq!(found(), before);
        fixture
            .probebox("funcs", &["twin"])
            .succeeds()
            .said(&["inlined copies cannot be seen"]);
        fixture
            .probebox("funcs", &["twin:1"])
            .fails(1, &["needs the debug info"]);
    }
}

#[test]
fn a_debug_file_from_another_build_is_refused_by_name() {
    let (fixture, other) = (Fixture::build(GCC), Fixture::build(&format!("{GCC} -O1")));
    fixture.sh(&format!(
        "{}; cp {} $debug",
        split_off(DEBUG_MODULE),
        other.path(MODULE)
    ));
    let words = [DEBUG_MODULE, "another build"];
    let output = fixture
        .probebox("funcs", &["--json", "tiny_module:ordinary"])
        .succeeds()
        .said(&words);
    assert!(output.json("site")[0]["file"].is_null(), "{output}");
    fixture
        .probebox("lines", &["tiny_module:ordinary"])
        .fails(1, &words);
}

#[test]
fn a_file_that_is_no_kernel_is_an_error_that_names_it() {
    let fixture = Fixture::build(GCC);
    fixture.sh(&format!(
        "head -c 3000 {MODULE} > short.ko; echo text > text.ko; : > empty.ko; mkfifo pipe.ko
         xz -c {MODULE} | head -c 500 > short.ko.xz; head -c 100M /dev/zero | zstd -q > bomb.ko.zst"
    ));
    for name in [
        "short.ko",
        "text.ko",
        "empty.ko",
        "pipe.ko",
        "short.ko.xz",
        "bomb.ko.zst",
        "absent.ko",
    ] {
        fixture
            .probebox("funcs", &[&format!("{}:*", fixture.path(name))])
            .fails(1, &[name]);
    }
    let foreign = Fixture::build(ARM64);
    fixture
        .probebox("funcs", &[&format!("{}:*", foreign.path(MODULE))])
        .fails(1, &[MODULE, "is for arm64"]);
}

#[test]
fn a_file_that_others_can_write_is_copied_or_refused() {
    let fixture = Fixture::build(GCC);
    fixture.sh(&format!("chmod 666 {VMLINUX}"));
    let options = TargetOptions {
        root: Some(fixture.root().into()),
        ..TargetOptions::default()
    };
    let refused = Target::open(TargetOptions {
        root_owned_only: true,
        ..options.clone()
    })
    .err()
    .unwrap();
    assert!(format!("{refused:#}").contains(VMLINUX), "{refused:#}");

    let mut operator = None;
    if rustix::process::geteuid().is_root() {
        fixture
            .probebox("funcs", &["twin"])
            .fails(1, &[VMLINUX, "not parsed as root"]);
        fixture.sh(&format!("chmod 644 {VMLINUX}; chown 4321 {VMLINUX}"));
        assert!(Target::open(options.clone()).is_err());
        operator = Some((4321, 4321));
    }

    // Reading a mapping of it would now kill this process.
    let target = Target::open(TargetOptions {
        operator,
        ..options
    })
    .unwrap();
    fs::write(fixture.path(VMLINUX), "").unwrap();
    assert_eq!(
        target
            .sites(&Query::new("twin".parse().unwrap()))
            .unwrap()
            .sites
            .len(),
        2
    );
}

#[test]
fn the_index_is_cached_only_in_a_private_folder_and_survives_damage() {
    let fixture = Fixture::build(GCC);
    let before = everything(&fixture, "vmlinux");
    let inode = || fixture.sh("stat -c %i cache/index/*");
    let first = inode();
    assert_eq!(
        (everything(&fixture, "vmlinux"), inode()),
        (before.clone(), first)
    );
    for damage in [
        "truncate -s 100 $index",
        "dd if=/dev/zero of=$index bs=8 seek=20 count=40 conv=notrunc",
    ] {
        fixture.sh(&format!("index=$(echo cache/index/*); {damage}"));
        assert_eq!(everything(&fixture, "vmlinux"), before);
    }
    fixture.sh("rm cache/index/*; chmod 777 cache/index");
    assert_eq!(everything(&fixture, "vmlinux"), before);
    assert_eq!(fixture.sh("ls cache/index"), "");
}

#[test]
fn damaged_bytes_give_an_answer_or_an_error_that_names_the_file() {
    for (compiler, file, prefix) in [
        (GCC, VMLINUX, "vmlinux"),
        (ARM64, MODULE, "tiny_module"),
        (THUMB, MODULE, "tiny_module"),
    ] {
        let fixture = Fixture::build(compiler);
        let path = fixture.path(file);
        let intact = fs::read(&path).unwrap();
        // Most of a linked file is padding.
        let positions: Vec<_> = (0..intact.len())
            .filter(|at| {
                intact[at.saturating_sub(7)..=*at]
                    .iter()
                    .any(|byte| *byte != 0)
            })
            .collect();
        let byte = prop_oneof![any::<u8>(), Just(0), Just(0xff)];
        let damage = prop::collection::vec((prop::sample::select(positions), byte), 1..8);
        let config = Config {
            cases: 1000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let result = TestRunner::new(config).run(&damage, |damage| {
            let mut bytes = intact.clone();
            damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            // The earlier files are still mapped, so each is a new one.
            fs::remove_file(&path).unwrap();
            fs::write(&path, bytes).unwrap();
            if let Err(error) = look_everywhere(&fixture, prefix) {
                let text = format!("{error:#}");
                prop_assert!(
                    text.contains(file)
                        || DiagnosticKind::NotFound.is(&error)
                        || DiagnosticKind::Invalid.is(&error),
                    "{text}"
                );
            }
            Ok(())
        });
        result.unwrap();
    }
}

fn look_everywhere(fixture: &Fixture, prefix: &str) -> anyhow::Result<()> {
    let target = Target::open(TargetOptions {
        root: Some(fixture.root().into()),
        ..TargetOptions::default()
    })?;
    let query = |place| {
        anyhow::Ok(Query {
            inlines: true,
            callees: 2,
            ..Query::new(format!("{prefix}:{place}").parse()?)
        })
    };
    target.sources(&target.sites(&query("*")?)?.sites.iter().collect::<Vec<_>>())?;
    target.lines(&query("*@*.c")?)?;
    target.sites(&query("*+6")?).map(drop)
}
