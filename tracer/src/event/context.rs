//! The state built up from the events so far: kinds, command names and mappings.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Event, Kind, KindId, MappedFile, Mapping, Quality, What, could_be_ours};
use crate::units::{Address, FileOffset, Nanos};

/// A place in a file. Unlike an address, it keeps its meaning after the mapping is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Location {
    file: u32,
    pub(crate) offset: FileOffset,
}

#[derive(Clone, Copy, Debug)]
struct Region {
    end: Address,
    at_start: Location,
}

impl Region {
    fn after(self, bytes: u64) -> Location {
        Location { offset: FileOffset(self.at_start.offset.0.wrapping_add(bytes)), ..self.at_start }
    }
}

/// Identifies a set of code mappings. Processes with the same id have the same mappings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct MapsId(pub(crate) u64);

/// The code mappings of one process. A fork shares them with the child, copy-on-write.
#[derive(Clone, Debug, Default)]
struct Space {
    id: MapsId,
    regions: Arc<BTreeMap<Address, Region>>,
}

/// The state of a stream of events, up to and including the current one.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub(super) kinds: Vec<Kind>,
    pub(crate) quality: Quality,
    /// The command, host and date of the run. `None` if the source does not give them.
    pub(crate) provenance: Option<super::Provenance>,
    /// The time range that hits were restricted to. `None` if they were not restricted.
    pub(crate) time_range: Option<Range<Nanos>>,
    /// For each signal that tracing could have caused (see [`could_be_ours`]), the pids it killed.
    pub(super) crashes: BTreeMap<i32, BTreeSet<u32>>,
    comms: HashMap<u32, Arc<str>>,
    spaces: HashMap<u32, Space>,
    latest_maps: MapsId,
    files: Vec<MappedFile>,
    file_ids: HashMap<MappedFile, u32>,
}

impl Context {
    /// Every kind defined so far. Live tracing defines one per armed site, even if it never fires.
    #[inline]
    pub fn kinds(&self) -> &[Kind] {
        &self.kinds
    }

    pub(crate) fn names(&self) -> BTreeSet<&str> {
        self.kinds.iter().map(|kind| kind.name.as_str()).collect()
    }

    /// The kind of a hit.
    ///
    /// # Panics
    /// If `id` comes from another stream.
    #[inline]
    pub fn kind(&self, id: KindId) -> &Kind {
        &self.kinds[id.index()]
    }

    /// The latest command name of a thread, unescaped.
    pub fn comm(&self, tid: u32) -> Option<&str> {
        self.comms.get(&tid).map(|comm| &**comm)
    }

    /// How far the events can be trusted.
    pub fn quality(&self) -> &Quality {
        &self.quality
    }

    /// Marks the result incomplete. An analysis should call this whenever it leaves something out.
    pub fn add_gap(&mut self, why: impl Into<String>) {
        self.quality.gap(why.into());
    }

    /// The file and offset that `address` currently maps to in process `pid`.
    pub(crate) fn locate(&self, pid: u32, address: Address) -> Option<Location> {
        let (start, region) = self.spaces.get(&pid)?.regions.range(..=address).next_back()?;
        (address < region.end).then(|| region.after(address.0 - start.0))
    }

    /// Identifies the current set of mappings in process `pid`. Use it to key a cache of `locate`.
    pub(crate) fn maps_id(&self, pid: u32) -> MapsId {
        self.spaces.get(&pid).map_or(MapsId::default(), |space| space.id)
    }

    /// The start of the nearest code mapping at or below `address`, and the distance from there. We
    /// do not track data mappings, but a file's data lies a fixed distance above its code, so this
    /// is enough to identify a variable.
    pub(crate) fn code_below(&self, pid: u32, address: Address) -> Option<(Location, u64)> {
        let (start, region) = self.spaces.get(&pid)?.regions.range(..=address).next_back()?;
        Some((region.at_start, address.0 - start.0))
    }

