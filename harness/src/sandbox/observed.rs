//! The results of a sandbox run: what the command and its server, if any, did.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use sdt_tracer::internal::{Capabilities, capabilities, is_trapped};
use sdt_tracer::{Context, Event, Nanos, Result, Status};

use super::job::{DriverReport, file};

const MAX_OUTPUT: u64 = 64 << 20;

#[derive(Debug, Default)]
pub(crate) struct Observed {
    pub(crate) cx: Context,
    /// Hits and other events, such as forks and exits, in time order.
    pub(crate) events: Vec<Event>,
    pub(crate) gaps: Vec<String>,
    pub(crate) notes: Vec<String>,
    pub(crate) stdout: Output,
    pub(crate) stderr: Output,
    pub(crate) server: Option<ServerRun>,
    /// The time at which we killed any descendants that outlived the command.
    pub(crate) cut_off_at: Option<Nanos>,
    /// Why the command had to run without namespaces. `None` if it ran in them.
    pub(crate) unisolated: Option<String>,
}

impl Observed {
    /// How the command ended; `None` if it ran out of time.
    pub(crate) fn status(&self) -> Option<Status> {
        match &self.server {
            Some(server) => server.command,
            None if self.cx.quality().stopped => None,
            None => self.cx.quality().status,
        }
    }

    /// Whether the tracer stopped the program at the hits of at least one marker. If so, no
    /// measured time is reliable, since such a stop may fall inside any measured interval.
    pub(crate) fn is_distorted(&self) -> bool {
        let quality = self.cx.quality();
        quality.distorted || self.cx.kinds().iter().any(|kind| is_trapped(quality, &kind.name))
    }

    /// The capabilities of the run's back end. `None` if the command ran untraced.
    pub(crate) fn capabilities(&self) -> Option<Capabilities> {
        capabilities(self.cx.quality().backend.as_deref()?)
    }

    /// Whether an unreadable value is the program's fault, and never the back end's.
    pub(crate) fn reads_all_values(&self) -> bool {
        self.capabilities().is_none_or(|it| it.reads_all_values)
    }

    /// Counts the hits in `events` by kind. The result is indexed like `cx.kinds()`.
    pub(crate) fn hits_by_kind<'a>(&self, events: impl Iterator<Item = &'a Event>) -> Vec<u64> {
        let mut hits = vec![0; self.cx.kinds().len()];
        for kind in events.filter_map(Event::kind) {
            hits[kind.index()] += 1;
        }
        hits
    }

    pub(crate) fn streams(&self) -> Vec<(&'static str, &Output)> {
        let mut streams = vec![("stdout", &self.stdout), ("stderr", &self.stderr)];
        if let Some(server) = &self.server {
            streams.extend([("server stdout", &server.stdout), ("server stderr", &server.stderr)]);
        }
        streams
    }

    /// The first and last lines of each output stream, each prefixed with the stream's name.
    pub(crate) fn excerpts(&self) -> Vec<String> {
        self.streams()
            .into_iter()
            .flat_map(|(name, output)| output.labelled_excerpt(name))
            .collect()
    }
}

#[derive(Debug)]
pub(crate) struct ServerRun {
    /// The server got ready at some moment in this range. `None` if it never did.
    pub(crate) ready: Option<Range<Nanos>>,
    /// How the server ended. `None` if it ran out of time, and was killed.
    pub(crate) status: Option<Status>,
    /// Whether the server was still running after the command, and was sent its stop signal.
    pub(crate) was_signalled: bool,
    /// The server's output. If a stream is too long, only its end is kept.
    pub(crate) stdout: Output,
    pub(crate) stderr: Output,
    command: Option<Status>,
}

impl ServerRun {
    pub(super) fn new(report: &DriverReport, root: &Path) -> Result<Self> {
        let status = |raw: i32| {
            let status = ExitStatus::from_raw(raw);
            status.code().map(Status::Exited).or(status.signal().map(Status::Killed))
        };
        let end_of = |name: &str| -> io::Result<Output> {
            let mut log = File::open(root.join(name))?;
            log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(MAX_OUTPUT)))?;
            Output::drain(Some(log))
        };
        Ok(Self {
            ready: report.ready_at.map(|time| Nanos(report.unready_at)..Nanos(time)),
            status: report.server.and_then(status),
            was_signalled: report.was_signalled,
            stdout: end_of(file::SERVER_STDOUT)?,
            stderr: end_of(file::SERVER_STDERR)?,
            command: report.command.and_then(status),
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Output {
    pub(crate) bytes: Vec<u8>,
    pub(crate) cut: bool,
}

impl Output {
    pub(super) fn drain(pipe: Option<impl Read>) -> io::Result<Self> {
        let mut output = Self::default();
        if let Some(mut pipe) = pipe {
            pipe.by_ref().take(MAX_OUTPUT).read_to_end(&mut output.bytes)?;
            output.cut = io::copy(&mut pipe, &mut io::sink())? > 0;
        }
        Ok(output)
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        String::from_utf8_lossy(&self.bytes).lines().map(str::to_owned).collect()
    }

    /// The first and last few lines, which is where a program usually says what went wrong.
    pub(crate) fn excerpt(&self) -> Vec<String> {
        const FIRST: usize = 4;
        const LAST: usize = 8;
        const MAX_LINE: usize = 500;
        let lines = || self.bytes.split_inclusive(|&byte| byte == b'\n');
        let show = |line: &[u8]| {
            let text = String::from_utf8_lossy(&line[..line.len().min(MAX_LINE)]);
            let ellipsis = if line.len() > MAX_LINE { "..." } else { "" };
            format!("{}{ellipsis}", text.trim_end_matches(['\r', '\n']))
        };
        let left_out = lines().count().saturating_sub(FIRST + LAST);
        if left_out <= 1 {
            return lines().map(show).collect();
        }
        let mut excerpt: Vec<String> = lines().take(FIRST).map(show).collect();
        excerpt.push(format!("... {left_out} more lines ..."));
        excerpt.extend(lines().skip(FIRST + left_out).map(show));
        excerpt
    }

    pub(crate) fn labelled_excerpt(&self, name: &str) -> Vec<String> {
        self.excerpt().into_iter().map(|line| format!("{name}: {line}")).collect()
    }
}
