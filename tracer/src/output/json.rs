//! Writes JSON that is safe to print on a terminal, and serializes argument values.

use std::io::{self, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::event::Value;
use crate::text;

/// Writes `value` as one line of JSON, escaped so that it is also safe to print on a terminal.
pub fn write_json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    write_json_value(out, value)?;
    out.write_all(b"\n")
}

/// As [`write_json`], without ending the line.
pub(crate) fn write_json_value(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, TerminalSafe))?)
}

/// Escapes every character that a terminal acts on. Plain JSON escapes only controls below 0x20.
struct TerminalSafe;

impl serde_json::ser::Formatter for TerminalSafe {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        mut fragment: &str,
    ) -> io::Result<()> {
        while let Some((at, c)) = fragment.char_indices().find(|&(_, c)| text::is_active(c)) {
            write!(out, "{}\\u{:04x}", &fragment[..at], u32::from(c))?;
            fragment = &fragment[at + c.len_utf8()..];
        }
        out.write_all(fragment.as_bytes())
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let single = |out: S, key: &str, value: &str| out.collect_map([(key, value)]);
        match *self {
            Self::Signed(n) => out.serialize_i64(n),
            Self::Unsigned(n) | Self::Pointer(n) => out.serialize_u64(n),
            Self::F32(x) if x.is_finite() => out.serialize_f32(x),
            Self::F64(x) if x.is_finite() => out.serialize_f64(x),
            // JSON has no NaN or infinity, and `null` would hide which of them the value was.
            Self::F32(_) | Self::F64(_) => single(out, "float", &self.to_string()),
            Self::Bytes(bytes) => single(out, "bytes", &text::hex(bytes)),
            Self::Unreadable(why) => single(out, "unreadable", why),
            Self::Str(bytes) | Self::CutStr(bytes) => {
                if let Some(whole) = self.as_str() {
                    return out.serialize_str(whole);
                }
                let mut map = out.serialize_map(None)?;
                map.serialize_entry("text", &String::from_utf8_lossy(bytes))?;
                if str::from_utf8(bytes).is_err() {
                    map.serialize_entry("hex", &text::hex(bytes))?;
                }
                if matches!(self, Self::CutStr(_)) {
                    map.serialize_entry("cut", &true)?;
                }
                map.end()
            }
        }
    }
}
