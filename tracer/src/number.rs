//! Compares integers with floats exactly, since a cast would round an integer above 2^53.

use std::cmp::Ordering;

/// Compares `integer` with `float` exactly. Returns `None` if `float` is NaN.
pub fn compare_with_float(integer: i128, float: f64) -> Option<Ordering> {
    // Rounding `integer` to a float preserves order, so only a tie needs an exact check. In a tie,
    // `float` is a whole number, so the two can be compared as integers.
    let rounded = (integer as f64).partial_cmp(&float)?;
    Some(rounded.then_with(|| integer.cmp(&(float as i128))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_integer_past_53_bits_is_not_rounded() {
        let float = 2_f64.powi(53);
        assert_eq!(compare_with_float(1 << 53, float), Some(Ordering::Equal));
        assert_eq!(compare_with_float((1 << 53) + 1, float), Some(Ordering::Greater));
        assert_eq!(compare_with_float(u64::MAX.into(), 2_f64.powi(64)), Some(Ordering::Less));
        assert_eq!(compare_with_float(1, 1.5), Some(Ordering::Less));
        assert_eq!(compare_with_float(1, f64::NAN), None);
    }
}
