//! `new`, `build` and `test`, with each language's real toolchain.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use probebox_tests::{Cmd, Kernel, Output, command, probebox, read, repository, sh, text, write};
use tempfile::TempDir;

const TOUR: &str = "tests/compatibility/0.1.0";
const TEMPLATE_RECORDING: &str = "guests/templates/common/tests/getsid.recording";

/// A recipe's folder, outside the repository.
struct Folder {
    path: PathBuf,
    _top: TempDir,
}

impl Folder {
    fn new(language: &str) -> Self {
        let top = tempfile::tempdir().unwrap();
        let folder = Self {
            path: top.path().join(format!("it's in {language}")),
            _top: top,
        };
        probebox(["new", "--lang", language, text(&folder.path)]).succeeds();
        folder
    }

    fn probebox(&self, args: &[&str]) -> Cmd {
        static TOOLS: LazyLock<String> =
            LazyLock::new(|| sh(&repository("tests/harness/toolchains")));
        (probebox(args).current_dir(&self.path))
            .env("PATH", TOOLS.trim_end())
            // The bundled recipes have the same dependencies.
            .env("CARGO_TARGET_DIR", repository("target/guests"))
    }

    fn plan(&self, args: &[&str]) -> Output {
        self.probebox(&["plan", "--json", "--root", &Kernel::get("6.1").root])
            .args(args)
            .output()
    }

    fn edit(&self, file: &str, from: &str, to: &str) {
        let content = read(self.path.join(file));
        assert!(content.contains(from), "{file} lacks {from}");
        write(self.path.join(file), content.replacen(from, to, 1));
    }

    fn copy_in(&self, paths: &[&str]) {
        let paths = paths.iter().map(|path| repository(path));
        command("cp", ["-rLt", text(&self.path)])
            .args(paths)
            .succeeds();
    }

    /// The number of the line that holds these words.
    fn line(&self, file: &str, words: &str) -> usize {
        1 + read(self.path.join(file))
            .lines()
            .position(|line| line.contains(words))
            .unwrap()
    }
}

fn the_template_works(language: &str) -> Folder {
    let folder = Folder::new(language);
    assert!(folder.path.join("probebox-sdk/wit/world.wit").exists());
    folder.probebox(&["build"]).succeeds();
    let recipe = &format!("it-s-in-{language}.wasm");

    let sites = |recipe| {
        folder
            .plan(&[recipe, "nf_conntrack:nf_ct*"])
            .exited(0)
            .json("site")
    };
    let (ours, counts) = (sites(recipe), sites("count"));
    assert!(ours.len() > 50);
    assert_eq!(ours, counts);

    let tested = folder.probebox(&["test"]).succeeds().said(&["passed"]);
    assert!(!tested.stderr.contains("built"), "{tested}");
    let replay = |recipe| {
        folder
            .probebox(&["replay", "--json", &repository(TEMPLATE_RECORDING), recipe])
            .succeeds()
    };
    let (ours, counts) = (replay(recipe), replay("count"));
    assert_eq!(ours.count("__x64_sys_getsid"), 100);
    assert_eq!(
        (ours.json("table"), ours.json("row")),
        (counts.json("table"), counts.json("row"))
    );
    folder
}

#[test]
fn the_c_template_works() {
    the_template_works("c");
}

#[test]
fn the_python_template_works() {
    the_template_works("python");
}

#[test]
fn the_javascript_template_works() {
    the_template_works("js");
}

#[test]
fn the_rust_template_works_and_can_print_and_panic() {
    let folder = the_template_works("rust");
    let faulty = "println!(\"at {place}\");\nassert!(place.is_empty(), \"as asked\");\nlet sites";
    folder.edit("src/lib.rs", "let sites", faulty);
    folder.probebox(&["build", "-o", "faulty.wasm"]).succeeds();
    let line = format!("src/lib.rs:{}", folder.line("src/lib.rs", "as asked"));
    let output = folder
        .plan(&["faulty.wasm", "x"])
        .exited(1)
        .said(&["as asked", &line]);
    assert_eq!(output.json("text")[0]["text"], "at x");
}

