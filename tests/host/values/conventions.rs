//! Parameters at a function's entry on each processor, by three routes that must agree: the compiler's
//! own locations, the calling convention for unoptimised code, and the calling convention for BTF.

use probebox_tests::{command, repository, text};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::plan;

const DEFINITIONS: [&str; 5] = [
    "many $params",
    "aligned before after",
    "wrapped word after",
    "returns_large only",
    "with_bits bits->low bits->high bits->across",
];

/// Builds the fixture as a kernel, and returns its path.
pub fn build(folder: &TempDir, compiler: &str, btf_alone: bool) -> String {
    let source = repository("tests/fixtures/values/calls.c");
    let layout = repository("tests/fixtures/places/kernel.lds");
    let strip = if btf_alone {
        "LLVM_OBJCOPY=llvm-objcopy pahole -J vmlinux; llvm-objcopy --strip-debug vmlinux"
    } else {
        ""
    };
    let script = format!(
        "{compiler} -g -ffreestanding -fno-pic -c '{source}' -o calls.o
         sed s/0xc0008000/0x10000/ '{layout}' >low.lds
         ld.lld-19 -e many -T low.lds --unresolved-symbols=ignore-all calls.o -o vmlinux; {strip}"
    );
    command("bash", ["-ec", &script])
        .current_dir(folder.path())
        .succeeds();
    text(&folder.path().join("vmlinux")).into()
}

/// Each function's fetches, without the types of its scalars.
fn places(compiler: &str, btf_alone: bool) -> Value {
    let folder = TempDir::new().unwrap();
    let sites = plan(
        &["--vmlinux", &build(&folder, compiler, btf_alone)],
        &DEFINITIONS,
    )
    .succeeds()
    .json("site");
    let place = |fetch: &Value| match fetch.as_str().map(|fetch| fetch.split_once(':').unwrap()) {
        Some((place, ty)) if ty.starts_with('b') => format!("{place}:{ty}"),
        Some((place, _)) => place.into(),
        None => "unavailable".into(),
    };
    let line = |site: &Value| {
        site["fetch"]
            .as_object()
            .unwrap()
            .values()
            .map(place)
            .collect::<Vec<_>>()
            .join(" ")
    };
    sites
        .iter()
        .map(|site| (site["function"].as_str().unwrap().to_owned(), line(site)))
        .collect()
}

#[track_caller]
fn assert_all_routes_give(compiler: &str, expected: Value) {
    for (options, btf_alone) in [("-O0", false), ("-O0 -gdwarf-4", false), ("-O2", true)] {
        assert_eq!(
            places(&format!("{compiler} {options}"), btf_alone),
            expected,
            "{options}, BTF alone: {btf_alone}"
        );
    }
    // clang may not say where a struct is, or a parameter that it has yet to load from the stack.
    for (function, line) in places(&format!("{compiler} -O2"), false)
        .as_object()
        .unwrap()
    {
        let expected = expected[function].as_str().unwrap().split(' ');
        for (found, expected) in line.as_str().unwrap().split(' ').zip(expected) {
            assert!(
                found == expected
                    || found == "unavailable"
                        && (expected.starts_with('+') || function == "wrapped"),
                "{function}: {line}"
            );
        }
    }
}

fn bits(register: &str) -> String {
    format!("+0(%{register}):b3@0/8 +0(%{register}):b5@3/8 +0(%{register}):b20@8/32")
}

#[test]
fn x86_64_parameters_are_where_calls_put_them() {
    for compiler in [
        "gcc-12 -fcf-protection",
        "clang-19 --target=x86_64-linux-gnu",
    ] {
        let expected = json!({
            "many": "%di %si %dx %cx %r8 %r9 +8(%sp) +16(%sp) +24(%sp) +32(%sp)",
            "aligned": "%di %dx", "wrapped": "%di %si", "returns_large": "%si", "with_bits": bits("di"),
        });
        assert_all_routes_give(compiler, expected);
    }
}

#[test]
fn arm64_parameters_are_where_calls_put_them() {
    let expected = json!({
        "many": "%x0 %x1 %x2 %x3 %x4 %x5 %x6 %x7 +0(%sp) +8(%sp)",
        "aligned": "%x0 %x2", "wrapped": "%x0 %x1", "returns_large": "%x0", "with_bits": bits("x0"),
    });
    assert_all_routes_give(
        "clang-19 --target=aarch64-linux-gnu -fpatchable-function-entry=2",
        expected,
    );
}

#[test]
fn arm_parameters_are_where_calls_put_them() {
    let expected = json!({
        "many": "%r0 %r1 %r2 %r3 +0(%sp) +4(%sp) +8(%sp) +12(%sp) +16(%sp) +20(%sp)",
        "aligned": "%r0 +0(%sp)", "wrapped": "%r0 %r1", "returns_large": "%r1", "with_bits": bits("r0"),
    });
    assert_all_routes_give("clang-19 --target=armv7-linux-gnueabihf", expected);
}

#[test]
fn ppc64le_parameters_are_where_calls_put_them() {
    let expected = json!({
        "many": "%gpr3 %gpr4 %gpr5 %gpr6 %gpr7 %gpr8 %gpr9 %gpr10 +96(%gpr1) +104(%gpr1)",
        "aligned": "%gpr3 %gpr5", "wrapped": "%gpr3 %gpr4", "returns_large": "%gpr4", "with_bits": bits("gpr3"),
    });
    assert_all_routes_give("clang-19 --target=powerpc64le-linux-gnu", expected);
}
