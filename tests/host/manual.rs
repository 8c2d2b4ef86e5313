//! What can be checked of the manual without running it.

use std::path::Path;

use probebox_tests::manual::{Page, Step, pages};
use probebox_tests::{probebox, read, repository, sh, text};

#[test]
fn a_block_is_run_unless_it_is_marked() {
    let markdown = "```\n# a peer\none \\\n  more\n```\n<!-- not run: why -->\n```\nno\n```\n\
                    ```text\nno\n```\n<!-- first: two -->\n```\n$ three\nHEADING\n```\n```toml a.toml\nx\n```";
    let command = |line: &str, shown: &[&str]| Step::Command {
        line: line.into(),
        shown: shown.iter().map(|&line| line.into()).collect(),
    };
    let (name, content) = ("a.toml".into(), "x\n".into());
    let expected = [
        (3, command("one \\\n  more", &[])),
        (13, command("two ", &[])),
        (15, command("three", &["HEADING"])),
        (18, Step::File { name, content }),
    ];
    assert_eq!(Page::parse("page", markdown).steps, expected);
}

#[test]
fn every_command_that_needs_root_has_sudo() {
    for page in pages() {
        for (line, step) in &page.steps {
            assert!(!step.lacks_sudo(), "{}:{line}: {step:?}", page.name);
        }
    }
}

#[test]
fn every_page_is_in_the_readme_and_every_link_leads_to_a_file() {
    let readme = read(repository("README.md"));
    let listing = sh(&format!(
        "cd '{}' && ls README.md docs/*.md",
        repository(".")
    ));
    for name in listing.lines() {
        assert!(name == "README.md" || readme.contains(name), "{name}");
        let page = repository(name);
        let markdown = read(&page);
        let prose: String = markdown.split('`').step_by(2).collect();
        for link in prose.split("](").skip(1) {
            let target = link.split([')', '#']).next().unwrap();
            let exists = Path::new(&page).with_file_name(target).exists();
            assert!(exists || target.starts_with("https:"), "{name}: {target}");
        }
    }
}

#[test]
fn every_command_has_a_man_page_a_completion_and_a_line_in_the_manual() {
    let folder = tempfile::tempdir().unwrap();
    probebox(["man", text(folder.path())]).succeeds();
    let scripts = ["bash", "zsh", "fish"].map(|shell| probebox(["completions", shell]).succeeds());
    let manual = read(repository("docs/commands.md"));
    let help = probebox(["--help"]).succeeds().stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names: Vec<_> = listed
        .take_while(|line| !line.starts_with("  help"))
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !name.is_empty())
        .collect();
    assert!(names.contains(&"doctor"), "{help}");
    for name in names {
        assert!(read(folder.path().join(format!("probebox-{name}.1"))).contains(".SH SYNOPSIS"));
        assert!(scripts.iter().all(|script| script.stdout.contains(name)));
        assert!(manual.contains(&format!("`{name}")), "{name}");
    }
}

#[test]
fn bash_completes_a_command() {
    let completions = probebox(["completions", "bash"]).shell_line();
    let script =
        "COMP_WORDS=(probebox doc) COMP_CWORD=1; _probebox probebox doc probebox; echo $COMPREPLY";
    assert_eq!(
        sh(&format!("source <({completions}); {script}")),
        "doctor\n"
    );
}
