//! `funcs`, `vars` and `lines`.

use std::collections::HashMap;
use std::io;

use anyhow::{Result, bail};
use probebox_debuginfo::{FunctionLines, Query, Site, Variable};
use probebox_engine::SiteInfo;
use probebox_process::{Programs, Targets};
use serde_json::json;

use crate::render::account::{self, landing, site_row};
use crate::render::console::{self, Results};
use crate::render::escape::{self, escaped};
use crate::render::{forbid_skips, grid, json};
use crate::{args, target};

fn look_up<T>(
    args: &args::LookupArgs,
    ask: impl FnOnce(Targets, &Query) -> Result<T>,
) -> Result<T> {
    let selectors = &args.selectors;
    let query = Query {
        inlines: selectors.inlines,
        exclude: selectors.exclude.clone(),
        section: selectors.section.clone(),
        file: selectors.file.clone(),
        regex: selectors.regex.clone(),
        taking: selectors.taking.clone(),
        callees: selectors.callees,
        ..Query::new(args.place.parse()?)
    };
    console::waiting_for("reading symbols and debug info");
    let (files, root) = (&args.files, args.root.root.as_deref());
    let (target, _) = target::for_reading(files, root)?;
    let programs = Programs::new(target::program_context(files, root, args.process.pid)?);
    let targets = Targets {
        kernel: &target,
        programs: &programs,
        grants: None,
    };
    ask(targets, &query)
}

/// Each site is described only as it is taken, since there may be half a million.
fn find(targets: Targets, query: &Query) -> Result<impl Iterator<Item = (Site, SiteInfo)> + use<>> {
    let found = targets.sites(query)?;
    found.notes.iter().for_each(|note| console::warning(note));
    let sources = targets.sources(&found.sites.iter().collect::<Vec<_>>())?;
    let describe = |(site, source)| {
        let info = SiteInfo::new(&site, source);
        (site, info)
    };
    Ok(found.sites.into_iter().zip(sources).map(describe))
}

fn source(site: &SiteInfo) -> String {
    let position = |(file, line): &(String, u32)| escaped(&format!("{file}:{line}"));
    site.source.as_ref().map(position).unwrap_or_default()
}

fn site_or_skip(site: &Site, info: &SiteInfo) -> serde_json::Value {
    let object = match &site.placement {
        Ok(_) => json::site(info),
        Err(skip) => json::skip(info, skip.reason.as_str(), &skip.detail),
    };
    json::with(object, json!({ "aliases": site.aliases }))
}

pub fn funcs(args: &args::FuncsArgs) -> Result<()> {
    let found = look_up(&args.lookup, find)?;
    let (mut sites, mut skipped) = (0, 0);
    console::print(|out| {
        let (mut rows, mut skips) = (Vec::new(), Vec::new());
        for (site, info) in found {
            sites += u64::from(site.placement.is_ok());
            skipped += u64::from(site.placement.is_err());
            match site.placement {
                _ if args.lookup.format.json => json::write(out, &site_or_skip(&site, &info))?,
                Ok(_) => rows.push(site_row(&info, landing(&info), source(&info))),
                Err(skip) => skips.push((info, skip.detail)),
            }
        }
        if args.lookup.format.json {
            let summary = json!({ "type": "summary", "sites": sites, "skipped": skipped });
            return json::write(out, &summary);
        }
        let header = ["FUNCTION", "MODULE", "SECTION", "KIND", "AT", "SOURCE"];
        grid::write(out, header, rows)?;
        out.flush()?;
        for (info, detail) in &skips {
            account::skipped(info, detail);
        }
        console::status(&account::sites(sites, skipped));
        Ok(())
    })?;
    if args.strict.strict {
        forbid_skips(skipped)?;
    }
    Ok(())
}

pub fn vars(args: &args::LookupArgs) -> Result<()> {
    look_up(args, |targets, query| list_variables(args, targets, query))
}

