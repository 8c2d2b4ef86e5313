//! The `target` interface.

use wasmtime::Result;

use super::{Fallible, WorkerState, ask, certain};
use crate::bindings::probebox::tracing::target::Host;
use crate::protocol::{Lookup, Question};

impl Host for WorkerState {
    fn release(&mut self) -> Result<String> {
        certain(ask!(self, Question::Lookup(Lookup::Release), Text))
    }

    fn architecture(&mut self) -> Result<String> {
        certain(ask!(self, Question::Lookup(Lookup::Architecture), Text))
    }

    fn modules(&mut self) -> Fallible<Vec<String>> {
        Ok(ask!(self, Question::Lookup(Lookup::Modules), Texts))
    }
}
