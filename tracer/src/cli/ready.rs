//! `--ready-fd`: tells a script that all probes are in place.

use std::fs::File;
use std::io::Write;
use std::os::fd::RawFd;

use crate::error::{During, Error, Result};
use crate::event::{Context, Event, Sink};
use crate::sys::descriptors;
use crate::units::Nanos;

/// Parses `--ready-fd`, and checks that it is open before one of our own files can take its number.
pub(super) fn descriptor(text: &str) -> Result<RawFd> {
    let number = text.parse().ok().filter(|&number| descriptors::is_writable(number));
    number.ok_or_else(|| {
        Error::new("it is not a descriptor that is open for writing")
            .with_remedy("open one for this command, as in `--ready-fd 3 3>FIFO`")
    })
}

/// A sink that writes `ready` to the descriptor and closes it, once the inner sink is ready.
pub(super) struct Announcing<'a> {
    file: Option<File>,
    sink: &'a mut dyn Sink,
}

impl<'a> Announcing<'a> {
    pub(super) fn new(number: RawFd, sink: &'a mut dyn Sink) -> Result<Self> {
        let file = descriptors::take_inherited(number).during(|| "cannot use --ready-fd")?;
        Ok(Self { file: Some(file), sink })
    }
}

impl Sink for Announcing<'_> {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.sink.event(cx, event)
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.sink.ready(cx)?;
        let Some(mut file) = self.file.take() else { return Ok(()) };
        // Drop the `io::ErrorKind`, or EPIPE would end us with status 0, as it does after `| head`.
        let failed = |error| Error::new(format!("cannot write to --ready-fd: {error}"));
        file.write_all(b"ready\n").map_err(failed)
    }

    fn advance(&mut self, cx: &Context, time: Nanos) -> Result<()> {
        self.sink.advance(cx, time)
    }
}
