//! A shadow stack of open frames, used to detect frames that `longjmp` or a throw has skipped.
//!
//! Stacks grow down. An inlined function still calls the hooks, but it uses the stack frame and the
//! call site of the function that it was inlined into.

use core::cell::Cell;
use core::num::NonZeroUsize;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::{ADDRESS_MASK, MIN_PAGE_SIZE, SIGRETURN_CODE, USES_FRAME_RECORDS};
use crate::sys;

/// How many frames we keep, which is more than fit in an 8 MiB stack. Deeper frames overwrite the
/// outermost ones, whose exits then become `STRAY` records.
const CAPACITY: u32 = 1 << 19;
/// Memory is mapped for this many frames at a time.
const CHUNK: u32 = 1 << 10;
const WORD: usize = size_of::<usize>();
const LARGEST_FRAME: usize = 1 << 26;
/// Most return addresses lie within this many words of the stack pointer.
const NEAR_WORDS: usize = 32;

/// What a hook knows of the function that called it.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) function: usize,
    pub(crate) site: usize,
    /// The stack pointer at the call to the hook.
    pub(crate) sp: usize,
    /// The hook's return address.
    pub(crate) pc: usize,
    /// The frame pointer register. It may hold anything if the code omits frame pointers.
    pub(crate) fp: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Frame {
    pub(crate) call: Call,
    /// The stack address of this frame's return address, or of a copy of it lower in the frame.
    top: usize,
    /// The address of the caller's frame record, if this frame has a frame record.
    caller_record: Option<NonZeroUsize>,
}

impl Frame {
    const NONE: Self = Self {
        call: Call { function: 0, site: 0, sp: 0, pc: 0, fp: 0 },
        top: 0,
        caller_record: None,
    };

    /// Locates the call's frame. It is inlined to avoid a store-forwarding stall on the result.
    ///
    /// # Safety
    /// `call` must describe an entry hook that is still running.
    #[inline(always)]
    pub(crate) unsafe fn of(call: Call) -> Self {
        if USES_FRAME_RECORDS && let Some(frame) = Self::with_record(call) {
            return frame;
        }
        // SAFETY: the first page above the stack pointer is mapped, as stack or as thread data.
        let holds = |&words: &usize| unsafe { call.has_site_at(words) };
        // Code that calls the hooks by hand may pass 0 as the call site, so do not search for that.
        let near = (0..NEAR_WORDS).find(|words| call.site == 0 || holds(words));
        // SAFETY: the caller guarantees that `call` comes from a running entry hook.
        let words = near.unwrap_or_else(|| unsafe { call.find_far_site() });
        Self { call, top: call.word_address(words), caller_record: None }
    }

    /// Locates the frame through the frame pointer. Returns `None` unless that pointer leads to a
    /// frame record holding the call's return address.
    #[inline]
    fn with_record(call: Call) -> Option<Self> {
        let top = call.fp.checked_add(WORD)?;
        let distance = call.fp.checked_sub(call.sp)?;
        let is_readable = || {
            distance + 2 * WORD <= MIN_PAGE_SIZE
                || (distance < LARGEST_FRAME && sys::is_readable(call.fp) && sys::is_readable(top))
        };
        if !call.fp.is_multiple_of(WORD) || call.site == 0 || !is_readable() {
            return None;
        }
        // SAFETY: the record is within a page above the stack pointer, or was found readable.
        let [caller, saved] = unsafe { (call.fp as *const [usize; 2]).read_volatile() };
        let is_above = |record: &NonZeroUsize| record.get().wrapping_sub(top) < LARGEST_FRAME;
        let caller_record = NonZeroUsize::new(caller).filter(is_above);
        (saved & ADDRESS_MASK == call.site).then_some(Self { call, top, caller_record })
    }

