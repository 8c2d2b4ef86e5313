//! Checks what a recipe writes, and keeps its amount in proportion to the run.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use probebox_diagnostic::refused;
use probebox_output::{Column, Layout, Table, Value};
use probebox_sandbox::protocol::Action;

use crate::error::written;
use crate::event::router::Router;
use crate::mode::Notice;
use crate::report::Report;

/// What a recipe may write from the start, for each second, and for each hit.
const FIRST_BYTES: u64 = 64 << 20;
const BYTES_PER_SECOND: u64 = 1 << 20;
const BYTES_PER_HIT: u64 = 4096;
/// Each piece counts as at least this much, or empty ones would be free.
const PIECE_BYTES: usize = 16;
const MAX_TABLES: usize = 256;

pub(crate) struct Output<'a> {
    pub report: &'a mut dyn Report,
    /// What `start` wrote, which has to wait for the line that opens the run.
    held: Option<Vec<Action>>,
    tables: HashMap<String, Vec<Column>>,
    bytes: u64,
}

impl<'a> Output<'a> {
    pub fn new(report: &'a mut dyn Report) -> Self {
        Self {
            report,
            held: Some(Vec::new()),
            tables: HashMap::default(),
            bytes: 0,
        }
    }

    pub fn tell(&mut self, notices: Vec<Notice>) -> Result<()> {
        written(notices.iter().try_for_each(|notice| match notice {
            Notice::Site(site, planned) => self.report.site(site, planned),
            Notice::Skip(it) => self.report.skip(&it.site, &it.reason, &it.detail),
            Notice::Warning(text) => self.report.warning(text),
        }))
    }

    pub fn release(&mut self, router: &Router) -> Result<()> {
        let held = self.held.take().unwrap_or_default();
        held.into_iter()
            .try_for_each(|action| self.write(action, router))
    }

    pub fn flush(&mut self) -> Result<()> {
        written(self.report.flush())
    }

    pub fn accept(&mut self, action: Action, router: &Router, now: u64) -> Result<()> {
        // The next preview takes the place of the last, so previews add up only while held.
        let is_preview = matches!(action, Action::Rows { layout, .. } if layout == Layout::Preview);
        if self.held.is_some() || !is_preview {
            self.bytes += weight(&action, router) as u64;
        }
        let allowed = (router.hits.saturating_mul(BYTES_PER_HIT))
            .saturating_add(FIRST_BYTES + now / 1_000_000_000 * BYTES_PER_SECOND);
        ensure!(
            self.bytes <= allowed,
            refused(format!(
                "the recipe passed the output limit of {} MiB, plus {} MiB a second and {} KiB a hit",
                FIRST_BYTES >> 20,
                BYTES_PER_SECOND >> 20,
                BYTES_PER_HIT >> 10
            ))
        );
        if let Action::Rows { table, rows, .. } = &action {
            self.check(table, rows)?;
        }
        match &mut self.held {
            Some(held) => held.push(action),
            None => self.write(action, router)?,
        }
        Ok(())
    }

    fn check(&mut self, Table { name, columns }: &Table, rows: &[Vec<Value>]) -> Result<()> {
        let name_shown = name.escape_debug();
        if let Some(known) = self.tables.get(name) {
            ensure!(
                known == columns,
                "the recipe changed the columns of its table `{name_shown}`"
            );
        } else {
            ensure!(
                self.tables.len() < MAX_TABLES,
                refused(format!(
                    "the recipe passed the limit of {MAX_TABLES} tables"
                ))
            );
            let names: foldhash::HashSet<_> = columns.iter().map(|column| &column.name).collect();
            ensure!(
                names.len() == columns.len(),
                "the recipe's table `{name_shown}` has two columns of one name"
            );
            self.tables.insert(name.clone(), columns.clone());
        }
        ensure!(
            rows.iter().all(|row| row.len() == columns.len()),
            "a row of the recipe's table `{name_shown}` does not have {} cells, one for each column",
            columns.len()
        );
        Ok(())
    }

    fn write(&mut self, action: Action, router: &Router) -> Result<()> {
        let mut print = |position: usize| self.report.event(&router.event(position));
        written(match action {
            Action::PrintEvents(None) => (0..router.batch.len()).try_for_each(print),
            Action::PrintEvents(Some(positions)) => {
                let size = router.batch.len();
                ensure!(
                    positions.iter().all(|&position| (position as usize) < size),
                    "the recipe printed an event past the end of a batch of {size}"
                );
                positions
                    .into_iter()
                    .try_for_each(|position| print(position as usize))
            }
            Action::Print(text) => self.report.text(&text),
            Action::Note(text) => self.report.note(&text),
            Action::Rows {
                table,
                layout,
                rows,
            } => self.report.rows(&table, layout, &rows),
            Action::Histogram(histogram) => {
                self.report.histogram(&histogram.with_shared_boundaries())
            }
            Action::TickEvery(_) | Action::Stop => Ok(()),
        })
    }
}

fn weight(action: &Action, router: &Router) -> usize {
    let cell = |value: &Value| match value {
        Value::Text(text) => PIECE_BYTES + text.len(),
        _ => PIECE_BYTES,
    };
    let event_bytes = BYTES_PER_HIT as usize / 4;
    PIECE_BYTES
        + match action {
            Action::Print(text) | Action::Note(text) => text.len(),
            Action::PrintEvents(positions) => {
                event_bytes * positions.as_ref().map_or(router.batch.len(), Vec::len)
            }
            Action::Rows { table, rows, .. } => {
                let names = (table.columns.iter()).map(|it| it.name.len() + it.unit.len());
                let heading = PIECE_BYTES + table.name.len() + names.sum::<usize>();
                heading * (rows.len() + 1) + rows.iter().flatten().map(cell).sum::<usize>()
            }
            Action::Histogram(it) => {
                it.name.len() + it.key.len() + it.unit.len() + PIECE_BYTES * it.buckets.len()
            }
            Action::TickEvery(_) | Action::Stop => 0,
        }
}
