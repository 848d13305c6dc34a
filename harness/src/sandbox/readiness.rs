//! Tells when a server is ready. It never connects, since that would fire the server's markers.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use regex_lite::Regex;
use sdt_tracer::{Error, Result};

use super::job::{ReadySign, file};

/// How much of a server's output is searched at once.
const MAX_TEXT: usize = 1 << 20;

pub(super) enum Readiness {
    Path(PathBuf),
    Port(u16),
    Output {
        log: File,
        pattern: Regex,
        text: Vec<u8>,
        is_found: bool,
    },
    /// The file that the tracer makes at the hit.
    Marker(PathBuf),
}

impl Readiness {
    pub(super) fn new(sign: &ReadySign, root: &Path) -> Result<Self> {
        let output = |name: &str, pattern: &str| {
            let log = File::open(root.join(name))?;
            let pattern = Regex::new(pattern).map_err(Error::new)?;
            Ok(Self::Output { log, pattern, text: Vec::new(), is_found: false })
        };
        match sign {
            ReadySign::Path(path) => Ok(Self::Path(path.into())),
            ReadySign::Port(port) => Ok(Self::Port(*port)),
            ReadySign::Stdout(pattern) => output(file::SERVER_STDOUT, pattern),
            ReadySign::Stderr(pattern) => output(file::SERVER_STDERR, pattern),
            ReadySign::Marker(_) => Ok(Self::Marker(root.join(file::READY))),
        }
    }

    /// How late the sign may reach us.
    pub(super) fn delay(&self) -> Duration {
        if matches!(self, Self::Marker(_)) { Duration::from_secs(1) } else { Duration::ZERO }
    }

    pub(super) fn is_ready(&mut self) -> bool {
        match self {
            Self::Marker(path) => path.exists(),
            Self::Path(path) => fs::metadata(&path)
                .is_ok_and(|metadata| !(metadata.file_type().is_socket() && is_only_bound(path))),
            Self::Port(port) => is_listening(*port),
            Self::Output { log, pattern, text, is_found } => {
                // Half stays, for a line that lies across two reads.
                text.drain(..text.len().saturating_sub(MAX_TEXT / 2));
                let is_new = log.take(MAX_TEXT as u64 / 2).read_to_end(text).is_ok_and(|it| it > 0);
                *is_found |= is_new && pattern.is_match(&String::from_utf8_lossy(text));
                *is_found
            }
        }
    }
}

fn any_socket(table: &str, is_wanted: impl Fn(&[&str]) -> bool) -> bool {
    let text = fs::read(Path::new("/proc/net").join(table)).unwrap_or_default();
    String::from_utf8_lossy(&text)
        .lines()
        .any(|line| is_wanted(&Vec::from_iter(line.split_whitespace())))
}

fn is_listening(port: u16) -> bool {
    const TCP_LISTEN: &str = "0A";
    let suffix = format!(":{port:04X}");
    let is_ours =
        |row: &[&str]| matches!(row, [_, local, _, TCP_LISTEN, ..] if local.ends_with(&suffix));
    ["tcp", "tcp6"].iter().any(|table| any_socket(table, is_ours))
}

/// Whether a Unix socket of this name is between `bind` and `listen`, when `connect` would fail.
fn is_only_bound(path: &Path) -> bool {
    const NO_FLAGS: &str = "00000000";
    const SOCK_STREAM: &str = "0001";
    const SOCK_SEQPACKET: &str = "0005";
    const SS_UNCONNECTED: &str = "01";
    any_socket("unix", |row| {
        matches!(row, [_, _, _, NO_FLAGS, SOCK_STREAM | SOCK_SEQPACKET, SS_UNCONNECTED, _, .., name]
            if Path::new(name).file_name() == path.file_name())
    })
}
