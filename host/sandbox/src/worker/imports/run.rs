//! The `run` interface.

use wasmtime::Result;

use super::{WorkerState, ask, certain};
use crate::bindings::each;
use crate::bindings::probebox::tracing::run::{Host, Value};
use crate::protocol::{Action, Question};

impl Host for WorkerState {
    fn parameter(&mut self, name: String) -> Result<Vec<Value>> {
        if let Some(values) = self.parameters.get(&name) {
            return Ok(values.clone());
        }
        let question = Question::Parameter(name.clone());
        let values = each(certain(ask!(self, question, Values))?);
        self.parameters.insert(name, values.clone());
        Ok(values)
    }

    fn tick_every(&mut self, nanoseconds: u64) -> Result<()> {
        self.act(Action::TickEvery(nanoseconds))
    }

    fn now(&mut self) -> Result<u64> {
        self.number(Question::Now)
    }

    fn stop(&mut self) -> Result<()> {
        self.act(Action::Stop)
    }
}
