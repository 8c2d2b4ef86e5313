//! Reads back what `run --json` wrote.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use probebox_diagnostic::{Diagnostic, failed};
use probebox_engine::RunInfo;
use probebox_output::{Histogram, Role, Table, Value, buckets};
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::{Account, HostResults, Rows};

const MAX_LINE_BYTES: u64 = 64 << 20;
/// The reasons for a skip that say that a site lacks some of its hits.
const DURING_RUN: [&str; 2] = ["silenced", "replaced"];

fn malformed(why: impl Into<String>) -> Diagnostic {
    failed(why).help("give what `probebox run --json` wrote to standard output, unchanged")
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum JsonLine {
    Run(RunInfo),
    Table(Table),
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

pub fn host(file: &Path) -> Result<HostResults> {
    let mut input = BufReader::new(File::open(file)?);
    let mut reader = ResultsReader::default();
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
            malformed(format!(
                "line {number} is longer than {} MiB",
                MAX_LINE_BYTES >> 20
            ))
        );
        reader
            .take(&bytes)
            .with_context(|| format!("line {number}"))?;
    }
    Ok(reader.host)
}

#[derive(Default)]
struct ResultsReader {
    host: HostResults,
    /// Each table's place among the host's.
    tables: HashMap<String, usize>,
}

impl ResultsReader {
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
                bail!(failed("it is not UTF-8 text").help("save the file as UTF-8"))
            }
            Err(error) if error.is_data() => bail!(malformed(error.to_string())),
            Err(_) => bail!(malformed("it is not a JSON object on one line")),
        }
    }

    fn add(&mut self, line: JsonLine) -> Result<()> {
        let host = &mut self.host;
        ensure!(
            host.account.is_none(),
            failed("it follows the summary").help("keep each run in a file of its own")
        );
        match line {
            JsonLine::Skip { reason } => {
                host.silent_sites += u64::from(DURING_RUN.contains(&&*reason))
            }
            JsonLine::Run(_) if host.run.is_some() => {
                bail!(failed("it begins a second run").help("keep each run in a file of its own"))
            }
            JsonLine::Run(run) => {
                host.name.clone_from(&run.host);
                host.run = Some(run);
            }
            _ if host.run.is_none() => bail!(malformed("no `run` line comes before it")),
            JsonLine::Table(table) => self.add_table(table)?,
            JsonLine::Row { table, values } => self.add_row(&table, values)?,
            JsonLine::Histogram(histogram) => {
                let mut lows = histogram.buckets.iter().map(|bucket| bucket.low);
                ensure!(
                    lows.all(|low| buckets::low(low) == low),
                    malformed("its buckets are not those that all hosts share")
                );
                host.histograms.push(histogram);
            }
            JsonLine::Summary(account) => host.account = Some(account),
            JsonLine::Event {} | JsonLine::Text {} => host.left_out += 1,
            JsonLine::Other => {}
        }
        Ok(())
    }

    fn add_table(&mut self, table: Table) -> Result<()> {
        let Table { name, columns } = &table;
        let names: HashSet<_> = columns.iter().map(|column| &column.name).collect();
        let place = self.host.tables.len();
        ensure!(
            names.len() == columns.len() && self.tables.insert(name.clone(), place).is_none(),
            malformed(format!(
                "the table {name:?} or one of its columns is described twice"
            ))
        );
        let rows = Vec::new();
        self.host.tables.push(Rows { table, rows });
        Ok(())
    }

    fn add_row(&mut self, name: &str, mut values: Map<String, Json>) -> Result<()> {
        let Some(&place) = self.tables.get(name) else {
            bail!(malformed(format!("no `table` line describes {name:?}")));
        };
        let Rows { table, rows } = &mut self.host.tables[place];
        let row = table.columns.iter().map(|column| {
            let value = values.get_mut(&column.name).map(Json::take);
            (value.and_then(|value| cell(value, column.role)))
                .with_context(|| malformed(format!("it has no plain value for {:?}", column.name)))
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