    /// Whether this frame is at a lower address than the frame record of `new`'s caller.
    #[inline]
    fn is_below_caller_of(&self, new: &Self) -> bool {
        USES_FRAME_RECORDS
            && self.caller_record.is_some()
            && new.caller_record.is_some_and(|record| self.top < record.get())
    }

    #[inline]
    fn upper_bound(&self) -> usize {
        match self.caller_record {
            Some(record) if USES_FRAME_RECORDS => record.get(),
            _ => self.top,
        }
    }

    /// Whether the two frames have the same call site and share stack memory. If so, one of them is
    /// inlined in the other, or is a later call that reused the other's memory.
    #[inline]
    fn overlaps(&self, other: &Self) -> bool {
        self.call.site == other.call.site && self.top >= other.call.sp && other.top >= self.call.sp
    }
}

impl Call {
    #[inline]
    fn word_address(&self, words: usize) -> usize {
        self.sp + words * WORD
    }

    /// Whether the return address is stored `words` words above the stack pointer.
    ///
    /// # Safety
    /// That word must be readable.
    #[inline]
    unsafe fn has_site_at(&self, words: usize) -> bool {
        // SAFETY: the caller guarantees that the word is readable.
        let word = unsafe { (self.word_address(words) as *const usize).read_volatile() };
        word & ADDRESS_MASK == self.site
    }

    /// Searches a large frame for the return address. Returns its offset in words from the stack
    /// pointer, or 0 if it is not found.
    ///
    /// # Safety
    /// As for [`Frame::of`].
    #[inline(never)]
    unsafe fn find_far_site(self) -> usize {
        /// Caches the offset that was found for each `pc`, since the search is slow.
        static FOUND: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];
        let at = |words: usize| self.word_address(words);
        // SAFETY: each page after the first is checked for readability before it is read.
        let holds = |&words: &usize| unsafe { self.has_site_at(words) };
        let found = &FOUND[self.pc % FOUND.len()];
        let key = (self.pc as u64 / 1024) << 26;
        let known = (found.load(Relaxed) ^ key) as usize;
        // Trust the cache only near a function's start, before `alloca` can resize the frame.
        let is_safe = || known * WORD < MIN_PAGE_SIZE || sys::is_readable(at(known));
        if known < 1 << 26 && self.is_at_start() && is_safe() && holds(&known) {
            return known;
        }
        // Stop at the stack's end: code that calls the hook by hand may pass a bogus call site.
        let is_on_stack =
            |&words: &usize| at(words) % MIN_PAGE_SIZE != 0 || sys::is_readable(at(words));
        let words = (NEAR_WORDS..1 << 26).take_while(is_on_stack).find(holds).unwrap_or(0);
        found.store(key | (words as u64 % (1 << 26)), Relaxed);
        words
    }

    /// Whether the function returns to `rt_sigreturn`, as a signal handler does.
    fn is_handler(&self) -> bool {
        let code = |at: usize| {
            // SAFETY: both ends of the range are readable.
            unsafe { (self.site as *const u8).add(at).read_volatile() }
        };
        // Check that the site is readable: code that calls the hooks by hand may pass anything.
        sys::is_readable(self.site)
            && sys::is_readable(self.site + SIGRETURN_CODE.len() - WORD)
            && SIGRETURN_CODE.iter().enumerate().all(|(at, &byte)| code(at) == byte)
    }

    /// Whether the hook was called from near the start of the function's own code.
    #[inline]
    fn is_at_start(&self) -> bool {
        self.pc.wrapping_sub(self.function) < 1024
    }
}

#[repr(C)]
pub(crate) struct Stack {
    /// The alternate signal stack's start and end addresses, as of our last query.
    signal_stack: Cell<(usize, usize)>,
    /// The frames, in chunks. A chunk never moves, since an interrupted hook may be using it.
    chunks: [Cell<Option<&'static Chunk>>; (CAPACITY / CHUNK) as usize],
}

type Chunk = [Cell<Frame>; CHUNK as usize];

impl Stack {
    #[inline]
    fn chunk(&self, depth: u32) -> &Cell<Option<&'static Chunk>> {
        &self.chunks[(depth % CAPACITY / CHUNK) as usize]
    }

