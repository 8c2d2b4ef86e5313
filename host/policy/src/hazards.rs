//! Functions that the kernel lets one probe, and that have frozen machines when probed.

use crate::places::SiteNames;

/// A CPU that waits for a contended spinlock runs these with interrupts off and its place in the
/// lock's queue taken, so a handler that waits there stalls every CPU behind it.
const LOCK_WAITS: [&str; 3] = [
    "queued_spin_lock_slowpath",
    "native_queued_spin_lock_slowpath",
    "__pv_queued_spin_lock_slowpath",
];

/// A return probe's handler runs with the lock just taken, and before Linux 5.11 the return
/// machinery itself takes spinlocks through these. Their entries are safe.
const LOCK_RETURNS: [&str; 3] = [
    "_raw_spin_lock",
    "_raw_spin_lock_irqsave",
    "_raw_spin_unlock_irqrestore",
];

/// Why this site is never probed, if it is one of those.
pub(crate) fn hazard(site: &SiteNames<'_>) -> Option<String> {
    let mut names = site.all().filter(|_| !site.is_in_program());
    names.find_map(|name| {
        let probe = if LOCK_WAITS.contains(&name) {
            "a probe in"
        } else if site.returns && LOCK_RETURNS.contains(&name) {
            "a return probe on"
        } else {
            return None;
        };
        Some(format!("{probe} {name} can hang the machine"))
    })
}
