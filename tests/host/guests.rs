//! The Rust SDK, the script that builds guests, and what the bundled recipes say before they run.

use std::fs;

use probebox_tests::{Kernel, command, probebox, repository, sh, text, write};

const BUNDLED: [&str; 9] = [
    "calls",
    "conntrack",
    "count",
    "drops",
    "errors",
    "latency",
    "opens",
    "stacks",
    "trace",
];

#[test]
fn each_bundled_recipe_has_help_with_examples() {
    for recipe in BUNDLED {
        let help = probebox(["run", recipe, "--help"]).succeeds();
        assert!(help.stdout.contains("Examples:\n  probebox run "), "{help}");
    }
}

#[test]
fn a_wrong_parameter_is_wrong_usage() {
    let [kernel, _] = Kernel::both();
    let plan = |args: &[&str]| kernel.plan(args);
    plan(&["count", "vfs_read count"]).fails(2, &["a place alone"]);
    plan(&["count", "--top=-1", "vfs_read"]).fails(2, &["`top`"]);
    plan(&["count", "--interval", "1ms", "vfs_read"]).fails(2, &["at least 10ms"]);
    plan(&["latency", "--show", "count", "vfs_read"]).fails(2, &["--slower-than"]);
}

#[test]
fn a_copy_of_the_sdk_builds_a_recipe_whose_panic_shows_its_message_and_line() {
    let folder = tempfile::tempdir().unwrap();
    let (at, root) = (text(folder.path()), repository(""));
    sh(&format!(
        "cp -RL '{root}'/{{guests/{{sdk,Cargo.lock}},examples/nf_ct/recipe.toml}} '{at}'"
    ));
    let package = r#"
        package = { name = "panics", edition = "2024" }
        lib.crate-type = ["cdylib"]
        dependencies.probebox-sdk.path = "sdk""#;
    write(format!("{at}/Cargo.toml"), package);
    let source = r#"probebox::recipe!(start);
        fn start() -> probebox::Result<impl probebox::Recipe> {
            assert!(probebox::target::release().is_empty(), "no {} today", "luck");
            Ok(probebox::Table::new("none").live(|| Ok(Vec::new())))
        }"#;
    fs::create_dir(format!("{at}/src")).unwrap();
    write(format!("{at}/src/lib.rs"), source);
    command(repository("guests/build"), ["crate", at, at]).succeeds();

    let [kernel, _] = Kernel::both();
    let plan = kernel.plan([format!("{at}/panics.wasm")]).output();
    assert_eq!(
        plan.said(&["no luck today", "src/lib.rs:3"]).status.code(),
        Some(1)
    );
}

#[test]
fn the_check_passes_in_any_folder_until_a_source_or_a_recipe_changes() {
    let root = repository("");
    for changed in [
        "guests/sdk/src/lib.rs",
        "wit/run.wit",
        "guests/dist/count.wasm",
    ] {
        let folder = tempfile::tempdir().unwrap();
        let at = text(folder.path());
        sh(&format!("cp -R '{root}'/{{guests,wit}} '{at}'"));
        let check = || command(format!("{at}/guests/build"), ["check"]);
        check().succeeds();
        sh(&format!("echo more >>'{at}/{changed}'"));
        check().fails(1, &["run guests/build"]);
    }
}
