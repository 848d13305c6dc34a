//! The types and values of arguments.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::text;

/// How an argument is read. It parses from, and prints as, `i32`, `str`, `bytes[16]` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Type {
    /// A signed integer of 1, 2, 4 or 8 bytes.
    Signed(u8),
    /// An unsigned integer of 1, 2, 4 or 8 bytes.
    Unsigned(u8),
    /// A 4-byte float.
    F32,
    /// An 8-byte float.
    F64,
    /// An address.
    Pointer,
    /// The NUL-terminated string that the argument points to.
    Str,
    /// A byte array of this length: memory that the argument points to, or the argument itself if
    /// it is too wide for a number. If another argument gives the length, this is the maximum.
    Bytes(u16),
}

impl Type {
    /// The largest N that a user may write in `bytes[N]`.
    pub(crate) const MAX_BYTES: u16 = 512;

    /// The maximum number of bytes that we read for `str[len]` or `bytes[len]`.
    pub(crate) const MAX_COUNTED: u16 = 4096;

    /// A placeholder type, for a field with no declared type and no value yet to infer one from.
    pub(crate) const UNKNOWN: Self = Self::Bytes(0);

    pub(crate) fn is_scalar(self) -> bool {
        !matches!(self, Self::Str | Self::Bytes(_))
    }

    /// The size in bytes. For a string or a byte array, it is the size of the pointer.
    pub(crate) fn size(self) -> u8 {
        match self {
            Self::Signed(size) | Self::Unsigned(size) => size,
            Self::F32 => 4,
            Self::F64 | Self::Pointer | Self::Str | Self::Bytes(_) => 8,
        }
    }

    /// Reads the low bytes of `bits` as this type. Signed integers are sign-extended.
    #[inline]
    pub(crate) fn decode(self, bits: u64) -> Value<'static> {
        let spare = |bytes: u8| 64 - 8 * u32::from(bytes.clamp(1, 8));
        match self {
            Self::Signed(bytes) => {
                Value::Signed((bits << spare(bytes)).cast_signed() >> spare(bytes))
            }
            Self::Unsigned(bytes) => Value::Unsigned(bits << spare(bytes) >> spare(bytes)),
            Self::F32 => Value::F32(f32::from_bits(bits as u32)),
            Self::F64 => Value::F64(f64::from_bits(bits)),
            Self::Pointer | Self::Str | Self::Bytes(_) => Value::Pointer(bits),
        }
    }

    /// Converts `value` to this type. An integer's bits are reinterpreted rather than converted,
    /// because old SDT notes declare floats as integers.
    #[inline]
    pub(crate) fn convert(self, value: Value<'_>) -> Value<'_> {
        match (self, value) {
            (Self::F32, Value::F64(x)) => Value::F32(x as f32),
            (Self::F64, Value::F32(x)) => Value::F64(x.into()),
            (Self::Str | Self::Bytes(_), _) => value,
            _ => value.bits().map_or(value, |bits| self.decode(bits)),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Signed(bytes) => write!(f, "i{}", u32::from(bytes) * 8),
            Self::Unsigned(bytes) => write!(f, "u{}", u32::from(bytes) * 8),
            Self::F32 => f.write_str("f32"),
            Self::F64 => f.write_str("f64"),
            Self::Pointer => f.write_str("ptr"),
            Self::Str => f.write_str("str"),
            Self::Bytes(length) => write!(f, "bytes[{length}]"),
        }
    }
}

impl FromStr for Type {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if let Some(length) = name.strip_prefix("bytes[").and_then(|rest| rest.strip_suffix(']')) {
            return match length.parse() {
                Ok(length @ 1..=Self::MAX_BYTES) => Ok(Self::Bytes(length)),
                _ => Err(Error::new(format!(
                    "the length in `{name}` must be 1 to {}",
                    Self::MAX_BYTES
                ))),
            };
        }
        [1, 2, 4, 8]
            .into_iter()
            .flat_map(|bytes| [Self::Signed(bytes), Self::Unsigned(bytes)])
            .chain([Self::F32, Self::F64, Self::Pointer, Self::Str])
            .find(|ty| ty.to_string() == name)
            .ok_or_else(|| {
                Error::new(format!("`{name}` is not a type")).with_remedy(
                    "the types are i8 to i64, u8 to u64, isize, usize, char, bool, f32, f64, ptr, \
                     str, bytes[N], and str[len] or bytes[len] where `len` is an argument",
                )
            })
    }
}

/// An argument's value at the moment of the hit.
///
/// Its printed form is safe on a terminal. It serializes to the form used in JSON Lines output.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A signed integer.
    Signed(i64),
    /// An unsigned integer.
    Unsigned(u64),
    /// A 4-byte float.
    F32(f32),
    /// An 8-byte float.
    F64(f64),
    /// An address.
    Pointer(u64),
    /// A whole string, which need not be UTF-8.
    Str(&'a [u8]),
    /// The start of a string that was too long to read in full.
    CutStr(&'a [u8]),
    /// Raw bytes.
    Bytes(&'a [u8]),
    /// The value could not be read, for this reason.
    Unreadable(&'a str),
}

impl<'a> Value<'a> {
    /// The reason given for a value behind a null pointer. Recordings and JSON Lines store this
    /// exact text, so it must not change.
    pub(crate) const NULL: &'static str = "it is a null pointer";
    pub(crate) const UNMAPPED: &'static str = "it points to memory that cannot be read";
    pub(crate) const PARTLY_IN_REGISTER: &'static str = "its register holds only part of it";
    pub(crate) const BAD_LENGTH: &'static str = "its length is negative or unreadable";

    /// Whether the value is 0 or a null pointer, or was unreadable because its pointer was null.
    #[inline]
    pub fn is_null(self) -> bool {
        self.as_int() == Some(0) || self == Self::Unreadable(Self::NULL)
    }

    /// The value, if it is an integer or a pointer.
    #[inline]
    pub fn as_int(self) -> Option<i128> {
        match self {
            Self::Signed(n) => Some(n.into()),
            Self::Unsigned(n) | Self::Pointer(n) => Some(n.into()),
            _ => None,
        }
    }

    /// The value, if it is a float.
    pub fn as_float(self) -> Option<f64> {
        match self {
            Self::F32(x) => Some(x.into()),
            Self::F64(x) => Some(x),
            _ => None,
        }
    }

    /// The value, if it is a complete string in valid UTF-8.
    pub fn as_str(self) -> Option<&'a str> {
        match self {
            Self::Str(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn bits(self) -> Option<u64> {
        match self {
            Self::Signed(n) => Some(n.cast_unsigned()),
            Self::Unsigned(n) | Self::Pointer(n) => Some(n),
            Self::F32(x) => Some(x.to_bits().into()),
            Self::F64(x) => Some(x.to_bits()),
            _ => None,
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Signed(n) => write!(f, "{n}"),
            Self::Unsigned(n) => write!(f, "{n}"),
            Self::F32(x) => write!(f, "{x:?}"),
            Self::F64(x) => write!(f, "{x:?}"),
            Self::Pointer(n) => write!(f, "{n:#x}"),
            Self::Str(bytes) => f.write_str(&text::quoted(bytes)),
            Self::CutStr(bytes) => write!(f, "{}...(cut)", text::quoted(bytes)),
            Self::Bytes(bytes) => write!(f, "[{}]", text::hex(bytes)),
            Self::Unreadable(why) => write!(f, "<unreadable: {}>", text::safe(why)),
        }
    }
}