/// Builds the recipe in `tests/languages`, which must write what the kept one wrote on a real kernel.
fn the_tour_works(language: &str, file: &str, crash_line: impl Fn(usize) -> String) -> Output {
    let folder = Folder::new(language);
    fs::remove_dir_all(folder.path.join("tests")).unwrap();
    folder.copy_in(&[
        &format!("tests/languages/{language}/{file}"),
        &format!("{TOUR}/recipe.toml"),
        &format!("{TOUR}/tests"),
    ]);
    folder
        .probebox(&["test"])
        .succeeds()
        .said(&["built", "passed"]);

    let fault = |fault| folder.plan(&["tour.wasm", "--fault", fault]);
    fault("crash")
        .exited(1)
        .said(&["as asked", &crash_line(folder.line(file, "the crash"))]);
    fault("refuse").exited(2).said(&["no tour today"]);
    let unmatched = fault("place").exited(1).said(&["no_such_function"]);
    assert!(
        !unmatched.stderr.contains("recipe"),
        "the host's error is passed on as it is: {unmatched}"
    );

    let replay = || {
        folder
            .probebox(&["replay", "tests/reads.recording", "tour.wasm"])
            .succeeds()
    };
    let drawn = |output: &Output| {
        output
            .stderr
            .lines()
            .find(|line| line.contains(" chance "))
            .unwrap()
            .to_owned()
    };
    let replayed = replay();
    assert_eq!(drawn(&replayed), drawn(&replay()));
    assert_ne!(
        drawn(&replayed),
        drawn(&folder.plan(&["tour.wasm", "7"]).exited(0))
    );
    let kept = probebox([
        "replay",
        &repository(&format!("{TOUR}/tests/reads.recording")),
    ])
    .succeeds();
    assert_eq!(
        drawn(&replayed).split(" chance").next(),
        drawn(&kept).split(" chance").next()
    );
    replayed
}

#[test]
fn the_c_helper_reaches_the_whole_wit() {
    the_tour_works("c", "recipe.c", |line| format!("recipe.c:{line}"));
}

#[test]
fn the_python_helper_reaches_the_whole_wit() {
    the_tour_works("python", "recipe.py", |line| {
        format!("\"recipe.py\", line {line}, in misbehave\nrecipe:     raise ValueError")
    });
}

