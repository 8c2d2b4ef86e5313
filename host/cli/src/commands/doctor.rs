//! `doctor`.

use std::io;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::args;
use crate::doctor::{self, Finding, Health, Mend};
use crate::render::console::{self, Results};
use crate::render::escape::escaped;
use crate::render::{grid, json};

pub fn doctor(format: &args::FormatArgs) -> Result<()> {
    console::waiting_for("examining this machine");
    let findings = doctor::examine();
    console::print(|out| match format.json {
        true => write_json(out, &findings),
        false => write_text(out, &findings),
    })?;
    let blocked = findings.iter().filter(|(_, f)| f.state == Health::Blocked);
    let blocked: Vec<_> = blocked.map(|(name, _)| *name).collect();
    ensure!(
        blocked.is_empty(),
        "nothing can be traced here, because of: {}",
        blocked.join(", ")
    );
    Ok(())
}

fn word(state: Health) -> &'static str {
    match state {
        Health::Ok => "ok",
        Health::Limited => "limited",
        Health::Blocked => "blocked",
        Health::Unknown => "unknown",
    }
}

fn write_json(out: &mut Results, findings: &[(&str, Finding)]) -> io::Result<()> {
    findings.iter().try_for_each(|(name, finding)| {
        let object = json!({
            "type": "check",
            "name": name,
            "state": word(finding.state),
            "detail": finding.detail,
            "mend": finding.mend,
        });
        json::write(out, &object)
    })
}

fn write_text(out: &mut Results, findings: &[(&str, Finding)]) -> io::Result<()> {
    let row = |(name, finding): &(&str, Finding)| {
        [name, word(finding.state), &finding.detail].map(escaped)
    };
    let rows: Vec<_> = findings.iter().map(row).collect();
    grid::write(out, ["CHECK", "STATE", "DETAIL"], &rows)?;
    for (name, finding) in findings {
        let Some(Mend {
            debian,
            ubuntu,
            fedora,
        }) = &finding.mend
        else {
            continue;
        };
        out.line("")?;
        out.heading(&format!("To mend {name}:"))?;
        if debian == ubuntu && debian == fedora {
            grid::write_indented(out, &[[escaped(debian)]])?;
        } else {
            let commands = [["Debian", debian], ["Ubuntu", ubuntu], ["Fedora", fedora]];
            grid::write_indented(out, &commands.map(|row| row.map(escaped)))?;
        }
    }
    Ok(())
}
