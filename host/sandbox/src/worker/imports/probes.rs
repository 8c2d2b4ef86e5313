//! The `probes` interface.

use wasmtime::Result;
use wasmtime::component::Resource;

use super::{Charged, Fallible, WorkerState, ask, certain};
use crate::bindings::each;
use crate::bindings::probebox::tracing::probes::{
    Batch, Group, Host, HostBatch, HostRequest, Value,
};
use crate::protocol::{
    Action, Answer, Definition, Error, ErrorKind, Question, Request, TallyRequest,
};

pub type ChargedRequest = Charged<Request>;
type RequestHandle = Resource<ChargedRequest>;

impl Host for WorkerState {
    fn parse(&mut self, text: String) -> Fallible<Definition> {
        Ok(ask!(self, Question::Parse(text), Definition))
    }

    fn groups(&mut self, probe: u32) -> Fallible<Vec<Group>> {
        Ok(ask!(self, Question::Groups { probe, take: false }, Groups).map(each))
    }

    fn take_groups(&mut self, probe: u32) -> Fallible<Vec<Group>> {
        Ok(ask!(self, Question::Groups { probe, take: true }, Groups).map(each))
    }

    fn unfinished(&mut self, probe: u32) -> Fallible<Resource<Batch>> {
        if !self.is_finishing {
            return Ok(Err(Error {
                kind: ErrorKind::Invalid,
                message: "unfinished calls are known only in `finish`".into(),
            }));
        }
        Ok(self.turn_to(probe)?.map(|_| Resource::new_own(probe)))
    }

    fn remove(&mut self, probe: u32) -> Fallible<()> {
        Ok(ask!(self, Question::Remove(probe), Answer::Done => ()))
    }
}

impl WorkerState {
    /// Makes a probe's unfinished calls the supervisor's batch, and gives their number.
    fn turn_to(&mut self, probe: u32) -> Fallible<u32> {
        if let Some((_, size)) = self.unfinished.filter(|(current, _)| *current == probe) {
            return Ok(Ok(size));
        }
        let size =
            ask!(self, Question::Unfinished(probe), Answer::Number(size) => u32::try_from(size)?);
        Ok(size.inspect(|&size| self.unfinished = Some((probe, size))))
    }

    /// Readies a batch for questions, and gives its size. A handle's value is that size in `events`,
    /// and a probe in `finish`.
    fn select(&mut self, batch: &Resource<Batch>) -> Result<u32> {
        match self.is_finishing {
            true => certain(self.turn_to(batch.rep())?),
            false => Ok(batch.rep()),
        }
    }

    fn attach(&mut self, request: &RequestHandle, end: impl FnOnce(&mut Request)) -> Fallible<u32> {
        let mut request = self.get(request)?.clone();
        end(&mut request);
        Ok(ask!(self, Question::Attach(request), Answer::Number(id) => u32::try_from(id)?))
    }
}

impl HostRequest for WorkerState {
    fn new(&mut self, sites: Vec<u32>) -> Result<RequestHandle> {
        let request = Request {
            sites,
            ..Request::default()
        };
        self.hold(size_of_val(&request.sites[..]), request)
    }

    fn read(&mut self, request: RequestHandle, value: String) -> Result<()> {
        self.grow(&request, value.len())?.reads.push(value);
        Ok(())
    }

    fn filter(&mut self, request: RequestHandle, condition: String) -> Result<()> {
        self.grow(&request, condition.len())?
            .filters
            .push(condition);
        Ok(())
    }

    fn pair(&mut self, request: RequestHandle) -> Result<()> {
        self.get(&request)?.paired = true;
        Ok(())
    }

    fn stream(&mut self, request: RequestHandle) -> Fallible<u32> {
        self.attach(&request, |_| {})
    }

    fn fill_from(&mut self, request: RequestHandle, probe: u32) -> Result<()> {
        self.get(&request)?.fills_from = Some(probe);
        Ok(())
    }

    fn stand_by(&mut self, request: RequestHandle) -> Fallible<u32> {
        self.attach(&request, |request| request.stands_by = true)
    }

    fn tally(
        &mut self,
        request: RequestHandle,
        keys: Vec<String>,
        measure: Option<String>,
    ) -> Fallible<u32> {
        self.attach(&request, |request| {
            request.tally = Some(TallyRequest { keys, measure })
        })
    }

    fn drop(&mut self, request: RequestHandle) -> Result<()> {
        self.discard(request)
    }
}

impl HostBatch for WorkerState {
    fn size(&mut self, batch: Resource<Batch>) -> Result<u32> {
        self.select(&batch)
    }

    fn numbers(&mut self, batch: Resource<Batch>, field: String) -> Fallible<Vec<i64>> {
        self.select(&batch)?;
        Ok(ask!(self, Question::Numbers(field), Numbers))
    }

    fn texts(&mut self, batch: Resource<Batch>, field: String) -> Fallible<Vec<String>> {
        self.select(&batch)?;
        Ok(ask!(self, Question::Texts(field), Texts))
    }

    fn values(&mut self, batch: Resource<Batch>, field: String) -> Fallible<Vec<Value>> {
        self.select(&batch)?;
        Ok(ask!(self, Question::Values(field), Values).map(each))
    }

    fn print(&mut self, batch: Resource<Batch>, positions: Option<Vec<u32>>) -> Result<()> {
        self.select(&batch)?;
        self.act(Action::PrintEvents(positions))
    }

    fn drop(&mut self, _: Resource<Batch>) -> Result<()> {
        Ok(())
    }
}