#[test]
fn the_javascript_helper_reaches_the_whole_wit() {
    let replayed = the_tour_works("js", "recipe.js", |line| format!("recipe.js:{line}:"));
    replayed.said(&[r#"{map: [["a", 1]], error: Error: e, none: null}"#]);
}

/// The recording is of the C recipe, beside one `sleep` that ended and one that did not.
#[test]
fn each_helper_has_other_places_missing_values_and_unfinished_calls() {
    let source = |file: &str| format!("tests/languages/portable/{file}");
    let recording = repository(&source("sleeps.recording"));
    for (language, file) in [
        ("c", "recipe.c"),
        ("python", "recipe.py"),
        ("js", "recipe.js"),
    ] {
        let folder = Folder::new(language);
        folder.copy_in(&[&source(file), &source("recipe.toml")]);
        folder.probebox(&["build"]).succeeds();
        let replayed = folder.probebox(&["replay", &recording, "portable.wasm"]);
        assert_eq!(
            replayed.succeeds().stdout,
            "returned HRTIMER_MODE_REL\nunfinished sleep\n"
        );
    }
}

#[test]
fn a_missing_toolchain_gets_the_command_that_installs_it() {
    for (language, command) in [
        ("rust", "--target wasm32-unknown-unknown"),
        ("c", "apt-get install clang-19 lld-19 wasi-libc"),
        (
            "python",
            r"it'\''s in python/.venv/bin/pip' install componentize-py==",
        ),
        ("js", "--save-exact componentize-qjs@"),
    ] {
        let folder = Folder::new(language);
        let build = probebox(["build", text(&folder.path)])
            .env("PATH", "/nonexistent")
            .env("WASI_SDK_PATH", "/nonexistent");
        build.fails(1, &["is not installed", command]);
    }
}

#[test]
fn a_test_follows_the_source_and_fails_until_it_is_updated() {
    let folder = Folder::new("c");
    folder.probebox(&["test"]).succeeds();
    folder.edit("recipe.c", "group->count", "group->count + 1");
    folder.probebox(&["test"]).fails(
        1,
        &["getsid.expected:2 differs", ":100}", ":101}", "--update"],
    );
    folder.probebox(&["test", "--update"]).succeeds();
    folder.probebox(&["test"]).succeeds();

    folder.edit("recipe.c", "\"$function\"", "\"$comm\"");
    folder
        .probebox(&["test", "--update"])
        .fails(1, &["not recorded"]);
    folder.edit("recipe.c", "gather_rows();", "gather_rows(;");
    folder
        .probebox(&["test"])
        .fails(1, &["recipe.c:", "failed, as it says above"]);
    fs::remove_dir_all(folder.path.join("tests")).unwrap();
    folder
        .probebox(&["test"])
        .fails(1, &["no recordings", "--record"]);
}

#[test]
fn bad_folders_are_explained_and_nothing_is_overwritten() {
    let folder = Folder::new("c");
    folder.edit("recipe.toml", "format = 1", "format = 1\nnmae = 2");
    folder
        .probebox(&["new", "--lang", "js", "."])
        .fails(1, &["exists already"]);
    assert!(!folder.path.join("recipe.js").exists());
    folder
        .probebox(&["build"])
        .fails(1, &["recipe.toml", "nmae"]);
    folder.edit("recipe.toml", "\nnmae = 2", "");
    folder
        .probebox(&["new", "--lang", "cobol", "x"])
        .fails(2, &["rust, c, python, js"]);
    folder
        .probebox(&["build", "tests"])
        .fails(1, &["tests/recipe.toml", "probebox new"]);
    folder
        .probebox(&["build", "recipe.c"])
        .fails(1, &["not WebAssembly"]);
    write(
        folder.path.join("empty.wasm"),
        wat::parse_str("(module)").unwrap(),
    );
    folder
        .probebox(&["build", "empty.wasm"])
        .fails(1, &["does not fit", "lifecycle"]);
    write(folder.path.join("recipe.py"), "");
    folder
        .probebox(&["build"])
        .fails(1, &["both recipe.c and recipe.py"]);
}

#[test]
fn another_toolchains_module_or_component_is_given_its_manifest() {
    let folder = Folder::new("c");
    let clang = "--target=wasm32-wasi -mexec-model=reactor -Iprobebox-sdk recipe.c probebox-sdk/probebox.c -o module.wasm";
    command("clang-19", clang.split(' '))
        .current_dir(&folder.path)
        .succeeds();
    fs::remove_file(folder.path.join("recipe.c")).unwrap();
    folder
        .probebox(&["build"])
        .fails(1, &["probebox build FILE.wasm"]);
    folder.probebox(&["build", "module.wasm"]).succeeds();

    folder.edit("recipe.toml", "0.1.0", "2.0.0");
    let component = Path::new("it-s-in-c.wasm");
    folder
        .probebox(&["build", text(component), "--manifest", "recipe.toml"])
        .succeeds();
    assert!(
        folder
            .probebox(&["inspect", text(component)])
            .succeeds()
            .stdout
            .contains("2.0.0")
    );
    folder.probebox(&["test"]).succeeds();
}

mod slow {
    use super::*;

    /// Follows docs/other-languages.md. Zig first compiles its C library, which takes a minute.
    #[test]
    fn the_zig_example_gives_the_results_of_the_c_one() {
        let recording = repository("tests/languages/nf_ct.recording");
        let folder = Folder::new("c");
        fs::remove_file(folder.path.join("recipe.c")).unwrap();
        folder.copy_in(&["examples/languages/zig/."]);
        let tools = sh(&format!("{} zig", repository("tests/harness/toolchains")));
        let test = std::env::current_exe().unwrap();
        let path = format!(
            "{}:{}",
            text(test.ancestors().nth(2).unwrap()),
            tools.trim_end()
        );
        let build = command(folder.path.join("build"), [""; 0]).env("PATH", path);
        build.current_dir(&folder.path).succeeds();
        command("python-zig", ["fmt", "--check", "recipe.zig"])
            .env("PATH", tools.trim_end())
            .current_dir(&folder.path)
            .succeeds();

        let rows = |recipe: &[&str]| {
            folder
                .probebox(&["replay", "--json", &recording])
                .args(recipe)
                .succeeds()
                .rows("calls")
        };
        let zig = rows(&["nf_ct.wasm"]);
        assert!(zig.len() > 5);
        assert_eq!(zig, rows(&[]));
    }
}
