//! Adds up tables by their columns' roles, and histograms by their buckets.

use std::cmp::Ordering;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use probebox_diagnostic::failed;
use probebox_output::{Bucket, Column, Histogram, Role, Table, Value};

use super::{HostResults, Rows};

pub struct Merged {
    pub tables: Vec<Rows>,
    /// Each with its host, unless it is of all.
    pub histograms: Vec<(Option<String>, Histogram)>,
}

/// One table's rows, from each host that has it.
type TableByHost<'a> = Vec<(&'a HostResults, &'a Rows)>;

pub fn combine(hosts: &[HostResults], per_host: bool) -> Result<Merged> {
    let table = |parts: TableByHost| {
        let columns = &parts[0].1.table.columns;
        // With nothing to add up it is a log or a tree, whose rows make sense only as they stand.
        match per_host || !columns.iter().any(is_measure) {
            true => Ok(side_by_side(&parts)),
            false => added_up(&parts),
        }
    };
    let tables = gather(hosts)?.into_iter().map(table);
    Ok(Merged {
        tables: tables.collect::<Result<_>>()?,
        histograms: histograms(hosts, per_host)?,
    })
}

fn is_measure(column: &Column) -> bool {
    matches!(column.role, Role::Sum | Role::Min | Role::Max)
}

fn gather(hosts: &[HostResults]) -> Result<Vec<TableByHost<'_>>> {
    let mut gathered: Vec<TableByHost> = Vec::new();
    let mut places = HashMap::new();
    for host in hosts {
        for rows in &host.tables {
            let place = *places.entry(&rows.table.name).or_insert_with(|| {
                gathered.push(Vec::new());
                gathered.len() - 1
            });
            gathered[place].push((host, rows));
            let (first_host, first) = gathered[place][0];
            ensure!(
                first.table == rows.table,
                failed(format!(
                    "the table {:?} has different columns in {} and {}",
                    rows.table.name,
                    first_host.file.display(),
                    host.file.display()
                ))
                .help("merge those apart")
            );
        }
    }
    Ok(gathered)
}

fn side_by_side(parts: &TableByHost) -> Rows {
    let mut table = parts[0].1.table.clone();
    // The recipe's own `host`, if it has one, stays apart.
    let mut name = "host".to_owned();
    while table.columns.iter().any(|column| column.name == name) {
        name.insert_str(0, "on_");
    }
    let (unit, role) = (String::new(), Role::Key);
    table.columns.insert(0, Column { name, unit, role });
    let rows = parts.iter().flat_map(|(host, part)| {
        let named = |row: &Vec<_>| [&[Value::Text(host.name.clone())], &row[..]].concat();
        part.rows.iter().map(named)
    });
    let rows = rows.collect();
    Rows { table, rows }
}

fn added_up(parts: &TableByHost) -> Result<Rows> {
    let Table { name, columns } = &parts[0].1.table;
    let mut by_key = BTreeMap::new();
    for (host, part) in parts {
        for row in &part.rows {
            let cells = || columns.iter().zip(row);
            let key = cells().filter(|(column, _)| column.role == Role::Key);
            let key = format!("{:?}", key.map(|cell| cell.1).collect::<Vec<_>>());
            let cells = cells().filter(|(column, _)| column.role != Role::Derived);
            let totals: &mut Vec<_> = match by_key.entry(key) {
                Entry::Vacant(new) => {
                    new.insert(cells.map(|cell| cell.1.clone()).collect());
                    continue;
                }
                Entry::Occupied(known) => known.into_mut(),
            };
            for (total, (column, cell)) in totals.iter_mut().zip(cells) {
                join(total, cell, column.role).with_context(|| {
                    let file = host.file.display();
                    format!("{file}: cannot merge {:?} of {name:?}", column.name)
                })?;
            }
        }
    }
    let mut table = parts[0].1.table.clone();
    table.columns.retain(|column| column.role != Role::Derived);
    let mut rows: Vec<_> = by_key.into_values().collect();
    sort(&mut rows, &table.columns);
    Ok(Rows { table, rows })
}

