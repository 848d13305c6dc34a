//! Turns the records from the `-finstrument-functions` hooks into events.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use foldhash::HashMap;

use crate::capture::instrument_mode::Instrument;
use crate::capture::shm::drain::Part;
use crate::capture::shm::layout::{SLOTS, tag};
use crate::capture::shm::merge::{Decode, Record};
use crate::elf::ElfFile;
use crate::error::Result;
use crate::event::{Event, Hook, KindId, MappedFile, Mapping, Scalar, Stream, Type, Value, What};
use crate::sys::procfs::Region;
use crate::units::Nanos;

const DAMAGED: &str = "the program wrote over a buffer of calls, or shared it with the child of a \
                       raw clone system call, so part of that buffer was skipped";
const SAME_ID: &str = "threads in different PID namespaces had one id, so their calls are mixed";

#[derive(Clone, Copy, Default)]
struct Owner {
    pid: u32,
    tid: u32,
    /// How many of this thread's dropped records we have already reported.
    dropped: u64,
}

pub(super) struct Decoder {
    mode: Instrument,
    /// The event kind of each hook, indexed by [`Hook`].
    kinds: [KindId; Hook::ALL.len()],
    /// Whether to emit forks, execs and exits. We leave them to the back end if there is one.
    emits_task_events: bool,
    owners: Vec<Owner>,
    /// The ring slot of each live thread, by tid. A thread gets a new slot after `exec`.
    slots: HashMap<u32, usize>,
    /// For each pid, the serial number that the hooks gave to its latest `exec`.
    programs: HashMap<u32, u64>,
    files: HashMap<(PathBuf, u64, i64), MappedFile>,
    started: SystemTime,
    event: Event,
}

impl Decoder {
    pub(super) fn new(mode: Instrument, stream: &mut Stream<'_>) -> Self {
        Self {
            mode,
            kinds: Hook::ALL.map(|hook| stream.define(hook.kind(mode == Instrument::Verbose))),
            emits_task_events: true,
            owners: vec![Owner::default(); SLOTS],
            slots: HashMap::default(),
            programs: HashMap::default(),
            files: HashMap::default(),
            started: SystemTime::now(),
            event: Event::new(Nanos(0), 0, 0, What::Exit),
        }
    }

    fn hit(
        &mut self,
        hook: Hook,
        args: impl IntoIterator<Item = Value<'static>>,
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        self.event.what = What::Hit(self.kinds[hook as usize]);
        self.event.args.clear();
        for value in args {
            self.event.args.push(value);
        }
        stream.emit(&self.event)
    }

    fn announce(&self, what: What, stream: &mut Stream<'_>) -> Result<()> {
        stream.emit(&Event::new(self.event.time, self.event.pid, self.event.tid, what))
    }

    #[cold]
    fn rare(&mut self, record: Record<'_>, stream: &mut Stream<'_>) -> Result<()> {
        let Record { slot, tag, words, .. } = record;
        use Value::{Pointer, Unsigned};
        match (tag, words) {
            (tag::STRAY, _) => self.hit(Hook::Stray, words.iter().copied().map(Pointer), stream),
            (tag::UNWIND, &[frames, inlined]) => {
                self.hit(Hook::Unwind, [frames, inlined].map(Unsigned), stream)
            }
            (tag::FRAME, &[function, depth]) => {
                self.hit(Hook::Frame, [Pointer(function), Unsigned(depth)], stream)
            }
            (tag::GAP, &[dropped]) => self.gap(slot, dropped, stream),
            (tag::THREAD, &[pid, tid, serial, parent, ref name @ ..]) => {
                let pid = pid as u32;
                let tid = tid as u32;
                self.event.pid = pid;
                self.event.tid = tid;
                self.owners[slot] = Owner { pid, tid, dropped: 0 };
                self.begin_thread(slot, serial, parent as u32, &text(name), stream)
            }
            (tag::MAP, _) => match Region::parse(&text(words)) {
                Some(region) => {
                    let Region { start, end, offset, .. } = region;
                    let mapping = Mapping { start, end, offset, file: self.file(region) };
                    self.announce(What::Map(Box::new(mapping)), stream)
                }
                None => Ok(()),
            },
            _ => {
                stream.quality().gap(DAMAGED);
                self.gap(slot, 0, stream)
            }
        }
    }

