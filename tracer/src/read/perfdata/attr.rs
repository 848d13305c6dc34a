//! One recorded event's settings (`perf_event_attr`), which give the layout of its records.

use super::bytes::{Bytes, u64_at};
use super::packed::Origin;
use crate::event::Event;
use crate::units::{Address, Nanos};

const IP: u64 = 1 << 0;
const TID: u64 = 1 << 1;
const TIME: u64 = 1 << 2;
const ADDR: u64 = 1 << 3;
const READ: u64 = 1 << 4;
const CALLCHAIN: u64 = 1 << 5;
const ID: u64 = 1 << 6;
const CPU: u64 = 1 << 7;
const PERIOD: u64 = 1 << 8;
const STREAM_ID: u64 = 1 << 9;
const RAW: u64 = 1 << 10;
const BRANCH_STACK: u64 = 1 << 11;
const REGS_USER: u64 = 1 << 12;
const STACK_USER: u64 = 1 << 13;
const IDENTIFIER: u64 = 1 << 16;

/// With this flag, every record other than a sample ends in a `sample_id` trailer.
const SAMPLE_ID_ALL: u64 = 1 << 18;

/// The order of the 8-byte fields at the start of a sample, and in the `sample_id` trailer.
const SAMPLE: [u64; 9] = [IDENTIFIER, IP, TID, TIME, ADDR, ID, STREAM_ID, CPU, PERIOD];
const TRAILER: [u64; 6] = [TID, TIME, ID, STREAM_ID, CPU, IDENTIFIER];

const USER_DEFERRED: u64 = -640_i64 as u64;
/// PERF_CONTEXT_MAX. Call chain values at or above this are context markers, not addresses.
const FIRST_CONTEXT: u64 = -4095_i64 as u64;

/// The offsets of the 8-byte fields at the start of a sample, or in a `sample_id` trailer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Words {
    thread: Option<usize>,
    time: Option<usize>,
    cpu: Option<usize>,
    id: Option<usize>,
    size: usize,
}

impl Words {
    fn new(order: &[u64], present: u64) -> Self {
        let words = || order.iter().filter(|&&word| present & word != 0);
        let at = |wanted: u64| words().position(|&word| word == wanted).map(|index| index * 8);
        let id = at(if present & IDENTIFIER == 0 { ID } else { IDENTIFIER });
        Self { thread: at(TID), time: at(TIME), cpu: at(CPU), id, size: words().count() * 8 }
    }

    pub(super) fn time(&self, words: &[u8]) -> Option<Nanos> {
        u64_at(words, self.time?).map(Nanos)
    }

    pub(super) fn cpu(&self, words: &[u8]) -> Option<u32> {
        u64_at(words, self.cpu?).map(|word| word as u32)
    }

    /// Returns the pid and tid, or zeros if they were not recorded.
    pub(super) fn task(&self, words: &[u8]) -> (u32, u32) {
        let word = self.thread.and_then(|at| u64_at(words, at)).unwrap_or(0);
        (task_id(word as u32), task_id((word >> 32) as u32))
    }

    pub(super) fn id(&self, words: &[u8]) -> Option<u64> {
        u64_at(words, self.id?)
    }

    pub(super) fn after<'a>(&self, body: &'a [u8]) -> Option<&'a [u8]> {
        body.get(self.size..)
    }

    /// Returns the `sample_id` trailer at the end of `body`. It is empty if `body` is too short.
    pub(super) fn of<'a>(&self, body: &'a [u8]) -> &'a [u8] {
        body.len().checked_sub(self.size).map_or(&[], |start| &body[start..])
    }
}

/// Converts a pid or tid of -1, which the kernel writes for a reaped task, to 0 ("unknown").
pub(super) fn task_id(id: u32) -> u32 {
    if id == u32::MAX { 0 } else { id }
}

#[derive(Clone, Debug)]
pub(crate) struct Attr {
    class: u32,
    config: u64,
    /// Whether the event was sampled (`-F` or `-c`), so that only some hits were recorded.
    pub(super) is_sampled: bool,
    /// Whether the user part of each stack comes in a later record (`--call-graph fp,defer`).
    pub(super) defers_stacks: bool,
    pub(super) has_switches: bool,
    /// The `sample_regs_user` mask. `None` if samples have no user registers that we can locate.
    pub(super) user_registers: Option<u64>,
    /// Whether a copy of the user stack follows the registers.
    pub(super) has_stack_copy: bool,
    sample_type: u64,
    read_format: u64,
    pub(super) sample: Words,
    pub(super) trailer: Words,
    pub(super) name: Option<String>,
}

