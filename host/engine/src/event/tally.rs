//! Counts and distributions by key, kept outside the recipe.

use std::collections::BTreeMap;

use foldhash::HashMap;
use probebox_output::{Bucket, Group, Value, buckets};

use crate::event::shown::Cell;

#[derive(Default)]
pub(crate) struct Tally {
    /// Keys are packed into bytes, so that finding a known group allocates nothing.
    groups: HashMap<Vec<u8>, Totals>,
    packed: Vec<u8>,
    bytes: usize,
}

struct Totals {
    key: Vec<Value>,
    count: u64,
    sum: i64,
    range: Option<(i64, i64)>,
    buckets: BTreeMap<i64, u64>,
}

impl Totals {
    fn widen(&mut self, sum: i64, min: i64, max: i64) {
        self.sum = self.sum.saturating_add(sum);
        let (least, greatest) = self.range.unwrap_or((min, max));
        self.range = Some((least.min(min), greatest.max(max)));
    }

    /// Returns how many bytes that took.
    fn fill(&mut self, value: i64, count: u64) -> usize {
        let before = self.buckets.len();
        let bucket = self.buckets.entry(buckets::low(value)).or_default();
        *bucket = bucket.saturating_add(count);
        (self.buckets.len() - before) * 2 * size_of::<Bucket>()
    }
}

impl Tally {
    /// Roughly the memory that the groups hold.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn totals<'a>(&mut self, key: impl Iterator<Item = Cell<'a>> + Clone) -> &mut Totals {
        self.packed.clear();
        for cell in key.clone() {
            // The same number is the same key, whatever its type at each site.
            let (tag, number, text) = match cell {
                Cell::Null => (0, 0, ""),
                Cell::Bool(value) => (1, value.into(), ""),
                Cell::Signed(value) => (2 + u8::from(value < 0), value as u64, ""),
                Cell::Unsigned(value) | Cell::Hex(value) => (2, value, ""),
                Cell::Text(text) | Cell::Name(text) | Cell::Stack(text) => {
                    (4, text.len() as u64, text)
                }
            };
            self.packed.push(tag);
            self.packed.extend(number.to_le_bytes());
            self.packed.extend(text.bytes());
        }
        if !self.groups.contains_key(&self.packed) {
            let key: Vec<Value> = key.map(Value::from).collect();
            self.bytes += 2 * (size_of::<Totals>() + self.packed.len()) + size_of_val(&*key);
            let totals = Totals {
                key,
                count: 0,
                sum: 0,
                range: None,
                buckets: BTreeMap::new(),
            };
            self.groups.insert(self.packed.clone(), totals);
        }
        self.groups
            .get_mut(&self.packed)
            .expect("the group was just made")
    }

    /// Adds `count` equal events.
    pub fn add<'a>(
        &mut self,
        key: impl Iterator<Item = Cell<'a>> + Clone,
        count: u64,
        measure: Option<i64>,
    ) {
        let totals = self.totals(key);
        totals.count += count;
        if let Some(value) = measure {
            totals.widen(value.saturating_mul(count as i64), value, value);
            self.bytes += totals.fill(value, count);
        }
    }

    pub fn merge(&mut self, group: &Group) {
        let totals = self.totals(group.key.iter().map(|value| match value {
            Value::Null | Value::Real(_) => Cell::Null,
            Value::Boolean(value) => Cell::Bool(*value),
            Value::Signed(value) => Cell::Signed(*value),
            Value::Unsigned(value) => Cell::Unsigned(*value),
            Value::Hex(value) => Cell::Hex(*value),
            Value::Text(text) => Cell::Text(text),
        }));
        totals.count = totals.count.saturating_add(group.count);
        if !group.buckets.is_empty() {
            totals.widen(group.sum, group.min, group.max);
        }
        let grown: usize = group
            .buckets
            .iter()
            .map(|bucket| totals.fill(bucket.low, bucket.count))
            .sum();
        self.bytes += grown;
    }

    /// The largest count first; equal counts in an order that depends on their keys alone.
    pub fn groups(&self) -> Vec<Group> {
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_unstable_by(|a, b| b.1.count.cmp(&a.1.count).then_with(|| a.0.cmp(b.0)));
        let group = |(_, totals): (_, &Totals)| {
            let (min, max) = totals.range.unwrap_or_default();
            Group {
                key: totals.key.clone(),
                count: totals.count,
                sum: totals.sum,
                min,
                max,
                buckets: totals
                    .buckets
                    .iter()
                    .map(|(&low, &count)| Bucket { low, count })
                    .collect(),
            }
        };
        groups.into_iter().map(group).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_parts_gives_the_tally_of_the_whole() {
        let (mut whole, mut parts) = (Tally::default(), [Tally::default(), Tally::default()]);
        for n in -50..1000i64 {
            let key = [Cell::Name(if n % 3 == 0 { "a" } else { "b" }), Cell::Null];
            whole.add(key.into_iter(), 1, Some(n));
            parts[usize::from(n > 77)].add(key.into_iter(), 1, Some(n));
        }
        let mut merged = Tally::default();
        parts
            .iter()
            .flat_map(Tally::groups)
            .for_each(|group| merged.merge(&group));
        assert_eq!(merged.groups(), whole.groups());
        let largest = &merged.groups()[0];
        assert_eq!((largest.count, largest.min, largest.max), (700, -50, 998));
    }
}
