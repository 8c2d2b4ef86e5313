//! The `symbols` interface.

use wasmtime::Result;
use wasmtime::component::Resource;

use super::{Charged, Fallible, WorkerState, ask};
use crate::bindings::probebox::tracing::symbols::{Host, HostQuery};
use crate::protocol::{Lookup, Member, PAGE, Question, Site, SiteQuery, Source, Variable};

#[derive(Default)]
pub struct QueryCursor {
    query: SiteQuery,
    /// How many matches the recipe has had.
    position: u32,
    is_exhausted: bool,
}

pub type ChargedQuery = Charged<QueryCursor>;
type QueryHandle = Resource<ChargedQuery>;

impl Host for WorkerState {
    fn sources(&mut self, sites: Vec<u32>) -> Fallible<Vec<Option<Source>>> {
        let question = Question::Lookup(Lookup::Sources(sites));
        Ok(ask!(self, question, Sources))
    }

    fn variables(&mut self, site: u32) -> Fallible<Vec<Variable>> {
        let question = Question::Lookup(Lookup::Variables(site));
        Ok(ask!(self, question, Variables))
    }

    fn lines(&mut self, place: String) -> Fallible<Vec<Source>> {
        Ok(ask!(self, Question::Lookup(Lookup::Lines(place)), Lines))
    }

    fn members(&mut self, type_name: String) -> Fallible<Vec<Member>> {
        let question = Question::Lookup(Lookup::Members(type_name));
        Ok(ask!(self, question, Members))
    }
}

impl HostQuery for WorkerState {
    fn new(&mut self, place: String) -> Result<QueryHandle> {
        let mut search = QueryCursor::default();
        search.query.place = place;
        self.hold(search.query.place.len(), search)
    }

    fn or_else(&mut self, search: QueryHandle, place: String) -> Result<()> {
        self.grow(&search, place.len())?.query.or_else.push(place);
        Ok(())
    }

    fn at_return(&mut self, search: QueryHandle) -> Result<()> {
        self.get(&search)?.query.at_return = true;
        Ok(())
    }

    fn with_inlines(&mut self, search: QueryHandle) -> Result<()> {
        self.get(&search)?.query.inlines = true;
        Ok(())
    }

    fn with_callees(&mut self, search: QueryHandle, depth: u32) -> Result<()> {
        self.get(&search)?.query.callees = depth;
        Ok(())
    }

    fn exclude(&mut self, search: QueryHandle, glob: String) -> Result<()> {
        self.grow(&search, glob.len())?.query.exclude.push(glob);
        Ok(())
    }

    fn in_section(&mut self, search: QueryHandle, glob: String) -> Result<()> {
        let search = self.grow(&search, glob.len())?;
        search.query.section = Some(glob);
        Ok(())
    }

    fn in_file(&mut self, search: QueryHandle, glob: String) -> Result<()> {
        let search = self.grow(&search, glob.len())?;
        search.query.file = Some(glob);
        Ok(())
    }

    fn matching(&mut self, search: QueryHandle, regex: String) -> Result<()> {
        let search = self.grow(&search, regex.len())?;
        search.query.regex = Some(regex);
        Ok(())
    }

    fn taking(&mut self, search: QueryHandle, type_name: String) -> Result<()> {
        let search = self.grow(&search, type_name.len())?;
        search.query.taking.push(type_name);
        Ok(())
    }

    fn next_page(&mut self, search: QueryHandle) -> Fallible<Vec<Site>> {
        let cursor = self.get(&search)?;
        if cursor.is_exhausted {
            return Ok(Ok(Vec::new()));
        }
        let (query, start) = (cursor.query.clone(), cursor.position);
        let lookup = Lookup::Sites { query, start };
        let page = ask!(self, Question::Lookup(lookup), Sites);
        if let Ok(sites) = &page {
            let search = self.get(&search)?;
            search.position += u32::try_from(sites.len())?;
            search.is_exhausted = sites.len() < PAGE;
        }
        Ok(page)
    }

    fn drop(&mut self, search: QueryHandle) -> Result<()> {
        self.discard(search)
    }
}
