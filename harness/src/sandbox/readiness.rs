//! Detects when a server is ready. We never connect to it, since that would fire its markers.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use regex_lite::Regex;
use sdt_tracer::{Error, Result};

use super::job::{ReadySign, file};
use super::scratch;

const MAX_TEXT: usize = 1 << 20;
/// If a socket file exists but is not in `/proc/net/unix`, it counts as ready after this long. A
/// socket is unlisted for a moment during `bind`, and forever if it was renamed or linked.
const UNLISTED_SOCKET_DELAY: Duration = Duration::from_millis(500);

pub(super) enum Readiness {
    Path {
        path: PathBuf,
        socket_since: Option<Instant>,
    },
    Port(u16),
    Output {
        log: File,
        pattern: Regex,
        text: Vec<u8>,
        is_found: bool,
    },
    /// The file that the tracer creates at the first hit of the `ready` marker.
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
            ReadySign::Path(path) => {
                Ok(Self::Path { path: scratch::work(root).join(path), socket_since: None })
            }
            ReadySign::Port(port) => Ok(Self::Port(*port)),
            ReadySign::Stdout(pattern) => output(file::SERVER_STDOUT, pattern),
            ReadySign::Stderr(pattern) => output(file::SERVER_STDERR, pattern),
            ReadySign::Marker(_) => Ok(Self::Marker(root.join(file::READY))),
        }
    }

    /// The longest delay between the server becoming ready and our noticing it.
    pub(super) fn delay(&self) -> Duration {
        if matches!(self, Self::Marker(_)) { Duration::from_secs(1) } else { Duration::ZERO }
    }

    pub(super) fn is_ready(&mut self) -> bool {
        match self {
            Self::Marker(path) => path.exists(),
            Self::Path { path, socket_since } => match fs::metadata(&path) {
                Ok(metadata) if metadata.file_type().is_socket() => {
                    let waited = socket_since.get_or_insert_with(Instant::now).elapsed();
                    takes_clients(path).unwrap_or(waited >= UNLISTED_SOCKET_DELAY)
                }
                other => other.is_ok(),
            },
            Self::Port(port) => is_listening(*port),
            Self::Output { log, pattern, text, is_found } => {
                // Keep the end of the earlier text, so that a match can span two reads.
                text.drain(..text.len().saturating_sub(MAX_TEXT / 2));
                let is_new = log.take(MAX_TEXT as u64 / 2).read_to_end(text).is_ok_and(|it| it > 0);
                *is_found |= is_new && pattern.is_match(&String::from_utf8_lossy(text));
                *is_found
            }
        }
    }
}

fn sockets(table: &str) -> Vec<Vec<String>> {
    let text = fs::read(Path::new("/proc/net").join(table)).unwrap_or_default();
    let columns = |line: &str| line.split_whitespace().map(str::to_owned).collect();
    String::from_utf8_lossy(&text).lines().map(columns).collect()
}

fn is_listening(port: u16) -> bool {
    const TCP_LISTEN: &str = "0A";
    let suffix = format!(":{port:04X}");
    let is_ours = |row: Vec<String>| matches!(&row[..], [_, local, _, state, ..] if state == TCP_LISTEN && local.ends_with(&suffix));
    ["tcp", "tcp6"].into_iter().flat_map(sockets).any(is_ours)
}

/// Whether the Unix socket at `path` accepts clients. The file exists after `bind`, but clients are
/// refused until `listen`. Returns `None` if `/proc/net/unix` lists no socket with that file name.
fn takes_clients(path: &Path) -> Option<bool> {
    const NO_FLAGS: &str = "00000000";
    const SOCK_STREAM: &str = "0001";
    const SOCK_SEQPACKET: &str = "0005";
    const SS_UNCONNECTED: &str = "01";
    let mut is_listed = false;
    for row in sockets("unix") {
        let [_, _, _, flags, kind, state, _, .., name] = &row[..] else { continue };
        if Path::new(name).file_name() != path.file_name() {
            continue;
        }
        let has_connections = [SOCK_STREAM, SOCK_SEQPACKET].contains(&kind.as_str());
        if has_connections && flags == NO_FLAGS && state == SS_UNCONNECTED {
            return Some(false);
        }
        is_listed = true;
    }
    is_listed.then_some(true)
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_socket_that_the_kernel_does_not_list_is_not_ready_at_first_sight() {
        let directory = tempfile::tempdir().unwrap();
        let [bound, renamed] = ["sdt-bound", "sdt-renamed"].map(|name| directory.path().join(name));
        let watch = |path: &Path| Readiness::Path { path: path.into(), socket_since: None };
        let _listener = UnixListener::bind(&bound).unwrap();
        assert!(watch(&bound).is_ready());

        fs::rename(&bound, &renamed).unwrap();
        let mut readiness = watch(&renamed);
        assert!(!readiness.is_ready());
        std::thread::sleep(UNLISTED_SOCKET_DELAY);
        assert!(readiness.is_ready());
    }
}
