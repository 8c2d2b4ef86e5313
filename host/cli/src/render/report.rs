//! Sends each thing that a run reports to its stream, in the chosen form.

use std::collections::HashSet;
use std::io;

use anyhow::{Result, ensure};
use probebox_diagnostic::failed;
use probebox_engine::{Event, Phase, Planned, Report, RunInfo, SiteInfo, Summary};
use probebox_output::{Histogram, Layout, Table, Value};
use probebox_policy::{Capability, Grants, flags};
use serde_json::json;

use super::account::{self, FewSkips};
use super::console::{self, Results, Style};
use super::escape::{self, escaped};
use super::quantity::counted;
use super::text::{self, Text};
use super::{grid, json};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Text,
    Json,
    /// Bare tracefs lines, for a plan.
    Definitions,
}

enum Occasion<'a> {
    Run { previews: bool },
    Replay,
    Plan(&'a Grants),
}

pub struct RunPrinter<'a> {
    form: Form,
    occasion: Occasion<'a>,
    strict: bool,
    out: Results,
    text: Text,
    json_events: json::EventWriter,
    skips: FewSkips,
    skipped: u64,
    /// Set once recording has begun, to how many sites were skipped until then.
    skipped_at_start: Option<u64>,
    /// The tables whose columns have been written as JSON.
    described: HashSet<String>,
    /// A plan's sites, kept until their columns' widths are known.
    sites: Vec<[String; 6]>,
}

impl<'a> RunPrinter<'a> {
    /// `shares_terminal`: a command may write to the terminal too, which a preview would garble.
    pub fn for_run(form: Form, strict: bool, shares_terminal: bool) -> Self {
        let previews = form == Form::Text && !shares_terminal && console::take_terminal();
        Self::new(form, strict, Occasion::Run { previews })
    }

    pub fn for_replay(form: Form, strict: bool) -> Self {
        Self::new(form, strict, Occasion::Replay)
    }

    pub fn for_plan(form: Form, strict: bool, grants: &'a Grants) -> Self {
        Self::new(form, strict, Occasion::Plan(grants))
    }

    fn new(form: Form, strict: bool, occasion: Occasion<'a>) -> Self {
        Self {
            form,
            occasion,
            strict,
            out: Results::new(),
            text: Text::default(),
            json_events: json::EventWriter::default(),
            skips: FewSkips::default(),
            skipped: 0,
            skipped_at_start: None,
            described: HashSet::new(),
            sites: Vec::new(),
        }
    }

    /// Applies `--strict` to how a run ended.
    pub fn judge(&self, outcome: Result<Summary>) -> Result<()> {
        if !self.strict || matches!(&outcome, Err(error) if !error.is::<io::Error>()) {
            return outcome.map(drop);
        }
        forbid_skips(self.skipped_at_start.unwrap_or(self.skipped))?;
        ensure!(
            self.skipped == 0,
            "--strict: {} skipped during the run",
            counted(self.skipped, "site")
        );
        let Summary { missed, lost, .. } = outcome?;
        ensure!(
            missed == 0 && lost == 0,
            failed(format!(
                "--strict: {missed} hits were missed and {lost} lost"
            ))
            .help("probe fewer sites, or filter their hits")
        );
        Ok(())
    }

    pub fn judge_skips(&self) -> Result<()> {
        forbid_skips(if self.strict { self.skipped } else { 0 })
    }

