//! MiniDebugInfo: the symbols of a stripped file, as an xz-compressed ELF file in `.gnu_debugdata`.

use std::io::Read;

use lzma_rust2::XzReader;
use object::{Object, ObjectSection};

use crate::error::{Error, Result};

/// The limit in MiB on the decompressed size, and on the decoder's memory.
const MAX_MIB: u32 = 256;

/// Decompresses the ELF file in `.gnu_debugdata`. The result is empty if there is no such section.
pub(crate) fn read(elf: &object::File<'_>) -> Result<Vec<u8>> {
    let Some(section) = elf.section_by_name(".gnu_debugdata") else { return Ok(Vec::new()) };
    let unreadable = |why: &dyn std::fmt::Display| {
        Error::new(format!("its .gnu_debugdata section cannot be read: {why}"))
    };
    let compressed = section.data().map_err(|error| unreadable(&error))?;
    let limit = u64::from(MAX_MIB) << 20;
    let mut data = Vec::new();
    let mut reader = XzReader::new_mem_limit(compressed, false, MAX_MIB << 10).take(limit + 1);
    if reader.read_to_end(&mut data).map_err(|error| unreadable(&error))? as u64 > limit {
        return Err(unreadable(&format!("it holds more than the limit of {MAX_MIB} MiB")));
    }
    object::File::parse(&*data).map_err(|error| unreadable(&error))?;
    Ok(data)
}
