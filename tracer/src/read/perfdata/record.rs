//! Splits a byte stream into perf records, which may span several reads.

use std::io::{self, Read};

use super::bytes::Bytes;
use super::limits::{MAX_SECTION, damaged, too_large};
use crate::error::Result;

pub(super) const MMAP: u32 = 1;
pub(super) const LOST: u32 = 2;
pub(super) const COMM: u32 = 3;
pub(super) const EXIT: u32 = 4;
pub(super) const THROTTLE: u32 = 5;
pub(super) const FORK: u32 = 7;
pub(super) const SAMPLE: u32 = 9;
pub(super) const MMAP2: u32 = 10;
pub(super) const LOST_SAMPLES: u32 = 13;
pub(super) const SWITCH: u32 = 14;
pub(super) const SWITCH_CPU_WIDE: u32 = 15;
pub(super) const ATTR: u32 = 64;
pub(super) const TRACING_DATA: u32 = 66;
pub(super) const BUILD_ID: u32 = 67;
pub(super) const FINISHED_ROUND: u32 = 68;
const AUXTRACE: u32 = 71;
pub(super) const EVENT_UPDATE: u32 = 78;
pub(super) const FEATURE: u32 = 80;
pub(super) const COMPRESSED: u32 = 81;
pub(super) const COMPRESSED2: u32 = 83;

/// The size of one read. It is small so that the data is still in the CPU cache when it is parsed.
const CHUNK: usize = 128 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) struct Record<'a> {
    pub(super) kind: u32,
    pub(super) misc: u16,
    pub(super) body: &'a [u8],
    pub(super) whole: &'a [u8],
}

impl<'a> Record<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Option<(Self, usize)>> {
        let Some(header) = Bytes(bytes).u64() else { return Ok(None) };
        let kind = header as u32;
        let misc = (header >> 32) as u16;
        let size = (header >> 48) as usize;
        if size < 8 {
            return Err(damaged("a record's size"));
        }
        Ok(bytes.get(..size).map(|whole| (Self { kind, misc, body: &whole[8..], whole }, size)))
    }
}

#[derive(Debug, Default)]
pub(super) struct Records {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// How many more input bytes to discard, such as a file header or AUX trace data.
    skip: u64,
}

impl Records {
    pub(super) fn after(bytes: u64) -> Self {
        Self { skip: bytes, ..Self::default() }
    }

    pub(super) fn fill(&mut self, from: &mut dyn Read) -> io::Result<usize> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.end -= self.start;
        self.start = 0;
        self.buffer.resize(self.buffer.len().max(self.end + CHUNK), 0);
        let count = loop {
            match from.read(&mut self.buffer[self.end..][..CHUNK]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result?,
            }
        };
        let skipped = self.skip.min(count as u64);
        self.skip -= skipped;
        self.start += skipped as usize;
        self.end += count;
        Ok(count)
    }

    pub(super) fn next(&mut self) -> Result<Option<Record<'_>>> {
        let bytes = &self.buffer[self.start..self.end];
        let Some((mut record, mut size)) = Record::parse(bytes)? else { return Ok(None) };
        // TRACING_DATA and AUXTRACE records are followed by data that their size does not include.
        if record.kind == TRACING_DATA {
            let length = u64::from(Bytes(record.body).u32().unwrap_or(0));
            if length > MAX_SECTION {
                return Err(too_large("its tracepoint formats"));
            }
            let Some(data) = Bytes(&bytes[size..]).take(length) else { return Ok(None) };
            record.body = data;
            size += data.len();
        } else if record.kind == AUXTRACE {
            let length = Bytes(record.body).u64().unwrap_or(0);
            let here = length.min((bytes.len() - size) as u64);
            self.skip = length - here;
            size += here as usize;
        }
        self.start += size;
        Ok(Some(record))
    }

    /// Whether the input so far ends inside a record.
    pub(super) fn is_cut(&self) -> bool {
        self.start < self.end || self.skip > 0
    }
}
