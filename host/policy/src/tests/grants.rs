use std::time::Duration;

use super::{assert_fails, capabilities, policy, recipe};
use crate::{BudgetFlags, Grants, Need, Policy, Recipe, SiteNames, SiteVerdict, flags};

const WIDE: &str = r#"needs = ["probe=*"]
optional = ["values", "memory=*", "strings", "cast=*:*", "stacks", "addresses", "raw"]"#;

pub(super) fn granted(policy: &Policy, allowed: &[&str]) -> Grants {
    policy
        .grants(&recipe(WIDE), &capabilities(allowed))
        .unwrap()
}

pub(super) fn allowed(allowed: &[&str]) -> Grants {
    granted(&Policy::default(), allowed)
}

pub(super) fn site<'a>(module: &'a str, names: &'a [&'a str]) -> SiteNames<'a> {
    SiteNames {
        module,
        names,
        ..SiteNames::default()
    }
}

fn field<'a>(owner: &'a str, field: &'a str) -> Need<'a> {
    Need::Field { owner, field }
}

pub(super) fn is_denied(grants: &Grants, site: &SiteNames<'_>) -> bool {
    matches!(grants.site(site), Ok(SiteVerdict::Denied(_)))
}

#[test]
fn a_recipe_from_a_file_starts_with_nothing_and_is_told_the_flags() {
    let recipe = recipe(r#"needs = ["probe=tcp_*", "values"]"#);
    let mut grants = Policy::default().grants(&recipe, &[]).unwrap();
    assert_fails(grants.admit(), "--allow 'probe=tcp_*' --allow values");
    grants.allow(grants.missing());
    grants.admit().unwrap();
}

#[test]
fn a_recipe_gets_only_what_it_declares_and_the_operator_grants() {
    let recipe = recipe(r#"needs = ["probe=tcp_*"]"#);
    let allowed = capabilities(&["probe=*_rcv", "raw"]);
    let grants = Policy::default().grants(&recipe, &allowed).unwrap();
    grants.admit().unwrap();
    let verdict = |name| grants.site(&site("vmlinux", &[name]));
    assert_eq!(verdict("tcp_v4_rcv"), Ok(SiteVerdict::Allowed));
    assert_fails(verdict("tcp_close"), "--allow probe=vmlinux:tcp_close");
    assert_fails(verdict("udp_rcv"), "manifest does not declare");
    assert_fails(grants.check(Need::Raw), "manifest does not declare");
}

#[test]
fn a_bundled_recipe_has_its_manifest_short_of_addresses_and_raw() {
    let bundled = Recipe::bundled(&recipe(WIDE).bytes).unwrap();
    let with = |allowed| {
        Policy::default()
            .grants(&bundled, &capabilities(allowed))
            .unwrap()
    };
    with(&[]).admit().unwrap();
    with(&[]).check(field("cred", "uid")).unwrap();
    assert_fails(with(&[]).check(Need::Raw), "--allow raw");
    assert_fails(with(&[]).check(Need::Addresses), "--allow addresses");
    with(&["raw"]).check(Need::Raw).unwrap();
    with(&["addresses"]).check(Need::Addresses).unwrap();
}

#[test]
fn every_spelling_of_a_module_is_the_same_grant() {
    for module in [
        "nf_conntrack",
        "nf-conntrack",
        "nf-c[a-z]nn*",
        "/lib/nf_conntrack.ko.xz",
    ] {
        let grants = allowed(&[&format!("probe={module}:nf_ct*")]);
        assert!(
            grants
                .site(&site("nf_conntrack", &["nf_ct_delete"]))
                .is_ok()
        );
        assert!(grants.site(&site("vmlinux", &["nf_ct_attach"])).is_err());
    }
}

#[test]
fn an_alias_a_clone_or_a_container_is_no_way_around_a_denial() {
    let grants = granted(&policy(r#"deny = ["probe=secret"]"#, ""), &["probe=*"]);
    assert!(is_denied(&grants, &site("vmlinux", &["open", "secret"])));
    assert!(is_denied(&grants, &site("m", &["secret.isra.0.cold"])));
    let inlined = SiteNames {
        container: Some("secret.part.0"),
        ..site("vmlinux", &["helper"])
    };
    assert!(is_denied(&grants, &inlined));
    assert!(!is_denied(&grants, &site("vmlinux", &["secrets"])));
}

#[test]
fn an_inlined_copy_is_allowed_by_its_own_name_alone() {
    let inlined = SiteNames {
        container: Some("outer"),
        ..site("vmlinux", &["helper", "outer"])
    };
    assert!(allowed(&["probe=helper"]).site(&inlined).is_ok());
    assert_fails(allowed(&["probe=outer"]).site(&inlined), "vmlinux:helper");
}

#[test]
fn tracepoints_and_functions_have_separate_patterns() {
    let tracepoint = SiteNames {
        tracepoint: Some(("tcp", "tcp_probe")),
        ..site("vmlinux", &["tcp_probe"])
    };
    for (grant, reaches_tracepoint, reaches_function) in [
        ("probe=*", true, true),
        ("probe=tcp_*", false, true),
        ("probe=*:*", false, true),
        ("probe=tracepoint:tcp:*", true, false),
    ] {
        let grants = allowed(&[grant]);
        assert_eq!(grants.site(&tracepoint).is_ok(), reaches_tracepoint);
        let function = site("vmlinux", &["tcp_probe"]);
        assert_eq!(grants.site(&function).is_ok(), reaches_function);
    }
}

#[test]
fn functions_that_hang_a_machine_are_denied_even_to_the_operator() {
    let grants = Policy::default().operator_grants();
    let wait = site("vmlinux", &["native_queued_spin_lock_slowpath"]);
    assert!(is_denied(&grants, &wait));
    let mut lock = site("vmlinux", &["_raw_spin_lock"]);
    assert!(!is_denied(&grants, &lock));
    lock.returns = true;
    assert!(is_denied(&grants, &lock));
}

#[test]
fn memory_patterns_tell_fields_pointees_and_globals_apart() {
    let needs = [
        field("struct sock", "sk_err"),
        Need::Pointee("const unsigned int"),
        Need::Global("jiffies"),
    ];
    for (grant, expected) in [
        ("memory=*", [true, true, true]),
        ("memory=*.*", [true, true, false]),
        ("memory=sock", [true, false, false]),
        ("memory=sock.sk_[a-e]*", [true, false, false]),
        ("memory=sock.sk_state", [false, false, false]),
        ("memory=unsigned-int.*", [false, true, false]),
        ("memory=jiff*", [false, false, true]),
        ("memory=jiffies.*", [false, false, false]),
    ] {
        let grants = allowed(&[grant]);
        assert_eq!(
            needs.map(|need| grants.check(need).is_ok()),
            expected,
            "{grant}"
        );
    }
}

#[test]
fn a_cast_needs_its_own_grant_or_raw() {
    let cast = |from, to| Need::Cast { from, to };
    let grants = allowed(&["cast=sock:tcp_sock"]);
    grants
        .check(cast("struct sock *", "struct tcp_sock *"))
        .unwrap();
    assert_fails(grants.check(cast("sock", "cred")), "--allow cast=sock:cred");
    allowed(&["raw"]).check(cast("sock", "cred")).unwrap();
}

#[test]
fn denying_any_data_denies_raw_too() {
    let policy = policy("", r#"deny = ["memory=cred.*"]"#);
    let grants = granted(&policy, &["memory=*", "raw"]);
    grants.check(field("sock", "sk_err")).unwrap();
    assert_fails(
        grants.check(field("cred", "uid")),
        "FILE denies memory=cred.*",
    );
    assert_fails(grants.check(Need::Raw), "FILE denies");
    assert!(
        grants
            .check(Need::Cast {
                from: "cred",
                to: "sock"
            })
            .is_err()
    );
}

#[test]
fn nothing_raises_the_ceiling() {
    let digest = recipe(WIDE).digest;
    let policy = policy(
        r#"ceiling = ["probe=tcp_*"]"#,
        &format!(
            "ceiling = ['probe=*', 'values']\n[[grant]]\ndigest = '{digest}'\nallow = ['values']"
        ),
    );
    let mut planned = granted(&policy, &[]);
    planned.assume_manifest();
    for grants in [
        granted(&policy, &["probe=*", "values"]),
        planned,
        policy.operator_grants(),
    ] {
        assert!(grants.site(&site("vmlinux", &["tcp_close"])).is_ok());
        assert_fails(
            grants.site(&site("vmlinux", &["vfs_read"])),
            "ceiling in SYSTEM",
        );
        assert_fails(grants.check(Need::Values), "ceiling in SYSTEM");
    }
    assert_eq!(
        granted(&policy, &["probe=*", "values"]).list(),
        ["probe=tcp_*"]
    );
    let greedy = recipe(r#"needs = ["values"]"#);
    let grants = policy.grants(&greedy, &capabilities(&["values"])).unwrap();
    assert_fails(grants.admit(), "ceiling in SYSTEM");
}

#[test]
fn a_digest_grants_to_those_bytes_alone() {
    let entry = format!(
        "[[grant]]\ndigest = '{}'\nallow = ['probe=*']",
        recipe(WIDE).digest
    );
    let policy = policy("", &entry);
    granted(&policy, &[]).admit().unwrap();
    let edited = recipe(&format!("{WIDE} "));
    assert_fails(policy.grants(&edited, &[]).unwrap().admit(), "not given");
}

#[test]
fn the_flags_that_a_plan_finds_are_narrow_and_enough() {
    let names = ["nf_ct_a", "nf_ct_b", "nf_ct_c", "nf_ct_d.cold", "other"];
    let ask = |grants: &Grants| {
        grants.admit().unwrap();
        for name in names {
            grants.site(&site("nf_conntrack", &[name])).unwrap();
        }
        grants.check(Need::Values).unwrap();
        grants.check(field("sk_buff", "len")).unwrap();
        grants.check(Need::Pointee("struct page *")).unwrap();
        assert!(grants.check(Need::Addresses).is_err());
    };
    let mut plan = allowed(&["values"]);
    plan.assume_manifest();
    ask(&plan);
    assert_eq!(
        flags(&plan.missing()),
        "--allow 'probe=nf_conntrack:nf_ct_*' --allow probe=nf_conntrack:other \
         --allow memory=sk_buff.len --allow 'memory=page-pointer.*'"
    );
    let mut run = allowed(&["values"]);
    run.allow(plan.missing());
    ask(&run);
}

#[test]
fn a_flag_overrides_a_policy_file_but_not_the_system() {
    let policy = policy(
        "budgets = { max-sites = 100, max-call-time = '2s' }",
        "budgets = { max-sites = 10, max-call-time = '9s', max-memory = '1MiB' }",
    );
    let sites = |max_sites| {
        policy.budgets(BudgetFlags {
            max_sites,
            ..BudgetFlags::default()
        })
    };
    assert_eq!(sites(None).unwrap().max_sites, 10);
    assert_eq!(sites(Some(100)).unwrap().max_sites, 100);
    assert_fails(sites(Some(101)), "max-sites of 100");
    assert_eq!(sites(None).unwrap().call_time, Duration::from_secs(2));
    assert_eq!(sites(None).unwrap().max_memory, 1 << 20);
}

#[test]
fn an_open_ended_run_gets_ten_minutes_unless_a_policy_says_otherwise() {
    let seconds = |system, open_ended| {
        let flags = BudgetFlags {
            open_ended,
            ..BudgetFlags::default()
        };
        let limit = policy(system, "").budgets(flags).unwrap().max_run_time;
        limit.map(|limit| limit.as_secs())
    };
    assert_eq!(seconds("", true), Some(600));
    assert_eq!(seconds("", false), None);
    assert_eq!(seconds("budgets.max-run-time = '1h'", true), Some(3600));
    assert_eq!(seconds("budgets.max-run-time = '1h'", false), Some(3600));
}
