//! The `output` interface.

use probebox_output::{Column, Histogram, Layout, Table};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::{Charged, WorkerState};
use crate::bindings::each;
use crate::bindings::probebox::tracing::output::{Bucket, Host, HostTable, Role, Value};
use crate::protocol::Action;

pub type ChargedTable = Charged<Table>;
type TableHandle = Resource<ChargedTable>;

impl Host for WorkerState {
    fn print(&mut self, text: String) -> Result<()> {
        self.act(Action::Print(text))
    }

    fn note(&mut self, text: String) -> Result<()> {
        self.act(Action::Note(text))
    }

    fn histogram(
        &mut self,
        name: String,
        key: String,
        unit: String,
        buckets: Vec<Bucket>,
    ) -> Result<()> {
        self.act(Action::Histogram(Histogram {
            name,
            key,
            unit,
            buckets: each(buckets),
        }))
    }
}

impl WorkerState {
    fn rows(&mut self, table: &TableHandle, layout: Layout, rows: Vec<Vec<Value>>) -> Result<()> {
        let table = self.get(table)?.clone();
        self.act(Action::Rows {
            table,
            layout,
            rows: rows.into_iter().map(each).collect(),
        })
    }
}

impl HostTable for WorkerState {
    fn new(&mut self, name: String) -> Result<TableHandle> {
        let columns = Vec::new();
        self.hold(name.len(), Table { name, columns })
    }

    fn column(&mut self, table: TableHandle, name: String, unit: String, role: Role) -> Result<()> {
        let table = self.grow(&table, name.len() + unit.len())?;
        let role = role.into();
        table.columns.push(Column { name, unit, role });
        Ok(())
    }

    fn print(&mut self, table: TableHandle, rows: Vec<Vec<Value>>) -> Result<()> {
        self.rows(&table, Layout::Print, rows)
    }

    fn append(&mut self, table: TableHandle, rows: Vec<Vec<Value>>) -> Result<()> {
        self.rows(&table, Layout::Append, rows)
    }

    fn preview(&mut self, table: TableHandle, rows: Vec<Vec<Value>>) -> Result<()> {
        self.rows(&table, Layout::Preview, rows)
    }

    fn drop(&mut self, table: TableHandle) -> Result<()> {
        self.discard(table)
    }
}
