//! A recipe's tables, as text.

use probebox_output::{Column, Role, Table, Value};

use super::escape::escaped;
use super::grid::Grid;
use super::quantity::{is_scaled, scaled};

/// Rows as escaped text, under their header.
pub struct Cells {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Cells {
    /// Formats the rows, and widens `grid` to hold them.
    pub fn new(table: &Table, rows: &[Vec<Value>], grid: &mut Grid) -> Self {
        let format = |row: &Vec<Value>| row.iter().zip(&table.columns).map(cell).collect();
        let cells = Self {
            header: table.columns.iter().map(heading).collect(),
            rows: rows.iter().map(format).collect(),
        };
        grid.fit(&cells.header);
        for (values, texts) in rows.iter().zip(&cells.rows) {
            grid.fit(texts);
            for (track, value) in grid.0.iter_mut().zip(values) {
                track.right |= matches!(
                    value,
                    Value::Signed(_) | Value::Unsigned(_) | Value::Real(_)
                );
            }
        }
        cells
    }
}

/// Leaves room in a log's columns for the rows to come, which cannot move the header.
pub fn leave_room(grid: &mut Grid, table: &Table) {
    for (track, column) in grid.0.iter_mut().zip(&table.columns) {
        let usual = match (track.right, is_scaled(&column.unit)) {
            (true, true) => 12,
            (true, false) => 7,
            (false, _) => 15,
        };
        track.width = track.width.max(usual);
    }
}

fn heading(Column { name, unit, .. }: &Column) -> String {
    let name = name.to_uppercase();
    if unit.is_empty() || is_scaled(unit) {
        escaped(&name)
    } else {
        escaped(&format!("{name} ({unit})"))
    }
}

fn cell((value, Column { unit, role, .. }): (&Value, &Column)) -> String {
    let integer = |number: i128| match (unit.as_str(), role) {
        // Keys tell rows apart, so they are not rounded to three digits.
        ("ns", Role::Key) => format!("{:.6} s", number as f64 / 1e9),
        ("bytes", Role::Key) => format!("{number} B"),
        _ if is_scaled(unit) => scaled(number as f64, unit),
        _ => number.to_string(),
    };
    match *value {
        Value::Null => "-".to_owned(),
        Value::Boolean(value) => value.to_string(),
        Value::Signed(number) => integer(number.into()),
        Value::Unsigned(number) => integer(number.into()),
        Value::Hex(number) => format!("{number:#x}"),
        Value::Real(number) if number.abs() >= 1e20 => format!("{number:.2e}"),
        Value::Real(number) if is_scaled(unit) => scaled(number, unit),
        Value::Real(number) => format!("{number:.2}"),
        Value::Text(ref text) => escaped(text),
    }
}
