//! The debug log that `SDT_LOG` turns on.
//!
//! Helper processes are forks, which may inherit a held lock. So this logger takes no lock. It
//! writes each line with one `write`, to one of the few descriptors that helpers keep open.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::OnceLock;
use std::{env, io, process};

use log::{LevelFilter, Log, Metadata, Record};

use crate::error::{Error, Result};
use crate::text;
use crate::units::Nanos;

/// The environment variable that turns the debug log on.
pub const LOG_VARIABLE: &str = "SDT_LOG";

/// The descriptor to log to. `None` means standard error.
struct Logger(Option<OwnedFd>);

static LOGGER: OnceLock<Logger> = OnceLock::new();

/// Starts the log if `SDT_LOG` asks for it. It goes to `output`, or else to standard error.
pub fn start_log(output: Option<OwnedFd>) -> Result<()> {
    let Some(value) = env::var_os(LOG_VARIABLE).filter(|it| !it.is_empty()) else { return Ok(()) };
    let level: LevelFilter = value.to_string_lossy().parse().map_err(|_| {
        Error::new(format!("{LOG_VARIABLE}={} is not a log level", value.display()))
            .with_remedy("use `debug`, or `off`")
    })?;
    if log::set_logger(LOGGER.get_or_init(|| Logger(output))).is_ok() {
        log::set_max_level(level);
    }
    Ok(())
}

/// Returns the log's descriptor, which a new helper process must keep open. If our logger is not
/// installed, turns logging off. That is because the helper closes any other logger's descriptor,
/// and may reuse its number for a tracee's memory, which a log line would then corrupt.
pub(super) fn keep_in_helper() -> Option<RawFd> {
    if LOGGER.get().is_none() {
        log::set_max_level(LevelFilter::Off);
    }
    LOGGER.get()?.0.as_ref().map(AsRawFd::as_raw_fd)
}

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let message = record.args().to_string();
        let micros = Nanos::now().0 / 1000;
        let time = format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000);
        let line = format!("[{time} sdt {}] {}\n", process::id(), text::safe(&message));
        let stderr = io::stderr();
        let output = self.0.as_ref().map_or(stderr.as_fd(), AsFd::as_fd);
        // Ignore write errors: logging must never stop the agent.
        let _ = nix::unistd::write(output, line.as_bytes());
        #[cfg(debug_assertions)]
        panic_if_asked(&message);
    }

    fn flush(&self) {}
}

/// For tests: `SDT_PANIC_AT='a|b'` waits for a log line that contains `a`, and then panics once, at
/// the next line that contains `b`.
#[cfg(debug_assertions)]
fn panic_if_asked(message: &str) {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    static SEEN: AtomicUsize = AtomicUsize::new(0);
    let Ok(texts) = env::var("SDT_PANIC_AT") else { return };
    if texts.split('|').nth(SEEN.load(Relaxed)).is_some_and(|text| message.contains(text)) {
        let seen = SEEN.fetch_add(1, Relaxed) + 1;
        assert!(seen < texts.split('|').count(), "SDT_PANIC_AT asked for this panic");
    }
}
