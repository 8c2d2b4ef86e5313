mod documents;
mod grants;
mod programs;
mod properties;

use crate::file::PolicyFile;
use crate::{Capability, Policy, Recipe, embed_manifest};

const EMPTY_COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";
const EMPTY_MODULE: &[u8] = b"\0asm\x01\0\0\0";

fn manifest(rest: &str) -> String {
    format!("format = 1\nname = \"demo\"\nversion = \"1.0.0\"\n{rest}\n")
}

fn recipe(rest: &str) -> Recipe {
    Recipe::from_bytes(embed_manifest(EMPTY_COMPONENT, &manifest(rest)).unwrap()).unwrap()
}

/// A policy from the bodies of its two files. An empty body stands for no file.
fn policy(system: &str, file: &str) -> Policy {
    let rules = |body: &str, origin| {
        let text = format!("format = 1\n{body}");
        (!body.is_empty()).then(|| PolicyFile::parse(text.as_bytes(), origin).unwrap())
    };
    Policy {
        system: rules(system, "SYSTEM"),
        file: rules(file, "FILE"),
    }
}

fn capabilities(texts: &[&str]) -> Vec<Capability> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

#[track_caller]
fn assert_fails<T, E: Into<anyhow::Error>>(result: Result<T, E>, expected: &str) {
    let Err(error) = result else {
        panic!("expected an error with `{expected}`");
    };
    let message = format!("{:#}", error.into());
    assert!(message.contains(expected), "`{expected}` not in: {message}");
}
