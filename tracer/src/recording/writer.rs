//! Writes a recording.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use super::wire::Put;
use super::{
    History, MAGIC, MAX_ARGS, MAX_BLOCK, MAX_FRAMES, MAX_REPEAT, STATES, VERSION, extended, flag,
    form, tag,
};
use crate::error::{During, Error, Result};
use crate::event::{Context, Costs, Event, Kind, Provenance, Quality, Sink, Status, Value, What};
use crate::units::Nanos;

/// The size of a block's header: a 4-byte length and a 4-byte CRC.
const BLOCK_HEADER: usize = 8;
const BLOCK_TARGET: usize = 128 << 10;

/// A [`Sink`] that writes a recording, which [`read`](crate::read) opens on any machine.
///
/// Output is buffered, and flushed several times a second in a live run. Call [`Self::finish`] at
/// the end, or readers will treat the recording as truncated.
#[derive(Debug)]
pub struct Recorder<W: Write> {
    out: W,
    block: Vec<u8>,
    kinds: Vec<History>,
    time: u64,
    thread: (u32, u32, Option<u32>),
    /// The last quality record written, kept to detect changes. It omits `Quality::trapped`.
    quality: Vec<u8>,
    trapped: usize,
    has_provenance: bool,
    has_written_costs: bool,
}

