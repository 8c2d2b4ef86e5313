//! The values, tables and histograms that a recipe reports.
//!
//! Recordings store these with serde, so the names and the order of fields and variants are fixed.
#![deny(missing_docs)]

pub mod buckets;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A parameter, a value from an event, or a cell of a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    /// It could not be read.
    Null,
    /// True or false.
    Boolean(bool),
    /// An integer that may be negative.
    Signed(i64),
    /// An integer that cannot be negative.
    Unsigned(u64),
    /// A pointer, its token, or flags.
    Hex(u64),
    /// A fraction, such as a mean.
    Real(f64),
    /// A string, or the name of an enum case, an errno, a symbol or a network address.
    Text(String),
}

/// The heading of some rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// It stands for the same columns for the whole run.
    pub name: String,
    /// From left to right.
    pub columns: Vec<Column>,
}

/// The heading of one cell in each row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// No other column of the table has it.
    pub name: String,
    /// `ns` or `bytes`, which are scaled for reading, any other word, or empty.
    pub unit: String,
    /// What `merge` does with it.
    pub role: Role,
}

/// How a column combines when the results of several hosts are merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Rows that agree in every key are one row.
    Key,
    /// The cells are added.
    Sum,
    /// The least is kept.
    Min,
    /// The greatest is kept.
    Max,
    /// It follows from other data, like a mean, and is left out.
    Derived,
}

/// Where rows go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// They are a whole table.
    Print,
    /// Beneath those appended before, as in a log.
    Append,
    /// On a terminal, in place of the last preview. Anywhere else they are dropped.
    Preview,
}

/// A distribution.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Histogram {
    /// What was measured.
    pub name: String,
    /// Tells apart histograms of one name.
    pub key: String,
    /// As for a [`Column`].
    pub unit: String,
    /// A recipe may give any, in any order.
    pub buckets: Vec<Bucket>,
}

impl Histogram {
    /// Gathers the counts within the boundaries of [`buckets`], in rising order.
    pub fn with_shared_boundaries(mut self) -> Self {
        let mut counts = BTreeMap::<i64, u64>::new();
        for bucket in self.buckets.drain(..).filter(|bucket| bucket.count > 0) {
            let count = counts.entry(buckets::low(bucket.low)).or_default();
            *count = count.saturating_add(bucket.count);
        }
        (self.buckets).extend(counts.into_iter().map(|(low, count)| Bucket { low, count }));
        self
    }
}

/// One step of a distribution.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bucket {
    /// The lowest value that falls in it.
    pub low: i64,
    /// How many values fell in it.
    pub count: u64,
}

/// The events of a tally that have the same key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// A value for each field that the tally is keyed on.
    pub key: Vec<Value>,
    /// How many events there were.
    pub count: u64,
    /// The sum of the measured field, which saturates. Zero without one.
    pub sum: i64,
    /// Its least value.
    pub min: i64,
    /// Its greatest value.
    pub max: i64,
    /// Its distribution, in rising order.
    pub buckets: Vec<Bucket>,
}
