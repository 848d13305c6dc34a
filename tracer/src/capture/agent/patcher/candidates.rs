//! Decides which sites in a region of code get a jump.

use std::ops::Range;

use foldhash::HashSet;

use crate::arch::code::MAX_LENGTH;
use crate::arch::jump::Window;
use crate::capture::agent::objects::{Object, Objects, Purpose};
use crate::capture::agent::space::{AddressSpace, SiteKind};
use crate::capture::jump::file_sites::{ESCAPES, FileSites};
use crate::elf::ElfFile;
use crate::spec::Class;
use crate::sys::procfs::Region;
use crate::units::Address;

const SHARED: &str = "another probe lies in the bytes that a jump would take";
const RETURNS: &str = "the code after its nop cannot be moved, and `ret:` may need a trap there";
const IN_USE: &str = "a thread may have been in the bytes that a jump would take";
pub(super) const CHANGED: &str = "the code around it differs from the file's";

/// A site that can be patched with a jump. `site` is its run-time address.
pub(super) struct Candidate<'a> {
    pub(super) kind: SiteKind,
    pub(super) site: u64,
    pub(super) bias: u64,
    pub(super) window: &'a Window,
    pub(super) probes: Vec<usize>,
    /// The function's exit, if the function is so small that one jump covers its entry and exit.
    pub(super) then: Option<Box<Self>>,
}

impl Candidate<'_> {
    pub(super) fn decline(&self, space: &mut AddressSpace, why: &'static str) {
        for candidate in std::iter::once(self).chain(self.then.as_deref()) {
            space.keep_trap(candidate.site, why);
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Code<'a> {
    pub(super) objects: &'a Objects<'a>,
    pub(super) region: &'a Region,
    pub(super) object: &'a Object,
    pub(super) file: &'a ElfFile,
    pub(super) sites: &'a FileSites,
}

impl<'a> Code<'a> {
    /// Returns the sites that can take a jump. For the others, records why they keep their traps.
    pub(super) fn candidates(
        &self,
        space: &mut AddressSpace,
        is_idle: &dyn Fn(&Window, u64) -> bool,
    ) -> Vec<Candidate<'a>> {
        let mut candidates = Vec::new();
        let mut seen: HashSet<(u64, SiteKind)> = HashSet::default();
        let mut escapes: Vec<(u64, usize)> = Vec::new();
        for point in &self.object.points {
            let Some(site) = point.address_in(self.region) else { continue };
            if let Purpose::Escape(probe) = point.purpose {
                escapes.push((site, probe));
            }
            if let Some((kind, _)) = self.recorded(point.purpose)
                && let Some(breakpoint) = space.breakpoints.get(&site)
                && !breakpoint.was_patched()
                && breakpoint.purposes.contains(&point.purpose)
                && seen.insert((site, kind))
            {
                match self.candidate(kind, point.address, site, space) {
                    // This exit needs no jump: the jump at its function's entry covers it.
                    Ok(it) if !it.window.has_jump() => {}
                    Ok(it) => match self.check(&it, space) {
                        Ok(()) if is_idle(it.window, it.bias) => candidates.push(it),
                        Ok(()) => it.decline(space, IN_USE),
                        Err(why) => it.decline(space, why),
                    },
                    Err(why) => space.keep_trap(site, why),
                }
            }
        }
        for (site, probe) in escapes {
            let exits = self.sites.functions.exits(self.objects.probes[probe].address.0);
            space.keep_trap(site, exits.err().unwrap_or(ESCAPES));
        }
        candidates
    }

    /// The trampoline kind and probe index for `purpose`. `None` if `purpose` needs a trap.
    fn recorded(&self, purpose: Purpose) -> Option<(SiteKind, usize)> {
        match purpose {
            Purpose::Probe(probe) if self.objects.probes[probe].class == Class::Marker => {
                Some((SiteKind::Marker, probe))
            }
            Purpose::Probe(probe) => Some((SiteKind::Entry, probe)),
            Purpose::Exit(probe) => Some((SiteKind::Exit, probe)),
            _ => None,
        }
    }

    fn candidate(
        &self,
        kind: SiteKind,
        linked: Address,
        site: u64,
        space: &AddressSpace,
    ) -> Result<Candidate<'a>, &'static str> {
        let window = match kind {
            SiteKind::Marker => self.sites.markers.window(linked)?,
            SiteKind::Entry => self.sites.functions.entry(linked.0)?,
            SiteKind::Exit => self.sites.functions.at_return(linked.0)?,
        };
        let bias = site.wrapping_sub(linked.0);
        let purposes = space.breakpoints.get(&site).ok_or(CHANGED)?.purposes.iter();
        let recorded = purposes.filter_map(|&purpose| self.recorded(purpose));
        let probes = recorded.filter(|it| it.0 == kind).map(|(_, probe)| probe).collect();
        let exit =
            |at: u64| self.candidate(SiteKind::Exit, Address(at), at.wrapping_add(bias), space);
        let then = window.then.map(exit).transpose()?.map(Box::new);
        Ok(Candidate { kind, site, bias, window, probes, then })
    }

    /// Checks that the window in memory matches the file, and that no other probe needs it.
    fn check(&self, candidate: &Candidate<'_>, space: &AddressSpace) -> Result<(), &'static str> {
        let Candidate { kind, site, bias, window, .. } = *candidate;
        // A `ret:` probe may need a trap at a return address that this window would interfere with.
        if kind == SiteKind::Marker
            && (window.is_before_site() || window.is_call)
            && self.objects.plan.wants_returns()
        {
            return Err(RETURNS);
        }
        let covered = window.start.wrapping_add(bias).min(site)..window.end.wrapping_add(bias);
        let is_served = |at: u64, purpose: Purpose| {
            let mut own = std::iter::once(candidate).chain(candidate.then.as_deref());
            self.recorded(purpose)
                .is_some_and(|(kind, _)| own.any(|it| (it.site, it.kind) == (at, kind)))
        };
        let is_free = |at: u64| {
            space.breakpoints.get(&at).is_none_or(|it| {
                !it.purposes.is_empty() && it.purposes.iter().all(|&purpose| is_served(at, purpose))
            })
        };
        let has_several_markers = kind == SiteKind::Marker && candidate.probes.len() > 1;
        let relay = window.relay_code();
        let relay = relay.start.wrapping_add(bias)..relay.end.wrapping_add(bias);
        if has_several_markers || !covered.clone().chain(relay.clone()).chain([site]).all(is_free) {
            return Err(SHARED);
        }
        self.check_unchanged(covered, space)?;
        if relay.is_empty() { Ok(()) } else { self.check_unchanged(relay, space) }
    }

    fn check_unchanged(
        &self,
        covered: Range<u64>,
        space: &AddressSpace,
    ) -> Result<(), &'static str> {
        let in_file = self.in_file(covered.start, (covered.end - covered.start) as usize)?;
        for (at, expected) in covered.step_by(MAX_LENGTH).zip(in_file.chunks(MAX_LENGTH)) {
            if !space.original_code(at, &mut [0; MAX_LENGTH]).starts_with(expected) {
                return Err(CHANGED);
            }
        }
        Ok(())
    }

    pub(super) fn in_file(&self, address: u64, length: usize) -> Result<&'a [u8], &'static str> {
        let offset = address.wrapping_sub(self.region.start.0).wrapping_add(self.region.offset.0);
        let rest = self.file.data().get(offset as usize..);
        rest.and_then(|rest| rest.get(..length)).ok_or(CHANGED)
    }
}