impl<W: Write> Recorder<W> {
    /// Starts a recording, and writes its header to `out`.
    pub fn new(mut out: W) -> Result<Self> {
        out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())
            .during(|| "cannot write the recording")?;
        Ok(Self {
            out,
            block: vec![0; BLOCK_HEADER],
            kinds: Vec::new(),
            time: 0,
            thread: (0, 0, None),
            quality: quality_record(&Quality::default(), true),
            trapped: 0,
            has_provenance: false,
            has_written_costs: false,
        })
    }

    /// Completes and flushes the recording. `cx` is what the capture or reader returned.
    pub fn finish(mut self, cx: &Context) -> Result<W> {
        self.catch_up(cx)?;
        self.record(tag::END, |_| {});
        self.flush()?;
        Ok(self.out)
    }

    pub(crate) fn describe_run(&mut self, provenance: &Provenance) {
        self.has_provenance = true;
        self.record(tag::EXTENDED, |body| {
            body.number(extended::PROVENANCE);
            body.bytes(provenance.command.as_bytes());
            body.bytes(provenance.host.as_bytes());
            body.number(provenance.started);
        });
    }

    fn flush(&mut self) -> Result<()> {
        let (header, records) = self.block.split_at_mut(BLOCK_HEADER);
        if records.is_empty() {
            return Ok(());
        }
        if records.len() > MAX_BLOCK {
            return Err(Error::new(format!(
                "an event is larger than a recording's limit of {MAX_BLOCK} bytes"
            )));
        }
        header[..4].copy_from_slice(&(records.len() as u32).to_le_bytes());
        header[4..].copy_from_slice(&crc32fast::hash(records).to_le_bytes());
        self.out
            .write_all(&self.block)
            .and_then(|()| self.out.flush())
            .during(|| "cannot write the recording")?;
        self.block.truncate(BLOCK_HEADER);
        Ok(())
    }

    fn record(&mut self, tag: u64, fill: impl FnOnce(&mut Vec<u8>)) {
        let mut body = Vec::new();
        fill(&mut body);
        self.block.number(tag);
        self.block.bytes(&body);
    }

    /// Writes any new kinds, and the `Quality` if it has changed. We do not leave the `Quality`
    /// until the end, so that even a truncated file lists its gaps.
    fn catch_up(&mut self, cx: &Context) -> Result<()> {
        if let Some(costs) = &cx.quality().costs
            && !self.has_written_costs
        {
            self.record(tag::EXTENDED, |body| put_costs(body, costs));
            self.has_written_costs = true;
        }
        if let Some(provenance) = &cx.provenance
            && !self.has_provenance
        {
            self.describe_run(provenance);
        }
        self.describe_events(cx)?;
        let quality = quality_record(cx.quality(), true);
        if self.quality != quality {
            self.record(tag::TOPICS, |body| {
                for topic in cx.quality().topics() {
                    body.number(topic as u64);
                }
            });
            self.record(tag::QUALITY, |body| body.extend(&quality));
            self.quality = quality;
        }
        Ok(())
    }

    /// Writes what a reader must know before the next hit: any new event kinds, and which events
    /// have newly fallen back to traps.
    fn describe_events(&mut self, cx: &Context) -> Result<()> {
        for kind in &cx.kinds()[self.kinds.len()..] {
            if kind.fields.len() > MAX_ARGS {
                return Err(Error::new(format!(
                    "{} has more than a recording's limit of {MAX_ARGS} arguments",
                    kind.name
                )));
            }
            self.record(tag::KIND, |body| put_kind(body, kind));
            self.kinds.push(History::new(kind));
            self.flush_if_full()?;
        }
        // Write each trapped event's name only once: the reader merges all the quality records.
        while let Some(name) = cx.quality().trapped.get_index(self.trapped) {
            self.record(tag::QUALITY, |body| {
                body.extend(quality_record(cx.quality(), false));
                body.bytes(name.as_bytes());
            });
            self.trapped += 1;
            self.flush_if_full()?;
        }
        Ok(())
    }

    #[inline]
    fn flush_if_full(&mut self) -> Result<()> {
        if self.block.len() >= BLOCK_TARGET { self.flush() } else { Ok(()) }
    }

    #[inline]
    fn hit(&mut self, kind: usize, event: &Event) {
        if event.stack_cut {
            self.record(tag::STACK_CUT, |_| {});
        }
        let history = &mut self.kinds[kind];
        let block = &mut self.block;
        let plain = event.stack.is_empty() && event.args.are(history.plain.iter().map(|it| it.0));
        block.number(tag::HIT + 2 * kind as u64 + u64::from(!plain));
        block.delta(event.time.0, &mut self.time);
        if plain {
            for (at, (_, last)) in history.plain.iter_mut().enumerate() {
                block.delta(event.args.bits(at).unwrap_or_default(), last);
            }
            return;
        }
        block.number(event.args.iter().len() as u64);
        for (at, value) in event.args.iter().enumerate() {
            put_value(block, value, history.general.get(at));
        }
        history.general.copy_from(&event.args);
        let stack = &event.stack[..event.stack.len().min(MAX_FRAMES)];
        block.number(stack.len() as u64);
        let mut last: u64 = 0;
        for frame in stack.iter() {
            block.delta(frame.0, &mut last);
        }
    }

    fn other(&mut self, event: &Event) {
        let mut body = Vec::new();
        match event.what {
            What::Stop { .. } => body.number(extended::STOP),
            What::Unwound { .. } => body.number(extended::UNWOUND),
            _ => {}
        }
        let mut time = self.time;
        body.delta(event.time.0, &mut time);
        let tag = match &event.what {
            What::Lost { count, until } => {
                body.number(*count);
                body.number(until.0);
                tag::LOST
            }
            What::Fork { parent_pid, parent_tid } => {
                body.number((*parent_pid).into());
                body.number((*parent_tid).into());
                tag::FORK
            }
            What::Exec(comm) => {
                body.bytes(comm.as_bytes());
                tag::EXEC
            }
            What::Comm(comm) => {
                body.bytes(comm.as_bytes());
                tag::COMM
            }
            What::Map(mapping) => {
                for n in [mapping.start.0, mapping.end.0, mapping.offset.0] {
                    body.number(n);
                }
                body.bytes(mapping.file.path.as_os_str().as_bytes());
                body.bytes(&mapping.file.build_id);
                tag::MAP
            }
            What::Exit => tag::EXIT,
            What::Switch(state) => {
                body.number(STATES.iter().take_while(|known| *known != state).count() as u64);
                tag::SWITCH
            }
            What::Signal { number, code } => {
                body.number(number.cast_unsigned().into());
                body.number(code.cast_unsigned().into());
                tag::SIGNAL
            }
            What::Killed(signal) => {
                body.number(signal.unwrap_or(0).cast_unsigned().into());
                tag::KILLED
            }
            What::Stop { length, queued, max_queued } => {
                body.number(length.0);
                body.number(queued.0);
                body.number(max_queued.0);
                tag::EXTENDED
            }
            What::Unwound { name, entered } => {
                body.bytes(name.as_bytes());
                body.number(entered.0);
                tag::EXTENDED
            }
            What::Hit(_) => unreachable!("hits have their own forms"),
        };
        if tag <= tag::MAP {
            self.time = time;
        }
        self.block.number(tag);
        self.block.bytes(&body);
    }
}

