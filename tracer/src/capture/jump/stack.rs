//! The tracer's copy of a thread's stack.
//!
//! Most of a stack is the same from one hit to the next, so each ring keeps a snapshot of the stack
//! that its thread last sent. At a hit, the trampoline compares the stack with the snapshot in
//! blocks of `STACK_LINE` bytes, called lines, and sends only the lines that differ. The tracer
//! applies them to its copy, and unwinds the copy.

use crate::arch::{SENT_BELOW_STACK_POINTER, STACK_LINE};
use crate::unwind::StackMemory;

/// The size of a stack snapshot. If more stack than this is in use, the hit stops its thread.
pub(in crate::capture) const SNAPSHOT_BYTES: usize = 256 << 10;

const LINE_WORDS: usize = STACK_LINE / 8;

#[derive(Default)]
pub(super) struct StackCopy {
    top: u64,
    /// The stack's contents in 64-byte lines, from `top` downward.
    lines: Vec<[u64; LINE_WORDS]>,
}

impl StackCopy {
    pub(super) fn new(top: u64) -> Self {
        Self { top, lines: Vec::new() }
    }

    /// Clears the stack copy. Call it if records were skipped, as stale data gives wrong frames.
    pub(super) fn forget(&mut self) {
        self.lines.clear();
    }

    #[inline]
    fn line_of(&self, address: u64) -> usize {
        self.top.wrapping_sub(address).wrapping_sub(1) as usize / STACK_LINE
    }

    /// Applies a `STACK_LINES` record's `words`. Returns `None` if the record is damaged.
    #[inline]
    pub(super) fn update(&mut self, words: &[u64]) -> Option<()> {
        let (entries, []) = words.as_chunks::<{ 1 + LINE_WORDS }>() else { return None };
        for &[address, ref line @ ..] in entries {
            let index = self.line_of(address);
            if index >= self.lines.len() {
                if index >= SNAPSHOT_BYTES / STACK_LINE {
                    return None;
                }
                self.lines.resize(index + 1, [0; LINE_WORDS]);
            }
            self.lines[index] = *line;
        }
        Some(())
    }

    /// Returns the part of the copy that is valid at this stack pointer. The rest is stale.
    pub(super) fn live(&self, stack_pointer: u64) -> LiveStack<'_> {
        LiveStack { copy: self, low: stack_pointer.saturating_sub(SENT_BELOW_STACK_POINTER) }
    }
}

pub(super) struct LiveStack<'a> {
    copy: &'a StackCopy,
    low: u64,
}

impl StackMemory for LiveStack<'_> {
    #[inline]
    fn word(&mut self, address: u64) -> Option<u64> {
        if address < self.low {
            return None;
        }
        let containing = |address: u64| {
            let line = self.copy.lines.get(self.copy.line_of(address))?;
            Some(line[address as usize % STACK_LINE / 8])
        };
        let first = containing(address)?;
        match address % 8 * 8 {
            0 => Some(first),
            bits => Some(first >> bits | containing(address.checked_add(8)?)? << (64 - bits)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_between_the_stack_pointer_and_the_top_can_be_read() {
        let mut copy = StackCopy::new(0x1000);
        copy.update(&[0xc00, 1, 1, 1, 1, 1, 1, 1, 1, 0xfc0, 1, 2, 3, 4, 5, 6, 7, 8]).unwrap();
        let mut live = copy.live(0xfc0);
        let words = [0xc00, 0xfc0, 0xfc4, 0xff8, 0xffc, 0x1000].map(|at| live.word(at));
        assert_eq!(words, [None, Some(1), Some(2 << 32), Some(8), None, None]);
    }

    #[test]
    fn a_damaged_record_is_refused() {
        let mut copy = StackCopy::new(1 << 40);
        for address in [0, 1 << 40, u64::MAX] {
            assert_eq!(copy.update(&[address; 9]), None);
        }
        assert_eq!(copy.update(&[(1 << 40) - 64; 8]), None);
    }
}
