//! The sum and the histogram of an argument.

use std::collections::BTreeMap;

use crate::event::Value;

/// A sum. Integers and floats have separate totals, so that the integer total stays exact.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Sum {
    pub(crate) integers: i128,
    pub(crate) floats: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    /// Returns `None` for text, an unreadable value, or a float that is not finite.
    pub(super) fn of(value: Value<'_>) -> Option<Self> {
        let float = || value.as_float().filter(|x| x.is_finite()).map(Self::Float);
        value.as_int().map(Self::Integer).or_else(float)
    }
}

impl Sum {
    pub(super) fn add(&mut self, number: Number) {
        match number {
            Number::Integer(n) => self.integers = self.integers.saturating_add(n),
            Number::Float(x) => *self.floats.get_or_insert(0.0) += x,
        }
    }
}

/// Counts the values of one sign whose magnitude is in [2^`exponent`, 2^(`exponent` + 1)).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bucket {
    /// The sign of the values: -1, 1, or 0 for the bucket that counts zeros.
    pub(crate) sign: i32,
    pub(crate) exponent: i32,
    pub(crate) count: u64,
}

/// Counts are keyed by (sign, sign * exponent), so that the buckets sort by ascending value.
#[derive(Clone, Debug, Default)]
pub(crate) struct Histogram {
    counts: BTreeMap<(i32, i32), u64>,
    pub(crate) has_floats: bool,
}

impl Histogram {
    pub(super) fn add(&mut self, number: Number) {
        let (sign, exponent): (i32, i32) = match number {
            Number::Integer(0) | Number::Float(0.0) => (0, 0),
            Number::Integer(n) => (n.signum() as i32, n.unsigned_abs().ilog2().cast_signed()),
            Number::Float(x) => (x.signum() as i32, float_exponent(x)),
        };
        self.has_floats |= matches!(number, Number::Float(_));
        *self.counts.entry((sign, sign * exponent)).or_default() += 1;
    }

    /// The buckets in ascending order. Gaps between buckets of one sign are filled with empty ones.
    pub(crate) fn buckets(&self) -> Vec<Bucket> {
        /// The most empty buckets that we insert in one gap. Two floats can be 2,000 buckets apart.
        const MAX_EMPTY: i32 = 64;
        let mut buckets: Vec<Bucket> = Vec::new();
        for (&(sign, order), &count) in &self.counts {
            if let Some(last) = buckets.last().filter(|last| last.sign == sign) {
                let first = (last.exponent * sign + 1).max(order - MAX_EMPTY);
                let empty = |at: i32| Bucket { sign, exponent: at * sign, count: 0 };
                buckets.extend((first..order).map(empty));
            }
            buckets.push(Bucket { sign, exponent: order * sign, count });
        }
        buckets
    }
}

/// Reads the exponent from the bits, since `log2` rounds up for values just below a power of two.
fn float_exponent(x: f64) -> i32 {
    const BIAS: i32 = 1023;
    (x.abs().to_bits() >> (f64::MANTISSA_DIGITS - 1)) as i32 - BIAS
}
