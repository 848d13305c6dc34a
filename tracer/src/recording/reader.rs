//! Reads a recording. A truncated recording is read as far as it goes.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::wire::Take;
use super::{
    History, MAGIC, MAX_ARGS, MAX_BLOCK, MAX_FRAMES, MAX_REPEAT, STATES, VERSION, extended, flag,
    form, tag,
};
use crate::error::{Error, Result};
use crate::event::{
    Costs, Event, Field, HitCost, Kind, KindId, MappedFile, Mapping, Origin, ProbeType, Provenance,
    Status, Stream, Topic, Type, Value, What,
};
use crate::units::{Address, FileOffset, Nanos};

const CUT: &str = "the recording was cut short";

/// Reads `length` bytes, and returns false if the input ends first. The buffer grows as data
/// arrives, because in a damaged file `length` may be huge.
fn fill(input: &mut dyn Read, length: usize, buffer: &mut Vec<u8>) -> Result<bool> {
    buffer.clear();
    buffer.reserve(length.min(1 << 20));
    Ok(input.take(length as u64).read_to_end(buffer)? == length)
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

pub(crate) fn read(input: &mut dyn Read, stream: &mut Stream<'_>) -> Result<()> {
    let mut reader = RecordingReader::new(input)?;
    let mut buffer = Vec::new();
    // The blocks before a damaged one are still good, so report damage as a gap, not as an error.
    while !reader.ended {
        if let Some(gap) = reader.next_block(input, &mut buffer, stream)? {
            stream.quality().gap(gap);
            return Ok(());
        }
    }
    if fill(input, 1, &mut buffer)? {
        stream.quality().gap(format!(
            "the bytes from {} on follow the recording's end, and were not read",
            reader.position
        ));
    }
    Ok(())
}

/// Reads one block at a time and never reads ahead, so the caller can poll the input.
pub(crate) struct RecordingReader {
    kinds: Vec<(KindId, History)>,
    /// The event being filled in. Its pid, tid and CPU carry over from one record to the next.
    event: Event,
    /// The base time, to which the next record's time delta is added.
    time: u64,
    is_next_stack_cut: bool,
    /// The topics of the gaps and notes in the next quality record.
    topics: Vec<Topic>,
    position: u64,
    pub(crate) ended: bool,
}

impl RecordingReader {
    pub(crate) fn new(input: &mut dyn Read) -> Result<Self> {
        let mut header = Vec::new();
        if !fill(input, MAGIC.len() + 4, &mut header)? {
            return Err(Error::new("the recording ends inside its header"));
        }
        let version = word(&header, MAGIC.len());
        if version != VERSION {
            let cause = format!(
                "the recording has format version {version}, and this build reads version {VERSION}"
            );
            return Err(Error::new(cause).with_remedy("install a newer sdt-trace"));
        }
        let event = Event::new(Nanos(0), 0, 0, What::Exit);
        Ok(Self {
            kinds: Vec::new(),
            event,
            time: 0,
            is_next_stack_cut: false,
            topics: Vec::new(),
            position: header.len() as u64,
            ended: false,
        })
    }

    pub(crate) fn time(&self) -> Nanos {
        self.event.time
    }

    /// Emits the events of one block. If it is truncated or damaged, returns the text for a gap.
    pub(crate) fn next_block(
        &mut self,
        input: &mut dyn Read,
        buffer: &mut Vec<u8>,
        stream: &mut Stream<'_>,
    ) -> Result<Option<String>> {
        if !fill(input, 8, buffer)? {
            return Ok(Some(CUT.to_owned()));
        }
        let position = self.position;
        let damaged = || {
            format!(
                "the recording is damaged in the block at byte {position}, and was read up to there"
            )
        };
        let length = word(buffer, 0) as usize;
        let checksum = word(buffer, 4);
        if !(1..=MAX_BLOCK).contains(&length) {
            return Ok(Some(damaged()));
        }
        let whole = fill(input, length, buffer)?;
        if whole && crc32fast::hash(buffer) != checksum {
            return Ok(Some(damaged()));
        }
        self.position += 8 + length as u64;
        Ok(match (self.block(buffer, stream)?, whole) {
            (_, false) => Some(CUT.to_owned()),
            (false, true) => Some(damaged()),
            (true, true) => None,
        })
    }

    /// Emits the events in `block`. Returns false if it stopped at a malformed record.
    fn block(&mut self, block: &[u8], stream: &mut Stream<'_>) -> Result<bool> {
        let mut take = Take(block);
        while !take.0.is_empty() {
            match self.record(&mut take, stream) {
                Some(true) => stream.emit(&self.event)?,
                Some(false) => {}
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Reads one record, and returns whether it set `self.event`. `None` means it is malformed.
    #[inline]
    fn record(&mut self, take: &mut Take<'_>, stream: &mut Stream<'_>) -> Option<bool> {
        self.event.args.clear();
        self.event.stack.clear();
        let tag = take.number()?;
        if let Some(hit) = tag.checked_sub(tag::HIT) {
            let (kind, history) = self.kinds.get_mut(usize::try_from(hit / 2).ok()?)?;
            self.event.time = Nanos(take.delta(&mut self.time)?);
            self.event.stack_cut = std::mem::take(&mut self.is_next_stack_cut);
            self.event.what = What::Hit(*kind);
            if hit % 2 == 1 {
                general_hit(take, history, &mut self.event)?;
            } else {
                for (scalar, last) in &mut history.plain {
                    self.event.args.push_bits(*scalar, take.delta(last)?);
                }
            }
            return Some(true);
        }
        if tag == tag::THREAD {
            self.event.pid = take.small()?;
            self.event.tid = take.small()?;
            self.event.cpu = take.number()?.checked_sub(1).map(|cpu| cpu as u32);
            return Some(false);
        }
        self.other(tag, &mut Take(take.bytes()?), stream)
    }

    fn other(&mut self, tag: u64, body: &mut Take<'_>, stream: &mut Stream<'_>) -> Option<bool> {
        match tag {
            tag::END => self.ended = true,
            tag::TOPICS => {
                self.topics =
                    std::iter::from_fn(|| body.number()).map(Topic::from_number).collect();
            }
            tag::QUALITY => quality(body, std::mem::take(&mut self.topics), stream)?,
            tag::KIND => {
                let kind = kind(body)?;
                let history = History::new(&kind);
                self.kinds.push((stream.define(kind), history));
            }
            tag::STACK_CUT => self.is_next_stack_cut = true,
            tag::EXTENDED => match body.number()? {
                event @ (extended::STOP | extended::UNWOUND) => {
                    let mut time = self.time;
                    self.event.time = Nanos(body.delta(&mut time)?);
                    self.event.stack_cut = false;
                    self.event.what = if event == extended::STOP {
                        What::Stop {
                            length: Nanos(body.number()?),
                            queued: Nanos(body.number()?),
                            max_queued: Nanos(body.number().unwrap_or(0)),
                        }
                    } else {
                        What::Unwound { name: body.text()?.into(), entered: Nanos(body.number()?) }
                    };
                    return Some(true);
                }
                extended::PROVENANCE => stream.describe_run(Provenance {
                    command: body.text()?.to_owned(),
                    host: body.text()?.to_owned(),
                    started: body.number()?,
                }),
                extended::COSTS => stream.quality().costs = Some(costs(body)?),
                _ => {}
            },
            tag::LOST..=tag::KILLED => {
                let mut time = self.time;
                self.event.time = Nanos(body.delta(&mut time)?);
                if tag <= tag::MAP {
                    self.time = time;
                }
                self.event.stack_cut = false;
                self.event.what = what(tag, body)?;
                return Some(true);
            }
            // The format says to skip records with unknown tags.
            _ => {}
        }
        Some(false)
    }
}

fn path(take: &mut Take<'_>) -> Option<PathBuf> {
    take.bytes().map(|bytes| OsStr::from_bytes(bytes).into())
}

fn what(tag: u64, body: &mut Take<'_>) -> Option<What> {
    Some(match tag {
        tag::LOST => What::Lost { count: body.number()?, until: Nanos(body.number()?) },
        tag::FORK => What::Fork { parent_pid: body.small()?, parent_tid: body.small()? },
        tag::EXEC => What::Exec(body.text()?.to_owned()),
        tag::COMM => What::Comm(body.text()?.to_owned()),
        tag::EXIT => What::Exit,
        tag::SWITCH => What::Switch(STATES[body.count(STATES.len() - 1)?]),
        tag::SIGNAL => {
            What::Signal { number: body.small()?.cast_signed(), code: body.small()?.cast_signed() }
        }
        tag::KILLED => {
            What::Killed(Some(body.small()?.cast_signed()).filter(|&signal| signal != 0))
        }
        _ => What::Map(Box::new(Mapping {
            start: Address(body.number()?),
            end: Address(body.number()?),
            offset: FileOffset(body.number()?),
            file: MappedFile { path: path(body)?, build_id: body.bytes()?.to_vec() },
        })),
    })
}

fn general_hit(take: &mut Take<'_>, history: &mut History, event: &mut Event) -> Option<()> {
    for at in 0..take.count(MAX_ARGS)? {
        let form = take.number()?;
        let mut number = |ty: Type| take.delta(&mut 0).map(|bits| ty.decode(bits));
        event.args.push(match form {
            form::SIGNED => number(Type::Signed(8))?,
            form::UNSIGNED => number(Type::Unsigned(8))?,
            form::F32 => number(Type::F32)?,
            form::F64 => number(Type::F64)?,
            form::POINTER => number(Type::Pointer)?,
            form::STR => Value::Str(take.bytes()?),
            form::CUT_STR => Value::CutStr(take.bytes()?),
            form::BYTES => Value::Bytes(take.bytes()?),
            form::UNREADABLE => Value::Unreadable(take.text()?),
            form::REPEAT => match history.general.get(at) {
                value @ (Value::Str(text) | Value::CutStr(text) | Value::Bytes(text))
                    if text.len() <= MAX_REPEAT =>
                {
                    value
                }
                value @ Value::Unreadable(why) if why.len() <= MAX_REPEAT => value,
                _ => return None,
            },
            _ => return None,
        });
    }
    history.general.copy_from(&event.args);
    let mut last: u64 = 0;
    for _ in 0..take.count(MAX_FRAMES)? {
        event.stack.push(Address(take.delta(&mut last)?));
    }
    Some(())
}

fn kind(body: &mut Take<'_>) -> Option<Kind> {
    let name = body.text()?.to_owned();
    let origin = Origin { path: path(body)?, address: Address(body.number()?) };
    let field = |body: &mut Take<'_>| {
        let name = body.text()?;
        let ty = body.text()?;
        // Parse `bytes[N]` here, because a recorded N can exceed the limit in `Type::from_str`.
        let length =
            ty.strip_prefix("bytes[").and_then(|rest| rest.strip_suffix(']')?.parse().ok());
        Some(Field::new(name, length.map(Type::Bytes).or_else(|| ty.parse().ok())?))
    };
    let mut fields: Vec<Field> =
        (0..body.count(MAX_ARGS)?).map(|_| field(body)).collect::<Option<_>>()?;
    let is_marker = body.number() == Some(1);
    for field in &mut fields {
        field.location = body.text().filter(|text| !text.is_empty()).map(str::to_owned);
    }
    Some(Kind {
        name,
        fields,
        is_marker,
        site: body.number().and_then(ProbeType::from_number),
        always_copied: body.number().unwrap_or(0),
        origin: Some(origin).filter(|origin| !origin.path.as_os_str().is_empty()),
    })
}

fn costs(body: &mut Take<'_>) -> Option<Costs> {
    let mut costs = Costs { stop: Nanos(body.number()?), ..Costs::default() };
    costs.wakeups = Nanos(body.number()?);
    for _ in 0..body.number()? {
        let probe = ProbeType::from_number(body.number()?);
        let has_stack = body.number()? == 1;
        let is_stop = body.number()? == 1;
        let time = Nanos(body.number()?);
        if let Some(probe) = probe {
            costs.hits.insert((probe, has_stack), HitCost { time, is_stop });
        }
    }
    Some(costs)
}

fn quality(body: &mut Take<'_>, topics: Vec<Topic>, stream: &mut Stream<'_>) -> Option<()> {
    let quality = stream.quality();
    quality.backend = Some(body.text()?.to_owned()).filter(|name| !name.is_empty());
    let flags = body.number()?;
    quality.distorted = flags & flag::DISTORTED != 0;
    quality.stopped = flags & flag::STOPPED != 0;
    quality.has_switches = flags & flag::HAS_SWITCHES != 0;
    quality.marks_cut_stacks = flags & flag::MARKS_CUT_STACKS != 0;
    quality.status = match (body.number()?, body.small()?.cast_signed()) {
        (1, code) => Some(Status::Exited(code)),
        (2, signal) => Some(Status::Killed(signal)),
        _ => None,
    };
    let mut topics = topics.into_iter();
    for _ in 0..body.number()? {
        quality.copy_gap(topics.next().unwrap_or(Topic::Other), body.text()?);
    }
    for _ in 0..body.number()? {
        let line = body.text()?;
        quality.copy_note(topics.next().unwrap_or_else(|| topic_of_old_note(line)), line);
    }
    quality.discount(body.number().unwrap_or(0));
    while let Some(name) = body.text() {
        quality.trap(name);
    }
    Some(())
}

/// Infers a note's topic from its text, for older recordings that store no topics.
fn topic_of_old_note(line: &str) -> Topic {
    let starts = [
        ("some stacks end early", Topic::CutStacks),
        ("under perf, a control character in a path", Topic::SyscallPaths),
        ("this kernel's tracepoints do not copy the paths", Topic::SyscallPaths),
    ];
    starts
        .iter()
        .find(|(start, _)| line.starts_with(start))
        .map_or(Topic::Other, |&(_, topic)| topic)
}
