//! Runs the commands of the README and `docs/`. `tests/README.md` says how a page marks them.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::{Cmd, Output, command, read, repository, text, vm, wait_until, write};

/// Where the VM finds what [`Page::prepare`] built.
const PREPARED: &str = "/inbox/manual";
const NEED_ROOT: [&str; 5] = ["run", "add", "list", "del", "clean"];

pub struct Page {
    /// Its path in the repository.
    pub name: String,
    /// Each with the number of its line.
    pub steps: Vec<(usize, Step)>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Command { line: String, shown: Vec<String> },
    File { name: String, content: String },
}

/// Every page that has something to run.
pub fn pages() -> Vec<Page> {
    let files = fs::read_dir(repository("docs")).expect("there are docs");
    let mut names: Vec<_> = (files.flatten())
        .map(|file| format!("docs/{}", file.file_name().display()))
        .filter(|name| name.ends_with(".md"))
        .chain(["README.md".to_owned()])
        .collect();
    names.sort();
    let pages = names.iter().map(|name| Page::open(name));
    pages.filter(|page| !page.steps.is_empty()).collect()
}

impl Page {
    pub fn open(name: &str) -> Self {
        Self::parse(name, &read(repository(name)))
    }

    pub fn parse(name: &str, markdown: &str) -> Self {
        let (mut steps, mut exempt) = (Vec::new(), false);
        let mut lines = (1..).zip(markdown.lines());
        while let Some((number, line)) = lines.next() {
            let line = line.trim();
            if let Some(first) = line.strip_prefix("<!-- first: ") {
                steps.extend(commands(&[(number, first.trim_end_matches("-->"))]));
            }
            exempt |= line.starts_with("<!-- not run: ");
            let Some(label) = line.strip_prefix("```") else {
                continue;
            };
            let block: Vec<_> = (lines.by_ref())
                .take_while(|(_, line)| line.trim() != "```")
                .collect();
            match label.split_once(' ') {
                _ if std::mem::take(&mut exempt) => {}
                Some((_, name)) => {
                    let content = block.iter().map(|(_, line)| format!("{line}\n")).collect();
                    let name = name.to_owned();
                    steps.push((number, Step::File { name, content }));
                }
                None if ["", "sh", "bash", "shell", "console"].contains(&label) => {
                    steps.extend(commands(&block));
                }
                None => {}
            }
        }
        let name = name.to_owned();
        Self { name, steps }
    }

    /// On the host: builds the page's recipes, for which emulation would take minutes, and compiles
    /// them into the VM's cache. `probebox` must be on the `PATH`, with each language's tools.
    pub fn prepare(&self, inbox: &Path, kernel_root: &str, cache: &str) {
        let scratch = tempfile::tempdir().expect("there is a temporary folder");
        let mut shell = Shell::new(scratch.path());
        let builds = |(_, step): &(_, Step)| step.starts_with("probebox build");
        let needed = self.steps.iter().rposition(builds).map_or(0, |at| at + 1);
        for entry @ (number, step) in &self.steps[..needed] {
            match step {
                Step::File { name, content } => write(shell.folder.join(name), content),
                Step::Command { line, .. } if builds(entry) => {
                    shell.run(line).exited(0);
                    let saved = self.built(inbox, *number);
                    // A recipe is compiled only if its arguments suit it, and a new one takes a place.
                    let keep = r#"mkdir -p "$1"; cp *.wasm "$1"
                        plan=(probebox plan --root "$2" --cache-dir "$3" *.wasm)
                        "${plan[@]}" || "${plan[@]}" vfs_read"#;
                    let keep = shell
                        .bash(keep)
                        .args(["-", text(&saved), kernel_root, cache]);
                    keep.succeeds();
                }
                Step::Command { line, .. } => {
                    if step.starts_with("cd ") || step.starts_with("probebox new") {
                        shell.run(line).exited(0);
                    }
                }
            }
        }
    }

    /// In the VM: takes each step, starting in an empty folder on a machine without a policy.
    pub fn run(&self) {
        assert!(vm::inside(), "the manual's commands arm probes");
        vm::hide("/etc/probebox");
        vm::modprobe("nf_conntrack");
        let scratch = tempfile::tempdir().expect("there is a temporary folder");
        let mut shell = Shell::new(scratch.path());
        for (number, step) in &self.steps {
            let start = std::time::Instant::now();
            print!("{}:{number}: ", self.name);
            match step {
                Step::File { name, content } => write(shell.folder.join(name), content),
                _ if step.starts_with("probebox build") => {
                    let built = self.built(Path::new(PREPARED), *number);
                    shell.run(&format!("cp {}/* .", text(&built))).exited(0);
                }
                Step::Command { line, shown } => {
                    println!("{line}");
                    let output = shell.run(line).exited(0);
                    print!("{}{}", output.stdout, output.stderr);
                    assert_has_heading(&output, shown);
                }
            }
            println!("({:.1?})", start.elapsed());
        }
    }

