//! Decompresses `perf record -z` data: one unterminated zstd frame, cut into records at any byte.

use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::bytes::{Bytes, number_at};
use super::limits::damaged;
use super::record::{self, Record, Records};
use crate::error::{Error, Result};

/// The most bytes that one record may decompress to. A compressed record is at most 64 KiB.
const MAX_OUTPUT: usize = 64 << 20;
/// The largest zstd window that we accept. It is what perf's highest compression level needs.
const MAX_WINDOW: u64 = 128 << 20;
const LONGEST_HEADER: usize = 18;

type Take<'a> = dyn FnMut(Record<'_>) -> Result<()> + 'a;

pub(super) struct Inflater {
    frame: Box<FrameDecoder>,
    in_frame: bool,
    has_checksum: bool,
    /// Compressed bytes that do not yet make a whole block.
    input: Vec<u8>,
    records: Records,
}

fn broken(error: impl std::fmt::Display) -> Error {
    damaged(&format!("its compressed data ({error})"))
}

impl Inflater {
    pub(super) fn new() -> Self {
        let mut frame = Box::new(FrameDecoder::new());
        frame.set_max_window_size(MAX_WINDOW);
        let records = Records::default();
        Self { frame, in_frame: false, has_checksum: false, input: Vec::new(), records }
    }

    pub(super) fn add(&mut self, record: Record<'_>, take: &mut Take<'_>) -> Result<()> {
        let data = match record.kind {
            record::COMPRESSED => Some(record.body),
            _ => Bytes(record.body).sized(),
        };
        self.input.extend_from_slice(data.ok_or_else(|| damaged("a compressed record"))?);
        self.inflate(take)
    }

    /// Flushes the output that the zstd decoder has buffered. Returns false if the input ended in
    /// the middle of a block or a record.
    pub(super) fn finish(mut self, take: &mut Take<'_>) -> Result<bool> {
        let whole = self.input.is_empty();
        if self.in_frame {
            // perf never closes the frame, so add an empty last block and room for a checksum.
            self.input = vec![1, 0, 0, 0, 0, 0, 0];
            self.inflate(take)?;
        }
        Ok(whole && !self.records.is_cut())
    }

    fn inflate(&mut self, take: &mut Take<'_>) -> Result<()> {
        let mut rest = &self.input[..];
        let mut output = 0;
        loop {
            if !self.in_frame {
                if rest.len() < LONGEST_HEADER {
                    break;
                }
                self.has_checksum = rest[4] & 4 != 0;
                self.frame.reset(&mut rest).map_err(broken)?;
                self.in_frame = true;
            }
            let size = block_size(rest, self.has_checksum);
            let Some(block) = size.and_then(|size| rest.split_off(..size)) else { break };
            let one = BlockDecodingStrategy::UptoBlocks(1);
            self.in_frame = !self.frame.decode_blocks(block, one).map_err(broken)?;
            while let count @ 1.. = self.records.fill(&mut self.frame)? {
                output += if self.in_frame { count } else { 0 };
                if output > MAX_OUTPUT {
                    return Err(Error::new(format!(
                        "a compressed record grows past the limit of {} MiB",
                        MAX_OUTPUT >> 20
                    ))
                    .with_remedy("record again without -z"));
                }
                while let Some(record) = self.records.next()? {
                    take(record)?;
                }
            }
        }
        self.input.drain(..self.input.len() - rest.len());
        Ok(())
    }
}

/// The size of the block that `bytes` starts with, header and checksum included.
fn block_size(bytes: &[u8], has_checksum: bool) -> Option<usize> {
    const REPEATED_BYTE: u64 = 1;
    let header = number_at(bytes, 0, 2)? | number_at(bytes, 2, 1)? << 16;
    let content = if header >> 1 & 3 == REPEATED_BYTE { 1 } else { header >> 3 };
    Some(3 + content as usize + if has_checksum && header & 1 == 1 { 4 } else { 0 })
}
