use super::grants::{allowed, granted, is_denied, site};
use super::{assert_fails, capabilities, policy, recipe};
use crate::{Policy, SiteVerdict, flags};

const BASH: &str = "/usr/bin/bash";

#[test]
fn only_a_path_allows_anything_in_a_program() {
    let kernel = allowed(&["probe=*", "probe=*:*", "probe=readline"]);
    assert_fails(kernel.look_into(BASH), "--allow 'probe=/usr/bin/bash:*'");
    let readline = site(BASH, &["readline"]);
    assert_fails(kernel.site(&readline), "probe=/usr/bin/bash:readline");

    let capped = granted(&policy("ceiling = ['probe=*']", ""), &["probe=/**"]);
    assert_fails(capped.site(&readline), "above the ceiling");
    assert!(capped.list().is_empty());

    let programs = allowed(&["probe=/usr/bin/*:read*"]);
    programs.look_into(BASH).unwrap();
    assert_eq!(programs.site(&readline), Ok(SiteVerdict::Allowed));
    for other in [
        site("/usr/bin/x/bash", &["readline"]),
        site(BASH, &["main"]),
        site("vmlinux", &["readline"]),
    ] {
        assert_fails(programs.site(&other), "not granted");
    }
}

#[test]
fn a_grant_covers_a_compilers_copies_and_no_other_dotted_name() {
    let grants = allowed(&["probe=/x:main"]);
    grants.site(&site("/x", &["main.cold"])).unwrap();
    assert_fails(grants.site(&site("/x", &["main.login"])), "main.login");
}

#[test]
fn a_denial_holds_by_name_alone_and_through_a_link() {
    let folder = tempfile::tempdir().unwrap();
    let real = folder.path().canonicalize().unwrap().join("real");
    let link = real.with_file_name("link");
    std::fs::create_dir(&real).unwrap();
    std::os::unix::fs::symlink(&real, &link).unwrap();
    let deny = format!("deny = ['probe=SSL_*', 'probe={}/ssh*']", link.display());
    let grants = granted(&policy(&deny, ""), &["probe=/**"]);

    assert!(is_denied(&grants, &site(BASH, &["SSL_read"])));
    assert!(!is_denied(&grants, &site(BASH, &["main"])));
    let sshd = format!("{}/sshd", real.display());
    assert!(is_denied(&grants, &site(&sshd, &["main"])));
    assert_fails(grants.look_into(&sshd), "SYSTEM denies");
}

#[test]
fn a_plan_gives_flags_that_work_for_any_path_and_name() {
    let (path, name) = ("/opt/it's: [new] é/x", "<T as a::B>::f{{closure}}");
    let recipe = recipe(r#"needs = ["probe=*"]"#);
    let mut planned = Policy::default().grants(&recipe, &[]).unwrap();
    planned.assume_manifest();
    planned.look_into(BASH).unwrap();
    planned.look_into(path).unwrap();
    planned.site(&site(path, &[name])).unwrap();
    let needed = [
        "probe=/opt/it?s? ?new? é/x:<T as a::B>::f??closure??",
        "probe=/usr/bin/bash:*",
    ];
    assert_eq!(
        flags(&planned.missing()),
        format!("--allow '{}' --allow '{}'", needed[0], needed[1])
    );

    let grants = Policy::default().grants(&recipe, &capabilities(&needed));
    assert_eq!(
        grants.unwrap().site(&site(path, &[name])),
        Ok(SiteVerdict::Allowed)
    );
}
