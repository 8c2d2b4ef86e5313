//! What the command line prints, and how it exits.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;

use probebox_tests::guest::{Guest, policy, steps};
use probebox_tests::{Kernel, Output, Terminal, probebox, repository, text, write};

fn offline(subcommand: &str, args: &[&str]) -> Output {
    probebox([subcommand, "--root", &Kernel::get("6.1").root])
        .args(args)
        .output()
}

#[test]
fn every_built_recipe_is_bundled_and_has_help() {
    let listed = probebox(["recipes", "--json"]).succeeds().json("recipe");
    let files = fs::read_dir(repository("guests/dist")).unwrap().flatten();
    let built = files.filter(|file| text(&file.path()).ends_with(".wasm"));
    assert_eq!(listed.len(), built.count());
    for recipe in listed {
        let name = recipe["name"].as_str().unwrap();
        let help = probebox(["run", name, "--help"]).succeeds();
        assert!(
            help.stdout.contains(&format!("Usage: probebox run {name}")),
            "{help}"
        );
    }
}

#[test]
fn wrong_usage_exits_with_2_and_says_what_to_do() {
    for (args, help) in [
        (&["cuont", "vfs_read"][..], "did you mean `count`?"),
        (&["count"], "see `probebox run count --help`"),
        (&["count", "vfs_read", "--json"], "come before the recipe"),
        (
            &["count", "vfs_read", "--interval", "5"],
            "see `probebox run count --help`",
        ),
        (
            &["--duraton", "5s", "count", "vfs_read"],
            "did you mean `--duration`?",
        ),
        (
            &["--allow", "stack", "count", "vfs_read"],
            "did you mean `stacks`?",
        ),
    ] {
        let output = offline("plan", args).exited(2);
        let lines: Vec<_> = output.stderr.lines().collect();
        assert!(
            lines.len() == 2 && lines[0].starts_with("error: "),
            "{output}"
        );
        assert!(
            lines[1].starts_with("  help: ") && lines[1].contains(help),
            "{output}"
        );
    }
}

#[test]
fn nothing_matched_is_a_failure_and_a_budget_is_a_refusal() {
    offline("funcs", &["vfs_raed"])
        .exited(1)
        .said(&["did you mean `vfs_read`?"]);
    offline("plan", &["--max-sites", "2", "count", "vfs_*"])
        .exited(3)
        .said(&["--max-sites"]);
}

#[test]
fn strict_fails_on_a_skip() {
    for (subcommand, args) in [
        ("funcs", &["notify_die"][..]),
        ("plan", &["count", "vfs_read", "notify_die"]),
    ] {
        offline(subcommand, args)
            .exited(0)
            .said(&["skipped notify_die: "]);
        offline(subcommand, &[&["--strict"], args].concat())
            .exited(1)
            .said(&["--strict: 1 site skipped"]);
    }
}

