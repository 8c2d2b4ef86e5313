//! The results of many hosts, followed by each host's account.

use std::io;

use probebox_output::{Column, Histogram, Role, Table, Value};
use serde_json::json;

use super::console::Results;
use super::json::{self, Direct};
use super::text::Text;
use crate::merge::{HostResults, Merged, Rows};

pub fn write_text(out: &mut Results, merged: Merged, hosts: &[HostResults]) -> io::Result<()> {
    let mut text = Text::default();
    for (host, histogram) in merged.histograms {
        let key = match host {
            Some(host) => format!("{} on {host}", histogram.key).trim_start().into(),
            None => histogram.key,
        };
        text.histogram(out, &Histogram { key, ..histogram })?;
    }
    for Rows { table, rows } in merged.tables.iter().chain([&accounts(hosts)]) {
        text.table(out, table, rows)?;
    }
    Ok(())
}

pub fn write_json(out: &mut Results, merged: Merged, hosts: &[HostResults]) -> io::Result<()> {
    if let Some(run) = hosts.iter().find_map(|host| host.run.as_ref()) {
        let (recipe, digest, args) = (&run.recipe, &run.digest, &run.args);
        let job = json!({ "type": "merge", "recipe": recipe, "digest": digest, "args": args });
        json::write(out, &job)?;
    }
    for (host, histogram) in &merged.histograms {
        let object = json::with(json::histogram(histogram), json!({ "host": host }));
        json::write(out, &object)?;
    }
    for Rows { table, rows } in &merged.tables {
        json::write(out, &json::table(table))?;
        json::write_rows(out, table, rows)?;
    }
    for host in hosts {
        let mut object = json!({ "type": "host", "file": host.file.display().to_string() });
        for (name, cell) in ACCOUNT.into_iter().zip(&account(host)) {
            object[name] = json!(Direct(cell));
        }
        json::write(out, &object)?;
    }
    Ok(())
}

const ACCOUNT: [&str; 10] = [
    "host",
    "kernel",
    "state",
    "sites",
    "skipped",
    "hits",
    "missed",
    "lost",
    "unfinished",
    "stopped",
];

fn account(host: &HostResults) -> Vec<Value> {
    let text = |text: &str| Value::Text(text.into());
    let mut cells = vec![
        text(&host.name),
        (host.run.as_ref()).map_or(Value::Null, |run| text(&run.kernel)),
        text(host.trouble().map_or("ok", |(word, _)| word)),
    ];
    if let Some(it) = &host.account {
        cells.extend([it.sites, it.skipped].map(Value::Unsigned));
        cells.extend([it.hits, it.missed, it.lost, it.unfinished].map(Value::Unsigned));
        cells.push(text(&it.stopped.to_string()));
    }
    cells.resize(ACCOUNT.len(), Value::Null);
    cells
}

fn accounts(hosts: &[HostResults]) -> Rows {
    let column = |name: &str| Column {
        name: name.into(),
        unit: String::new(),
        role: Role::Key,
    };
    Rows {
        table: Table {
            name: "hosts".into(),
            columns: ACCOUNT.map(column).into(),
        },
        rows: hosts.iter().map(account).collect(),
    }
}
