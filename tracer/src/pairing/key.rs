//! The key that matches a start event with its end event.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::event::Value;

const NON_NEGATIVE: u64 = 1;
const NEGATIVE: u64 = 2;
const FLOAT: u64 = 3;
const STR: u64 = 4;
const BYTES: u64 = 5;
const TAG_BITS: u32 = 3;

/// The values that a start and its end share. Integers compare by value, whatever their type.
///
/// Reuse one key for all events. A key of up to two numbers never allocates, even when cloned.
#[derive(Clone, Debug, Default, Eq)]
pub struct Key {
    /// A 3-bit type tag for each value, with the last value's tag in the lowest bits.
    shape: u64,
    /// The first word is kept apart from `rest`, because most keys have only one word.
    first: u64,
    rest: SmallVec<[u64; 1]>,
}

impl Key {
    /// The most values that a key can hold.
    pub const MAX_PARTS: usize = 16;

    pub(crate) fn check_parts(parts: usize) -> Result<()> {
        if parts > Self::MAX_PARTS {
            return Err(Error::new(format!("a key has at most {} parts", Self::MAX_PARTS)));
        }
        Ok(())
    }

    /// A key of one number, such as a thread id.
    #[inline]
    pub fn number(n: u64) -> Self {
        Self { shape: NON_NEGATIVE, first: n, rest: SmallVec::new() }
    }

    #[inline]
    pub(super) fn as_number(&self) -> Option<u64> {
        (self.shape == NON_NEGATIVE).then_some(self.first)
    }

    /// Removes every value.
    #[inline]
    pub fn clear(&mut self) {
        self.shape = 0;
        self.first = 0;
        self.rest.clear();
    }

    /// Appends `value`. Returns false if the key is full, or if the value is unreadable or
    /// truncated and so cannot be matched.
    #[inline]
    #[must_use]
    pub fn push(&mut self, value: Value<'_>) -> bool {
        if self.shape >> ((Self::MAX_PARTS as u32 - 1) * TAG_BITS) != 0 {
            return false;
        }
        let (tag, word, rest): (u64, u64, &[u8]) = match value {
            Value::Signed(n) => {
                (if n < 0 { NEGATIVE } else { NON_NEGATIVE }, n.cast_unsigned(), &[])
            }
            Value::Unsigned(n) | Value::Pointer(n) => (NON_NEGATIVE, n, &[]),
            Value::F32(x) => float(x.into()),
            Value::F64(x) => float(x),
            Value::Str(bytes) => (STR, bytes.len() as u64, bytes),
            Value::Bytes(bytes) => (BYTES, bytes.len() as u64, bytes),
            Value::CutStr(_) | Value::Unreadable(_) => return false,
        };
        match self.shape {
            0 => self.first = word,
            _ => self.rest.push(word),
        }
        self.shape = self.shape << TAG_BITS | tag;
        for chunk in rest.chunks(8) {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            self.rest.push(u64::from_le_bytes(word));
        }
        true
    }
}

/// Encodes a float. A whole number is encoded as an integer, since a logger may write 3 or 3.0.
fn float(x: f64) -> (u64, u64, &'static [u8]) {
    const EXACT: f64 = (1_u64 << 53) as f64;
    if x.fract() != 0.0 || x.abs() >= EXACT {
        return (FLOAT, x.to_bits(), &[]);
    }
    (if x < 0.0 { NEGATIVE } else { NON_NEGATIVE }, (x as i64).cast_unsigned(), &[])
}

// Written by hand, because the derived impls call `memcmp` and hash bytewise, which is slow here.
impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape
            && self.first == other.first
            && self.rest.iter().eq(other.rest.iter())
    }
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.first);
        for &word in self.rest.iter() {
            state.write_u64(word);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(values: &[Value<'_>]) -> Key {
        let mut key = Key::default();
        assert!(values.iter().all(|&value| key.push(value)));
        key
    }

    #[test]
    fn numbers_match_by_value_and_not_by_bits() {
        assert_eq!(key(&[Value::Signed(5)]), key(&[Value::Pointer(5)]));
        assert_eq!(key(&[Value::Signed(5)]), Key::number(5));
        assert_eq!(key(&[Value::F64(-5.0)]), key(&[Value::Signed(-5)]));
        assert_ne!(key(&[Value::F32(5.5)]), Key::number(5));
        assert_ne!(key(&[Value::Signed(-1)]), key(&[Value::Unsigned(u64::MAX)]));
    }

    #[test]
    fn the_order_and_bounds_of_the_parts_count() {
        let [a, b, ab, none] = [&b"a"[..], b"b", b"ab", b""].map(Value::Str);
        assert_ne!(key(&[a, b]), key(&[b, a]));
        assert_ne!(key(&[a, b]), key(&[ab, none]));
    }
}
