//! Running each language's own tools.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, iter};

use anyhow::{Context, Result, ensure};
use probebox_diagnostic::failed;
use serde_json::Value;

use crate::{Language, SDK, files, quickjs};

const RUST_TARGET: &str = "wasm32-unknown-unknown";
const RUSTUP_INSTALLER: &str = "curl --proto '=https' -sSf https://sh.rustup.rs | sh";
const C_PACKAGES: &str = "clang-19 lld-19 wasi-libc libclang-rt-19-dev-wasm32";
const C_TARGET: [&str; 2] = ["--target=wasm32-wasi", "-mexec-model=reactor"];
const PYTHON_PACKAGE: &str = "componentize-py==0.25.1";
const JS_PACKAGE: &str = "componentize-qjs@0.5.0";
const AT_BUILD_TIME: &str =
    "a module's top level runs now, so it can use probebox only from `start` onwards";

/// Compiles a recipe's folder to a core module or a component.
pub fn compile(language: Language, folder: &Path) -> Result<Vec<u8>> {
    let folder = folder.canonicalize()?;
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let mut output = scratch.path().join("recipe.wasm");
    match language {
        Language::Rust => output = rust(&folder)?,
        Language::C => c(&folder, &output)?,
        Language::Python => python(&folder, &output)?,
        Language::Js => js(&folder, &output)?,
    }
    files::read(&output)
}

fn rust(folder: &Path) -> Result<PathBuf> {
    let install = match find(["rustup"], None) {
        Some(_) => format!("rustup target add {RUST_TARGET}"),
        None => format!("{RUSTUP_INSTALLER} -s -- -y --target {RUST_TARGET}"),
    };
    let cargo = find(["cargo"], None).ok_or_else(|| missing("cargo", &install))?;
    let mut ask = tool("rustc", folder);
    ask.args(["--print", "target-libdir", "--target", RUST_TARGET]);
    if !Path::new(run(&mut ask, None)?.trim_end()).exists() {
        return Err(missing(&format!("Rust's {RUST_TARGET} target"), &install));
    }
    let mut build = tool(cargo, folder);
    build.args(["build", "--release", "--target", RUST_TARGET]);
    build.arg("--message-format=json-render-diagnostics");
    let messages = run(&mut build, None)?;
    let mut made = messages.lines().rev().filter_map(|line| {
        let message: Value = serde_json::from_str(line).ok()?;
        let mut names = message["filenames"]
            .as_array()?
            .iter()
            .filter_map(Value::as_str);
        names
            .find(|name| name.ends_with(".wasm"))
            .map(PathBuf::from)
    });
    let help = "set `crate-type = [\"cdylib\"]` under [lib] in Cargo.toml";
    (made.next()).ok_or_else(|| failed("cargo made no .wasm file").help(help).into())
}

fn c(folder: &Path, output: &Path) -> Result<()> {
    let install = format!("sudo apt-get install {C_PACKAGES}");
    let lacking = || missing("clang with WASI's C library", &install);
    let wasi_sdk = env::var_os("WASI_SDK_PATH")
        .and_then(|sdk| find([Path::new(&sdk).join("bin/clang")], None));
    let clang = wasi_sdk
        .or_else(|| find(["clang-19", "clang"], None))
        .ok_or_else(lacking)?;

    let mut sources = vec![format!("{SDK}/probebox.c")];
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().display().to_string();
        if name.ends_with(".c") && !name.starts_with(['.', '-']) {
            sources.push(name);
        }
    }
    sources.sort();
    let mut build = tool(&clang, folder);
    build.args(C_TARGET).args(["-O2", "-Wall", "-I", SDK]);
    // A crash then names its file and line, and nothing names this folder.
    build.args(["-gline-tables-only", "-fdebug-compilation-dir=."]);
    // A stack that overflows then traps, instead of running over the globals.
    build.args(["-Wl,--stack-first,-z,stack-size=1048576"]);
    let Err(error) = run(build.args(sources).arg("-o").arg(output), None) else {
        return Ok(());
    };
    // If not even nothing compiles, the recipe is not at fault.
    let mut empty = tool(&clang, folder);
    empty.args(C_TARGET).stderr(Stdio::null());
    empty.args(["-include", "stdio.h", "-xc", "/dev/null", "-o"]);
    run(empty.arg(output), None).map_err(|_| lacking())?;
    Err(error)
}

fn python(folder: &Path, output: &Path) -> Result<()> {
    let venv = folder.join(".venv");
    let componentize = find(["componentize-py"], Some(venv.join("bin"))).ok_or_else(|| {
        let (venv, pip) = (quoted(&venv), quoted(&venv.join("bin/pip")));
        let install = format!("python3 -m venv {venv} && {pip} install {PYTHON_PACKAGE}");
        missing("componentize-py", &install)
    })?;
    let mut build = tool(componentize, folder);
    if venv.exists() {
        build.env("VIRTUAL_ENV", venv);
    }
    build.args(["-d", &format!("{SDK}/wit"), "-w", "recipe", "componentize"]);
    build.args(["-p", ".", "-p", SDK, "probebox_main", "-o"]);
    run(build.arg(output), Some(AT_BUILD_TIME)).map(drop)
}

fn js(folder: &Path, output: &Path) -> Result<()> {
    let own = folder.join("node_modules/.bin");
    let componentize = find(["componentize-qjs"], Some(own)).ok_or_else(|| {
        let folder = quoted(folder);
        let install = format!("npm install --prefix {folder} --save-dev --save-exact {JS_PACKAGE}");
        missing("componentize-qjs", &install)
    })?;
    let wit = output.with_file_name("wit");
    quickjs::write_wit_with_owned_batch(&wit)?;
    let mut build = tool(componentize, folder);
    build.args(["--sync", "--module-root", ".", "--js"]);
    build.arg(format!("{SDK}/main.js")).arg("--wit").arg(wit);
    run(build.arg("-o").arg(output), Some(AT_BUILD_TIME))?;
    quickjs::borrow_batch_again(output)
}

/// The first of these programs that is in the recipe's own folder of tools, or on the `PATH`.
fn find(
    names: impl IntoIterator<Item = impl AsRef<Path>>,
    own: Option<PathBuf>,
) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = names.into_iter().find_map(|name| {
        let folders = iter::chain(own.clone(), env::split_paths(&path));
        folders
            .map(|folder| folder.join(&name))
            .find(|program| program.is_file())
    });
    std::path::absolute(found?).ok()
}

fn tool(program: impl AsRef<OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(folder)
        .stdin(Stdio::null())
        .stderr(Stdio::inherit());
    command
}

/// Gives the tool's standard output. Its complaints go straight to the user.
fn run(command: &mut Command, help: Option<&str>) -> Result<String> {
    let program = Path::new(command.get_program()).to_owned();
    let output = command
        .output()
        .with_context(|| format!("cannot run {}", program.display()))?;
    let name = program.file_name().unwrap_or_default().display();
    ensure!(
        output.status.success(),
        failed(format!("{name} failed, as it says above")).helps(help.map(String::from))
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn missing(what: &str, install: &str) -> anyhow::Error {
    let missing = failed(format!("{what} is not installed"));
    missing.help(format!("run `{install}`")).into()
}

/// A path as one word for a shell.
pub fn quoted(path: &Path) -> String {
    let text = path.display().to_string();
    if text
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c))
    {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
