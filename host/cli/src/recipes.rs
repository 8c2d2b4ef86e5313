//! Finding a recipe by its name or path.

use std::path::Path;

use anyhow::{Context, Result, bail};
use probebox_diagnostic::usage;
use probebox_policy::{BudgetFlags, Policy, Recipe};

const BUNDLED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/bundled.rs"));

pub fn bundled() -> impl Iterator<Item = Result<Recipe>> {
    BUNDLED.iter().map(|(_, bytes)| Recipe::bundled(bytes))
}

pub fn is_bundled(name: &str) -> bool {
    BUNDLED.iter().any(|(bundled, _)| *bundled == name)
}

/// A bundled recipe's name always means that recipe, whatever files are around.
pub fn open(name: &str, policy: &Policy) -> Result<Recipe> {
    if let Some((_, bytes)) = BUNDLED.iter().find(|(bundled, _)| *bundled == name) {
        return Recipe::bundled(bytes).with_context(|| format!("the bundled recipe {name}"));
    }
    let path = Path::new(name);
    if !name.contains(['/', '.']) && !path.is_file() {
        let names: Vec<_> = BUNDLED.iter().map(|(name, _)| *name).collect();
        let help = match names
            .iter()
            .find(|known| strsim::osa_distance(known, name) <= 2)
        {
            Some(known) => format!("did you mean `{known}`?"),
            None => format!("give a .wasm file, or one of {}", names.join(", ")),
        };
        bail!(usage(format!("no recipe is named `{name}`")).help(help));
    }
    Recipe::load(
        path,
        policy.budgets(BudgetFlags::default())?.max_recipe_size,
    )
}
