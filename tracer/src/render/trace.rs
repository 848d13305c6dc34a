//! Prints each system call as a line of text.
//!
//! A call's line is held back until the call returns. If other output comes first, the line ends in
//! `...`, and the result follows later as `... [continued]`.

use std::io::{self, Write};

use crate::event::{Context, Event};
use crate::syscall::{Call, End};
use crate::text;
use crate::units::Nanos;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Style {
    /// Show the source's timestamps, instead of the time since the first event.
    pub(crate) absolute: bool,
    pub(crate) comm: bool,
    pub(crate) zeros: bool,
}

const NO_DURATION: &str = " (        ): ";

pub(crate) struct Lines {
    style: Style,
    origin: Option<Nanos>,
    /// The thread and entry time of the system call whose line is waiting for its result.
    held: Option<(u32, Nanos)>,
    /// The name and arguments of the call that is not yet printed. The thread's name is added only
    /// on printing, because a launched command has no name until its first `execve` returns.
    held_text: String,
    line: String,
}

impl Lines {
    pub(crate) fn new(style: Style) -> Self {
        Self { style, origin: None, held: None, held_text: String::new(), line: String::new() }
    }

    /// Makes the first `time` the origin. Call it for every hit, so that filters cannot shift it.
    #[inline]
    pub(crate) fn see(&mut self, time: Nanos) {
        self.origin.get_or_insert(time);
    }

    pub(crate) fn held_since(&self) -> Option<Nanos> {
        self.held.map(|(_, time)| time)
    }

    pub(crate) fn entered(
        &mut self,
        out: &mut impl Write,
        cx: &Context,
        call: &Call,
    ) -> io::Result<()> {
        self.release(out, cx)?;
        self.held = call.entered.map(|time| (call.tid, time));
        self.held_text.clear();
        call.write(&mut self.held_text, self.style.zeros);
        Ok(())
    }

    pub(crate) fn ended(
        &mut self,
        out: &mut impl Write,
        cx: &Context,
        call: &Call,
        end: End,
    ) -> io::Result<()> {
        if let Some((_, entered)) = self.held.take_if(|(tid, _)| *tid == call.tid) {
            self.start_line(entered, call.span(end));
            self.push_thread(cx, call.tid);
            self.line.push_str(&self.held_text);
        } else {
            self.release(out, cx)?;
            self.start_line(end.time, call.span(end));
            self.push_thread(cx, call.tid);
            self.line.extend(["... [continued]: ", &call.number.name(), "()"]);
        }
        call.write_result(&mut self.line, end);
        self.line.push('\n');
        out.write_all(self.line.as_bytes())
    }

    /// Writes a line for a hit, a signal or a killed process. `text` must be escaped already.
    pub(crate) fn other(
        &mut self,
        out: &mut impl Write,
        cx: &Context,
        event: &Event,
        text: &str,
    ) -> io::Result<()> {
        self.release(out, cx)?;
        self.start_line(event.time, None);
        self.push_thread(cx, event.tid);
        writeln!(out, "{}{text}", self.line)
    }

    pub(crate) fn lost(
        &mut self,
        out: &mut impl Write,
        cx: &Context,
        time: Nanos,
        count: u64,
    ) -> io::Result<()> {
        self.release(out, cx)?;
        self.start_line(time, None);
        writeln!(out, "{}{}", self.line, super::event::lost(count))
    }

    /// Prints the buffered system call entry, if any, without waiting for its result.
    pub(crate) fn release(&mut self, out: &mut impl Write, cx: &Context) -> io::Result<()> {
        let Some((tid, entered)) = self.held.take() else { return Ok(()) };
        self.start_line(entered, None);
        self.push_thread(cx, tid);
        writeln!(out, "{}{} ...", self.line, self.held_text)
    }

    fn start_line(&mut self, time: Nanos, span: Option<Nanos>) {
        let origin = if self.style.absolute { Nanos(0) } else { self.origin.unwrap_or(time) };
        let span =
            span.map_or(NO_DURATION.into(), |span| format!(" ({} ms): ", milliseconds(span)));
        self.line = format!("{:>10}{span}", milliseconds(time.since(origin)));
    }

    fn push_thread(&mut self, cx: &Context, tid: u32) {
        if self.style.comm {
            self.line.push_str(&text::safe(cx.comm(tid).unwrap_or("?")));
            self.line.push('/');
        }
        self.line += &format!("{tid} ");
    }
}

fn milliseconds(time: Nanos) -> String {
    let microseconds = time.0.saturating_add(500) / 1000;
    format!("{}.{:03}", microseconds / 1000, microseconds % 1000)
}
