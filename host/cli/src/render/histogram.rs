//! Distributions, as percentiles and bars.

use probebox_output::{Bucket, Histogram, buckets};

use super::escape::escaped;
use super::grid::Grid;
use super::quantity::{is_scaled, scaled};

const BAR_WIDTH: u128 = 40;
/// A distribution that spans more buckets than this is drawn by powers of two.
const MOST_FINE_ROWS: usize = 17;

pub fn total(buckets: &[Bucket]) -> u64 {
    (buckets.iter()).fold(0, |sum, bucket| sum.saturating_add(bucket.count))
}

/// Each percentile's name, with the top of the bucket that holds it.
pub fn percentiles(buckets: &[Bucket]) -> impl Iterator<Item = (&'static str, i64)> {
    let total = u128::from(total(buckets));
    let wanted = [("p50", 50), ("p90", 90), ("p99", 99)];
    wanted.into_iter().filter_map(move |(name, percent)| {
        let mut below = 0;
        let holder = buckets.iter().find(|bucket| {
            below += u128::from(bucket.count);
            below * 100 >= total * percent
        })?;
        Some((name, buckets::high(holder.low)))
    })
}

/// The range of a power of two, mirrored below zero.
fn octave(value: i64) -> (i64, i64) {
    let magnitude = if value < 0 { !value } else { value };
    let spare = magnitude.checked_ilog2().map_or(0, |bits| (1 << bits) - 1);
    (value & !spare, value | spare)
}

/// The low, high and count of every range from the first bucket to the last.
fn ranges(
    buckets: &[Bucket],
    range: fn(i64) -> (i64, i64),
) -> impl Iterator<Item = (i64, i64, u64)> {
    let mut rest = buckets;
    let mut next = buckets.first().map(|bucket| bucket.low);
    std::iter::from_fn(move || {
        let (low, high) = range(next.filter(|_| !rest.is_empty())?);
        let inside;
        (inside, rest) = rest.split_at(rest.partition_point(|bucket| bucket.low <= high));
        next = high.checked_add(1);
        Some((low, high, total(inside)))
    })
}

/// A title, a line of percentiles and a line for each bar, all escaped.
pub fn lines(histogram: &Histogram) -> Vec<String> {
    let (key, unit, buckets) = (&histogram.key, &histogram.unit, &histogram.buckets);
    let amount = |value: i128| match is_scaled(unit) {
        true => scaled(value as f64, unit),
        false => value.to_string(),
    };
    let mut title = histogram.name.clone();
    if !key.is_empty() {
        title += &format!(": {key}");
    }
    if !unit.is_empty() && !is_scaled(unit) {
        title += &format!(" ({unit})");
    }
    let mut figures = format!("  count {}", total(buckets));
    for (name, value) in percentiles(buckets) {
        let exact = buckets::low(value) == value;
        let relation = if exact { "" } else { "<= " };
        figures += &format!(", {name} {relation}{}", amount(value.into()));
    }

    let fine = ranges(buckets, |value| (buckets::low(value), buckets::high(value)));
    let mut bars: Vec<_> = fine.take(MOST_FINE_ROWS + 1).collect();
    if bars.len() > MOST_FINE_ROWS {
        bars = ranges(buckets, octave).collect();
    }
    let tallest = bars.iter().map(|bar| bar.2).max().unwrap_or(0).max(1);
    let row = |&(low, high, count): &(i64, i64, u64)| {
        let eighths = (u128::from(count) * BAR_WIDTH * 8).div_ceil(tallest.into()) as usize;
        let tip = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
        let (dots, high) = match low == high {
            true => Default::default(),
            false => ("..".to_owned(), amount(high.into())),
        };
        let bar = "█".repeat(eighths / 8) + tip;
        [amount(low.into()), dots, high, count.to_string(), bar]
    };
    let rows: Vec<_> = bars.iter().map(row).collect();
    let mut grid = Grid::default();
    rows.iter().for_each(|row| grid.fit(row));
    for track in grid.0.iter_mut().take(4) {
        track.right = true;
    }
    let bars = rows.iter().map(|row| format!("  {}", grid.line(row)));
    [escaped(&title), figures].into_iter().chain(bars).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(unit: &str, counts: &[(i64, u64)]) -> Vec<String> {
        lines(&Histogram {
            name: "latency".into(),
            key: "f".into(),
            unit: unit.into(),
            buckets: counts
                .iter()
                .map(|&(low, count)| Bucket { low, count })
                .collect(),
        })
    }

    #[test]
    fn a_wide_distribution_is_drawn_by_powers_of_two_with_percentiles_from_the_fine_buckets() {
        let expected = [
            "latency: f",
            "  count 100, p50 <= 1.15 us, p90 <= 2.05 us, p99 <= 2.05 us",
            &format!("  1.02 us  ..  2.05 us  99  {}", "█".repeat(40)),
            "  2.05 us  ..  4.09 us   0",
            "  4.10 us  ..  8.19 us   0",
            "  8.19 us  ..  16.4 us   1  ▌",
        ];
        assert_eq!(drawn("ns", &[(1024, 50), (1920, 49), (8192, 1)]), expected);
    }

    #[test]
    fn small_values_are_exact() {
        let lines = drawn("", &[(-1, 1), (1, 3)]);
        assert_eq!(lines[1], "  count 4, p50 1, p90 1, p99 1");
        assert_eq!(lines.len(), 2 + 3);
    }

    #[test]
    fn the_extremes_neither_overflow_nor_run_on() {
        let ends = [(i64::MIN, u64::MAX), (buckets::low(i64::MAX), u64::MAX)];
        assert_eq!(drawn("bytes", &ends).len(), 2 + 128);
        assert_eq!(drawn("ns", &[]), ["latency: f", "  count 0"]);
    }
}