fn list_variables(args: &args::LookupArgs, targets: Targets, query: &Query) -> Result<()> {
    let (mut listed, mut failures) = (Vec::new(), Vec::new());
    for (site, info) in find(targets, query)? {
        match (&site.placement, targets.variables(&site)) {
            (_, Ok(variables)) => listed.push((site, info, variables)),
            (Err(_), Err(_)) => listed.push((site, info, Vec::new())),
            (Ok(_), Err(error)) => failures.push((info, error)),
        }
    }
    // Where nothing can be listed, one cause is the likely cause of all.
    if listed.iter().all(|(site, ..)| site.placement.is_err()) && !failures.is_empty() {
        bail!(failures.swap_remove(0).1);
    }
    console::print(|out| {
        for (position, (site, info, variables)) in listed.iter().enumerate() {
            if args.format.json {
                let variables: Vec<_> = variables.iter().map(variable_object).collect();
                let more = json!({ "variables": variables });
                json::write(out, &json::with(site_or_skip(site, info), more))?;
                continue;
            }
            if position > 0 {
                out.line("")?;
            }
            out.heading(format!("{}  {}", account::site_name(info), source(info)).trim_end())?;
            if let Err(skip) = &site.placement {
                out.line(&format!("  cannot be probed: {}", escaped(&skip.detail)))?;
            }
            grid::write_indented(out, &variables.iter().map(variable_row).collect::<Vec<_>>())?;
        }
        Ok(())
    })?;
    for (info, error) in &failures {
        account::skipped(info, &console::first_line(error));
    }
    Ok(())
}

fn variable_object(variable: &Variable) -> serde_json::Value {
    json!({
        "name": variable.name,
        "type": variable.type_name,
        "parameter": variable.is_parameter,
        "available": variable.available,
    })
}

fn variable_row(variable: &Variable) -> [String; 4] {
    let role = if variable.is_parameter {
        "parameter"
    } else {
        "local"
    };
    let state = if variable.available {
        ""
    } else {
        "(unavailable here)"
    };
    [role, &variable.name, &variable.type_name, state].map(escaped)
}

pub fn lines(args: &args::LookupArgs) -> Result<()> {
    look_up(args, |targets, query| list_lines(args, targets, query))
}

fn list_lines(args: &args::LookupArgs, targets: Targets, query: &Query) -> Result<()> {
    let functions = targets.lines(query)?;
    let mut texts = HashMap::new();
    let mut warned = false;
    for FunctionLines { file, .. } in &functions {
        texts.entry(file).or_insert_with(|| {
            targets.source_text(query, file).unwrap_or_else(|error| {
                if !std::mem::replace(&mut warned, true) {
                    console::warning(&format!("{error:#}"));
                }
                String::new()
            })
        });
    }
    let texts: HashMap<_, Vec<_>> = (texts.iter())
        .map(|(file, text)| (*file, text.lines().collect()))
        .collect();
    console::print(|out| {
        for (position, function) in functions.iter().enumerate() {
            if position > 0 && !args.format.json {
                out.line("")?;
            }
            write_lines(out, function, &texts[&function.file], args.format.json)?;
        }
        Ok(())
    })
}

/// With the source, every line of the function; without it, those that can be probed.
fn write_lines(
    out: &mut Results,
    function: &FunctionLines,
    text: &[&str],
    as_json: bool,
) -> io::Result<()> {
    let (name, module, file) = (&function.function, &function.module, &function.file);
    let (first, last, probeable) = (function.first, function.last, &function.probeable);
    if !as_json {
        out.heading(&escaped(&format!("{name}  {file}:{first}")))?;
    }
    let mut numbers: Vec<_> = (first.max(1)..=last)
        .take_while(|&line| line as usize <= text.len())
        .collect();
    numbers.extend(probeable);
    numbers.sort_unstable();
    numbers.dedup();
    for line in numbers {
        let can_probe = probeable.binary_search(&line).is_ok();
        let text = text.get((line as usize).wrapping_sub(1));
        let relative = line.checked_sub(first);
        if as_json {
            let object = json!({
                "type": "line", "function": name, "module": module, "file": file,
                "line": line, "relative": relative, "probeable": can_probe, "text": text,
            });
            json::write(out, &object)?;
            continue;
        }
        let place = relative
            .filter(|_| can_probe)
            .map(|relative| format!(":{relative}"));
        let text: String = escape::lines(text.unwrap_or(&"")).collect();
        // Sixteen columns, so that the source's tabs line up.
        out.line(format!("{line:>7} {:<8}{text}", place.unwrap_or_default()).trim_end())?;
    }
    Ok(())
}
