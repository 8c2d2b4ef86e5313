//! Reporting a tally, by the parameters of `counts.toml`.

use std::time::Duration;

use probebox::{Error, Group, Recipe, Result, Row, Table, Tally, now, parameter, tick_every};

/// Starts the table for [`Counts`]. With `--interval`, its first column is the time.
pub fn counts_table(name: &str) -> Result<Table> {
    let table = Table::new(name);
    Ok(if interval()?.is_some() {
        table.key("time:ns")
    } else {
        table
    })
}

fn interval() -> Result<Option<Duration>> {
    match parameter("interval")? {
        Some(interval) if interval < Duration::from_millis(10) => {
            Err(Error::invalid("--interval must be at least 10ms"))
        }
        interval => Ok(interval),
    }
}

/// Shows a tally live and prints it at the end or, with `--interval`, prints each interval's share.
pub struct Counts<F> {
    table: Table,
    tally: Tally,
    to_rows: F,
    periodic: bool,
    top: usize,
}

impl<F: Fn(&Tally, Vec<Group>) -> Result<Vec<Row>>> Counts<F> {
    /// `to_rows` gives the largest count first, and leaves out the time column.
    pub fn new(table: Table, tally: Tally, to_rows: F) -> Result<Self> {
        let interval = interval()?;
        tick_every(interval.unwrap_or(Duration::from_secs(1)));
        Ok(Self {
            table,
            tally,
            to_rows,
            periodic: interval.is_some(),
            top: parameter::<Option<usize>>("top")?.unwrap_or(usize::MAX),
        })
    }

    fn rows(&self) -> Result<Vec<Row>> {
        let groups = if self.periodic {
            self.tally.take_groups()
        } else {
            self.tally.groups()
        };
        let mut rows = (self.to_rows)(&self.tally, groups?)?;
        rows.truncate(self.top);
        if self.periodic {
            let time = now();
            rows.iter_mut().for_each(|row| row.insert(0, time.into()));
        }
        Ok(rows)
    }
}

impl<F: Fn(&Tally, Vec<Group>) -> Result<Vec<Row>>> Recipe for Counts<F> {
    fn tick(&mut self) -> Result {
        if self.periodic {
            return self.finish();
        }
        self.table.preview(&self.rows()?);
        Ok(())
    }

    fn finish(&mut self) -> Result {
        let rows = self.rows()?;
        if !(self.periodic && rows.is_empty()) {
            self.table.print(&rows);
        }
        Ok(())
    }
}
