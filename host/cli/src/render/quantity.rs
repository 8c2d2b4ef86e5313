//! Numbers with units, for reading.

const DURATIONS: (f64, [&str; 4]) = (1000.0, ["ns", "us", "ms", "s"]);
const SIZES: (f64, [&str; 4]) = (1024.0, ["B", "KiB", "MiB", "GiB"]);

/// Whether amounts in this unit are shown scaled, each with its own suffix.
pub fn is_scaled(unit: &str) -> bool {
    matches!(unit, "ns" | "bytes")
}

/// An amount of a scaled unit, to three digits.
pub fn scaled(mut amount: f64, unit: &str) -> String {
    let (step, suffixes) = if unit == "ns" { DURATIONS } else { SIZES };
    let mut power = 0;
    while amount.abs().round() >= step && power + 1 < suffixes.len() {
        amount /= step;
        power += 1;
    }
    let decimals = match amount.abs() {
        _ if power == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{amount:.decimals$} {}", suffixes[power])
}

/// `1 site`, `2 sites`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_keeps_three_digits_across_each_step() {
        for (amount, unit, shown) in [
            (999.0, "ns", "999 ns"),
            (1234.0, "ns", "1.23 us"),
            (9_996.0, "ns", "10.0 us"),
            (999_600.0, "ns", "1.00 ms"),
            (-45_600_000.0, "ns", "-45.6 ms"),
            (7.2e12, "ns", "7200 s"),
            (1536.0, "bytes", "1.50 KiB"),
        ] {
            assert_eq!(scaled(amount, unit), shown);
        }
    }
}
