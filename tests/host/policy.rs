//! Signatures, `inspect`, and the grants that a plan names.

use std::fs;

use probebox_tests::{Kernel, Output, command, probebox, read, repository, sh, text, write};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder with a copy of a bundled recipe, which as a file is a stranger's.
struct Shared(TempDir);

impl Shared {
    fn new(recipe: &str) -> Self {
        let shared = Self(tempfile::tempdir().unwrap());
        let bundled = repository(&format!("guests/dist/{recipe}.wasm"));
        fs::copy(bundled, shared.path("recipe.wasm")).unwrap();
        shared.set_policy("");
        shared
    }

    fn path(&self, name: &str) -> String {
        text(&self.0.path().join(name)).to_owned()
    }

    fn set_policy(&self, lines: &str) {
        write(self.path("policy.toml"), format!("format = 1\n{lines}"));
    }

    fn minisign(&self, args: &str) {
        command("minisign", args.split(' '))
            .current_dir(self.0.path())
            .succeeds();
    }

    /// Makes a key pair, and returns the public key.
    fn new_key(&self, name: &str) -> String {
        self.minisign(&format!("-G -W -p {name}.pub -s {name}.key"));
        let public = read(self.path(&format!("{name}.pub")));
        public.lines().last().unwrap().to_owned()
    }

    fn probebox(&self, subcommand: &str, args: &[&str]) -> Output {
        let probebox = probebox([subcommand, "--policy", "policy.toml"]).args(args);
        probebox.current_dir(self.0.path()).output()
    }

    fn inspect(&self) -> Value {
        let output = self.probebox("inspect", &["--json", "recipe.wasm"]);
        output.exited(0).json("recipe").remove(0)
    }
}

fn signed_by_a_listed_key() -> Shared {
    let shared = Shared::new("count");
    let key = shared.new_key("team");
    shared.set_policy(&format!(
        "[[grant]]\nname = 'team'\nsigner = '{key}'\nallow = ['probe=tcp_*']"
    ));
    shared.minisign("-S -s team.key -m recipe.wasm -t release-1");
    shared
}

#[test]
fn a_recipe_signed_by_a_listed_key_has_that_keys_grants() {
    let shared = signed_by_a_listed_key();
    let found = shared.inspect();
    assert_eq!(found["signer"]["name"], "team");
    assert_eq!(found["signer"]["comment"], "release-1");
    assert_eq!(found["grants"], json!(["probe=tcp_*"]));

    let signature = shared.path("recipe.wasm.minisig");
    write(
        &signature,
        format!("\u{feff}{}", read(&signature).replace('\n', "\r\n")),
    );
    assert_eq!(shared.inspect(), found);

    shared.minisign("-S -l -s team.key -m recipe.wasm -t release-1");
    assert_eq!(shared.inspect(), found, "minisign's legacy form");
}

#[test]
fn a_signature_by_another_key_grants_nothing() {
    let shared = signed_by_a_listed_key();
    shared.new_key("other");
    shared.minisign("-S -s other.key -m recipe.wasm");
    let found = shared.inspect();
    assert_eq!(found["signature"], "unknown-key");
    assert_eq!(found["missing"], json!(["probe=*"]));
}

#[test]
fn a_recipe_or_a_comment_that_changed_after_signing_is_refused() {
    const EMPTY_SECTION: &[u8] = b"\0\x02\x01x";
    let changed_recipe = signed_by_a_listed_key();
    let path = changed_recipe.path("recipe.wasm");
    write(&path, [&fs::read(&path).unwrap(), EMPTY_SECTION].concat());
    let changed_comment = signed_by_a_listed_key();
    let path = changed_comment.path("recipe.wasm.minisig");
    write(&path, read(&path).replace("release-1", "release-2"));

    for shared in [changed_recipe, changed_comment] {
        let found = shared.inspect();
        assert_eq!(
            [&found["signature"], &found["verdict"]],
            ["invalid", "refused"]
        );
        let plan = shared.probebox("plan", &["--allow", "probe=*", "recipe.wasm", "vfs_read"]);
        plan.exited(3).said(&["changed after signing"]);
    }
}