    pub(crate) fn file(&self, location: Location) -> &MappedFile {
        &self.files[location.file as usize]
    }

    pub(super) fn apply(&mut self, event: &Event) {
        match &event.what {
            &What::Killed(Some(signal)) if could_be_ours(signal) => {
                self.crashes.entry(signal).or_default().insert(event.pid);
            }
            What::Hit(_)
            | What::Exit
            | What::Switch(_)
            | What::Signal { .. }
            | What::Killed(_)
            | What::Unwound { .. }
            | What::Stop { .. } => {}
            What::Lost { count: 0, .. } => self.quality.gap("an unknown number of events was lost"),
            What::Lost { count, .. } => self.quality.lose(*count),
            What::Fork { parent_pid, parent_tid } => {
                if let Some(comm) = self.comms.get(parent_tid).cloned() {
                    self.comms.insert(event.tid, comm);
                }
                if event.pid != *parent_pid {
                    let space = self.spaces.get(parent_pid).cloned().unwrap_or_default();
                    self.spaces.insert(event.pid, space);
                }
            }
            What::Exec(comm) => {
                self.spaces.remove(&event.pid);
                self.comms.insert(event.tid, comm.as_str().into());
            }
            What::Comm(comm) => drop(self.comms.insert(event.tid, comm.as_str().into())),
            What::Map(mapping) => self.map(event.pid, mapping),
        }
    }

    fn map(&mut self, pid: u32, mapping: &Mapping) {
        let Mapping { start, end, offset, .. } = *mapping;
        if start >= end {
            return;
        }
        let file = *self.file_ids.entry(mapping.file.clone()).or_insert_with(|| {
            self.files.push(mapping.file.clone());
            self.files.len() as u32 - 1
        });
        let Space { id, regions } = self.spaces.entry(pid).or_default();
        self.latest_maps.0 += 1;
        *id = self.latest_maps;
        let space = Arc::make_mut(regions);
        // If an older region overlaps the new one, keep only its parts outside the new one.
        while let Some((&old_start, &old)) =
            space.range(..end).next_back().filter(|(_, old)| old.end > start)
        {
            space.remove(&old_start);
            if old.end > end {
                space
                    .insert(end, Region { end: old.end, at_start: old.after(end.0 - old_start.0) });
            }
            if old_start < start {
                space.insert(old_start, Region { end: start, ..old });
            }
        }
        space.insert(start, Region { end, at_start: Location { file, offset } });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(cx: &mut Context, pid: u32, start: u64, end: u64, path: &str) {
        let file = MappedFile { path: path.into(), build_id: Vec::new() };
        let mapping =
            Mapping { start: Address(start), end: Address(end), offset: FileOffset(0), file };
        cx.apply(&Event::new(Nanos(0), pid, pid, What::Map(Box::new(mapping))));
    }

    fn at(cx: &Context, pid: u32, address: u64) -> Option<(&str, u64)> {
        let location = cx.locate(pid, Address(address))?;
        Some((cx.file(location).path.to_str()?, location.offset.0))
    }

    #[test]
    fn a_new_mapping_splits_the_old_one_in_its_own_process_only() {
        let mut cx = Context::default();
        map(&mut cx, 1, 100, 400, "old");
        cx.apply(&Event::new(Nanos(0), 2, 2, What::Fork { parent_pid: 1, parent_tid: 1 }));
        assert_eq!(cx.maps_id(1), cx.maps_id(2));
        map(&mut cx, 1, 200, 300, "new");
        assert_ne!(cx.maps_id(1), cx.maps_id(2));
        assert_eq!(at(&cx, 1, 199), Some(("old", 99)));
        assert_eq!(at(&cx, 1, 200), Some(("new", 0)));
        assert_eq!(at(&cx, 1, 300), Some(("old", 200)));
        assert_eq!(at(&cx, 1, 400), None);
        assert_eq!(at(&cx, 2, 200), Some(("old", 100)));
    }
}
