//! Durations, sizes and counts as people type them.

use std::time::Duration;

use anyhow::{Result, anyhow};

/// Parses `250ms`, `1.5s`, `10m` and the like.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let nanoseconds = scaled(text, |unit| match unit {
        "ns" => Some(1),
        "us" | "µs" | "μs" => Some(1_000),
        "ms" => Some(1_000_000),
        "s" | "sec" => Some(1_000_000_000),
        "m" | "min" => Some(60_000_000_000),
        "h" => Some(3_600_000_000_000),
        "" if text.trim() == "0" => Some(1),
        _ => None,
    });
    nanoseconds
        .map(Duration::from_nanos)
        .ok_or_else(|| expected(text, "a duration with a unit: ns, us, ms, s, m or h"))
}

/// Parses `4096`, `64MiB`, `1G` and the like. `MB` is a million bytes.
pub fn parse_size(text: &str) -> Result<u64> {
    let bytes = scaled(text, |unit| match unit {
        "" | "b" => Some(1),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        _ => None,
    });
    bytes.ok_or_else(|| expected(text, "a size, such as 64MiB"))
}

/// Parses a decimal or `0x` integer, in which `_` may group digits.
pub fn parse_integer(text: &str) -> Result<i64> {
    let digits = text.trim().replace('_', "").to_ascii_lowercase();
    match digits.strip_prefix("0x") {
        Some(hex) => i64::from_str_radix(hex, 16),
        None => digits.parse(),
    }
    .map_err(|_| expected(text, "a whole number of at most 64 bits"))
}

fn expected(text: &str, what: &str) -> anyhow::Error {
    anyhow!("`{}` is not {what}", text.escape_debug())
}

/// A decimal number times its unit, without the rounding of a float.
fn scaled(text: &str, unit: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim();
    let end = text.find(|c: char| !c.is_ascii_digit() && !"._".contains(c));
    let (number, suffix) = text.split_at(end.unwrap_or(text.len()));
    let number = number.replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = unit(&suffix.trim().to_lowercase())?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(scale.into())? / divisor)
        .try_into()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_exact_however_they_are_typed() {
        for (text, nanoseconds) in [("0", 0), ("0.3s", 300_000_000), (" 2 MS ", 2_000_000)] {
            assert_eq!(parse_duration(text).unwrap().as_nanos(), nanoseconds);
        }
        assert_eq!(parse_size("1.5 MiB").unwrap(), 3 << 19);
        assert_eq!(parse_size("2MB").unwrap(), 2_000_000);
        assert_eq!(parse_integer("0x1F").unwrap(), 31);
        assert_eq!(parse_integer("-1_000").unwrap(), -1000);
    }

    #[test]
    fn an_ambiguous_or_huge_duration_is_refused() {
        for text in ["5", "", "s", "1,5s", "-1s", "1.2.3s", "9999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
