//! Trees as tables, with the function indented in the last column.

use probebox::{Row, Table, row};

use crate::Format;
use crate::nesting::{Call, Thread};

/// One tree for all calls of each root.
#[derive(Default)]
pub struct Sum(Vec<Call>);

impl Format for Sum {
    fn add(&mut self, _: &Thread, root: Call) {
        root.merge_into(&mut self.0);
    }

    fn finish(&mut self) {
        let mut rows = Vec::new();
        for root in &self.0 {
            root.walk(0, &mut |call, depth| {
                let mean = call.duration / call.count;
                let function = indented(call, depth);
                rows.push(row![
                    call.count,
                    call.duration,
                    own_time(call),
                    mean,
                    function
                ]);
            });
        }
        // A row means nothing without those above it, so none can be merged with another host's.
        let columns = ["calls", "total:ns", "self:ns", "mean:ns", "function"];
        let table = columns.into_iter().fold(Table::new("tree"), Table::derived);
        table.print(&rows);
    }
}

/// A tree for each call.
pub struct Each {
    table: Table,
    rows: Vec<Row>,
}

impl Each {
    pub fn new() -> Self {
        let table = Table::new("each").key("time:ns").key("tid").key("comm");
        let table = table
            .derived("duration:ns")
            .derived("self:ns")
            .derived("function");
        Self {
            table,
            rows: Vec::new(),
        }
    }
}

impl Format for Each {
    fn add(&mut self, thread: &Thread, root: Call) {
        root.walk(0, &mut |call, depth| {
            let mut row = row![call.start, thread.tid, &thread.command, call.duration];
            row.extend(row![own_time(call), indented(call, depth)]);
            self.rows.push(row);
        });
    }

    fn flush(&mut self) {
        if !self.rows.is_empty() {
            self.table.append(&std::mem::take(&mut self.rows));
        }
    }
}

fn own_time(call: &Call) -> u64 {
    let in_callees = call.callees.iter().map(|callee| callee.duration).sum();
    call.duration.saturating_sub(in_callees)
}

fn indented(call: &Call, depth: usize) -> String {
    "  ".repeat(depth) + &call.function
}
