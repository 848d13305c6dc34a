//! Parses a `.note.stapsdt` entry: three addresses, then provider, name and operands as C strings.

use std::borrow::Cow;

use object::{Endian, Endianness};

use crate::error::{Error, Result};
use crate::units::Address;

/// The size limit for a note. It is far above what even long mangled operands need.
const MAX_SIZE: usize = 64 * 1024;

pub(super) struct Note<'a> {
    pub(super) site: Address,
    pub(super) base: Address,
    pub(super) semaphore: Address,
    pub(super) provider: Cow<'a, str>,
    pub(super) name: Cow<'a, str>,
    pub(super) operands: Cow<'a, str>,
}

impl<'a> Note<'a> {
    pub(super) fn parse(mut data: &'a [u8], endian: Endianness, is_64: bool) -> Result<Self> {
        if data.len() > MAX_SIZE {
            return Err(Error::new(format!("it is larger than the limit of {MAX_SIZE} bytes")));
        }
        let mut address = |field: &str| -> Result<Address> {
            let read = if is_64 {
                data.split_first_chunk().map(|(bytes, rest)| (endian.read_u64(*bytes), rest))
            } else {
                data.split_first_chunk().map(|(bytes, rest)| (endian.read_u32(*bytes).into(), rest))
            };
            let (value, rest) =
                read.ok_or_else(|| Error::new(format!("it ends inside the {field} address")))?;
            data = rest;
            Ok(Address(value))
        };
        let site = address("site")?;
        let base = address("base")?;
        let semaphore = address("semaphore")?;
        let mut string = |field: &str| -> Result<Cow<'a, str>> {
            let end = data.iter().position(|&byte| byte == 0);
            let end = end.ok_or_else(|| Error::new(format!("it ends inside the {field}")))?;
            let text = String::from_utf8_lossy(&data[..end]);
            data = &data[end + 1..];
            Ok(text)
        };
        let provider = string("provider")?;
        let name = string("name")?;
        let operands = string("operands")?;
        Ok(Self { site, base, semaphore, provider, name, operands })
    }
}
