//! Tracks the code that an address space maps, and arms new code as it appears.

use std::io::ErrorKind;
use std::rc::Rc;

use super::AddressSpace;
use super::breakpoint::Image;
use crate::capture::agent::objects::{Object, Objects, Point, Purpose};
use crate::capture::agent::output::Output;
use crate::capture::mapped;
use crate::event::{Mapping, Topic, What};
use crate::sys::procfs::{self, Region};
use crate::sys::ptrace::Tracee;
use crate::sys::thread_stat;

impl AddressSpace {
    /// Whether [`Self::refresh`] has not yet recorded any code in this address space.
    pub(crate) fn is_unseen(&self) -> bool {
        self.code.is_empty()
    }

    pub(crate) fn refresh(
        &mut self,
        tracee: Tracee,
        objects: &mut Objects<'_>,
        out: &mut Output<'_>,
    ) {
        let refusal = self.memory.refusal().filter(|error| error.kind() != ErrorKind::NotFound);
        let regions = match (refusal, procfs::regions(tracee.0)) {
            (None, Ok(regions)) if !regions.is_empty() => regions,
            _ if thread_stat::is_dead(tracee.0) => return,
            (Some(error), _) => {
                return out.gap(format!("cannot open the memory of a process: {error}"));
            }
            (None, Err(error)) => return out.gap(error.cause()),
            (None, Ok(_)) => return,
        };
        let code = || regions.iter().filter(|region| region.executable && region.path != *"");
        if code().eq(self.code.iter().map(|(region, _)| region)) {
            return;
        }
        self.changes += 1;
        self.breakpoints.retain(|&address, breakpoint| {
            let Some(region) = procfs::region_at(&regions, address) else { return false };
            // Keep an intact breakpoint in code that the program copied to anonymous memory.
            Image::of(region) == breakpoint.image
                || (mapped::is_anonymous(region) && breakpoint.is_intact(&self.memory))
        });
        let before = std::mem::take(&mut self.code);
        for region in code() {
            let object = match before.iter().find(|(known, _)| known == region) {
                Some((_, object)) => Rc::clone(object),
                None => self.arm_region(tracee, region, &regions, objects, out),
            };
            self.code.push((region.clone(), object));
        }
        self.arm_libc(&regions);
        self.report_moved_code(&regions, objects, out, |_| true);
        if before.is_empty() && self.lacks_loader() && objects.plan.wants_code() {
            out.gap("a program's loader has no _dl_debug_state, so its libraries went unseen");
        }
    }

    fn arm_region(
        &mut self,
        tracee: Tracee,
        region: &Region,
        regions: &[Region],
        objects: &mut Objects<'_>,
        out: &mut Output<'_>,
    ) -> Rc<Object> {
        let object = objects.get(tracee, region, out);
        out.emit(map_event(region, &object));
        let is_always_armed = |it: &&Point| !matches!(it.purpose, Purpose::Exec | Purpose::Clone);
        for point in object.points.iter().filter(is_always_armed) {
            if let Err(why) = self.arm(point, &object, region, regions)
                && !thread_stat::is_dead(tracee.0)
            {
                let what = point.purpose.name(objects);
                let site = format!("{what} at {} in {}", point.address, object.name.path.display());
                let gap = Topic::UnarmedSite.says(format!("{site} was not armed: {why}"));
                out.gap(gap.listed_as(format!("{site} ({why})")));
            }
        }
        if object.has_probe_in(region) {
            self.unpatched.push((region.clone(), Rc::clone(&object)));
        }
        object
    }

    /// Arms `execve` and `clone`, but only in a process that has probes. In any other, such as a
    /// wrapper shell that ignores SIGTRAP, a hit would needlessly reset that signal's action.
    fn arm_libc(&mut self, regions: &[Region]) {
        if !self.code.iter().any(|(region, object)| object.has_probe_in(region)) {
            return;
        }
        self.try_to_arm(Purpose::Exec, regions);
        // Arm `clone` only if code outside the C library calls it. glibc may call it for each new
        // thread, with all signals blocked, but never passes CLONE_UNTRACED.
        if self.code.iter().any(|(_, object)| object.imports_clone()) {
            self.try_to_arm(Purpose::Clone, regions);
        }
    }

    /// Arms `execve` or `clone`. This may fail, as when another tracer has armed the function. We
    /// ignore that, since we also verify breakpoints at exit, and notice if an untraced child dies.
    fn try_to_arm(&mut self, purpose: Purpose, regions: &[Region]) {
        let found = self.code.iter().find(|(_, object)| object.point(purpose).is_some());
        if let Some((region, object)) = found.cloned()
            && let Some(point) = object.point(purpose)
        {
            let _ = self.arm(point, &object, &region, regions);
        }
    }

    fn lacks_loader(&self) -> bool {
        let mut files = self.code.iter().filter_map(|(_, object)| object.file.as_ref());
        files.any(|file| file.interpreter().is_some())
            && self.code.iter().all(|(_, object)| object.point(Purpose::Loader).is_none())
    }

    pub(crate) fn announce(&self, out: &mut Output<'_>) {
        for (region, object) in &self.code {
            out.emit(map_event(region, object));
        }
    }

    /// The address of `_r_debug` in the dynamic loader whose load bias is `bias`.
    fn loader_state(&self, bias: u64) -> Option<u64> {
        let linked = self.code.iter().find_map(|(_, object)| object.loader_state)?;
        Some(bias.wrapping_add(linked.0))
    }

    pub(crate) fn is_loader_adding(&self, bias: u64) -> bool {
        const R_STATE: u64 = 24;
        const RT_ADD: u32 = 1;
        let bytes = self.loader_state(bias).and_then(|state| self.memory.bytes(state + R_STATE));
        bytes.map(u32::from_ne_bytes) == Some(RT_ADD)
    }

    /// Returns the load bias of each file in the `link_map` list. `bias` is the loader's own bias.
    pub(crate) fn loaded_biases(&self, bias: u64) -> Vec<u64> {
        const R_MAP: u64 = 8;
        const L_NEXT: u64 = 24;
        /// Bounds the walk, since a corrupt list may be circular.
        const MAX_FILES: usize = 1 << 16;
        let first = self.loader_state(bias).and_then(|state| self.memory.word(state + R_MAP));
        let maps = std::iter::successors(first, |map| self.memory.word(map.wrapping_add(L_NEXT)));
        maps.take(MAX_FILES).filter_map(|map| self.memory.word(map)).collect()
    }
}

fn map_event(region: &Region, object: &Object) -> What {
    let Region { start, end, offset, .. } = *region;
    What::Map(Box::new(Mapping { start, end, offset, file: object.name.clone() }))
}
