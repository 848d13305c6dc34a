//! The requests and replies of `sdt-trace control`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use serde::Deserialize;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value as Json, json};

use crate::error::{Error, ErrorKind, Result};
use crate::event::Status;
use crate::live::LiveHit;

/// The longest request, in bytes, including its newline.
pub(super) const MAX_REQUEST: usize = 1 << 20;

#[derive(Debug, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Request {
    Start(Box<Start>),
    Drain {},
    WaitFor { event: String, timeout: Option<f64> },
    PauseAt { events: Vec<String> },
    Resume { hit: u64 },
    Signal { signal: i32 },
    Wait { timeout: Option<f64> },
    Close {},
}

impl Request {
    /// Whether the request can block on the target. If so, it must not hold up later requests.
    pub(super) fn may_wait(&self) -> bool {
        matches!(self, Self::WaitFor { .. } | Self::Wait { .. })
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Start {
    pub(super) argv: Vec<Word>,
    pub(super) cwd: Option<Word>,
    /// The command's whole environment, as `NAME=VALUE` entries. With `None`, it inherits ours.
    pub(super) env: Option<Vec<Word>>,
    pub(super) pid: Option<u32>,
    pub(super) events: Vec<String>,
    pub(super) contract: Option<Word>,
    pub(super) pause_at: Vec<String>,
    pub(super) backend: Option<String>,
    pub(super) files: Vec<Word>,
    pub(super) max_hits: Option<usize>,
    pub(super) max_pause: Option<f64>,
}

/// A path or an argument, which need not be UTF-8.
#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected a string, or an array of bytes")]
pub(super) enum Word {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<Word> for OsString {
    fn from(word: Word) -> Self {
        match word {
            Word::Text(text) => text.into(),
            Word::Bytes(bytes) => Self::from_vec(bytes),
        }
    }
}

/// Parses a line into its `id` and its request. The `id` is null if it is missing or unreadable.
pub(super) fn parse(line: &[u8]) -> (Json, Result<Request>) {
    if line.len() > MAX_REQUEST {
        let cause = format!("the request is longer than the limit of {MAX_REQUEST} bytes");
        return (Json::Null, Err(Error::new(cause)));
    }
    let malformed = |error| Error::new(format!("cannot read the request: {error}"));
    match serde_json::from_slice::<serde_json::Map<String, Json>>(line) {
        Ok(mut fields) => {
            let id = fields.remove("id").unwrap_or_default();
            (id, serde_json::from_value(fields.into()).map_err(malformed))
        }
        Err(error) => (Json::Null, Err(malformed(error))),
    }
}

pub(super) fn seconds(given: Option<f64>, default: Duration) -> Result<Duration> {
    let Some(seconds) = given else { return Ok(default) };
    if seconds < 0.0 {
        return Err(Error::new(format!("a time cannot be {seconds} seconds")));
    }
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

pub(super) enum Reply {
    Done,
    Pid(u32),
    Hit(LiveHit),
    Hits(Vec<LiveHit>),
    Status(Option<Status>),
}

pub(super) struct Envelope<'a> {
    pub(super) id: &'a Json,
    pub(super) answer: Result<Reply>,
}

impl Serialize for Envelope<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(None)?;
        map.serialize_entry("id", self.id)?;
        match &self.answer {
            Ok(Reply::Done) => {}
            Ok(Reply::Pid(pid)) => map.serialize_entry("pid", pid)?,
            Ok(Reply::Hit(hit)) => map.serialize_entry("hit", &HitJson(hit))?,
            Ok(Reply::Hits(hits)) => {
                map.serialize_entry("hits", &Vec::from_iter(hits.iter().map(HitJson)))?;
            }
            Ok(Reply::Status(status)) => {
                let number = status.map(|status| match status {
                    Status::Exited(code) => code,
                    Status::Killed(signal) => -signal,
                });
                map.serialize_entry("status", &number)?;
            }
            Err(error) => {
                let kind = match error.kind() {
                    ErrorKind::Incomplete => "incomplete",
                    ErrorKind::TimedOut => "timeout",
                    ErrorKind::Unavailable => "unavailable",
                    _ => "failed",
                };
                let error = json!({ "kind": kind, "message": error.to_string() });
                map.serialize_entry("error", &error)?;
            }
        }
        map.end()
    }
}

struct HitJson<'a>(&'a LiveHit);
struct ArgsJson<'a>(&'a LiveHit);

impl Serialize for HitJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let hit = self.0;
        let mut map = out.serialize_map(None)?;
        map.serialize_entry("number", &hit.number)?;
        map.serialize_entry("time", &hit.time())?;
        map.serialize_entry("event", hit.event())?;
        map.serialize_entry("pid", &hit.pid())?;
        map.serialize_entry("tid", &hit.tid())?;
        map.serialize_entry("args", &ArgsJson(hit))?;
        map.serialize_entry("paused", &hit.is_paused())?;
        map.end()
    }
}

impl Serialize for ArgsJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.args())
    }
}
