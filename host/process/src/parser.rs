//! A program that is read by a process of its own: both ends of the questions put to it.
//!
//! The file may have taken that process over. It can then lie about the program, as the file itself
//! could, but an answer never puts a probe anywhere else.

use std::io;
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use probebox_debuginfo::{
    Found, Linking, Placement, Query, Site, SourceLine, SymbolOffset, Target, Unwind, ValueSpec,
};
use probebox_diagnostic::{DiagnosticKind, invalid, not_found};
use probebox_probe::ProgramFile;
use probebox_sandbox::{ParserProcess, ParserSocket};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files::OpenFile;

/// How long one question may take.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);

/// Sites go by their handles.
#[derive(Serialize, Deserialize)]
pub(crate) enum ParserRequest {
    Sites(Query),
    ReturnSite(u32),
    Sources(Vec<u32>),
    Variables(u32),
    Values(u32, ValueSpec),
    Lines(Query),
    Members(String),
    SourceText(String),
    Linking,
    /// At this offset in the file.
    Frame(u64),
}

/// An error on its way from the parser, which cannot claim that a grant refused something.
#[derive(Serialize, Deserialize)]
enum ParserError {
    NotFound(String),
    Invalid(String),
    Other(String),
}

/// The whole life of a parser process. Its first question is the program's path.
pub fn parser_main() -> ExitCode {
    probebox_sandbox::parser_main(serve)
}

fn answer<T: Serialize>(asker: &ParserSocket, answer: Result<T>) -> io::Result<()> {
    asker.answer(&answer.map_err(|error| match DiagnosticKind::of(&error) {
        DiagnosticKind::NotFound => ParserError::NotFound(format!("{error:#}")),
        DiagnosticKind::Invalid => ParserError::Invalid(format!("{error:#}")),
        _ => ParserError::Other(format!("{error:#}")),
    }))
}

fn serve(asker: ParserSocket) -> io::Result<()> {
    let path: String = asker.question()?;
    let (file, files) = (asker.open(path.as_ref())?, asker.clone());
    let target = match Target::program(&path, file, Box::new(move |path| files.open(path))) {
        Ok(target) => target,
        Err(error) => return answer::<()>(&asker, Err(error)),
    };
    answer(&asker, Ok(()))?;
    let mut sites = Vec::<Site>::new();
    let keep = |sites: &mut Vec<Site>, site: &mut Site| {
        site.handle = sites.len() as u32;
        sites.push(site.clone());
    };
    loop {
        let site = |handle: u32| &sites[handle as usize];
        match asker.question()? {
            ParserRequest::Sites(query) => {
                let mut found = target.sites(&query);
                let new = found.iter_mut().flat_map(|found| &mut found.sites);
                new.for_each(|site| keep(&mut sites, site));
                answer(&asker, found)
            }
            ParserRequest::ReturnSite(handle) => {
                let mut exit = target.return_site(site(handle));
                exit.iter_mut().for_each(|site| keep(&mut sites, site));
                answer(&asker, exit)
            }
            ParserRequest::Sources(handles) => {
                let sites: Vec<_> = handles.into_iter().map(site).collect();
                answer(&asker, target.sources(&sites))
            }
            ParserRequest::Variables(handle) => answer(&asker, target.variables(site(handle))),
            ParserRequest::Values(handle, spec) => {
                answer(&asker, target.values(site(handle), &spec))
            }
            ParserRequest::Lines(query) => answer(&asker, target.lines(&query)),
            ParserRequest::Members(name) => answer(&asker, target.members(None, &name)),
            ParserRequest::SourceText(file) => answer(&asker, target.source_text(&file)),
            ParserRequest::Linking => answer(&asker, Ok(target.libraries())),
            ParserRequest::Frame(offset) => {
                let symbol = target.symbolize_offset(offset);
                answer(&asker, Ok((symbol, target.unwind_offset(offset))))
            }
        }?;
    }
}

pub(crate) struct ParsedProgram {
    pub opened: OpenFile,
    parser: Mutex<ParserProcess>,
    pid: u32,
    timeout: Duration,
}

impl ParsedProgram {
    pub fn parse(opened: OpenFile, timeout: Duration) -> Result<Self> {
        Self::parse_in(ParserProcess::spawn()?, opened, timeout)
    }

    pub fn parse_in(parser: ParserProcess, opened: OpenFile, timeout: Duration) -> Result<Self> {
        let program = Self {
            opened,
            pid: parser.pid(),
            parser: Mutex::new(parser),
            timeout,
        };
        program.exchange::<()>(&program.file().path, false)?;
        Ok(program)
    }

    pub fn file(&self) -> &ProgramFile {
        &self.opened.file
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The answer has the type that [`Target`] gives for the same question.
    pub fn ask<T: DeserializeOwned>(&self, question: &ParserRequest) -> Result<T> {
        let reads_source = match question {
            ParserRequest::Sites(query) | ParserRequest::Lines(query) => query.place.reads_source(),
            other => matches!(other, ParserRequest::SourceText(_)),
        };
        self.exchange(question, reads_source)
    }

    fn exchange<T: DeserializeOwned>(
        &self,
        question: &impl Serialize,
        reads_source: bool,
    ) -> Result<T> {
        let open = |path: &Path| match reads_source {
            true => (self.opened.open_source(path)).or_else(|_| self.opened.open_code(path)),
            false => self.opened.open_code(path),
        };
        let mut parser = self.parser.lock().unwrap_or_else(PoisonError::into_inner);
        let answer: Result<T, ParserError> = parser
            .ask(question, self.timeout, &open)
            .with_context(|| format!("cannot use {}", self.file().path))?;
        answer.map_err(|error| match error {
            ParserError::NotFound(message) => not_found(message).into(),
            ParserError::Invalid(message) => invalid(message).into(),
            ParserError::Other(message) => anyhow!(message),
        })
    }

    /// Holds a site to this file.
    fn adopt(&self, site: &mut Site) -> Result<()> {
        site.module = self.file().path.to_string();
        let is_here = |placement: &Placement| matches!(placement, Placement::File { offsets, .. } if (1..=Placement::MAX_OFFSETS).contains(&offsets.len()));
        ensure!(
            site.placement.iter().all(is_here),
            "cannot use {}: it is damaged at {}",
            site.module,
            site.function
        );
        Ok(())
    }

    pub fn sites(&self, query: &Query) -> Result<Found> {
        let mut found: Found = self.ask(&ParserRequest::Sites(query.clone()))?;
        for site in &mut found.sites {
            self.adopt(site)?;
        }
        Ok(found)
    }

    pub fn return_site(&self, site: &Site) -> Result<Site> {
        let mut exit = self.ask(&ParserRequest::ReturnSite(site.handle))?;
        self.adopt(&mut exit).map(|()| exit)
    }

    pub fn sources(&self, sites: &[&Site]) -> Result<Vec<Option<SourceLine>>> {
        let handles = sites.iter().map(|site| site.handle).collect();
        let mut sources: Vec<_> = self.ask(&ParserRequest::Sources(handles))?;
        sources.resize(sites.len(), None);
        Ok(sources)
    }

    pub fn linking(&self) -> Result<Linking> {
        self.ask(&ParserRequest::Linking)
    }

    pub fn frame(&self, offset: u64) -> Result<(Option<SymbolOffset>, Unwind)> {
        self.ask(&ParserRequest::Frame(offset))
    }
}
