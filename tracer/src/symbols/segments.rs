//! Converts file offsets of code to link-time addresses.

use object::{Object, ObjectSegment};

use crate::arch::MIN_PAGE_SIZE as PAGE;
use crate::units::{Address, FileOffset};

struct Segment {
    address: u64,
    offset: u64,
    size: u64,
}

pub(crate) struct CodeSegments(Vec<Segment>);

impl CodeSegments {
    pub(crate) fn read(elf: &object::File<'_>) -> Self {
        let executable = elf.segments().filter(|segment| segment.permissions().executable());
        let segments = executable.map(|segment| {
            let (offset, size) = segment.file_range();
            Segment { address: segment.address(), offset, size }
        });
        Self(segments.collect())
    }

    /// The link-time address of `offset` in a code mapping. lld lets segments share a file page, so
    /// we search only executable segments, each extended back to the start of its first page.
    pub(crate) fn address(&self, FileOffset(offset): FileOffset) -> Option<Address> {
        let code = self.0.iter().find(|code| {
            (code.offset / PAGE * PAGE..code.offset.saturating_add(code.size)).contains(&offset)
        })?;
        Some(Address(code.address.wrapping_sub(code.offset).wrapping_add(offset)))
    }
}
