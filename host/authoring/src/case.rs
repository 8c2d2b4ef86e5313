//! A recipe's tests: recordings, and the results that their replays should give.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use probebox_diagnostic::failed;
use serde_json::{Map, Value};

use crate::{Project, files};

/// The lines of a replay that are the host's, and say nothing of the recipe.
const NOT_RESULTS: [&str; 3] = ["run", "skip", "summary"];

type JsonLine = Map<String, Value>;

/// `tests/NAME.recording` and `tests/NAME.expected`.
pub struct Case {
    /// What is replayed. It may be missing.
    pub recording: PathBuf,
    /// The results, as JSON Lines. It may be missing.
    pub expected: PathBuf,
}

impl Case {
    /// A recipe's tests, in the order of their names. It is an error to have none.
    pub fn all(project: &Project) -> Result<Vec<Self>> {
        let tests = project.folder.join("tests");
        let mut stems = Vec::new();
        for entry in fs::read_dir(&tests).into_iter().flatten() {
            let path = entry?.path();
            let extension = path.extension().unwrap_or_default();
            if extension == "recording" || extension == "expected" {
                stems.push(path.with_extension(""));
            }
        }
        stems.sort();
        stems.dedup();
        let tests = tests.display();
        ensure!(
            !stems.is_empty(),
            failed(format!("there are no recordings in {tests}")).help(format!(
                "make one with `probebox run --record {tests}/NAME.recording ...`"
            ))
        );
        let case = |stem: PathBuf| Self {
            recording: stem.with_added_extension("recording"),
            expected: stem.with_added_extension("expected"),
        };
        Ok(stems.into_iter().map(case).collect())
    }

    /// Expects from now on what this output of `replay --json` holds.
    pub fn update(&self, replayed: &[u8]) -> Result<()> {
        let lines = results(replayed)?
            .into_iter()
            .map(|(_, object)| format!("{}\n", Value::Object(object)));
        files::write(&self.expected, lines.collect::<String>().as_bytes())
    }

    /// Fails, naming the first difference, unless this output of `replay --json` is as expected.
    pub fn check(&self, replayed: &[u8]) -> Result<()> {
        let name = self.expected.display();
        let expected = results(&files::read(&self.expected)?).with_context(|| name.to_string())?;
        let mut actual = results(replayed)?.into_iter().map(|(_, object)| object);
        for (line, wanted) in expected {
            match actual.next() {
                // A later probebox may add fields.
                Some(got) if wanted.iter().all(|(key, it)| got.get(key) == Some(it)) => {}
                got => bail!(
                    "{name}:{line} differs\nexpected {}\n     got {}",
                    Value::Object(wanted),
                    got.map_or("nothing".into(), |got| Value::Object(got).to_string())
                ),
            }
        }
        match actual.next() {
            Some(got) => bail!(
                "{name} ends early\nexpected nothing\n     got {}",
                Value::Object(got)
            ),
            None => Ok(()),
        }
    }
}

/// The recipe's results among these JSON Lines, with their line numbers.
fn results(text: &[u8]) -> Result<Vec<(usize, JsonLine)>> {
    let text = str::from_utf8(text)
        .context("it is not UTF-8")?
        .trim_start_matches('\u{feff}');
    let mut results = Vec::new();
    for (number, line) in (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim().is_empty())
    {
        let object: JsonLine = serde_json::from_str(line).unwrap_or_default();
        let kind = object.get("type").and_then(Value::as_str);
        let kind =
            kind.with_context(|| format!("line {number} is not a JSON object with a `type`"))?;
        if !NOT_RESULTS.contains(&kind) {
            results.push((number, object));
        }
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROW: &str = r#"{"type":"row","values":{"count":18446744073709551615}}"#;

    fn check(expected: &str, replayed: &str) -> Result<(), String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, expected).unwrap();
        let case = Case {
            recording: PathBuf::new(),
            expected: file.path().into(),
        };
        case.check(replayed.as_bytes())
            .map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn line_ends_the_hosts_lines_and_new_fields_make_no_difference() {
        let replayed = format!(
            "{{\"type\":\"run\"}}\n{}\n",
            ROW.replacen('{', r#"{"new":1,"#, 1)
        );
        assert_eq!(check(&format!("\u{feff}{ROW}\r\n\r\n"), &replayed), Ok(()));
    }

    #[test]
    fn a_changed_missing_or_extra_line_is_named() {
        let twice = format!("{ROW}\n{ROW}");
        for (expected, replayed, words) in [
            (ROW, &*ROW.replace("615", "614"), ":1 differs"),
            (&twice, ROW, "got nothing"),
            (ROW, &twice, "expected nothing"),
            ("{}", ROW, "line 1 is not"),
        ] {
            let error = check(expected, replayed).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
