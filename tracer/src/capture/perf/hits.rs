//! Turns perf's samples into hits, and checks them for signs that hits were missed.

use foldhash::{HashMap, HashSet};

use super::attached::Snapshot;
use super::fetch::Continuations;
use super::maps::Maps;
use super::missed::MissedHits;
use super::probes::Site;
use super::reconcile::Reconciler;
use super::signals::Signals;
use super::syscalls::{self, Entries, Texts};
use super::tracefs::Tracepoint;
use crate::arch::syscall::EXIT_ABI;
use crate::error::{Error, Result};
use crate::event::{
    Event, Field, Kind, KindId, MappedFile, Mapping, SYS_ENTER, SYS_EXIT, Stream, Type, Value, What,
};
use crate::read::perfdata::{Catalog, Consumer, Format, MapDetails, Sample, number_at};
use crate::sys::procfs::Region;
use crate::units::Nanos;

/// How to decode the samples of one kernel event. One tracepoint can be the source of hits and also
/// of the path arguments of system calls.
#[derive(Clone, Debug, Default)]
struct Source {
    /// The offset of the site number in a sample. `None` unless the event is one of our uprobes.
    site: Option<usize>,
    tracepoint: Option<(KindId, Format)>,
    texts: Option<Box<Texts>>,
    is_raw_call: bool,
    /// The `arch` value to append to a system call exit, if any: see [`EXIT_ABI`].
    abi: Option<u32>,
    is_signal: bool,
}

#[derive(Default)]
pub(super) struct Hits<'a> {
    sites: Vec<Site>,
    by_id: HashMap<u64, Source>,
    by_attr: Vec<Source>,
    /// The event kind for system call entries, and the state used to add their path arguments.
    entries: Option<(KindId, Entries)>,
    signals: Option<Signals>,
    scratch: Vec<u8>,
    continuations: Continuations,
    missed: MissedHits,
    /// Finds the build id of each mapped file. It is `None` if only armed files need reporting.
    pub(super) maps: Option<Maps>,
    /// Checks that all mapped code with probes was armed. `None` if the plan has only tracepoints.
    pub(super) reconciler: Option<Reconciler<'a>>,
    /// When arming finished. Earlier hits are dropped, since only some probes were active then.
    pub(super) armed: Nanos,
    /// Whether the launched process has yet to `exec` the command, and so still runs our own code.
    pub(super) at_gate: bool,
    pub(super) forked: bool,
    /// Threads that started while perf was attaching, and from which we have had no record yet.
    pub(super) unsure: HashSet<u32>,
}

impl Hits<'_> {
    /// Defines an event kind for each of `tracepoints`. The tracepoints in `paths` get no kind,
    /// because they only supply the path arguments of system calls.
    pub(super) fn new(
        sites: Vec<Site>,
        probes: &[Tracepoint],
        tracepoints: &[Tracepoint],
        paths: &[(i64, Tracepoint)],
        stream: &mut Stream<'_>,
    ) -> Self {
        let mut hits = Self { sites, ..Self::default() };
        for Tracepoint { format, .. } in probes {
            hits.source(format).site = format.columns.first().map(|column| column.offset);
        }
        for (_, Tracepoint { format, .. }) in paths {
            hits.source(format).texts = Some(Box::new(syscalls::texts(format)));
        }
        for tracepoint @ Tracepoint { name, format, .. } in tracepoints {
            let mut kind = Kind::new(format!("tp:{name}"), format.fields());
            let ids = || paths.iter().map(|&(id, _)| id).collect();
            let entries = (kind.name == SYS_ENTER).then(|| Entries::new(ids()));
            kind.fields.extend(entries.iter().flat_map(Entries::fields));
            let abi = if kind.name == SYS_EXIT { EXIT_ABI } else { None };
            kind.fields.extend(abi.map(|_| Field::new("arch", Type::Unsigned(4))));
            hits.source(format).abi = abi;
            hits.source(format).is_raw_call = tracepoint.is_raw_call();
            let kind = stream.define(kind);
            hits.entries = entries.map(|entries| (kind, entries)).or(hits.entries);
            hits.source(format).tracepoint = Some((kind, format.clone()));
        }
        hits
    }

    pub(super) fn take_signals(&mut self, format: &Format, wants_all: bool) {
        self.source(format).is_signal = true;
        self.signals = Some(Signals::new(format, wants_all));
    }

    fn source(&mut self, format: &Format) -> &mut Source {
        self.by_id.entry(format.id).or_default()
    }

    /// Checks `region` against what was armed, and emits a mapping event if stacks or hits need
    /// one. `event` supplies the thread and the time.
    pub(super) fn mapping(
        &mut self,
        event: &mut Event,
        region: &Region,
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        let armed = self.reconciler.as_mut().and_then(|reconciler| {
            reconciler.mapping([event.pid, event.tid], event.time, region, stream.quality())
        });
        let file = match (armed, &mut self.maps) {
            (_, Some(maps)) => maps.identify(event.tid, region),
            (Some(file), None) => {
                MappedFile { path: file.path().into(), build_id: file.build_id().into() }
            }
            (None, None) => return Ok(()),
        };
        let Region { start, end, offset, .. } = *region;
        event.what = What::Map(Box::new(Mapping { start, end, offset, file }));
        stream.emit(event)
    }

    /// Emits a process's thread names and code mappings, as they were when we attached.
    pub(super) fn describe(&mut self, process: Snapshot, stream: &mut Stream<'_>) -> Result<()> {
        for (tid, name) in process.names {
            stream.emit(&Event::new(self.armed, process.pid, tid, What::Comm(name)))?;
        }
        let mut event = Event::new(self.armed, process.pid, process.live_thread, What::Exit);
        for region in process.regions.iter().filter(|it| it.executable) {
            self.mapping(&mut event, region, stream)?;
        }
        Ok(())
    }

    /// Emits the system call entries that were still waiting for their path arguments.
    pub(super) fn flush(&mut self, time: Nanos, stream: &mut Stream<'_>) -> Result<()> {
        let Some((_, entries)) = &mut self.entries else { return Ok(()) };
        entries.flush(time, stream)
    }
}

