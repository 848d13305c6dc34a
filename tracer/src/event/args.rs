//! A hit's arguments. Their storage is reused from hit to hit, to avoid allocating.

use std::fmt;

use super::{Type, Value};

/// The arguments of one hit, by position.
#[derive(Clone, Default, PartialEq)]
pub struct Args {
    slots: Vec<Slot>,
    text: Vec<u8>,
}

/// One argument. The `u64` holds a number's bits, or a range in `Args::text` (`start << 32 | len`).
#[derive(Clone, Copy, PartialEq)]
struct Slot(Tag, u64);

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Tag {
    Signed,
    Unsigned,
    F32,
    F64,
    Pointer,
    Str,
    CutStr,
    Bytes,
    Unreadable,
}

/// [`Type::decode`] worked out in advance for one type, so that decoding a hit need not branch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scalar {
    tag: Tag,
    spare_bits: u32,
}

impl Scalar {
    #[inline]
    pub(crate) fn new(ty: Type) -> Self {
        let tag = match ty {
            Type::Signed(_) => Tag::Signed,
            Type::Unsigned(_) => Tag::Unsigned,
            Type::F32 => Tag::F32,
            Type::F64 => Tag::F64,
            Type::Pointer | Type::Str | Type::Bytes(_) => Tag::Pointer,
        };
        Self { tag, spare_bits: 64 - 8 * u32::from(ty.size().clamp(1, 8)) }
    }

    #[inline]
    fn slot(self, bits: u64) -> Slot {
        let high = bits << self.spare_bits;
        let signed = (high.cast_signed() >> self.spare_bits).cast_unsigned();
        Slot(self.tag, if self.tag == Tag::Signed { signed } else { high >> self.spare_bits })
    }
}

impl Args {
    /// Removes every argument, but keeps the allocated capacity.
    #[inline]
    pub fn clear(&mut self) {
        self.slots.clear();
        self.text.clear();
    }

    /// Like `clone_from`, but reuses the existing allocations.
    pub(crate) fn copy_from(&mut self, other: &Self) {
        self.slots.clone_from(&other.slots);
        self.text.clone_from(&other.text);
    }

    /// Appends a copy of `value`.
    #[inline]
    pub fn push(&mut self, value: Value<'_>) {
        let slot = match value {
            Value::Signed(n) => Slot(Tag::Signed, n.cast_unsigned()),
            Value::Unsigned(n) => Slot(Tag::Unsigned, n),
            Value::F32(x) => Slot(Tag::F32, x.to_bits().into()),
            Value::F64(x) => Slot(Tag::F64, x.to_bits()),
            Value::Pointer(n) => Slot(Tag::Pointer, n),
            Value::Str(bytes) => self.store(Tag::Str, bytes),
            Value::CutStr(bytes) => self.store(Tag::CutStr, bytes),
            Value::Bytes(bytes) => self.store(Tag::Bytes, bytes),
            Value::Unreadable(why) => self.store(Tag::Unreadable, why.as_bytes()),
        };
        self.slots.push(slot);
    }

    /// Appends the number in the low bytes of `bits`, decoded as the type `scalar`.
    #[inline]
    pub(crate) fn push_bits(&mut self, scalar: Scalar, bits: u64) {
        self.slots.push(scalar.slot(bits));
    }

    /// Returns the same as `get(index).bits()`, but is faster.
    #[inline]
    pub(crate) fn bits(&self, index: usize) -> Option<u64> {
        self.slots.get(index).filter(|slot| slot.0 <= Tag::Pointer).map(|slot| slot.1)
    }

    /// Whether each argument is a number that fits the type at the same position in `scalars`.
    #[inline]
    pub(crate) fn are(&self, scalars: impl ExactSizeIterator<Item = Scalar>) -> bool {
        self.slots.len() == scalars.len()
            && self.slots.iter().zip(scalars).all(|(&slot, scalar)| scalar.slot(slot.1) == slot)
    }

    /// The total length of the values that are not numbers.
    #[inline]
    pub(crate) fn text_length(&self) -> u64 {
        self.text.len() as u64
    }

    fn store(&mut self, tag: Tag, bytes: &[u8]) -> Slot {
        let start = self.text.len() as u64;
        self.text.extend_from_slice(bytes);
        Slot(tag, start << 32 | bytes.len() as u64)
    }

    /// The argument at `index`, from 0. An index past the end gives [`Value::Unreadable`].
    #[inline]
    pub fn get(&self, index: usize) -> Value<'_> {
        let Some(&Slot(tag, bits)) = self.slots.get(index) else {
            return Value::Unreadable("the event has no such argument");
        };
        let text = || &self.text[(bits >> 32) as usize..][..bits as u32 as usize];
        match tag {
            Tag::Signed => Value::Signed(bits.cast_signed()),
            Tag::Unsigned => Value::Unsigned(bits),
            Tag::F32 => Value::F32(f32::from_bits(bits as u32)),
            Tag::F64 => Value::F64(f64::from_bits(bits)),
            Tag::Pointer => Value::Pointer(bits),
            Tag::Str => Value::Str(text()),
            Tag::CutStr => Value::CutStr(text()),
            Tag::Bytes => Value::Bytes(text()),
            Tag::Unreadable => Value::Unreadable(str::from_utf8(text()).unwrap_or_default()),
        }
    }

    /// Every argument, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Value<'_>> + Clone {
        (0..self.slots.len()).map(|index| self.get(index))
    }
}

impl fmt::Debug for Args {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
