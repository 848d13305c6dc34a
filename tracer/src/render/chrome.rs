//! The Trace Event Format, which Perfetto and Chrome's `about:tracing` show as a timeline.

use std::io::{self, Write};

use foldhash::HashSet;
use serde::Serialize;
use serde_json::json;

use super::json::{write_json, write_json_value};
use crate::event::Context;
use crate::units::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Track {
    pub(crate) pid: u32,
    pub(crate) tid: u32,
}

/// Streams a Chrome trace as JSON. Events may come in any order, but must all go to the same `out`.
#[derive(Debug, Default)]
pub(crate) struct Chrome {
    started: bool,
    tracks: HashSet<Track>,
    /// The number of async spans written so far, which also serves as a source of unique span ids.
    async_spans: u64,
}

impl Chrome {
    /// Writes an instant event on a thread's track. `args` must serialize as a JSON object.
    pub(crate) fn instant(
        &mut self,
        out: &mut dyn Write,
        track: Track,
        name: &str,
        time: Nanos,
        args: &impl Serialize,
    ) -> io::Result<()> {
        self.open(out, track, name, time)?;
        out.write_all(br#","ph":"i","s":"t""#)?;
        close(out, args)
    }

    /// Writes a span on a thread's track. Spans on one track must nest, never partly overlap.
    pub(crate) fn span(
        &mut self,
        out: &mut dyn Write,
        track: Track,
        name: &str,
        (start, end): (Nanos, Nanos),
        args: &impl Serialize,
    ) -> io::Result<()> {
        self.open(out, track, name, start)?;
        out.write_all(br#","ph":"X","dur":"#)?;
        write_micros(out, end.since(start))?;
        close(out, args)
    }

    /// Writes a span that may overlap others. The viewer groups such spans by process and name.
    pub(crate) fn async_span(
        &mut self,
        out: &mut dyn Write,
        track: Track,
        name: &str,
        (start, end): (Nanos, Nanos),
        args: &impl Serialize,
    ) -> io::Result<()> {
        self.async_spans += 1;
        let id = self.async_spans;
        self.open(out, track, name, start)?;
        write!(out, r#","ph":"b","cat":"span","id":{id}"#)?;
        close(out, args)?;
        self.open(out, track, name, end)?;
        write!(out, r#","ph":"e","cat":"span","id":{id}}}"#)
    }

    /// Marks an event loss with a line across every track.
    pub(crate) fn lost(&mut self, out: &mut dyn Write, time: Nanos, count: u64) -> io::Result<()> {
        self.separate(out)?;
        out.write_all(br#"{"name":"LOST","ph":"i","s":"g","pid":0,"tid":0,"ts":"#)?;
        write_micros(out, time)?;
        close(out, &json!({ "lost": count }))
    }

    /// Writes the track names and the run's gaps and notes, and closes the JSON object.
    pub(crate) fn finish(mut self, out: &mut dyn Write, cx: &Context) -> io::Result<()> {
        let mut tracks: Vec<Track> = self.tracks.drain().collect();
        tracks.sort_unstable();
        let mut previous = None;
        for Track { pid, tid } in tracks {
            let process = if previous.replace(pid) == Some(pid) { None } else { cx.comm(pid) };
            for (what, comm) in [("process_name", process), ("thread_name", cx.comm(tid))] {
                let Some(comm) = comm else { continue };
                self.separate(out)?;
                let args = json!({ "name": comm });
                let entry =
                    json!({ "name": what, "ph": "M", "pid": pid, "tid": tid, "args": args });
                write_json_value(out, &entry)?;
            }
        }
        if !self.started {
            self.separate(out)?;
        }
        out.write_all(b"\n],\"displayTimeUnit\":\"ns\",\"otherData\":")?;
        write_json(out, &super::report::quality_keys(cx.quality()))?;
        out.write_all(b"}\n")
    }

    fn separate(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let started = std::mem::replace(&mut self.started, true);
        out.write_all(if started { b",\n" } else { b"{\"traceEvents\":[\n" })
    }

    fn open(&mut self, out: &mut dyn Write, on: Track, name: &str, time: Nanos) -> io::Result<()> {
        self.tracks.insert(on);
        self.separate(out)?;
        out.write_all(br#"{"name":"#)?;
        write_json_value(out, &name)?;
        write!(out, r#","pid":{},"tid":{},"ts":"#, on.pid, on.tid)?;
        write_micros(out, time)
    }
}

fn close(out: &mut dyn Write, args: &impl Serialize) -> io::Result<()> {
    out.write_all(br#","args":"#)?;
    write_json_value(out, args)?;
    out.write_all(b"}")
}

/// Writes microseconds without using a float, which would lose the nanoseconds of a long uptime.
fn write_micros(out: &mut dyn Write, time: Nanos) -> io::Result<()> {
    write!(out, "{}.{:03}", time.0 / 1000, time.0 % 1000)
}
