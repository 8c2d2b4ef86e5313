use std::fs;

use probebox_diagnostic::DiagnosticKind;
use wasm_encoder::{RawSection, Section};

use probebox_output::Value;

use super::{EMPTY_COMPONENT, EMPTY_MODULE, assert_fails, manifest, recipe};
use crate::file::PolicyFile;
use crate::{Capability, Manifest, Recipe, embed_manifest};

pub const FULL_MANIFEST: &str = r#"format = 1
name = "demo"
version = "1.0.0-rc.1"
about = """
Summary

More."""
needs = ["probe=tcp_*", "values"]
optional = ["memory=sock.*", "cast=sock:tcp_sock"]

[[parameter]]
name = "place"
type = "text"
positional = true
required = true

[[parameter]]
name = "port"
type = "integer"
short = "p"
repeated = true
default = [80, "0x1bb"]
"#;

pub const FULL_POLICY: &str = r#"format = 1
ceiling = ["probe=tcp_*", "values"]
deny = ["memory=cred.*"]

[budgets]
max-run-time = "5m"

[[grant]]
digest = "sha256:00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"
allow = ["probe=*"]
"#;

fn variations(text: &str) -> Vec<String> {
    let crlf = text.replace('\n', "\r\n");
    vec![
        format!("\u{feff}{text}"),
        format!("\u{feff}{crlf}"),
        crlf,
        text.trim_end().to_owned(),
        format!("\n# A comment, with ünïcode\n\n{text}\n\n"),
        text.replace(" = ", "\t=\t"),
        text.replace("probe=", " probe = "),
        text.replace("aabbccddeeff", "AABBCCDDEEFF"),
    ]
}

#[test]
fn a_manifest_means_the_same_however_it_is_saved() {
    let clean = Manifest::parse(FULL_MANIFEST.as_bytes()).unwrap();
    assert_eq!(clean.summary(), "Summary");
    let port = &clean.parameters[1];
    assert_eq!(port.parse(&port.default[1]).unwrap(), Value::Signed(443));
    for text in variations(FULL_MANIFEST) {
        assert_eq!(Manifest::parse(text.as_bytes()).unwrap(), clean);
    }
}

#[test]
fn a_policy_means_the_same_however_it_is_saved() {
    let read = |text: &str| format!("{:?}", PolicyFile::parse(text.as_bytes(), "").unwrap());
    for text in variations(FULL_POLICY) {
        assert_eq!(read(&text), read(FULL_POLICY));
    }
    let utf16: Vec<u8> = ("\u{feff}format = 1"
        .encode_utf16()
        .flat_map(u16::to_le_bytes))
    .collect();
    assert_fails(PolicyFile::parse(&utf16, ""), "save it as UTF-8");
}

#[test]
fn a_mistake_in_a_policy_is_an_error_that_names_it() {
    for (from, to, expected) in [
        ("ceiling", "cieling", "line 2: unknown field `cieling`"),
        (
            "max-run-time",
            "max-time",
            "line 6: unknown field `max-time`",
        ),
        ("allow", "ceiling", "line 10: unknown field `ceiling`"),
        ("\"5m\"", "300", "`300` is not a duration with a unit"),
        ("\"values\"", "\"value\"", "did you mean `values`?"),
        ("format = 1", "format = 2\nnew = 1", "upgrade probebox"),
        ("format = 1", "format =\u{a0}1", "non-breaking space"),
        ("format = 1", "", "format = 1"),
        ("sha256:00", "sha256:", "64 hex digits"),
        ("digest", "signer", "minisign public key"),
        ("digest", "name", "needs a `digest` or a `signer`"),
    ] {
        assert_fails(
            PolicyFile::parse(FULL_POLICY.replace(from, to).as_bytes(), ""),
            expected,
        );
    }
}

#[test]
fn a_mistake_in_a_manifest_is_an_error_that_names_it() {
    for (from, to, expected) in [
        ("\"demo\"", "\"de\\nmo\"", "`name` is up to"),
        ("-rc.1", "\\u001b[2J", "`version`"),
        ("\"port\"", "\"place\"", "repeats"),
        ("\"port\"", "\"help\"", "probebox's own"),
        ("\"integer\"", "\"flag\"", "a flag is off"),
        ("\"integer\"", "\"choice\"", "go together"),
        (
            "80",
            "\"http\"",
            "parameter `port`: `http` is not a whole number",
        ),
        ("repeated = true", "", "several defaults"),
        ("required", "needed", "unknown field `needed`"),
    ] {
        assert_fails(
            Manifest::parse(FULL_MANIFEST.replace(from, to).as_bytes()),
            expected,
        );
    }
}

#[test]
fn a_malformed_capability_says_what_is_expected() {
    for (text, expected) in [
        ("probe", "needs a pattern"),
        ("probe=vfs_read%return", "whole functions"),
        ("probe=vfs_read:12", "whole functions"),
        ("probe=tracepoint:sched", "tracepoint:GROUP:NAME"),
        ("probe=a,b", "cannot hold ','"),
        ("probe=tcp_[", "unclosed"),
        ("memory=sock.", "a name is missing"),
        ("cast=sock", "FROM:TO"),
        ("raw=yes", "takes no pattern"),
    ] {
        assert_fails(text.parse::<Capability>(), expected);
    }
}

#[test]
fn the_manifest_of_a_component_wins_over_that_of_its_module() {
    let module = embed_manifest(EMPTY_MODULE, &manifest("about = 'inner'")).unwrap();
    let mut component = EMPTY_COMPONENT.to_vec();
    RawSection {
        id: 1,
        data: &module,
    }
    .append_to(&mut component);
    let about = |wasm: &[u8]| Recipe::from_bytes(wasm).unwrap().manifest.about;
    assert_eq!(about(&component), "inner");
    for text in ["outer", "replaced"] {
        component = embed_manifest(&component, &manifest(&format!("about = '{text}'"))).unwrap();
        assert_eq!(about(&component), text);
    }
}

#[test]
fn a_file_that_is_no_recipe_is_told_apart() {
    let whole = recipe("").bytes;
    let twice = [&whole[..], &whole[EMPTY_COMPONENT.len()..]].concat();
    for (bytes, expected) in [
        (&b"#!/bin/sh"[..], "not a WebAssembly component"),
        (EMPTY_MODULE, "core WebAssembly module"),
        (EMPTY_COMPONENT, "no manifest"),
        (&whole[..whole.len() - 1], "cut short"),
        (&twice, "two manifests"),
    ] {
        assert_fails(Recipe::from_bytes(bytes), expected);
    }
}

#[test]
fn a_recipe_over_its_size_budget_is_refused_unread() {
    let error = Recipe::load("/dev/zero".as_ref(), 1000).err().unwrap();
    assert!(DiagnosticKind::Refused.is(&error));
}

#[test]
fn a_system_policy_in_a_folder_that_others_can_write_is_an_error_even_if_absent() {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let path = folder.path().join("policy.toml");
    assert_fails(
        PolicyFile::load_protected(&path),
        "other than root can write /tmp",
    );
    fs::write(&path, FULL_POLICY).unwrap();
    assert_fails(
        PolicyFile::load_protected(&path),
        "other than root can write /tmp",
    );
}
