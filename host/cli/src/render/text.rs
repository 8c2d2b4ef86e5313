//! A run's results, for reading.

use std::collections::HashMap;
use std::io;

use probebox_engine::Event;
use probebox_output::{Histogram, Table, Value};

use super::console::{self, Results};
use super::event::{self, EventLines};
use super::grid::Grid;
use super::table::{Cells, leave_room};
use super::{escape, histogram};

/// What was written last.
#[derive(Default, PartialEq)]
enum LastWritten {
    #[default]
    Nothing,
    Text,
    Events,
    Log,
    /// A whole table or a histogram.
    Block,
}

#[derive(Default)]
pub struct Text {
    section: LastWritten,
    events: EventLines,
    has_event_header: bool,
    /// The columns of each table that has been appended to.
    logs: HashMap<String, Grid>,
}

impl Text {
    /// Sets blocks apart from what is around them.
    fn enter(&mut self, out: &mut Results, section: LastWritten) -> io::Result<()> {
        let apart = match (&self.section, &section) {
            (LastWritten::Nothing, _) | (LastWritten::Text, LastWritten::Block) => false,
            (LastWritten::Block, _) | (_, LastWritten::Block) => true,
            _ => false,
        };
        self.section = section;
        if apart { out.end_line() } else { Ok(()) }
    }

    pub fn event(&mut self, out: &mut Results, event: &Event<'_>) -> io::Result<()> {
        if self.section != LastWritten::Events {
            let after_block = self.section == LastWritten::Block;
            self.enter(out, LastWritten::Events)?;
            if !std::mem::replace(&mut self.has_event_header, true) || after_block {
                out.heading(event::HEADER)?;
            }
        }
        self.events.write(out, event)
    }

    pub fn text(&mut self, out: &mut Results, text: &str) -> io::Result<()> {
        self.enter(out, LastWritten::Text)?;
        escape::lines(text).try_for_each(|line| out.line(&line))
    }

    pub fn table(
        &mut self,
        out: &mut Results,
        table: &Table,
        rows: &[Vec<Value>],
    ) -> io::Result<()> {
        self.enter(out, LastWritten::Block)?;
        let mut grid = Grid::default();
        let cells = Cells::new(table, rows, &mut grid);
        out.heading(&grid.line(&cells.header))?;
        grid.write(out, &cells.rows)
    }

    pub fn append(
        &mut self,
        out: &mut Results,
        table: &Table,
        rows: &[Vec<Value>],
    ) -> io::Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let needs_header =
            self.section == LastWritten::Block || !self.logs.contains_key(&table.name);
        self.enter(out, LastWritten::Log)?;
        let grid = self.logs.entry(table.name.clone()).or_default();
        let cells = Cells::new(table, rows, grid);
        leave_room(grid, table);
        if needs_header {
            out.heading(&grid.line(&cells.header))?;
        }
        grid.write(out, &cells.rows)
    }

    pub fn histogram(&mut self, out: &mut Results, histogram: &Histogram) -> io::Result<()> {
        self.enter(out, LastWritten::Block)?;
        let lines = histogram::lines(histogram);
        out.heading(&lines[0])?;
        lines[1..].iter().try_for_each(|line| out.line(line))
    }
}

pub fn preview(table: &Table, rows: &[Vec<Value>]) {
    let mut grid = Grid::default();
    let cells = Cells::new(table, rows, &mut grid);
    let rows = [&cells.header].into_iter().chain(&cells.rows);
    console::preview(rows.map(|row| grid.line(row)).collect());
}
