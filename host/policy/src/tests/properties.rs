use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::EMPTY_COMPONENT;
use super::documents::{FULL_MANIFEST, FULL_POLICY};
use crate::file::PolicyFile;
use crate::{Capability, Need, Recipe, embed_manifest, units};

/// The original with a few bytes overwritten, inserted or removed.
fn damaged(original: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let edit = (any::<Index>(), 0..3usize, prop::option::of(0..=0x80u8));
    prop::collection::vec(edit, 1..4).prop_map(move |edits| {
        let mut bytes = original.clone();
        for (at, removed, inserted) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..(at + removed).min(bytes.len()), inserted);
        }
        bytes
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_recipe_is_refused_or_has_a_sound_manifest(
        bytes in damaged(embed_manifest(EMPTY_COMPONENT, FULL_MANIFEST).unwrap())
    ) {
        if let Ok(Recipe { manifest, .. }) = Recipe::from_bytes(bytes) {
            let names = [manifest.name, manifest.version].concat();
            prop_assert!(names.chars().all(|c| c.is_ascii_graphic()));
            for parameter in &manifest.parameters {
                prop_assert!(parameter.default.iter().all(|text| parameter.parse(text).is_ok()));
            }
        }
    }

    #[test]
    fn a_damaged_policy_never_grants_to_everyone(bytes in damaged(FULL_POLICY.into())) {
        if let Ok(rules) = PolicyFile::parse(&bytes, "") {
            prop_assert!(rules.entries.iter().all(|entry| entry.digest.is_some()));
        }
    }

    #[test]
    fn a_capability_reads_back_as_it_prints(
        text in r#"(probe=(tracepoint:)?|memory=|cast=)[ab*?:.\[\]!\-_ '\n]{0,7}"#
    ) {
        if let Ok(capability) = text.parse::<Capability>() {
            let printed = capability.to_string();
            prop_assert!(!printed.contains([' ', '\'', '\n']));
            prop_assert_eq!(printed.parse::<Capability>().unwrap(), capability);
        }
    }

    #[test]
    fn the_flag_that_a_refusal_names_allows_what_was_refused(
        a in r"(struct |const )?[a-c_]{1,4}(\.x)?( \*| \[4\])?", b in "[a-c_]{1,4}"
    ) {
        let (a, b) = (a.as_str(), b.as_str());
        let field = Need::Field { owner: a, field: b };
        let cast = Need::Cast { from: a, to: b };
        for need in [field, cast, Need::Global(b), Need::Pointee(b)] {
            let typed: Capability = need.capability().to_string().parse().unwrap();
            prop_assert!(typed.includes(&need.capability()));
        }
    }

    #[test]
    fn a_duration_is_exact_to_the_nanosecond(seconds in 0..1_000_000u64, nanos in 0..1_000_000_000u32) {
        let parsed = units::parse_duration(&format!("{seconds}.{nanos:09}s")).unwrap();
        prop_assert_eq!((parsed.as_secs(), parsed.subsec_nanos()), (seconds, nanos));
    }
}
