//! Histogram boundaries, the same on every host: eight buckets to each power of two.

/// How many low bits the values of one bucket differ in.
fn spare_bits(magnitude: i64) -> u32 {
    (i64::BITS - magnitude.leading_zeros()).saturating_sub(4)
}

fn spare_mask(value: i64) -> i64 {
    // Complementing mirrors the negative buckets without overflowing at `i64::MIN`.
    (1 << spare_bits(if value < 0 { !value } else { value })) - 1
}

/// The lowest value in the bucket that holds `value`.
pub fn low(value: i64) -> i64 {
    value & !spare_mask(value)
}

/// The highest value in the bucket that holds `value`.
pub fn high(value: i64) -> i64 {
    value | spare_mask(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_cover_every_integer_once_and_stay_narrow() {
        let mut next = i64::MIN;
        loop {
            let top = high(next);
            assert_eq!((low(next), low(top), high(top)), (next, next, top));
            let nearest_zero = next.unsigned_abs().min(top.unsigned_abs());
            assert!(top.abs_diff(next) <= nearest_zero / 8, "{next}..={top}");
            match top.checked_add(1) {
                Some(after) => next = after,
                None => break,
            }
        }
    }
}