#[test]
fn inspect_shows_the_digest_that_a_policy_can_grant_to() {
    let shared = Shared::new("count");
    let sum = sh(&format!("sha256sum < {}", shared.path("recipe.wasm")));
    let digest = format!("sha256:{}", &sum[..64]);
    let before = shared.probebox("inspect", &["recipe.wasm"]).exited(0);
    for words in [
        &digest,
        "needs --allow 'probe=*'",
        "probe any kernel function",
        "--interval",
    ] {
        assert!(before.stdout.contains(words), "{words}: {before}");
    }
    shared.set_policy(&format!(
        "[[grant]]\ndigest = '{digest}'\nallow = ['probe=vfs_*']"
    ));
    assert_eq!(shared.inspect()["verdict"], "allowed");
    shared.set_policy("ceiling = []");
    assert_eq!(shared.inspect()["verdict"], "refused");
}

#[test]
fn a_plan_names_exactly_the_grants_that_its_run_lacks() {
    let shared = Shared::new("trace");
    let root = Kernel::get("6.1").root;
    let plan = |allowed: &[&str]| {
        let mut args = vec!["--json", "--root", &root];
        args.extend(
            allowed
                .iter()
                .flat_map(|capability| ["--allow", capability]),
        );
        args.extend(["recipe.wasm", "tcp_v4_rcv skb->len"]);
        shared.probebox("plan", &args).exited(0)
    };
    let needed = ["probe=vmlinux:tcp_v4_rcv", "values", "memory=sk_buff.len"];
    let flags = "add --allow probe=vmlinux:tcp_v4_rcv --allow values --allow memory=sk_buff.len\n";
    assert_eq!(plan(&[]).said(&[flags]).summary()["needs"], json!(needed));
    assert_eq!(plan(&needed[..2]).summary()["needs"], json!(needed[2..]));
    assert_eq!(plan(&needed).summary()["needs"], json!([]));
}

#[test]
fn a_plan_of_a_bundled_recipe_asks_for_raw_alone() {
    let plan = Kernel::get("6.1").plan(["--json", "trace", "vfs_read count first=%di"]);
    assert_eq!(plan.succeeds().summary()["needs"], json!(["raw"]));
}

fn plan_under_example(name: &str, recipe: &[&str]) -> Output {
    let policy = repository(&format!("examples/policies/{name}.toml"));
    Kernel::get("6.1")
        .plan(["--json", "--policy", &policy])
        .args(recipe)
        .output()
}

#[test]
fn the_counts_only_policy_allows_counting_and_timing_but_no_values() {
    let plan = |recipe: &[&str]| plan_under_example("counts-only", recipe);
    plan(&["count", "--per-process", "vfs_read"]).exited(0);
    plan(&["latency", "vfs_read"]).exited(0);
    plan(&["--allow", "values", "trace", "vfs_read count"])
        .exited(3)
        .said(&["values", "ceiling"]);
    plan(&["stacks", "vfs_read"])
        .exited(3)
        .said(&["stacks", "ceiling"]);
}

#[test]
fn the_network_policy_allows_the_network_recipes_but_no_payload_or_other_subsystem() {
    let plan = |recipe: &[&str]| plan_under_example("network-team", recipe);
    plan(&["drops"]).exited(0);
    plan(&["conntrack"]).exited(0);
    plan(&["trace", "tcp_close ((struct tcp_sock *)sk)->snd_cwnd"]).exited(0);
    plan(&["trace", "tcp_v4_rcv *skb->data"])
        .exited(3)
        .said(&["memory=unsigned-char.*"]);
    plan(&["count", "vfs_read"]).exited(3).said(&["ceiling"]);

    let wide = plan(&["count", "tcp_*"]).exited(0);
    let is_md5 = |site: &&Value| site["function"].as_str().unwrap().starts_with("tcp_md5_");
    assert_eq!(wide.json("site").iter().filter(is_md5).count(), 0, "{wide}");
    assert!(
        wide.json("skip")
            .iter()
            .filter(is_md5)
            .any(|skip| skip["reason"] == "policy"),
        "{wide}"
    );
}