impl Attr {
    /// Parses a `perf_event_attr` of any version. Newer versions only append fields.
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        const FREQUENCY: u64 = 1 << 10;
        const DEFER_CALLCHAIN: u64 = 1 << 38;
        const CONTEXT_SWITCH: u64 = 1 << 26;
        const SAMPLE_REGS_USER_AT: usize = 80;
        let registers = u64_at(bytes, SAMPLE_REGS_USER_AT);
        let mut bytes = Bytes(bytes);
        let class = bytes.u32()?;
        let _size = bytes.u32()?;
        let config = bytes.u64()?;
        let period = bytes.u64()?;
        let sample_type = bytes.u64()?;
        let read_format = bytes.u64()?;
        let flags = bytes.u64()?;
        // We do not parse branch stacks, so we cannot locate the registers that follow one.
        let has_registers = sample_type & (BRANCH_STACK | REGS_USER) == REGS_USER;
        let user_registers = if has_registers { registers } else { None };
        Some(Self {
            class,
            config,
            is_sampled: flags & FREQUENCY != 0 || period > 1,
            defers_stacks: flags & DEFER_CALLCHAIN != 0,
            has_switches: flags & CONTEXT_SWITCH != 0,
            user_registers,
            has_stack_copy: user_registers.is_some() && sample_type & STACK_USER != 0,
            sample_type,
            read_format,
            sample: Words::new(&SAMPLE, sample_type),
            trailer: Words::new(&TRAILER, if flags & SAMPLE_ID_ALL == 0 { 0 } else { sample_type }),
            name: None,
        })
    }

    /// The tracepoint id, if the event is a tracepoint or a probe.
    pub(crate) fn tracepoint(&self) -> Option<u64> {
        (self.class == 2).then_some(self.config)
    }

    /// Whether this is perf's dummy event, which only carries sideband records such as mmaps.
    pub(super) fn is_dummy(&self) -> bool {
        (self.class, self.config) == (1, 9)
    }

    /// Whether the kernel counts this event's lost samples (PERF_FORMAT_LOST, since Linux 6.0 and
    /// perf 6.1).
    pub(super) fn counts_loss(&self) -> bool {
        const FORMAT_LOST: u64 = 1 << 4;
        self.read_format & FORMAT_LOST != 0
    }

    pub(super) fn has_time(&self) -> bool {
        self.sample_type & TIME != 0
    }

    pub(super) fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| match self.tracepoint() {
            Some(id) => format!("tracepoint_{id}"),
            None => format!("event_{}_{}", self.class, self.config),
        })
    }

    /// Fills in the pid, tid, CPU and stack of `event`. Returns the sample's raw tracepoint data,
    /// and the bytes that follow it.
    pub(super) fn read_sample<'a>(
        &self,
        packed: &'a [u8],
        event: &mut Event,
    ) -> Option<(&'a [u8], &'a [u8])> {
        let (origin, mut rest) = Origin::unpack(packed)?;
        event.pid = origin.pid;
        event.tid = origin.tid;
        event.cpu = origin.cpu;
        if self.sample_type & READ != 0 {
            self.skip_counters(&mut rest)?;
        }
        if self.sample_type & CALLCHAIN != 0 {
            let length = rest.u64()?.checked_mul(8)?;
            let frames = rest.take(length)?.as_chunks().0.iter().copied().map(u64::from_le_bytes);
            // Stop at PERF_CONTEXT_USER_DEFERRED, because a cookie follows it instead of frames.
            let frames = frames.take_while(|&frame| frame != USER_DEFERRED);
            event
                .stack
                .extend(frames.filter(|frame| (1..FIRST_CONTEXT).contains(frame)).map(Address));
        }
        let length = if self.sample_type & RAW == 0 { 0 } else { rest.u32()? };
        Some((rest.take(length.into())?, rest.0))
    }

    fn skip_counters(&self, rest: &mut Bytes<'_>) -> Option<()> {
        const TIMES: u64 = 0b11;
        const ID_AND_LOST: u64 = 0b10100;
        const GROUP: u64 = 0b1000;
        let words = |mask: u64| u64::from((self.read_format & mask).count_ones());
        let counters = if self.read_format & GROUP == 0 { 1 } else { rest.u64()? };
        rest.take(words(TIMES) * 8)?;
        rest.take(counters.checked_mul((1 + words(ID_AND_LOST)) * 8)?).map(drop)
    }
}
