//! Finds the entries of a long list that go by a name, with or without a compiler's suffixes.

use std::iter::successors;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::{HashMap, HashMapExt};

/// Building the map costs as much as this many scans, and most runs ask for fewer names.
const MAX_SCANS: usize = 24;

/// The index of one list, which must not change once it has been searched.
#[derive(Default)]
pub(crate) struct NameIndex {
    chains: OnceLock<Chains>,
    scans: AtomicUsize,
}

/// Each base name's first position, and each position's next namesake: no allocation per name.
type Chains = (HashMap<&'static str, u32>, Vec<Option<u32>>);

impl NameIndex {
    /// The entries that are `wanted`, in order, which only those with the [`base_name`] of `name` may
    /// be. `list` must be quick to skip through.
    pub fn find<'a, T>(
        &self,
        list: impl DoubleEndedIterator<Item = &'a T> + Clone,
        name_of: impl Fn(&T) -> &'static str,
        name: &str,
        wanted: impl Fn(&&T) -> bool,
    ) -> Vec<&'a T> {
        if self.scans.fetch_add(1, Ordering::Relaxed) < MAX_SCANS {
            return list.filter(wanted).collect();
        }
        let (first, next) = self.chains.get_or_init(|| {
            let count = list.clone().count();
            let (mut first, mut next) = (HashMap::with_capacity(count), vec![None; count]);
            for (at, entry) in (0..count).rev().zip(list.clone().rev()) {
                next[at] = first.insert(base_name(name_of(entry)), at as u32);
            }
            (first, next)
        });
        successors(first.get(base_name(name)).copied(), |at| next[*at as usize])
            .filter_map(|at| list.clone().nth(at as usize))
            .filter(wanted)
            .collect()
    }
}

/// A kernel symbol's name without the compiler's suffixes.
pub(crate) fn base_name(name: &str) -> &str {
    name.split('.')
        .next()
        .filter(|base| !base.is_empty())
        .unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_map_finds_what_a_scan_does() {
        let list = ["f.cold", "fg", "f", ".f", "g", "f.isra.0", "f"];
        let namesakes = NameIndex::default();
        let find = |name| -> Vec<&str> {
            let found = namesakes.find(
                list.iter(),
                |it| it,
                name,
                |it| base_name(it) == base_name(name),
            );
            found.into_iter().copied().collect()
        };
        for _ in 0..MAX_SCANS {
            assert_eq!(find("f"), ["f.cold", "f", "f.isra.0", "f"]);
            assert_eq!(find("g.part.0"), ["g"]);
            assert_eq!(find(".f"), [".f"]);
            assert!(find("h").is_empty());
        }
        assert!(namesakes.chains.get().is_some());
    }
}
