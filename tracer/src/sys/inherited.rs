//! The signal state and closed streams that this process started with.
//!
//! Before `main`, Rust's runtime ignores SIGPIPE and opens /dev/null on closed standard streams. So
//! a constructor saves the state first, and `sdt-trace` passes it on to the traced command.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::{hint, mem, ptr};

use nix::sys::signal::SigSet;

/// What a command inherits. By default no signal is ignored or blocked, and no stream is closed.
#[derive(Clone, Debug)]
pub(crate) struct Inherited {
    pub(crate) ignored: Vec<c_int>,
    pub(super) blocked: SigSet,
    /// Whether each of standard input, output and error is closed.
    pub(super) is_closed: [bool; 3],
}

impl Default for Inherited {
    fn default() -> Self {
        Self { ignored: Vec::new(), blocked: SigSet::empty(), is_closed: [false; 3] }
    }
}

static AT_START: OnceLock<Inherited> = OnceLock::new();

#[cfg(feature = "cli")]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = save;

extern "C" fn save() {
    AT_START.get_or_init(|| Inherited {
        ignored: (1..=libc::SIGRTMAX()).filter(|&signal| is_ignored(signal)).collect(),
        blocked: SigSet::thread_get_mask().unwrap_or(SigSet::empty()),
        // SAFETY: F_GETFD touches no memory, and fails only for a descriptor that is not open.
        is_closed: [0, 1, 2].map(|fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0),
    });
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and the call writes only that struct.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// The state that our parent gave us.
#[cfg(feature = "cli")]
pub(crate) fn at_start() -> Inherited {
    // Refer to the constructor here, so that the linker does not discard it as unused.
    hint::black_box(&CONSTRUCTOR);
    AT_START.get().cloned().unwrap_or_default()
}

/// Gives SIGCHLD its default action. While it is ignored, we cannot get a child's exit status.
pub(crate) fn reset_sigchld() {
    // SAFETY: the call installs no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}
