//! The plan for every `nf_ct*` function, from a kernel's files alone.

use probebox_tests::{Kernel, symbols};
use serde_json::Value;

#[test]
fn a_plan_accounts_for_exactly_the_functions_that_readelf_shows() {
    for kernel in Kernel::both() {
        let mut expected: Vec<_> = symbols::readelf(&kernel.debug_module("nf_conntrack"))
            .into_iter()
            .filter(|function| function.name.starts_with("nf_ct"))
            .map(|function| (function.name, function.section))
            .collect();
        expected.sort();

        let plan = kernel
            .plan(["--json", "count", "nf_conntrack:nf_ct*"])
            .succeeds();
        let (sites, skips) = (plan.json("site"), plan.json("skip"));
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let mut found: Vec<_> = sites
            .iter()
            .chain(&skips)
            .map(|site| (text(&site["symbol"]), text(&site["section"])))
            .collect();
        found.sort();
        assert_eq!(found, expected, "on {}", kernel.release);

        assert!(
            skips.iter().all(|skip| !text(&skip["reason"]).is_empty()),
            "{plan}"
        );
        assert_eq!(plan.summary()["sites"], sites.len());
        assert_eq!(plan.summary()["skipped"], skips.len());
        if kernel.is("6.1") {
            let unlikely = |site: &Value| {
                site["function"] == "nf_ct_resolve_clash" && site["section"] == ".text.unlikely"
            };
            assert!(sites.iter().any(unlikely), "{plan}");
        }
    }
}
