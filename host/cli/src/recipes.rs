//! Finding a recipe by its name or path.

use std::path::Path;

use anyhow::{Context, Result, bail};
use probebox_diagnostic::{did_you_mean, usage};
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
        let list = || format!("give a .wasm file, or one of {}", names.join(", "));
        let help = did_you_mean(name, &names).unwrap_or_else(list);
        bail!(usage(format!("no recipe is named `{name}`")).help(help));
    }
    let budgets = policy.budgets(BudgetFlags::default())?;
    Recipe::load(path, budgets.max_recipe_size)
}