    #[inline]
    pub(crate) fn has_room(&self, depth: u32) -> bool {
        self.chunk(depth).get().is_some()
    }

    pub(crate) fn make_room(&self, depth: u32) -> Option<()> {
        if !self.has_room(depth) {
            let address = sys::map_private(size_of::<Chunk>())?;
            // SAFETY: zeroed memory is a valid `Chunk`, and this mapping is never unmapped.
            self.chunk(depth).set(Some(unsafe { &*(address as *const Chunk) }));
        }
        Some(())
    }

    /// The frame at `depth`, where 0 is the outermost.
    #[inline]
    pub(crate) fn at(&self, depth: u32) -> Frame {
        self.chunk(depth).get().map_or(Frame::NONE, |chunk| chunk[(depth % CHUNK) as usize].get())
    }

    #[inline]
    fn put(&self, depth: u32, frame: Frame) {
        if let Some(chunk) = self.chunk(depth).get() {
            chunk[(depth % CHUNK) as usize].set(frame);
        }
    }

    /// The open frames with their depths, innermost first.
    #[inline]
    fn open(&self, depth: u32) -> impl Iterator<Item = (u32, Frame)> {
        (depth.saturating_sub(CAPACITY)..depth).rev().map(|at| (at, self.at(at)))
    }

    #[inline]
    fn on_signal_stack(&self, call: &Call) -> bool {
        let (start, end) = self.signal_stack.get();
        (start..end).contains(&call.sp)
    }

    /// Pushes the frame `new` at `depth`, and returns how many of its outer frames are still live.
    #[inline(always)]
    pub(crate) fn enter(&self, depth: u32, new: Frame) -> u32 {
        self.put(depth, new);
        let inner = self.at(depth.wrapping_sub(1));
        let same_stack = || self.on_signal_stack(&inner.call) == self.on_signal_stack(&new.call);
        let is_above = inner.call.sp > new.top && !inner.is_below_caller_of(&new);
        if depth == 0 || (is_above && same_stack()) {
            return depth;
        }
        self.search(depth)
    }

    #[inline(never)]
    fn search(&self, depth: u32) -> u32 {
        // Reload the frame. Passing it as an argument would force a spill on `enter`'s fast path.
        let new = self.at(depth);
        if self.survivors(depth, &new, false) == depth {
            return depth;
        }
        // Some frames look unwound. But this may be a signal handler on a `sigaltstack` at a higher
        // address, so check again with the signal stack's current range.
        let range = sys::signal_stack();
        self.signal_stack.set((range.start, range.end));
        self.survivors(depth, &new, new.call.is_handler())
    }

    #[inline]
    fn survivors(&self, depth: u32, new: &Frame, is_handler: bool) -> u32 {
        let on_signal_stack = self.on_signal_stack(&new.call);
        let is_gone = |frame: &Frame| match self.on_signal_stack(&frame.call) {
            is_on if is_on != on_signal_stack => is_on,
            // A signal can arrive after a function has popped its frame to tail-call the exit hook.
            // So in a handler, a frame is gone only if it lies wholly below the handler's frame.
            _ if is_handler => frame.upper_bound() <= new.top,
            _ => {
                (frame.call.sp <= new.top || frame.is_below_caller_of(new)) && !frame.overlaps(new)
            }
        };
        let mut alive = depth - self.open(depth).take_while(|(_, f)| is_gone(f)).count() as u32;
        // If an open frame overlaps the new one, either the new function is inlined in that frame,
        // or the frame is a dead one from an earlier call at the same site.
        let mut outermost = None;
        for (at, frame) in self.open(alive).take_while(|(_, frame)| frame.overlaps(new)) {
            if frame.call.pc == new.call.pc {
                alive = at;
            }
            outermost = Some((at, frame.call.pc));
        }
        match outermost {
            // The old frame's entry hook was not called from the start of the new function. So the
            // new function is not inlined into that frame, and the frame is dead.
            Some((at, pc))
                if new.call.is_at_start() && !(new.call.function..new.call.pc).contains(&pc) =>
            {
                at
            }
            _ => alive,
        }
    }