impl<W: Write> Sink for Recorder<W> {
    #[inline]
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        if self.kinds.len() != cx.kinds().len() {
            self.catch_up(cx)?;
        } else if self.trapped < cx.quality().trapped.len() {
            self.describe_events(cx)?;
        }
        if self.thread != (event.pid, event.tid, event.cpu) {
            self.thread = (event.pid, event.tid, event.cpu);
            let cpu = event.cpu.map_or(0, |cpu| u64::from(cpu) + 1);
            for n in [tag::THREAD, event.pid.into(), event.tid.into(), cpu] {
                self.block.number(n);
            }
        }
        match event.kind() {
            Some(kind) => self.hit(kind.index(), event),
            None => self.other(event),
        }
        self.flush_if_full()
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.catch_up(cx)?;
        self.flush()
    }

    fn advance(&mut self, cx: &Context, _time: Nanos) -> Result<()> {
        self.ready(cx)
    }
}

fn put_value(block: &mut Vec<u8>, value: Value<'_>, last: Value<'_>) {
    let (form, text): (u64, Option<&[u8]>) = match value {
        Value::Signed(_) => (form::SIGNED, None),
        Value::Unsigned(_) => (form::UNSIGNED, None),
        Value::F32(_) => (form::F32, None),
        Value::F64(_) => (form::F64, None),
        Value::Pointer(_) => (form::POINTER, None),
        Value::Str(bytes) => (form::STR, Some(bytes)),
        Value::CutStr(bytes) => (form::CUT_STR, Some(bytes)),
        Value::Bytes(bytes) => (form::BYTES, Some(bytes)),
        Value::Unreadable(why) => (form::UNREADABLE, Some(why.as_bytes())),
    };
    match text {
        Some(text) if text.len() <= MAX_REPEAT && value == last => block.number(form::REPEAT),
        Some(text) => {
            block.number(form);
            block.bytes(text);
        }
        None => {
            block.number(form);
            block.delta(value.bits().unwrap_or_default(), &mut 0);
        }
    }
}

fn put_kind(body: &mut Vec<u8>, kind: &Kind) {
    body.bytes(kind.name.as_bytes());
    body.bytes(kind.origin.as_ref().map_or(&[], |origin| origin.path.as_os_str().as_bytes()));
    body.number(kind.origin.as_ref().map_or(0, |origin| origin.address.0));
    body.number(kind.fields.len() as u64);
    for field in &kind.fields {
        body.bytes(field.name.as_bytes());
        body.bytes(field.ty.to_string().as_bytes());
    }
    body.number(kind.is_marker.into());
    for field in &kind.fields {
        body.bytes(field.location.as_deref().unwrap_or_default().as_bytes());
    }
    body.number(kind.site.map_or(0, |probe| probe as u64));
    body.number(kind.always_copied);
}

fn put_costs(body: &mut Vec<u8>, costs: &Costs) {
    for n in [extended::COSTS, costs.stop.0, costs.wakeups.0, costs.hits.len() as u64] {
        body.number(n);
    }
    for (&(probe, has_stack), cost) in &costs.hits {
        for n in [probe as u64, has_stack.into(), cost.is_stop.into(), cost.time.0] {
            body.number(n);
        }
    }
}

/// Encodes a quality record. The caller may append the names of events that fell back to traps.
fn quality_record(quality: &Quality, with_remarks: bool) -> Vec<u8> {
    let mut body = Vec::new();
    body.bytes(quality.backend.as_deref().unwrap_or_default().as_bytes());
    let (ending, number): (u64, i32) = match quality.status {
        None => (0, 0),
        Some(Status::Exited(code)) => (1, code),
        Some(Status::Killed(signal)) => (2, signal),
    };
    let flags = [
        (flag::DISTORTED, quality.distorted),
        (flag::STOPPED, quality.stopped),
        (flag::HAS_SWITCHES, quality.has_switches),
        (flag::MARKS_CUT_STACKS, quality.marks_cut_stacks),
    ];
    let flags = flags.into_iter().filter(|&(_, is_set)| is_set).map(|(bit, _)| bit).sum();
    for n in [flags, ending, number.cast_unsigned().into()] {
        body.number(n);
    }
    for remarks in [&quality.gaps, &quality.notes] {
        let remarks: &[String] = if with_remarks { remarks } else { &[] };
        body.number(remarks.len() as u64);
        for remark in remarks {
            body.bytes(remark.as_bytes());
        }
    }
    body.number(quality.not_hits);
    body
}
