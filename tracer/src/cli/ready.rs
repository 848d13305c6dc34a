//! Announces that all probes are armed: to a script through `--ready-fd`, or on the terminal.

use std::fs::File;
use std::io::Write;
use std::os::fd::RawFd;
use std::time::Duration;

use super::exit;
use crate::error::{During, Error, Result};
use crate::event::{Context, Event, Sink};
use crate::spec::Spec;
use crate::sys::descriptors;
use crate::text;
use crate::units::Nanos;

/// Parses `--ready-fd`. We check at once that the descriptor is open, because otherwise a file that
/// we open later could take its number.
pub(super) fn descriptor(text: &str) -> Result<RawFd> {
    let number = text.parse().ok().filter(|&number| descriptors::is_writable(number));
    number.ok_or_else(|| {
        Error::new("it is not a descriptor that is open for writing")
            .with_remedy("open one for this command, as in `--ready-fd 3 3>FIFO`")
    })
}

pub(super) fn attached_line(pid: u32, specs: &[Spec], duration: Option<Duration>) -> String {
    let events = text::some_of(specs.iter().map(|spec| spec.pattern.as_str()));
    let name = std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    let name = String::from_utf8_lossy(name.trim_ascii_end());
    let end = match duration {
        Some(time) => format!(" for {}; Ctrl-C ends it sooner", humantime::format_duration(time)),
        None => "; Ctrl-C ends it".to_owned(),
    };
    format!("tracing {events} in process {pid} ({name}){end}, and the process runs on")
}

pub(super) struct Announcing<'a> {
    /// The `--ready-fd` descriptor, which we close after writing `ready` to it.
    file: Option<File>,
    line: Option<&'a str>,
    sink: &'a mut dyn Sink,
}

impl<'a> Announcing<'a> {
    pub(super) fn new(
        number: Option<RawFd>,
        line: Option<&'a str>,
        sink: &'a mut dyn Sink,
    ) -> Result<Self> {
        let file = number.map(descriptors::take_inherited).transpose();
        Ok(Self { file: file.during(|| "cannot use --ready-fd")?, line, sink })
    }
}

impl Sink for Announcing<'_> {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.sink.event(cx, event)
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.sink.ready(cx)?;
        if let Some(line) = self.line {
            exit::warn(format_args!("sdt-trace: {}", text::safe(line)));
        }
        let Some(mut file) = self.file.take() else { return Ok(()) };
        // Make a new error, because `exit::fail` would take EPIPE for a closed stdout and exit 0.
        let failed = |error| Error::new(format!("cannot write to --ready-fd: {error}"));
        file.write_all(b"ready\n").map_err(failed)
    }

    fn advance(&mut self, cx: &Context, time: Nanos) -> Result<()> {
        self.sink.advance(cx, time)
    }
}
