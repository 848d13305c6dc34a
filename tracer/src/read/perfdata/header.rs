//! The header of a perf.data file, and the sections that it points to.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::bytes::{Bytes, u64_at};
use super::catalog::{self, Catalog};
use super::limits::{MAX_SECTION, damaged, too_large};
use crate::error::{Error, Result};
use crate::event::Quality;

const HEADER: u64 = 104;

pub(super) struct Header {
    pub(super) catalog: Catalog,
    /// The file offsets of the data section, which holds the records.
    pub(super) start: u64,
    pub(super) end: u64,
}

struct Sections<'a> {
    file: &'a File,
    length: u64,
}

impl Sections<'_> {
    fn read(&self, offset: u64, size: u64, what: &str) -> Result<Option<Vec<u8>>> {
        if offset.checked_add(size).is_none_or(|end| end > self.length) {
            return Ok(None);
        }
        if size > MAX_SECTION {
            return Err(too_large(what));
        }
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(Some(bytes))
    }

    /// Reads the section described by the `perf_file_section` (offset and size) in `place`.
    fn follow(&self, place: &[u8], what: &str) -> Result<Option<Vec<u8>>> {
        let place = u64_at(place, 0).zip(u64_at(place, 8));
        place.map_or(Ok(None), |(offset, size)| self.read(offset, size, what))
    }
}

pub(super) fn read(file: &File, quality: &mut Quality) -> Result<Header> {
    const DIRECTORY: u64 = 1 << 24;
    let sections = Sections { file, length: file.metadata()?.len() };
    let cut = || Error::new("the perf data is cut short, before its first event");
    let header = sections.read(0, HEADER, "its header")?.ok_or_else(cut)?;
    let [attr_size, start, size, features] =
        [16, 40, 48, 72].map(|at| u64_at(&header, at).unwrap_or(0));
    if features & DIRECTORY != 0 {
        return Err(Error::new("it is one part of a directory that `perf record --threads` wrote")
            .with_remedy("join the parts with `perf inject -i DIRECTORY -o FILE`"));
    }
    let mut catalog = Catalog::default();
    let attrs = sections.follow(&header[24..], "its list of events")?.ok_or_else(cut)?;
    let attr_size = usize::try_from(attr_size).ok().filter(|&size| size > 16);
    let mut id_bytes: u64 = 0;
    for entry in attrs.chunks_exact(attr_size.ok_or_else(|| damaged("its header"))?) {
        let (attr, ids) = entry.split_at(entry.len() - 16);
        let ids = sections.follow(ids, "its event ids")?.ok_or_else(cut)?;
        id_bytes += ids.len() as u64;
        if id_bytes > sections.length {
            return Err(damaged("its event ids"));
        }
        catalog.add_event(attr, &ids)?;
    }
    let end = start.saturating_add(size);
    if size == 0 || end > sections.length {
        quality.gap(match size {
            0 => "perf did not finish writing this file; perhaps it was killed",
            _ => "the perf data is cut short",
        });
        return Ok(Header { catalog, start, end: sections.length });
    }
    // After the records, a table gives each feature section's offset and size, by feature bit.
    let wanted =
        [catalog::TRACING_DATA, catalog::BUILD_IDS, catalog::MACHINE, catalog::EVENT_NAMES];
    let mut is_cut = false;
    for feature in wanted.into_iter().filter(|feature| features >> feature & 1 == 1) {
        let before = u64::from((features & ((1 << feature) - 1)).count_ones());
        let place = sections.read(end + before * 16, 16, "a feature")?.unwrap_or_default();
        match sections.follow(&place, "a feature")? {
            Some(bytes) => catalog.add_feature(feature, &bytes)?,
            None => is_cut = true,
        }
    }
    let count = header[72..].iter().map(|byte| u64::from(byte.count_ones())).sum::<u64>();
    let table = sections.read(end, count * 16, "its list of features")?;
    let reach = |place: &[u8]| {
        let mut place = Bytes(place);
        place.u64()?.checked_add(place.u64()?)
    };
    let is_whole = |table: Vec<u8>| {
        table.chunks(16).all(|place| reach(place).is_some_and(|end| end <= sections.length))
    };
    if is_cut || !table.is_some_and(is_whole) {
        quality.gap("the perf data is cut short, after its last event");
    }
    Ok(Header { catalog, start, end })
}
