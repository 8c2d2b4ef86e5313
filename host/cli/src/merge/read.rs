//! Reads back what `run --json` wrote.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use probebox_engine::{RunInfo, buckets};
use probebox_sandbox::protocol::{Histogram, Role, Table, Value};
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::{Account, Host, Rows};
use crate::render::json::Heading;

const MAX_LINE_BYTES: u64 = 64 << 20;
/// The reasons for a skip that say that a site lacks some of its hits.
const DURING_RUN: [&str; 2] = ["silenced", "replaced"];
const HELP: &str = "help: give what `probebox run --json` wrote to standard output, unchanged";

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Line {
    Run(RunInfo),
    Table {
        name: String,
        columns: Vec<Heading>,
    },
    Row {
        table: String,
        values: Map<String, Json>,
    },
    Histogram(Histogram),
    Summary(Account),
    Event {},
    Text {},
    Skip {
        #[serde(default)]
        reason: String,
    },
    /// From a later probebox, or from another command.
    #[serde(other)]
    Other,
}

pub fn host(file: &Path) -> Result<Host> {
    let mut input = BufReader::new(File::open(file)?);
    let mut reader = Reader::default();
    // A host whose run never began is known by its file alone.
    reader.host.name = file.file_stem().unwrap_or_default().display().to_string();
    reader.host.file = file.into();
    let mut bytes = Vec::new();
    for number in 1u64.. {
        bytes.clear();
        let length = (input.by_ref().take(MAX_LINE_BYTES)).read_until(b'\n', &mut bytes)?;
        if length == 0 {
            break;
        }
        ensure!(
            (length as u64) < MAX_LINE_BYTES,
            "line {number} is longer than {} MiB\n{HELP}",
            MAX_LINE_BYTES >> 20
        );
        reader
            .take(&bytes)
            .with_context(|| format!("line {number}"))?;
    }
    Ok(reader.host)
}

#[derive(Default)]
struct Reader {
    host: Host,
    /// Each table's place among the host's.
    tables: HashMap<String, usize>,
}

impl Reader {
    fn take(&mut self, bytes: &[u8]) -> Result<()> {
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let text = text.trim_ascii();
        match serde_json::from_slice(text) {
            Ok(line) => self.add(line),
            Err(_) if text.is_empty() => Ok(()),
            // The file was cut here, which shows in its having no summary.
            Err(error)
                if error.is_eof() && !bytes.ends_with(b"\n") && self.host.account.is_none() =>
            {
                Ok(())
            }
            Err(_) if str::from_utf8(text).is_err() => {
                bail!("it is not UTF-8 text\nhelp: save the file as UTF-8")
            }
            Err(error) if error.is_data() => bail!("{error}\n{HELP}"),
            Err(_) => bail!("it is not a JSON object on one line\n{HELP}"),
        }
    }

    fn add(&mut self, line: Line) -> Result<()> {
        let host = &mut self.host;
        ensure!(
            host.account.is_none(),
            "it follows the summary\nhelp: keep each run in a file of its own"
        );
        match line {
            Line::Skip { reason } => host.silent_sites += u64::from(DURING_RUN.contains(&&*reason)),
            Line::Run(_) if host.run.is_some() => {
                bail!("it begins a second run\nhelp: keep each run in a file of its own")
            }
            Line::Run(run) => {
                host.name.clone_from(&run.host);
                host.run = Some(run);
            }
            _ if host.run.is_none() => bail!("no `run` line comes before it\n{HELP}"),
            Line::Table { name, columns } => self.add_table(name, columns)?,
            Line::Row { table, values } => self.add_row(&table, values)?,
            Line::Histogram(histogram) => {
                let mut lows = histogram.buckets.iter().map(|bucket| bucket.low);
                ensure!(
                    lows.all(|low| buckets::low(low) == low),
                    "its buckets are not those that all hosts share\n{HELP}"
                );
                host.histograms.push(histogram);
            }
            Line::Summary(account) => host.account = Some(account),
            Line::Event {} | Line::Text {} => host.left_out += 1,
            Line::Other => {}
        }
        Ok(())
    }

    fn add_table(&mut self, name: String, headings: Vec<Heading>) -> Result<()> {
        let names: HashSet<_> = headings
            .iter()
            .map(|Heading(column)| &column.name)
            .collect();
        let place = self.host.tables.len();
        ensure!(
            names.len() == headings.len() && self.tables.insert(name.clone(), place).is_none(),
            "the table {name:?} or one of its columns is described twice\n{HELP}"
        );
        let columns = headings.into_iter().map(|Heading(column)| column).collect();
        self.host.tables.push(Rows {
            table: Table { name, columns },
            rows: Vec::new(),
        });
        Ok(())
    }

    fn add_row(&mut self, name: &str, mut values: Map<String, Json>) -> Result<()> {
        let Some(&place) = self.tables.get(name) else {
            bail!("no `table` line describes {name:?}\n{HELP}");
        };
        let Rows { table, rows } = &mut self.host.tables[place];
        let row = table.columns.iter().map(|column| {
            let value = values.get_mut(&column.name).map(Json::take);
            (value.and_then(|value| cell(value, column.role)))
                .with_context(|| format!("it has no plain value for {:?}\n{HELP}", column.name))
        });
        rows.push(row.collect::<Result<_>>()?);
        Ok(())
    }
}

fn cell(value: Json, role: Role) -> Option<Value> {
    Some(match value {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Boolean(value),
        Json::Number(number) => (number.as_u64().map(Value::Unsigned))
            .or(number.as_i64().map(Value::Signed))
            .or(number.as_f64().map(Value::Real))?,
        // JSON has hexadecimal numbers as strings, which matters only where they are reckoned with.
        Json::String(text) => (text.strip_prefix("0x"))
            .filter(|_| !matches!(role, Role::Key | Role::Derived))
            .and_then(|digits| u64::from_str_radix(digits, 16).ok())
            .map_or(Value::Text(text), Value::Hex),
        Json::Array(_) | Json::Object(_) => return None,
    })
}