    fn built(&self, folder: &Path, number: usize) -> PathBuf {
        folder.join(format!("{}/{number}", self.name))
    }
}

impl Step {
    fn starts_with(&self, words: &str) -> bool {
        matches!(self, Self::Command { line, .. } if line.starts_with(words))
    }

    /// The commands run as root whatever the page says, so this is checked by reading.
    pub fn lacks_sudo(&self) -> bool {
        let lacks = |word: &&str| self.starts_with(&format!("probebox {word}"));
        NEED_ROOT.iter().any(lacks)
            && matches!(self, Self::Command { line, .. } if !line.contains("--help"))
    }
}

/// Splits a block. If any line has a prompt, those without one are output.
fn commands(block: &[(usize, &str)]) -> Vec<(usize, Step)> {
    let has_prompts = block.iter().any(|(_, line)| line.starts_with("$ "));
    let mut steps = Vec::new();
    let mut lines = block.iter().copied();
    while let Some((number, first)) = lines.next() {
        let mut line = match (first.strip_prefix("$ "), steps.last_mut()) {
            (Some(line), _) => line.to_owned(),
            (None, Some((_, Step::Command { shown, .. }))) if has_prompts => {
                shown.push(first.to_owned());
                continue;
            }
            _ if first.trim().is_empty() || first.starts_with('#') => continue,
            _ => first.to_owned(),
        };
        while line.ends_with('\\') || (line.contains("<<EOF") && !line.ends_with("\nEOF")) {
            let (_, more) = lines.next().expect("the command ends within its block");
            line = format!("{line}\n{more}");
        }
        let shown = Vec::new();
        steps.push((number, Step::Command { line, shown }));
    }
    steps
}

/// Figures and events differ from run to run, but the heading of the last table does not.
fn assert_has_heading(output: &Output, shown: &[String]) {
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let is_heading = |line: &&String| {
        let plain = line.replace("(s)", "");
        let fits = |c: char| c.is_ascii_uppercase() || c == ' ' || c == '_';
        !plain.trim().is_empty() && plain.chars().all(fits)
    };
    if let Some(heading) = shown.iter().rfind(is_heading) {
        let mut lines = output.stdout.lines().map(words);
        assert!(
            lines.any(|line| line == words(heading)),
            "the page shows the heading {heading:?}: {output}"
        );
    }
}

struct Shell {
    home: PathBuf,
    folder: PathBuf,
}

impl Shell {
    fn new(folder: &Path) -> Self {
        let examples = repository("examples");
        std::os::unix::fs::symlink(examples, folder.join("examples")).expect("the folder is new");
        Self {
            home: folder.into(),
            folder: folder.into(),
        }
    }

    fn bash(&self, script: &str) -> Cmd {
        // The tests are root already, and have nobody to type a key's password.
        let stand_ins = r#"sudo() { env "$@"; }; minisign() { command minisign -W "$@"; }"#;
        let script = format!("{stand_ins}\n{script}");
        let bash = command("bash", ["-e", "-o", "pipefail", "-c", &script]);
        bash.current_dir(&self.folder)
            .env("HOME", &self.home)
            .env("REPOSITORY", repository("."))
    }

    fn run(&mut self, line: &str) -> Output {
        let mut running = self.bash(line).spawn();
        if let Some(folder) = line.strip_prefix("cd ") {
            self.folder.push(folder);
        }
        // Ctrl-C would also end a traced command, or the rest of a pipeline.
        if line.contains("probebox run") && !line.contains(" -c ") && !line.contains(" | ") {
            let is_armed = |stderr: String| stderr.lines().any(|line| line.starts_with("tracing "));
            wait_until("probebox is armed", || {
                is_armed(running.stderr()) || running.ended()
            });
            let group = Pid::from_raw(running.pid().cast_signed()).expect("it has a pid");
            // This fails if the run has ended by itself.
            let _ = kill_process_group(group, Signal::INT);
        }
        running.wait()
    }
}
