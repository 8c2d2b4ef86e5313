//! Lets requests for the same paired calls share the kernel's probes, so that each call is counted once.

use foldhash::{HashMap, HashSet};

use crate::request::lower::Lowered;

#[derive(Default)]
pub(super) struct Sharing {
    /// By site, the tap of a pair that is not yet armed, and where it is among the pending probes.
    offers: HashMap<u32, (u32, usize)>,
    /// By the tap that has the probes, the later ones that get its hits too.
    seconds: HashMap<u32, Vec<u32>>,
    is_second: HashSet<u32>,
}

impl Sharing {
    /// Adds a site's probes to `pending`, unless the same pair is there already.
    pub fn add(&mut self, site: u32, lowered: Vec<Lowered>, pending: &mut Vec<Lowered>) {
        if let [entry, _] = &lowered[..] {
            let is_same = |&&(first, at): &&(u32, usize)| {
                let offered = pending.get(at..at + 2).unwrap_or_default().iter();
                (offered.map(|it| (it.tap, &it.probe)))
                    .eq(lowered.iter().map(|it| (first, &it.probe)))
            };
            if let Some(&(first, _)) = self.offers.get(&site).filter(is_same) {
                self.seconds.entry(first).or_default().push(entry.tap);
                self.is_second.insert(entry.tap);
                return;
            }
            self.offers.insert(site, (entry.tap, pending.len()));
        }
        pending.extend(lowered);
    }

    /// The tap and its seconds.
    #[inline]
    pub fn all(&self, tap: u32) -> impl Iterator<Item = u32> {
        [tap]
            .into_iter()
            .chain(self.seconds.get(&tap).into_iter().flatten().copied())
    }

    pub fn is_second(&self, tap: u32) -> bool {
        self.is_second.contains(&tap)
    }
}
