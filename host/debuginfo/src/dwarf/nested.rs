//! The functions that the index may not know by name: those outside C.

use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::fast::FixedState;
use rayon::prelude::*;

use super::index::{UnitStart, run};
use super::{DebugInfo, Die, DieId, Lang};
use crate::try_once;

/// A definition, under the hash of a word that it can be found by.
pub(super) type Keyed = (u32, DieId);

/// Of the identifier that the name starts with, so that `~Stack<int>` goes by `Stack`.
fn key(name: &str) -> u32 {
    let name = name.trim_start_matches('~');
    let end = name.find(|c: char| !(c.is_ascii_alphanumeric() || c == '_'));
    FixedState::default().hash_one(&name[..end.unwrap_or(name.len())]) as u32
}

impl DebugInfo {
    pub fn nested_definitions(&self) -> Result<Vec<DieId>> {
        self.each_nested(|die, found| {
            found.push(die.id());
            Ok(())
        })
    }

    /// Definitions among which are all whose own name, or symbol, is that word.
    pub fn nested_by_word(&self, word: &str) -> Result<Vec<DieId>> {
        let table = try_once(&self.nested, || {
            let mut table = self.each_nested(|die, table| {
                let names = [die.name()?, die.linkage_name()?].into_iter().flatten();
                table.extend(names.map(|name| (key(name), die.id())));
                Ok(())
            })?;
            table.par_sort_unstable();
            Ok(table)
        })?;
        let rows = run(table, key(word), |(key, _)| *key);
        Ok(rows.iter().map(|(_, id)| *id).collect())
    }

    fn each_nested<T: Send + Clone>(
        &self,
        add: impl Fn(Die, &mut Vec<T>) -> Result<()> + Sync,
    ) -> Result<Vec<T>> {
        let in_unit = |unit: &UnitStart| {
            let (unit, mut found) = (self.die(unit.start)?.root(), Vec::new());
            if !matches!(unit.language()?, Lang::C | Lang::Assembly | Lang::Go) {
                (unit.functions()?.into_iter()).try_for_each(|die| add(die, &mut found))?;
            }
            Ok(found)
        };
        let units = self.index()?.0.units.par_iter().map(in_unit);
        Ok(units.collect::<Result<Vec<_>>>()?.concat())
    }
}
