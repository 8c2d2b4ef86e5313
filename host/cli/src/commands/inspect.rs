//! `recipes` and `inspect`.

use std::io;

use anyhow::Result;
use probebox_policy::{Capability, Parameter, Policy, Recipe, Signer, flags};
use serde_json::{Value as Json, json};

use crate::render::console::{self, Results};
use crate::render::escape::{self, escaped};
use crate::render::{grid, json};
use crate::{args, recipes};

pub fn recipes(format: &args::FormatArgs) -> Result<()> {
    let recipes: Vec<_> = recipes::bundled().collect::<Result<_>>()?;
    let row = |it: &Recipe| [it.manifest.name.clone(), escaped(it.manifest.summary())];
    console::print(|out| match format.json {
        true => json::write_all(out, recipes.iter().map(describe)),
        false => grid::write(out, ["RECIPE", "WHAT IT DOES"], recipes.iter().map(row)),
    })
}

/// What `run` would make of a recipe before starting it.
enum Verdict {
    Allowed(Vec<String>),
    NeedsGrants(Vec<Capability>),
    Refused(String),
}

pub fn inspect(args: &args::InspectArgs) -> Result<()> {
    let policy = Policy::load(args.allow.file.policy.as_deref())?;
    let recipe = recipes::open(&args.recipe, &policy)?;
    let grants = policy.grants(&recipe, &args.allow.allow);
    let verdict = match grants.and_then(|grants| grants.admit_under_ceiling().map(|()| grants)) {
        Ok(grants) if grants.missing().is_empty() => Verdict::Allowed(grants.list()),
        Ok(grants) => Verdict::NeedsGrants(grants.missing()),
        Err(refusal) => Verdict::Refused(console::first_line(&refusal)),
    };
    let (signature, signer) = match policy.signer(&recipe) {
        Ok(Some(signer)) => ("valid", Some(signer)),
        Ok(None) if recipe.has_signature() => ("unknown-key", None),
        Ok(None) => ("none", None),
        Err(_) => ("invalid", None),
    };
    console::print(|out| {
        if !args.format.json {
            let signer = signature_in_words(&recipe, signature, signer);
            return write_text(out, &recipe, &signer, &verdict);
        }
        let signer = signer.map(|s| json!({ "name": s.name, "key": s.key, "comment": s.comment }));
        let verdict = match &verdict {
            Verdict::Allowed(grants) => json!({ "verdict": "allowed", "grants": grants }),
            Verdict::NeedsGrants(missing) => {
                json!({ "verdict": "needs-grants", "missing": names(missing) })
            }
            Verdict::Refused(why) => json!({ "verdict": "refused", "detail": why }),
        };
        let trust = json::with(json!({ "signature": signature, "signer": signer }), verdict);
        json::write(out, &json::with(describe(&recipe), trust))
    })
}

fn names(capabilities: &[Capability]) -> Vec<String> {
    capabilities.iter().map(Capability::to_string).collect()
}

fn describe(recipe: &Recipe) -> Json {
    let manifest = &recipe.manifest;
    json!({
        "type": "recipe",
        "name": manifest.name,
        "version": manifest.version,
        "about": manifest.about,
        "digest": recipe.digest.to_string(),
        "bundled": recipe.bundled,
        "needs": names(&manifest.needs),
        "optional": names(&manifest.optional),
        "parameters": manifest.parameters,
    })
}

fn signature_in_words(recipe: &Recipe, signature: &str, signer: Option<Signer>) -> String {
    match (signer, signature) {
        (Some(Signer { name, key, .. }), _) => match name {
            Some(name) => format!("{} ({key})", escaped(&name)),
            None => key,
        },
        (None, "unknown-key") => "unverified: no policy lists the key that signed it".to_owned(),
        (None, "invalid") => "INVALID: the signature does not match".to_owned(),
        _ if recipe.bundled => "none; bundled with probebox".to_owned(),
        _ => "none".to_owned(),
    }
}

fn write_text(
    out: &mut Results,
    recipe: &Recipe,
    signer: &str,
    verdict: &Verdict,
) -> io::Result<()> {
    let manifest = &recipe.manifest;
    out.heading(&format!("{} {}", manifest.name, manifest.version))?;
    // The author's words are set off, so that they cannot pass for the facts below.
    for line in escape::lines(manifest.summary()) {
        out.line(&format!("  | {line}"))?;
    }
    out.line("")?;
    out.line(&format!("Digest:  {}", recipe.digest))?;
    out.line(&format!("Signer:  {signer}"))?;
    out.line(&match verdict {
        Verdict::Allowed(grants) if grants.is_empty() => {
            "Verdict: allowed, with no grants".to_owned()
        }
        Verdict::Allowed(grants) => format!("Verdict: allowed, with {}", grants.join(", ")),
        Verdict::NeedsGrants(missing) => format!("Verdict: needs {}", flags(missing)),
        Verdict::Refused(why) => format!("Verdict: refused: {}", escaped(why)),
    })?;
    let explained = |capability: &Capability| [capability.to_string(), capability.in_words()];
    section(out, "It asks to:", manifest.needs.iter().map(explained))?;
    let optional = manifest.optional.iter().map(explained);
    section(out, "Depending on its arguments, it may also:", optional)?;
    let parameter = |parameter: &Parameter| {
        let name = match parameter.positional {
            true => parameter.name.to_uppercase(),
            false => format!("--{}", parameter.name),
        };
        [name, escaped(&parameter.help)]
    };
    let parameters = manifest.parameters.iter().map(parameter);
    section(out, "Parameters:", parameters)
}

fn section(
    out: &mut Results,
    title: &str,
    rows: impl Iterator<Item = [String; 2]>,
) -> io::Result<()> {
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        return Ok(());
    }
    out.line("")?;
    out.heading(title)?;
    grid::write_indented(out, &rows)
}