    fn gap(&mut self, slot: usize, dropped: u64, stream: &mut Stream<'_>) -> Result<()> {
        let count = dropped.saturating_sub(self.owners[slot].dropped);
        self.owners[slot].dropped += count;
        self.hit(Hook::Gap, [], stream)?;
        self.announce(What::Lost { count, until: self.event.time }, stream)
    }

    fn begin_thread(
        &mut self,
        slot: usize,
        serial: u64,
        parent: u32,
        name: &[u8],
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        let name = String::from_utf8_lossy(name).into_owned();
        let id_is_reused = self.slots.insert(self.event.tid, slot).is_some();
        let is_new_program = self.programs.insert(self.event.pid, serial) != Some(serial);
        if !self.emits_task_events {
            return Ok(());
        }
        if is_new_program && parent == 0 {
            return self.announce(What::Exec(name), stream);
        }
        if id_is_reused {
            self.announce(What::Exit, stream)?;
        }
        if is_new_program {
            self.announce(What::Fork { parent_pid: parent, parent_tid: parent }, stream)?;
        }
        self.announce(What::Comm(name), stream)
    }

    /// Identifies the mapped file, with its build id so that later changes can be detected.
    fn file(&mut self, Region { mut path, inode, .. }: Region) -> MappedFile {
        let Ok(now) = fs::metadata(&path) else { return MappedFile { path, build_id: Vec::new() } };
        // Treat the file as replaced only if its ctime is new too, because on overlayfs an
        // unchanged file can have two inode numbers.
        let started = self.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        if now.ino() != inode && now.ctime() >= started.cast_signed() {
            path.as_mut_os_string().push(" (deleted)");
        }
        let key = (path, now.ino(), now.ctime_nsec());
        let open = |(path, ..): &(PathBuf, u64, i64)| {
            let build_id = ElfFile::open(path).map(|file| file.build_id().to_vec());
            MappedFile { path: path.clone(), build_id: build_id.unwrap_or_default() }
        };
        self.files.entry(key).or_insert_with_key(open).clone()
    }
}

impl Decode for Decoder {
    fn backend(&mut self, other: Option<&str>) -> Option<String> {
        self.emits_task_events = other.is_none();
        Some(other.map_or(self.mode.to_string(), |other| format!("{} and {other}", self.mode)))
    }

    #[inline]
    fn record(&mut self, record: Record<'_>, stream: &mut Stream<'_>) -> Result<()> {
        let Record { time, slot, tag, words } = record;
        let Owner { pid, tid, .. } = self.owners[slot];
        self.event.time = time;
        self.event.pid = pid;
        self.event.tid = tid;
        let hook = match tag {
            tag::ENTRY => Hook::Entry,
            tag::EXIT => Hook::Exit,
            _ => return self.rare(record, stream),
        };
        self.event.what = What::Hit(self.kinds[hook as usize]);
        self.event.args.clear();
        for &word in words.iter() {
            self.event.args.push_bits(Scalar::new(Type::Pointer), word);
        }
        stream.emit(&self.event)
    }

    fn end_part(&mut self, time: Nanos, part: &Part, stream: &mut Stream<'_>) -> Result<()> {
        let Owner { pid, tid, dropped: reported } = self.owners[part.slot];
        self.event.time = time;
        self.event.pid = pid;
        self.event.tid = tid;
        if part.damaged {
            stream.quality().gap(DAMAGED);
            self.gap(part.slot, 0, stream)?;
        }
        let Some(dropped) = part.ended else {
            if self.slots.get(&tid) != Some(&part.slot) {
                stream.quality().gap(SAME_ID);
            }
            return Ok(());
        };
        if dropped > reported {
            self.gap(part.slot, dropped, stream)?;
        }
        self.owners[part.slot] = Owner::default();
        if self.slots.get(&tid) != Some(&part.slot) {
            return Ok(());
        }
        self.slots.remove(&tid);
        if self.emits_task_events { self.announce(What::Exit, stream) } else { Ok(()) }
    }
}

fn text(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect()
}