/// The largest first, within each time if the rows are of intervals.
fn sort(rows: &mut [Vec<Value>], columns: &[Column]) {
    let amount = |cell: &Value| real(cell).unwrap_or(f64::NEG_INFINITY);
    if let Some(at) = columns.iter().position(|column| column.role == Role::Sum) {
        rows.sort_by(|a, b| amount(&b[at]).total_cmp(&amount(&a[at])));
    }
    if columns[0].role == Role::Key && columns[0].unit == "ns" {
        rows.sort_by(|a, b| amount(&a[0]).total_cmp(&amount(&b[0])));
    }
}

fn join(total: &mut Value, cell: &Value, role: Role) -> Result<()> {
    *total = match (role, &*total) {
        _ if *cell == Value::Null => return Ok(()),
        (_, Value::Null) => cell.clone(),
        (Role::Sum, _) => sum(total, cell)?,
        (Role::Min, _) if compare(cell, total)?.is_lt() => cell.clone(),
        (Role::Max, _) if compare(cell, total)?.is_gt() => cell.clone(),
        _ => return Ok(()),
    };
    Ok(())
}

fn integer(value: &Value) -> Option<i128> {
    match *value {
        Value::Signed(number) => Some(number.into()),
        Value::Unsigned(number) | Value::Hex(number) => Some(number.into()),
        _ => None,
    }
}

fn real(value: &Value) -> Option<f64> {
    match *value {
        Value::Real(number) => Some(number),
        _ => integer(value).map(|number| number as f64),
    }
}

fn reals(a: &Value, b: &Value) -> Result<(f64, f64)> {
    (real(a).zip(real(b)))
        .with_context(|| failed("it is not a number").help("--per-host shows it as it is"))
}

fn compare(a: &Value, b: &Value) -> Result<Ordering> {
    match integer(a).zip(integer(b)) {
        Some((a, b)) => Ok(a.cmp(&b)),
        None => reals(a, b).map(|(a, b)| a.total_cmp(&b)),
    }
}

fn sum(a: &Value, b: &Value) -> Result<Value> {
    let Some(sum) = integer(a).zip(integer(b)).map(|(a, b)| a + b) else {
        return reals(a, b).map(|(a, b)| Value::Real(a + b));
    };
    Ok(match (u64::try_from(sum), i64::try_from(sum)) {
        (Ok(sum), _) if matches!(a, Value::Hex(_)) => Value::Hex(sum),
        (Ok(sum), _) => Value::Unsigned(sum),
        (_, Ok(sum)) => Value::Signed(sum),
        _ => bail!(failed("the sum does not fit in 64 bits").help("--per-host shows its parts")),
    })
}

fn histograms(hosts: &[HostResults], per_host: bool) -> Result<Vec<(Option<String>, Histogram)>> {
    let mut merged = BTreeMap::<_, (u64, BTreeMap<i64, u64>)>::new();
    for host in hosts {
        for histogram in &host.histograms {
            let (name, key, unit) = (&histogram.name, &histogram.key, &histogram.unit);
            let whose = per_host.then_some(&host.name);
            let (total, counts) = merged.entry((name, key, unit, whose)).or_default();
            for bucket in histogram.buckets.iter().filter(|bucket| bucket.count > 0) {
                *total = total.checked_add(bucket.count).with_context(|| {
                    let file = host.file.display();
                    format!("{file}: the counts of {name:?} do not fit in 64 bits")
                })?;
                *counts.entry(bucket.low).or_default() += bucket.count;
            }
        }
    }
    let merged = merged.into_iter();
    let merged = merged.map(|((name, key, unit, whose), (_, counts))| {
        let buckets = counts.into_iter().map(|(low, count)| Bucket { low, count });
        let histogram = Histogram {
            name: name.clone(),
            key: key.clone(),
            unit: unit.clone(),
            buckets: buckets.collect(),
        };
        (whose.cloned(), histogram)
    });
    Ok(merged.collect())
}
