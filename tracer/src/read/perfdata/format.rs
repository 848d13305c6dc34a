//! A tracepoint's `format` text, which says where its fields lie.

use super::bytes::{number_at, until_nul};
use crate::event::{Args, Field, Type, Value};

/// An array with more elements than this becomes a single field of raw bytes.
const MAX_ELEMENTS: usize = 16;
/// The most fields that we accept in a format. It is twice the kernel's limit for a probe, 128.
const MAX_FIELDS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Storage {
    Inline,
    /// `__data_loc`: a length, and an offset from the start of the record.
    Located,
    /// `__rel_loc`: a length, and an offset from the end of this field.
    Relative,
}

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub(crate) field: Field,
    pub(crate) offset: usize,
    size: usize,
    storage: Storage,
}

impl Column {
    /// A placeholder for a field that was not recorded. Its value is always unreadable.
    pub(super) fn absent(name: String) -> Self {
        let field = Field::new(name, Type::UNKNOWN);
        Self { field, offset: usize::MAX, size: 1, storage: Storage::Inline }
    }

    pub(crate) fn value<'a>(&self, raw: &'a [u8]) -> Value<'a> {
        let value = match self.field.ty {
            Type::Str => self.bytes(raw).map(|bytes| match bytes {
                [] => Value::Unreadable("the kernel could not read the string"),
                _ => Value::Str(until_nul(bytes)),
            }),
            Type::Bytes(_) => self.bytes(raw).map(Value::Bytes),
            ty => number_at(raw, self.offset, self.size).map(|bits| ty.decode(bits)),
        };
        value.unwrap_or(Value::Unreadable("perf did not record it"))
    }

    fn bytes<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        match self.storage {
            // An array of size 0 extends to the end of the record.
            Storage::Inline if self.size == 0 => raw.get(self.offset..),
            Storage::Inline => raw.get(self.offset..)?.get(..self.size),
            Storage::Located => located(raw, self.offset, 0),
            Storage::Relative => located(raw, self.offset, self.offset + 4),
        }
    }
}

/// Returns the data that the `__data_loc` or `__rel_loc` word at `at` points to. The offset stored
/// in that word counts from `base`.
pub(crate) fn located(raw: &[u8], at: usize, base: usize) -> Option<&[u8]> {
    let place = number_at(raw, at, 4)? as usize;
    raw.get(base + (place & 0xffff)..)?.get(..place >> 16)
}

#[derive(Clone, Debug)]
pub(crate) struct Format {
    pub(crate) name: String,
    pub(crate) id: u64,
    /// The fields, except those that the kernel adds itself (`common_*` and `__probe_*`).
    pub(crate) columns: Vec<Column>,
}

impl Format {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let entry = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let mut columns = Vec::new();
        for line in text.lines().filter_map(|line| line.trim_start().strip_prefix("field:")) {
            add_field(line, &mut columns)?;
            if columns.len() > MAX_FIELDS {
                return None;
            }
        }
        Some(Self { name: entry("name:")?.to_owned(), id: entry("ID:")?.parse().ok()?, columns })
    }

    pub(crate) fn fields(&self) -> Vec<Field> {
        self.columns.iter().map(|column| column.field.clone()).collect()
    }

    pub(crate) fn read(&self, raw: &[u8], args: &mut Args) {
        for column in &self.columns {
            args.push(column.value(raw));
        }
    }
}

/// Parses a field line, such as `unsigned long args[6]; offset:16; size:48; signed:0;`.
fn add_field(line: &str, columns: &mut Vec<Column>) -> Option<()> {
    let (declaration, rest) = line.split_once(';')?;
    let number = |key: &str| -> Option<usize> {
        let digits = rest.split(';').find_map(|part| part.trim().strip_prefix(key))?;
        digits.parse::<u16>().ok().map(usize::from)
    };
    let offset = number("offset:")?;
    let size = number("size:")?;
    let signed = number("signed:") == Some(1);
    let array = declaration.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
    let (c_type, name) = array.map_or(declaration, |(before, _)| before).rsplit_once(' ')?;
    if (name.starts_with("common_") && offset < 8) || name.starts_with("__probe_") {
        return Some(());
    }
    let is_pointer = c_type.contains('*');
    let is_text = !is_pointer && c_type.contains("char") && !c_type.contains("unsigned");
    let scalar = |size: usize| match size {
        8 if is_pointer => Some(Type::Pointer),
        1 | 2 | 4 | 8 if signed => Some(Type::Signed(size as u8)),
        1 | 2 | 4 | 8 => Some(Type::Unsigned(size as u8)),
        _ => None,
    };
    let storage = match c_type.split(' ').next() {
        Some("__data_loc") => Storage::Located,
        Some("__rel_loc") => Storage::Relative,
        _ => Storage::Inline,
    };
    let mut add = |name: String, ty: Type, offset: usize, size: usize| {
        columns.push(Column { field: Field::new(name, ty), offset, size, storage });
    };
    let bytes = Type::Bytes(size as u16);
    let ty = match array {
        _ if is_text && (array.is_some() || storage != Storage::Inline) => Type::Str,
        _ if storage != Storage::Inline => Type::UNKNOWN,
        None => scalar(size).unwrap_or(bytes),
        Some((_, count)) => {
            let count = count.parse().ok().filter(|count| (1..=MAX_ELEMENTS).contains(count));
            let each = count.map_or(0, |count| size / count);
            if let Some((count, ty)) = count.zip(scalar(each))
                && each > 1
            {
                for at in 0..count {
                    add(format!("{name}{at}"), ty, offset + at * each, each);
                }
                return Some(());
            }
            bytes
        }
    };
    add(name.to_owned(), ty, offset, size);
    Some(())
}
