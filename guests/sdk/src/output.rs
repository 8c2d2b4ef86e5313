use std::time::Duration;

use crate::wit::output::Role;
use crate::{Recipe, Result, Value, tick_every, wit};

pub use wit::output::{histogram, note, print};

/// Formats a line for [`print`](fn@print). The standard macro has nowhere to write in a recipe.
#[macro_export]
macro_rules! println {
    () => { $crate::print("") };
    ($($format:tt)+) => { $crate::print(&format!($($format)+)) };
}

/// Formats a line for [`note`], which goes to standard error.
#[macro_export]
macro_rules! eprintln {
    () => { $crate::note("") };
    ($($format:tt)+) => { $crate::note(&format!($($format)+)) };
}

/// A cell for each column of a table. [`row!`](crate::row) makes one.
pub type Row = Vec<Value>;

/// Makes a [`Row`] of numbers, strings, values and options of them.
#[macro_export]
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($crate::Value::from($cell)),*] };
}

/// Rows with named columns, which the host aligns, or writes as JSON.
///
/// The method that adds a column says how it combines when several hosts' results are merged.
/// A column is a name, or a name and a unit, as in `"total:ns"`. The host scales `ns` and `bytes`
/// for reading, and shows any other unit as it is.
#[must_use]
pub struct Table(wit::output::Table);

impl Table {
    /// Starts a table without columns. A name stands for the same columns for the whole run.
    pub fn new(name: &str) -> Self {
        Self(wit::output::Table::new(name))
    }

    /// Adds a column that tells rows apart.
    pub fn key(self, column: &str) -> Self {
        self.column(column, Role::Key)
    }

    /// Adds a column whose cells add up.
    pub fn sum(self, column: &str) -> Self {
        self.column(column, Role::Sum)
    }

    /// Adds a column of least values.
    pub fn min(self, column: &str) -> Self {
        self.column(column, Role::Min)
    }

    /// Adds a column of greatest values.
    pub fn max(self, column: &str) -> Self {
        self.column(column, Role::Max)
    }

    /// Adds a column that follows from other data, like a mean, and is left out of a merge.
    pub fn derived(self, column: &str) -> Self {
        self.column(column, Role::Derived)
    }

    fn column(self, column: &str, role: Role) -> Self {
        let (name, unit) = column.rsplit_once(':').unwrap_or((column, ""));
        self.0.column(name, unit, role);
        self
    }

    /// Writes these rows as a whole table.
    pub fn print(&self, rows: &[Row]) {
        self.0.print(rows);
    }

    /// Writes these rows beneath those appended before, as in a log.
    pub fn append(&self, rows: &[Row]) {
        self.0.append(rows);
    }

    /// Shows these rows on a terminal, in place of the last preview. Anywhere else they are dropped.
    pub fn preview(&self, rows: &[Row]) {
        const TALLEST_TERMINAL: usize = 200;
        self.0.preview(&rows[..rows.len().min(TALLEST_TERMINAL)]);
    }

    /// A whole recipe: previews these rows every second, and prints them at the end.
    pub fn live(self, rows: impl FnMut() -> Result<Vec<Row>>) -> impl Recipe {
        tick_every(Duration::from_secs(1));
        Live { table: self, rows }
    }
}

struct Live<F> {
    table: Table,
    rows: F,
}

impl<F: FnMut() -> Result<Vec<Row>>> Recipe for Live<F> {
    fn tick(&mut self) -> Result {
        self.table.preview(&(self.rows)()?);
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.table.print(&(self.rows)()?);
        Ok(())
    }
}