/// Inserts the caller into the stack of a hit at a function's entry. A frame-pointer walk skips the
/// caller there, because the prologue has not run yet.
fn add_caller(site: &Site, raw: &[u8], event: &mut Event) {
    if let Some(caller) = site.fetches.caller(raw)
        && !(site.has_prologue && event.stack.get(1) == Some(&caller))
    {
        event.stack.insert(1, caller);
    }
}

impl Consumer for Hits<'_> {
    #[inline]
    fn sample(
        &mut self,
        catalog: &Catalog,
        Sample { attr, raw, rest }: Sample<'_>,
        event: &mut Event,
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        if attr >= self.by_attr.len() {
            let source = |id: Option<u64>| self.by_id.get(&id?).cloned();
            let sources = catalog.attrs.iter().map(|attr| source(attr.tracepoint()));
            self.by_attr = sources.map(Option::unwrap_or_default).collect();
        }
        self.unsure.remove(&event.tid);
        let source = &self.by_attr[attr];
        if let Some((_, entries)) = &mut self.entries {
            if let Some(texts) = &source.texts {
                entries.text(event, texts, raw, stream)?;
            } else if source.is_raw_call {
                entries.give_up(event.tid, event.time, stream)?;
            }
        }
        if source.is_signal
            && !self.at_gate
            && let Some(signals) = &mut self.signals
        {
            self.missed.signal(event.tid);
            signals.deliver(event, raw, stream)?;
        }
        let kind = if let Some(offset) = source.site {
            let tag = number_at(raw, offset, 4).map(|tag| Continuations::untag(tag as usize));
            let site = tag.and_then(|tag| Some((tag, self.sites.get(tag.0)?)));
            let (tag, site) =
                site.ok_or_else(|| Error::new("perf gave a hit of an unknown site"))?;
            let Some(chunks) = self.continuations.join(event.tid, tag, &site.fetches, raw) else {
                return Ok(());
            };
            site.fetches.read(raw, chunks, &mut event.args, &mut self.scratch);
            if !event.stack.is_empty() {
                add_caller(site, raw, event);
            }
            if let Some(nesting) = site.nesting {
                self.missed.hit(event.tid, nesting, stream.quality());
            }
            site.kind
        } else if let Some((kind, format)) = &source.tracepoint {
            format.read(raw, &mut event.args);
            if let Some(abi) = source.abi {
                event.args.push(Value::Unsigned(abi.into()));
            }
            *kind
        } else {
            return Ok(());
        };
        event.what = What::Hit(kind);
        let entries = self.entries.as_mut().filter(|(sys_enter, _)| *sys_enter == kind);
        let is_exec = || entries.is_some() && event.args.get(0) == Value::Signed(libc::SYS_execve);
        if event.time < self.armed || (self.at_gate && !is_exec()) {
            return Ok(());
        }
        if entries.is_some()
            && let Some(signals) = &mut self.signals
        {
            signals.call(event);
        }
        match entries {
            Some((_, entries)) => entries.enter(event, rest, stream),
            None => stream.emit(event),
        }
    }

    fn other(
        &mut self,
        _catalog: &Catalog,
        event: &mut Event,
        details: Option<MapDetails>,
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        let is_loss = matches!(event.what, What::Lost { .. });
        // perf synthesizes records with time 0 for tasks that already existed. Skip them, because
        // `describe` has already reported those tasks.
        if event.time == Nanos(0) && !is_loss {
            return Ok(());
        }
        if is_loss {
            self.continuations.clear();
        }
        self.unsure.remove(&event.tid);
        if let What::Switch(_) = event.what {
            return if event.time < self.armed { Ok(()) } else { stream.emit(event) };
        }
        if let Some(signals) = &mut self.signals {
            signals.other(event);
        }
        self.missed.other(event, stream.quality());
        event.time = event.time.max(self.armed);
        match &mut self.entries {
            Some((_, entries)) if is_loss => entries.flush(event.time, stream)?,
            Some((_, entries)) => entries.give_up(event.tid, event.time, stream)?,
            None => {}
        }
        if let Some(reconciler) = &mut self.reconciler {
            reconciler.task(event, stream.quality());
        }
        match (&event.what, details) {
            (What::Exec(_) | What::Lost { .. }, _) => self.at_gate = false,
            (What::Fork { .. }, _) => self.forked = true,
            (What::Map(mapping), Some(MapDetails { inode, writable, shared })) => {
                let region = Region {
                    start: mapping.start,
                    end: mapping.end,
                    offset: mapping.offset,
                    writable,
                    executable: true,
                    shared,
                    inode,
                    path: mapping.file.path.clone(),
                };
                return self.mapping(event, &region, stream);
            }
            _ => {}
        }
        stream.emit(event)
    }
}