    /// The depth of the open frame that is returning through the exit hook `call`, if any.
    #[inline(always)]
    pub(crate) fn leaving(&self, depth: u32, call: &Call) -> Option<u32> {
        let fits =
            |frame: &Frame| frame.call.function == call.function && frame.call.site == call.site;
        let found = if call.pc == call.site {
            // The hook was tail-called, so the function's frame and all below it are gone.
            let gone = self.open(depth).take_while(|(_, frame)| {
                frame.call.sp < call.sp
                    || (self.on_signal_stack(&frame.call) && !self.on_signal_stack(call))
            });
            gone.filter(|(_, frame)| fits(frame)).last()
        } else {
            self.open(depth).find(|(_, frame)| fits(frame) && frame.top >= call.sp)
        };
        // Fall back to the innermost frame if it has the same function. A compiler may split a
        // function in two, so that its entry and exit hooks run in different frames.
        let inner = || self.open(depth).next().filter(|(_, f)| f.call.function == call.function);
        found.or_else(inner).map(|(at, _)| at)
    }

    /// Counts the dead frames from depth `alive` that were inlined into the innermost live frame.
    pub(crate) fn inlined(&self, alive: u32, depth: u32) -> u32 {
        let Some((_, host)) = self.open(alive).next() else { return 0 };
        (alive..depth).take_while(|&at| self.at(at).overlaps(&host)).count() as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The frame of function number `function`, whose return address lies at `top`.
    fn frame(function: usize, top: usize) -> Frame {
        let function = function << 16;
        Frame {
            call: Call { function, site: top, sp: top - 64, pc: function + 8, fp: 0 },
            top,
            caller_record: None,
        }
    }

    fn stack(frames: &[Frame]) -> Box<Stack> {
        // SAFETY: all zeroes is a valid `Stack`.
        let stack: Box<Stack> = unsafe { Box::new_zeroed().assume_init() };
        stack.make_room(0).unwrap();
        for (depth, &frame) in (0..).zip(frames) {
            stack.put(depth, frame);
        }
        stack
    }

    #[test]
    fn an_entry_higher_on_the_stack_ends_the_frames_that_longjmp_left() {
        let stack = stack(&[frame(1, 900), frame(2, 800), frame(3, 700)]);
        assert_eq!(stack.enter(3, frame(4, 600)), 3);
        assert_eq!(stack.enter(3, frame(4, 808)), 1);
    }

    #[test]
    fn an_exit_finds_its_own_frame_or_none() {
        let stack = stack(&[frame(1, 900), frame(2, 800), frame(3, 700)]);
        assert_eq!(stack.leaving(3, &frame(3, 700).call), Some(2));
        assert_eq!(stack.leaving(3, &frame(1, 900).call), Some(0));
        assert_eq!(stack.leaving(3, &frame(4, 600).call), None);
    }

    #[test]
    fn the_search_for_a_return_address_stops_at_the_end_of_the_stack() {
        const PAGE: usize = align_of::<crate::layout::PageAligned>();
        let start = sys::map_private(3 * PAGE).unwrap();
        let call = Call { function: 0x1000, site: 0x1234, sp: start, pc: 0x1008, fp: 0 };
        // SAFETY: the memory is this test's own.
        unsafe {
            sys::unmap(start + 2 * PAGE, PAGE);
            assert_eq!(Frame::of(call).top, start);
            *((start + PAGE + 8) as *mut usize) = call.site;
            assert_eq!(Frame::of(call).top, start + PAGE + 8);
        }
    }
}
