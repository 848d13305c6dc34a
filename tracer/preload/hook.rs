//! The hot path, which writes a hook's record with no system call, lock or allocation.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::compiler_fence;

use crate::layout::tag;
use crate::mode::VERBOSE;
use crate::process::{DETACHED, PROCESS};
use crate::ring::{self, Guard, Head, MAX_HOOK_WORDS};
use crate::stack::{Call, Frame};
use crate::thread::{self, Thread};
use crate::{clone, sys};

enum Attempt {
    Done,
    Again,
    Unprepared,
}

/// Records a function entry or exit.
///
/// # Safety
/// The arguments must describe the running hook, as the fields of [`Call`] do.
pub(crate) unsafe extern "C" fn run<const ENTRY: bool>(
    function: usize,
    site: usize,
    sp: usize,
    pc: usize,
    fp: usize,
) {
    // SAFETY: the caller guarantees that the arguments describe the running hook.
    unsafe {
        if !matches!(attempt::<ENTRY>(Call { function, site, sp, pc, fp }, false), Attempt::Done) {
            slow_path::<ENTRY>(function, site, sp, pc, fp);
        }
    }
}

/// # Safety
/// As for [`run`].
#[cold]
#[inline(never)]
unsafe fn slow_path<const ENTRY: bool>(
    function: usize,
    site: usize,
    sp: usize,
    pc: usize,
    fp: usize,
) {
    let thread = Thread::current();
    if clone::is_child(thread) {
        return;
    }
    let call = Call { function, site, sp, pc, fp };
    let is_off = || thread.disabled.get() || DETACHED.load(Relaxed);
    loop {
        if is_off() {
            return thread.prepared.set(0);
        }
        // SAFETY: the caller guarantees that `call` describes the running hook.
        match unsafe { attempt::<ENTRY>(call, false) } {
            Attempt::Done => return,
            Attempt::Again => {}
            Attempt::Unprepared => break,
        }
    }
    sys::without_signals(|| {
        thread.prepared.set(0);
        thread.disabled.set(true);
        // SAFETY: signals are blocked, and `attempt` is called only after `prepare` has succeeded.
        unsafe {
            while let Some(prepared) = thread.prepare(function)
                && !DETACHED.load(Relaxed)
            {
                if let Attempt::Done = attempt::<ENTRY>(call, true) {
                    thread.prepared.set(prepared);
                    return thread.disabled.set(false);
                }
            }
        }
    });
}

/// Tries to write the call's record. If some frames ended without an exit hook, it writes an
/// `UNWIND` record for them instead, and returns `Again`.
///
/// A signal handler may run hooks at any point in this function. The commit then fails, because the
/// state that we read is out of date.
///
/// # Safety
/// As for [`run`]. If `just_prepared` is true, `Thread::prepare` must have succeeded, and signals
/// must have stayed blocked since then.
#[inline(always)]
unsafe fn attempt<const ENTRY: bool>(call: Call, just_prepared: bool) -> Attempt {
    let thread = Thread::current();
    let turn = thread.turns.load(Relaxed) + 1;
    thread.turns.store(turn, Relaxed);
    compiler_fence(SeqCst);
    let stamp = PROCESS.stamp.load(Relaxed);
    if !just_prepared && thread.prepared.get() != stamp + 1 {
        return Attempt::Unprepared;
    }
    // SAFETY: `Thread::prepare` has succeeded, or the check above would have returned.
    let (ring, memory) = unsafe { thread.parts() };
    let head = ring.head();
    let stack = &memory.stack;
    if ENTRY && !stack.has_room(head.depth) {
        return Attempt::Unprepared;
    }
    let mut dropping = VERBOSE && thread.dropping.get();
    if dropping {
        if !just_prepared && thread::can_resume(&ring) {
            return Attempt::Unprepared;
        }
    } else if ring.room(head) < MAX_HOOK_WORDS {
        // If a signal handler wrote records meanwhile, `head` is stale and the ring may only look
        // full. Retry in that case.
        compiler_fence(SeqCst);
        if thread.turns.load(Relaxed) != turn {
            return Attempt::Again;
        }
        if ring.may_grow {
            return Attempt::Unprepared;
        }
        if !VERBOSE {
            ring::wait(ring.arena);
            return Attempt::Again;
        }
        dropping = true;
        thread.dropping.set(true);
    } else if ENTRY && !memory.maps.knows(call.function) {
        return Attempt::Unprepared;
    }

    let (alive, mut tag, mut depth) = if ENTRY {
        // SAFETY: `ENTRY` is true, so `call` comes from a running entry hook.
        let frame = unsafe { Frame::of(call) };
        (stack.enter(head.depth, frame), tag::ENTRY, head.depth + 1)
    } else {
        match stack.leaving(head.depth, &call) {
            Some(depth) => (depth + 1, tag::EXIT, depth),
            None => (head.depth, tag::STRAY, head.depth),
        }
    };
    let mut payload = [call.function as u64, call.site as u64];
    let mut length = if VERBOSE { 2 } else { usize::from(ENTRY) };
    let unwinds = alive != head.depth;
    if unwinds {
        payload = [(head.depth - alive).into(), stack.inlined(alive, head.depth).into()];
        tag = tag::UNWIND;
        length = 2;
        depth = alive;
    }

    let (place, header, words) = if dropping {
        (thread.discard.get().cast(), 0, 0)
    } else {
        (ring.place(head), ring.header(tag, length), length as u32 + 1)
    };
    let guard = Guard { rseq: thread.rseq.get(), turns: &thread.turns, turn, stamp };
    let head = Head { position: head.position.wrapping_add(words), depth };
    // SAFETY: `place` is in the ring, which had room, or in `discard`, which fits any record.
    if !unsafe { ring.commit(guard, place, [header, payload[0], payload[1]], head) } {
        return Attempt::Again;
    }
    thread.depth.set(depth);
    if unwinds {
        return Attempt::Again;
    }
    if dropping {
        ring.slot.dropped.fetch_add(1, Relaxed);
    }
    Attempt::Done
}