    /// Results that are already due go first, so that a terminal shows both streams in order.
    fn before_remark(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

pub fn forbid_skips(skipped: u64) -> Result<()> {
    ensure!(
        skipped == 0,
        failed(format!("--strict: {} skipped", counted(skipped, "site")))
            .help("narrow the pattern, or exclude what cannot be probed")
    );
    Ok(())
}

impl Report for RunPrinter<'_> {
    fn run(&mut self, run: &RunInfo) -> io::Result<()> {
        match self.form {
            Form::Json => json::write(&mut self.out, &json::run(run)),
            _ => Ok(()),
        }
    }

    fn site(&mut self, site: &SiteInfo, planned: &Planned) -> io::Result<()> {
        match self.form {
            Form::Json => json::write(&mut self.out, &json::planned(site, planned)),
            Form::Definitions => {
                let mut lines = planned.definition.lines();
                lines.try_for_each(|line| self.out.line(&escaped(line)))
            }
            Form::Text => {
                let definition = escaped(&planned.definition.replace('\n', "; "));
                let row = account::site_row(site, escaped(&planned.mechanism), definition);
                self.sites.push(row);
                Ok(())
            }
        }
    }

    fn skip(&mut self, site: &SiteInfo, reason: &str, detail: &str) -> io::Result<()> {
        self.skipped += 1;
        if self.form == Form::Json {
            return json::write(&mut self.out, &json::skip(site, reason, detail));
        }
        self.before_remark()?;
        match self.occasion {
            Occasion::Plan(_) => account::skipped(site, detail),
            _ => self.skips.add(site, reason, detail),
        }
        Ok(())
    }

    fn warning(&mut self, text: &str) -> io::Result<()> {
        self.before_remark()?;
        console::warning(text);
        Ok(())
    }

    fn phase(&mut self, phase: Phase) {
        if let Phase::Tracing { .. } = phase {
            self.skipped_at_start = Some(self.skipped);
            if let Occasion::Replay = self.occasion {
                return console::waiting_for("replaying");
            }
        }
        account::phase(phase);
    }

    fn event(&mut self, event: &Event<'_>) -> io::Result<()> {
        match self.form {
            Form::Text => self.text.event(&mut self.out, event),
            Form::Json => self.json_events.write(&mut self.out, event),
            Form::Definitions => Ok(()),
        }
    }

    fn text(&mut self, text: &str) -> io::Result<()> {
        match self.form {
            Form::Text => self.text.text(&mut self.out, text),
            Form::Json => (text.split('\n')).try_for_each(|line| {
                json::write(&mut self.out, &json!({ "type": "text", "text": line }))
            }),
            Form::Definitions => Ok(()),
        }
    }

    fn note(&mut self, text: &str) -> io::Result<()> {
        self.before_remark()?;
        for line in escape::lines(text) {
            console::say(Style::Dim, "recipe:", &line);
        }
        Ok(())
    }

    fn rows(&mut self, table: &Table, layout: Layout, rows: &[Vec<Value>]) -> io::Result<()> {
        match (self.form, layout) {
            (_, Layout::Preview) => {
                if matches!(self.occasion, Occasion::Run { previews: true }) {
                    text::preview(table, rows);
                }
                Ok(())
            }
            (Form::Text, Layout::Print) => {
                // The table that a preview stood in for is here.
                console::preview(Vec::new());
                self.text.table(&mut self.out, table, rows)
            }
            (Form::Text, Layout::Append) => self.text.append(&mut self.out, table, rows),
            (Form::Json, _) => {
                if self.described.insert(table.name.clone()) {
                    json::write(&mut self.out, &json::table(table))?;
                }
                json::write_rows(&mut self.out, table, rows)
            }
            (Form::Definitions, _) => Ok(()),
        }
    }

    fn histogram(&mut self, histogram: &Histogram) -> io::Result<()> {
        match self.form {
            Form::Text => self.text.histogram(&mut self.out, histogram),
            Form::Json => json::write(&mut self.out, &json::histogram(histogram)),
            Form::Definitions => Ok(()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.skips.say_the_rest();
        self.out.flush()?;
        // A strict run has failed already, so it need not begin. `judge` says why.
        let is_starting =
            matches!(self.occasion, Occasion::Run { .. }) && self.skipped_at_start.is_none();
        if is_starting && self.strict && self.skipped > 0 {
            return Err(io::Error::other("--strict"));
        }
        Ok(())
    }

    fn summary(&mut self, summary: &Summary) -> io::Result<()> {
        console::settle();
        let mut object = json::summary(summary);
        let mut missing = Vec::new();
        if let Occasion::Plan(grants) = self.occasion {
            missing = grants.missing();
            object["needs"] = missing.iter().map(Capability::to_string).collect();
        }
        let header = [
            "FUNCTION",
            "MODULE",
            "SECTION",
            "KIND",
            "MECHANISM",
            "DEFINITION",
        ];
        let written = match self.form {
            Form::Json => json::write(&mut self.out, &object),
            _ => grid::write(&mut self.out, header, std::mem::take(&mut self.sites)),
        }
        .and_then(|()| self.out.flush());
        self.skips.say_the_rest();
        account::close(summary);
        if !missing.is_empty() {
            console::status(&format!("to run this, add {}", flags(&missing)));
        }
        written
    }
}
