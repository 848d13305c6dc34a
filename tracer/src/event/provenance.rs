//! Which command a run traced, on which host, and when.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The last second of the year 9999. RFC 3339 cannot represent a later date.
const LAST_SECOND: u64 = 253_402_300_799;

#[derive(Clone, Debug)]
pub(crate) struct Provenance {
    /// The command line, or the process that was attached to.
    pub(crate) command: String,
    pub(crate) host: String,
    /// When the run started, in seconds since 1970.
    pub(crate) started: u64,
}

impl Provenance {
    pub(crate) fn here_and_now(command: String) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        Self { command, host, started }
    }

    /// Formats the host and start time, like `on db1 at 2025-03-01T09:30:00Z`.
    pub(crate) fn host_and_date(&self) -> String {
        let date = UNIX_EPOCH + Duration::from_secs(self.started.min(LAST_SECOND));
        format!("on {} at {}", self.host, humantime::format_rfc3339_seconds(date))
    }
}
