//! `doctor`.

use std::io;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::args;
use crate::doctor::{self, Finding, Health};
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
    let objects = findings.iter().map(|(name, finding)| {
        json!({
            "type": "check",
            "name": name,
            "state": word(finding.state),
            "detail": finding.detail,
            "mend": finding.mend,
        })
    });
    json::write_all(out, objects)
}

fn write_text(out: &mut Results, findings: &[(&str, Finding)]) -> io::Result<()> {
    let row = |(name, finding): &(&str, Finding)| {
        [name, word(finding.state), &finding.detail].map(escaped)
    };
    grid::write(out, ["CHECK", "STATE", "DETAIL"], findings.iter().map(row))?;
    for (name, finding) in findings {
        let Some(mend) = &finding.mend else { continue };
        let (debian, ubuntu, fedora) = (&mend.debian, &mend.ubuntu, &mend.fedora);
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
