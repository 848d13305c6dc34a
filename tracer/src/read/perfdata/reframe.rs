//! Rewrites records from a perf ring buffer in the format of `perf record -o -`.
//!
//! A bare sample is perhaps a task, then a time, then the tracepoint's bytes. Those open with its id
//! and the thread's, so without the task only the process is unknown, and is left 0. Any other
//! record ends in its time. The processor is known from the buffer.

use super::attr::{CPU, ID, RAW, SAMPLE_ID_ALL, TID, TIME};
use super::bytes::Bytes;
use super::bytes::number_at;
use super::decoder::Decoder;
use super::emitter::Outlet;
use super::limits::{PIPE_HEADER, damaged};
use super::record::{self, Record};
use crate::error::Result;
use crate::event::Stream;

/// Records that wait to be fed to a decoder.
#[derive(Debug)]
pub(crate) struct Reframer {
    out: Vec<u8>,
    with_task: bool,
}

/// Task, time, id and processor come in this order both in a sample and after another record.
fn words(task: u64, time: u64, id: u64, cpu: u32) -> [[u8; 8]; 4] {
    [task, time, id, cpu.into()].map(u64::to_le_bytes)
}

impl Reframer {
    /// The id of the dummy event that carries fork, exit, comm and mmap records.
    pub(crate) const TRACKER: u64 = 0;

    /// The id of each other event is that of its tracepoint.
    pub(crate) fn new(tracepoints: impl Iterator<Item = u64>, with_task: bool) -> Self {
        let mut reframer =
            Self { out: [*b"PERFILE2", PIPE_HEADER.to_le_bytes()].concat(), with_task };
        let dummy: (u64, u64, u64) = (1, 9, Self::TRACKER);
        for (class, config, id) in [dummy].into_iter().chain(tracepoints.map(|id| (2, id, id))) {
            let fields = TID | TIME | ID | CPU | RAW;
            let attr =
                [class | 48 << 32, config, 1, fields, 0, SAMPLE_ID_ALL].map(u64::to_le_bytes);
            reframer.push(record::ATTR, 0, attr.as_flattened(), &id.to_le_bytes());
        }
        reframer
    }

    /// Takes whole records from the buffer of `cpu`.
    pub(crate) fn add(&mut self, cpu: u32, mut bytes: &[u8]) -> Result<()> {
        while let Some((record, size)) = Record::parse(bytes)? {
            self.reframe(cpu, record).ok_or_else(|| damaged("a record from the kernel"))?;
            bytes = &bytes[size..];
        }
        Ok(())
    }

    #[inline]
    fn reframe(&mut self, cpu: u32, Record { kind, misc, body, .. }: Record<'_>) -> Option<()> {
        if kind == record::SAMPLE {
            let mut body = Bytes(body);
            let task = if self.with_task { Some(body.u64()?) } else { None };
            let time = body.u64()?;
            let rest = body.0;
            // After the length of the tracepoint's bytes: `common_type` and `common_pid`.
            let id = number_at(rest, 4, 2)?;
            let tid = number_at(rest, 8, 4)?;
            self.push(
                kind,
                misc,
                words(task.unwrap_or(tid << 32), time, id, cpu).as_flattened(),
                rest,
            );
        } else {
            let time = u64::from_le_bytes(*body.last_chunk()?);
            self.push(kind, misc, body, words(0, time, Self::TRACKER, cpu).as_flattened());
        }
        Some(())
    }

    /// Call it when every buffer has been emptied once more.
    pub(crate) fn end_round(&mut self) {
        self.push(record::FINISHED_ROUND, 0, &[], &[]);
    }

    /// Takes the number of records that event `id` lost in all, on one processor.
    pub(crate) fn add_total(&mut self, id: u64, lost: u64) {
        self.push(record::LOST_SAMPLES, 0, &lost.to_le_bytes(), words(0, 0, id, 0).as_flattened());
    }

    /// Hands over all that waits.
    pub(crate) fn feed<O: Outlet>(
        &mut self,
        decoder: &mut Decoder<O>,
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        let mut rest = &self.out[..];
        while decoder.feed(&mut rest, stream)? > 0 {}
        self.out.clear();
        Ok(())
    }

    #[inline]
    fn push(&mut self, kind: u32, misc: u16, first: &[u8], second: &[u8]) {
        let size = (8 + first.len() + second.len()) as u64;
        let header = u64::from(kind) | u64::from(misc) << 32 | size << 48;
        self.out.extend_from_slice(&header.to_le_bytes());
        self.out.extend_from_slice(first);
        self.out.extend_from_slice(second);
    }
}
