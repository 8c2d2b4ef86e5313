//! The `probes` interface.

use wasmtime::Result;
use wasmtime::component::Resource;

use super::{Held, State, ask};
use crate::bindings::probebox::tracing::probes::{Batch, Host, HostBatch, HostRequest};
use crate::protocol::{Action, Answer, Definition, Error, Group, Question, Request, Tally, Value};

pub type HeldRequest = Held<Request>;
type Handle = Resource<HeldRequest>;

impl Host for State {
    fn parse(&mut self, text: String) -> Result<Result<Definition, Error>> {
        Ok(ask!(self, Question::Parse(text), Definition))
    }

    fn groups(&mut self, probe: u32) -> Result<Result<Vec<Group>, Error>> {
        Ok(ask!(self, Question::Groups { probe, take: false }, Groups))
    }

    fn take_groups(&mut self, probe: u32) -> Result<Result<Vec<Group>, Error>> {
        Ok(ask!(self, Question::Groups { probe, take: true }, Groups))
    }

    fn remove(&mut self, probe: u32) -> Result<Result<(), Error>> {
        Ok(ask!(self, Question::Remove(probe), Answer::Done => ()))
    }
}

impl State {
    fn attach(&mut self, request: &Handle, tally: Option<Tally>) -> Result<Result<u32, Error>> {
        let request = Request {
            tally,
            ..self.get(request)?.clone()
        };
        Ok(ask!(self, Question::Attach(request), Answer::Number(id) => u32::try_from(id)?))
    }
}

impl HostRequest for State {
    fn new(&mut self, sites: Vec<u32>) -> Result<Handle> {
        self.hold(
            size_of_val(&sites[..]),
            Request {
                sites,
                ..Request::default()
            },
        )
    }

    fn read(&mut self, request: Handle, value: String) -> Result<()> {
        self.grow(&request, value.len())?.reads.push(value);
        Ok(())
    }

    fn filter(&mut self, request: Handle, condition: String) -> Result<()> {
        self.grow(&request, condition.len())?
            .filters
            .push(condition);
        Ok(())
    }

    fn pair(&mut self, request: Handle) -> Result<()> {
        self.get(&request)?.paired = true;
        Ok(())
    }

    fn stream(&mut self, request: Handle) -> Result<Result<u32, Error>> {
        self.attach(&request, None)
    }

    fn tally(
        &mut self,
        request: Handle,
        keys: Vec<String>,
        measure: Option<String>,
    ) -> Result<Result<u32, Error>> {
        self.attach(&request, Some(Tally { keys, measure }))
    }

    fn drop(&mut self, request: Handle) -> Result<()> {
        self.discard(request)
    }
}

impl HostBatch for State {
    fn size(&mut self, batch: Resource<Batch>) -> Result<u32> {
        Ok(batch.rep())
    }

    fn numbers(&mut self, _: Resource<Batch>, field: String) -> Result<Result<Vec<i64>, Error>> {
        Ok(ask!(self, Question::Numbers(field), Numbers))
    }

    fn texts(&mut self, _: Resource<Batch>, field: String) -> Result<Result<Vec<String>, Error>> {
        Ok(ask!(self, Question::Texts(field), Texts))
    }

    fn values(&mut self, _: Resource<Batch>, field: String) -> Result<Result<Vec<Value>, Error>> {
        Ok(ask!(self, Question::Values(field), Values))
    }

    fn print(&mut self, _: Resource<Batch>, positions: Option<Vec<u32>>) -> Result<()> {
        self.act(Action::PrintEvents(positions))
    }

    fn drop(&mut self, _: Resource<Batch>) -> Result<()> {
        Ok(())
    }
}
