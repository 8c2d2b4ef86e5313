//! The text of a hist trigger's table.

use crate::fs::instance::number_after;

/// Each row's key and count.
pub(crate) fn rows(text: &str) -> impl Iterator<Item = (u64, u64)> {
    text.lines().filter_map(|line| {
        let (key, values) = line.strip_prefix('{')?.split_once('}')?;
        let number = |text: &str| text.split_once(':')?.1.trim().parse().ok();
        Some((number(key)?, number(values)?))
    })
}

/// The hits that are in no row. The kernel drops one when another CPU is slow to add the same key.
pub(crate) fn dropped(text: &str) -> u64 {
    number_after(text, "    Dropped:").unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_hit_is_in_a_row_or_dropped() {
        let text = "# event histogram\n#\n# trigger info: hist:keys=id:vals=hitcount:sort=hitcount:size=128 [active]\n#\n\n\
                    { id:          7 } hitcount:         12\n\
                    { id:          3 } hitcount:        987\n\n\
                    Totals:\n    Hits: 999\n    Entries: 2\n    Dropped: 1\n";
        assert_eq!(Vec::from_iter(rows(text)), [(7, 12), (3, 987)]);
        assert_eq!(dropped(text), 1);
    }
}
