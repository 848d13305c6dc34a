//! Recognizes the system calls that wait on a futex.

use syscalls::Errno;
use syscalls::x86_64::Sysno;

use super::{Call, End};
use crate::units::Address;

// The futex operations that can block.
const WAIT: u32 = 0;
const LOCK_PI: u32 = 6;
const WAIT_BITSET: u32 = 9;
const WAIT_REQUEUE_PI: u32 = 11;
const LOCK_PI2: u32 = 13;
const PRIVATE: u32 = 0x80;
const CLOCK_REALTIME: u32 = 0x100;

/// A system call that waits on a futex, or might.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Futex {
    Wait {
        address: Address,
        /// The value that the wait expects the futex word to hold. It is set only for a
        /// process-shared FUTEX_WAIT or FUTEX_WAIT_BITSET.
        shared_value: Option<u32>,
    },
    /// `restart_syscall`, which resumes an interrupted call that may have been a futex wait.
    Restart,
    /// A call whose arguments were not seen, or `futex_waitv`, which waits on several futexes.
    Unknown,
}

impl Futex {
    /// The system call numbers that can wait on a futex: the native `futex` and `futex_wait`, then
    /// the 32-bit `futex` and `futex_time64`, whose numbers are the same on i386 and arm.
    pub(crate) const NUMBERS: [i64; 4] = [syscalls::Sysno::futex as i64, 455, 240, 422];

    #[inline]
    pub(crate) fn of(call: &Call) -> Option<Self> {
        let word = |at: usize| call.args[at].map(|bits| bits as u32);
        let (op, value) = match call.number.as_native()? {
            Sysno::futex => (word(1), word(2)),
            Sysno::futex_wait => (Some(WAIT | PRIVATE), None),
            Sysno::futex_waitv => (None, None),
            Sysno::restart_syscall => return Some(Self::Restart),
            _ => return None,
        };
        let Some((address, op)) = call.args[0].map(Address).zip(op) else {
            return Some(Self::Unknown);
        };
        let shared_value = match op & !(PRIVATE | CLOCK_REALTIME) {
            WAIT | WAIT_BITSET if op & PRIVATE == 0 => value,
            WAIT | WAIT_BITSET | LOCK_PI | LOCK_PI2 | WAIT_REQUEUE_PI => None,
            _ => return None,
        };
        Some(Self::Wait { address, shared_value })
    }

    /// Whether the kernel rejected the call as invalid, in which case the thread never waited.
    pub(crate) fn was_refused(end: End) -> bool {
        matches!(end.error().map(Errno::new), Some(Errno::EFAULT | Errno::EINVAL | Errno::ENOSYS))
    }

    /// Whether the wait was interrupted, and may resume through `restart_syscall`.
    pub(crate) fn will_restart(end: End) -> bool {
        end.error().map(Errno::new) == Some(Errno::ERESTART_RESTARTBLOCK)
    }
}
