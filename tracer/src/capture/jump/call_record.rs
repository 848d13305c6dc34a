//! The records of a function's entry and exit.
//!
//! ```text
//! header | waiters, processor | frame registers | return slot | return address | waiter… | hit…
//! ```
//!
//! The frame registers are present only if a hit has a stack. Only an entry has waiters: the `ret:`
//! probes that must be paired with an exit. An entry has one hit per `fn:` probe, and an exit one
//! per reader (see `matcher.rs`). A hit is a word with its kind and flags, then its arguments.

use super::matcher::Waiter;
use super::record::{self, Room, tag};
use crate::arch::jump::{AsmResult, Builder, RingLayout, Window};
use crate::arch::{FRAME_WORDS, abi};
use crate::capture::open_calls::Frame;
use crate::capture::plan::Fetch;
use crate::capture::shm::layout::MAX_RECORD;
use crate::event::KindId;

/// Flags in the first word of each hit in the record. That word's low 32 bits hold the event kind.
pub(super) const IS_GENERAL: u64 = 1 << 32;
pub(super) const HAS_STACK: u64 = 1 << 33;

#[derive(Clone, Copy)]
pub(in crate::capture) struct Hit<'a> {
    pub(in crate::capture) kind: KindId,
    pub(in crate::capture) fetches: &'a [Fetch],
    pub(in crate::capture) has_stack: bool,
}

pub(in crate::capture) struct CallRecord<'a> {
    pub(in crate::capture) is_exit: bool,
    pub(in crate::capture) waiters: Vec<Waiter>,
    pub(in crate::capture) hits: Vec<Hit<'a>>,
}

impl CallRecord<'_> {
    /// Builds the trampoline's code. Returns `None` if the arguments do not fit in a record.
    pub(in crate::capture) fn trampoline<'a>(
        &self,
        window: &'a Window,
        bias: u64,
        ring: &'a RingLayout,
    ) -> Option<Builder<'a>> {
        let has_stack = self.hits.iter().any(|hit| hit.has_stack);
        let frame = if has_stack { FRAME_WORDS } else { 0 };
        let lists: Vec<&[Fetch]> = self.hits.iter().map(|hit| hit.fetches).collect();
        let room = Room::of(&lists, frame + 2 + self.waiters.len() + self.hits.len())?;
        let build = || -> AsmResult<Builder<'a>> {
            let mut code = Builder::new(ring, window, bias)?;
            let mut tag = if self.is_exit { tag::EXIT } else { tag::ENTRY };
            if has_stack {
                code.send_stack(tag::STACK_LINES, MAX_RECORD as u32)?;
            }
            code.start_record(room.words)?;
            if has_stack {
                code.put_frame()?;
                tag |= tag::HAS_STACK;
            }
            self.put_body(&mut code, room.share)?;
            code.commit(tag, self.waiters.len() as u32)?;
            Ok(code)
        };
        build().ok()
    }

    fn put_body(&self, code: &mut Builder<'_>, share: usize) -> AsmResult {
        code.load_address(&abi::return_slot_place())?;
        code.put_value()?;
        code.load(&abi::return_address_place(), 8)?;
        code.put_value()?;
        for waiter in &self.waiters {
            code.put_word(waiter.word())?;
        }
        for hit in &self.hits {
            let general = if record::is_general(hit.fetches) { IS_GENERAL } else { 0 };
            let stack = if hit.has_stack { HAS_STACK } else { 0 };
            code.put_word(general | stack | u64::from(hit.kind.0))?;
            record::put_arguments(code, hit.fetches, share)?;
        }
        Ok(())
    }
}

#[inline]
pub(super) fn read_frame(words: &mut &[u64]) -> Option<Frame> {
    let (&[slot, saved], rest) = words.split_first_chunk()?;
    *words = rest;
    Some(Frame { slot, returns_to: abi::code_address(saved) })
}