#[test]
fn definitions_are_the_plans_lines_and_nothing_else() {
    let recipe = ["count", "vfs_read", "vfs_write"];
    let sites = offline("plan", &[&["--json"], &recipe[..]].concat())
        .exited(0)
        .json("site");
    let bare = offline("plan", &[&["--definitions"], &recipe[..]].concat()).exited(0);
    let expected: Vec<_> = sites
        .iter()
        .map(|site| site["definition"].as_str().unwrap())
        .collect();
    assert!(expected.len() >= 2);
    assert_eq!(bare.stdout.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn funcs_applies_its_selectors() {
    let args = [
        "--json",
        "--file",
        "fs/read_write.c",
        "--taking",
        "struct file *",
        "-x",
        "*write*",
        "vfs_*",
    ];
    let found = offline("funcs", &args).exited(0);
    let sites = found.json("site");
    assert!(
        sites.iter().any(|site| site["function"] == "vfs_read"),
        "{found}"
    );
    for site in &sites {
        assert_eq!(site["file"], "fs/read_write.c");
        assert!(!site["function"].as_str().unwrap().contains("write"));
    }
    assert_eq!(found.summary()["sites"], sites.len());
}

#[test]
fn vars_lists_parameters_with_their_types() {
    let vars = offline("vars", &["vfs_read"]).exited(0);
    let has = |words: &str| {
        vars.stdout
            .lines()
            .any(|line| line.split_whitespace().eq(words.split(' ')))
    };
    assert!(
        has("parameter file struct file *") && has("parameter count size_t"),
        "{vars}"
    );
}

#[test]
fn lines_shows_the_source_escaped_and_a_marked_line_is_a_place() {
    let lines = offline("lines", &["--json", "vfs_read"])
        .exited(0)
        .json("line");
    let line = &lines[2];
    let place = format!("vfs_read:{}", line["relative"]);
    let sites = offline("funcs", &["--json", &place]).exited(0).json("site");
    assert_eq!(sites[0]["line"], line["line"]);

    let tree = tempfile::tempdir().unwrap();
    fs::create_dir(tree.path().join("fs")).unwrap();
    let source: String = (1..2000).map(|n| format!("line {n}\x1b[2J\r\n")).collect();
    write(tree.path().join("fs/read_write.c"), source);
    let shown = offline("lines", &["--source", text(tree.path()), "vfs_read"]).exited(0);
    let (number, relative) = (line["line"].to_string(), line["relative"].to_string());
    let expected = format!("{number} :{relative:<7}line {number}\\x1b[2J\n");
    assert!(shown.stdout.contains(&expected), "{shown}");
}

#[test]
fn a_closed_pipe_is_success_and_a_full_disk_is_not() {
    let root = Kernel::get("6.1").root;
    for args in [
        &["recipes"][..],
        &["funcs", "--root", &root, "vfs_*"],
        &["plan", "--root", &root, "count", "vfs_*"],
    ] {
        let (_, writer) = io::pipe().unwrap();
        let closed = probebox(args).stdout(writer).succeeds();
        assert!(!closed.stderr.contains("error"), "{closed}");
        let full = File::create("/dev/full").unwrap();
        probebox(args).stdout(full).fails(1, &["No space left"]);
    }
}

#[test]
fn a_manifests_words_cannot_act_on_a_terminal_or_pose_as_the_hosts() {
    let words = r#""a\u001b[2J\u202e{n}error: forged\nVerdict: allowed\r""#;
    let manifest = format!(
        "format = 1\nname = 'x'\nversion = '1'\nneeds = ['raw']\nabout = {words}\n\
         parameter = [{{ name = 'p', type = 'text', help = {words} }}]"
    );
    let count = fs::read(repository("guests/dist/count.wasm")).unwrap();
    let recipe = tempfile::NamedTempFile::new().unwrap();
    write(
        recipe.path(),
        probebox_policy::embed_manifest(&count, &manifest).unwrap(),
    );
    let recipe = text(recipe.path());
    for args in [&["run", recipe, "--help"][..], &["inspect", recipe]] {
        let shown = probebox(args).succeeds();
        assert!(shown.stdout.contains(r"a\x1b[2J\u{202e}"), "{shown}");
        assert!(!shown.stdout.contains(['\x1b', '\r']), "{shown}");
        assert!(
            !shown
                .stdout
                .lines()
                .any(|line| line.trim().starts_with("error:")),
            "{shown}"
        );
        assert!(
            args[0] == "run" || !shown.stdout.contains("\nVerdict: allowed"),
            "{shown}"
        );
    }
}

#[test]
fn a_long_wait_shows_progress_on_a_terminal() {
    let recipe = Guest::starting(steps::forever("")).build();
    let patient = policy("budgets.max-call-time = '300s'");
    let plan = Kernel::get("6.1").plan(["--policy", patient.path(), recipe.path()]);
    let terminal = Terminal::run(80, 24, &plan.shell_line());
    terminal.wait_for("probebox: finding sites (");
    terminal.press(&["C-c"]);
    terminal.wait_for("exited 130");
}

#[test]
fn a_cache_that_others_can_write_is_left_alone() {
    let shared = tempfile::tempdir().unwrap();
    fs::set_permissions(shared.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let cache = shared.path().join("cache");
    let plan = offline("plan", &["--cache-dir", text(&cache), "count", "vfs_rea?"]).exited(0);
    assert_eq!(
        plan.stderr.matches("nothing is cached").count(),
        1,
        "{plan}"
    );
    assert_eq!(fs::read_dir(shared.path()).unwrap().count(), 0);
}
