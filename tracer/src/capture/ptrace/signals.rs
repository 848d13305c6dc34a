//! Reports the signals that a tracee gets, and its death by one.

use std::ffi::c_int;

use super::engine::Engine;
use crate::event::What;
use crate::sys::ptrace::{Stop, Tracee};

impl Engine<'_> {
    /// `number` is the signal that the thread is about to get, or 0.
    pub(super) fn report_signal(&mut self, tracee: Tracee, number: c_int) {
        if self.plan.extras.signals
            && number != 0
            && let Some(code) = tracee.signal_code()
        {
            self.out.emit(What::Signal { number, code });
        }
    }

    pub(super) fn report_death(&mut self, tracee: Tracee, stop: Stop) {
        if self.plan.extras.signals
            && stop == Stop::Exiting
            && let Some(status) = tracee.exit_status().filter(|&status| libc::WIFSIGNALED(status))
        {
            self.out.emit(What::Killed(Some(libc::WTERMSIG(status))));
        }
    }
}
