//! The recipe's imports, a file for each interface. They only pass messages on.

pub mod output;
pub mod probes;
mod run;
pub mod symbols;
mod target;
pub mod wasi;

use std::collections::BTreeMap;

use wasmtime::Result;
use wasmtime::component::{Resource, ResourceTable};

use super::link::Link;
use super::memory::MemoryBudget;
use crate::bindings::probebox::tracing::types;
use crate::limits::{Limits, MAX_HANDLES};
use crate::protocol::{Action, Answer, Export, Question};
use crate::wire::{Columns, WorkerMessage};

/// What keeping one more string costs, beyond its bytes.
const STRING_OVERHEAD: usize = 128;

/// The outer error is a trap, and the inner one is the recipe's to handle.
type Fallible<T> = Result<Result<T, types::Error>>;

/// Asks the supervisor, and gives the `result` that the recipe gets.
macro_rules! ask {
    ($state:expr, $question:expr, $answer:pat => $value:expr) => {
        match $state.ask($question)? {
            $answer => Ok($value),
            $crate::protocol::Answer::Failed(error) => Err(error),
            other => wasmtime::bail!("the supervisor answered {other:?}"),
        }
    };
    ($state:expr, $question:expr, $variant:ident) => {
        ask!($state, $question, $crate::protocol::Answer::$variant(value) => value)
    };
}
use ask;

pub struct WorkerState {
    pub link: Link,
    pub memory: MemoryBudget,
    /// Those that came with this call, until the recipe takes them.
    columns: Columns,
    is_finishing: bool,
    /// The probe whose unfinished calls are the supervisor's batch, and their number.
    unfinished: Option<(u32, u32)>,
    /// Those that have been asked for, which a recipe may do for each of thousands of places.
    parameters: BTreeMap<String, Vec<types::Value>>,
    resources: ResourceTable,
    wasi: wasi::Wasi,
}

/// A resource, and how much of the memory budget it has taken.
pub struct Charged<T> {
    value: T,
    bytes: usize,
}

impl WorkerState {
    pub fn new(link: Link, limits: Limits) -> Self {
        let mut resources = ResourceTable::new();
        resources.set_max_capacity(MAX_HANDLES);
        Self {
            link,
            memory: MemoryBudget::new(limits.max_memory),
            columns: Columns::new(),
            is_finishing: false,
            unfinished: None,
            parameters: BTreeMap::new(),
            resources,
            wasi: wasi::Wasi::default(),
        }
    }

    pub fn next_call(&mut self) -> Result<Export> {
        let call;
        (call, self.columns) = self.link.receive()?;
        self.is_finishing = matches!(call, Export::Finish);
        Ok(call)
    }

    fn ask(&mut self, question: Question) -> Result<Answer> {
        if let Question::Numbers(field) = &question
            && let Some(at) = self.columns.iter().position(|(sent, _)| sent == field)
        {
            return Ok(self.columns.swap_remove(at).1);
        }
        self.link.send(&WorkerMessage::Question(question))?;
        Ok(self.link.receive()?)
    }

    fn act(&mut self, action: Action) -> Result<()> {
        Ok(self.link.send(&WorkerMessage::Action(action))?)
    }

    fn hold<T: Send + 'static>(&mut self, bytes: usize, value: T) -> Result<Resource<Charged<T>>> {
        self.memory.take(bytes)?;
        Ok(self.resources.push(Charged { value, bytes })?)
    }

    fn get<T: 'static>(&mut self, handle: &Resource<Charged<T>>) -> Result<&mut T> {
        Ok(&mut self.resources.get_mut(handle)?.value)
    }

    /// The resource, with room for a string of this length.
    fn grow<T: 'static>(&mut self, handle: &Resource<Charged<T>>, length: usize) -> Result<&mut T> {
        let held = self.resources.get_mut(handle)?;
        self.memory.take(length + STRING_OVERHEAD)?;
        held.bytes += length + STRING_OVERHEAD;
        Ok(&mut held.value)
    }

    fn discard<T: 'static>(&mut self, handle: Resource<Charged<T>>) -> Result<()> {
        self.memory.give_back(self.resources.delete(handle)?.bytes);
        Ok(())
    }
}

impl types::Host for WorkerState {}

/// For the imports whose signature has no room for an error.
fn certain<T>(result: Result<T, types::Error>) -> Result<T> {
    result.map_err(|error| wasmtime::Error::msg(error.message))
}
