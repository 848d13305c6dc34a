//! The progress bar. It is drawn only if standard error is a terminal.

use std::sync::LazyLock;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::cli::exit;
use crate::text::safe;

/// The bar is a static because `Capture::on_warning` takes a function pointer. It has no ticker
/// thread, which would compete with the runs for the CPU.
static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

/// The progress bar is shown until this value is dropped.
pub(super) struct Progress;

impl Progress {
    pub(super) fn new(is_shown: bool) -> Self {
        if let Ok(style) = ProgressStyle::with_template("{msg} {pos}/{len} {wide_bar} {eta}") {
            BAR.set_style(style);
        }
        if is_shown {
            BAR.set_draw_target(ProgressDrawTarget::stderr());
        }
        Self
    }

    pub(super) fn show(&self, what: &'static str, done: usize, goal: usize) {
        BAR.update(|state| {
            state.set_len(goal as u64);
            state.set_pos(done as u64);
        });
        BAR.set_message(what);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        BAR.finish_and_clear();
    }
}

pub(super) fn say(line: &str) {
    BAR.suspend(|| exit::warn(line));
}

pub(super) fn warn(warning: &str) {
    say(&format!("sdt-trace: warning: {}", safe(warning)));
}
