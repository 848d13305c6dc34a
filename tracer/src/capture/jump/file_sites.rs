//! Which of a file's probe sites can take a jump, and why the others need a trap.

use std::rc::Rc;

use super::sites::{FunctionSites, JumpSites};
use crate::arch::jump::Window;
use crate::arch::{Exit, WantedFunction};
use crate::capture::plan::{Fetch, Probe};
use crate::elf::ElfFile;
use crate::spec::Class;
use crate::units::Address;

pub(in crate::capture) const ESCAPES: &str =
    "it may leave by a tail call that we cannot follow, as through a pointer or the PLT";

pub(crate) struct FileSites {
    pub(in crate::capture) markers: JumpSites,
    pub(in crate::capture) functions: FunctionSites,
}

impl FileSites {
    /// Analyses which of the probes in `file` can use a jump. This may read the whole file.
    fn of(file: &Rc<ElfFile>, probes: &[Probe]) -> Self {
        let own = probes.iter().filter(|probe| Rc::ptr_eq(&probe.file, file));
        let (of_markers, of_functions): (Vec<&Probe>, Vec<&Probe>) =
            own.partition(|probe| probe.class == Class::Marker);
        let markers =
            if of_markers.is_empty() { JumpSites::default() } else { JumpSites::of(file) };
        let taken: Vec<&Window> =
            of_markers.iter().filter_map(|probe| markers.window(probe.address).ok()).collect();
        let wanted: Vec<WantedFunction<'_>> = of_functions.into_iter().map(wanted).collect();
        let functions = FunctionSites::of(file, &taken, &wanted);
        Self { markers, functions }
    }

    /// Why some hits of `probe` may trap and stop their thread. `None` if all its sites use jumps.
    pub(in crate::capture) fn why_trap(&self, probe: &Probe) -> Option<&'static str> {
        match probe.class {
            Class::Entry => self.functions.entry(probe.address.0).err(),
            Class::Return => why_return_traps(&self.functions, probe.address.0),
            _ => self.markers.window(probe.address).err(),
        }
    }
}

/// The files that have been analysed so far, so that none is analysed twice.
#[derive(Clone, Default)]
pub(crate) struct SiteCache(Vec<(Rc<ElfFile>, Rc<FileSites>)>);

impl SiteCache {
    /// Returns the analysis of `file`. `probes` must include all of that file's probes.
    pub(in crate::capture) fn get(
        &mut self,
        file: &Rc<ElfFile>,
        probes: &[Probe],
    ) -> Rc<FileSites> {
        if let Some((_, sites)) = self.0.iter().find(|(known, _)| Rc::ptr_eq(known, file)) {
            return Rc::clone(sites);
        }
        let sites = Rc::new(FileSites::of(file, probes));
        self.0.push((Rc::clone(file), Rc::clone(&sites)));
        sites
    }
}

/// Returns two reasons for each of `functions`: why its `fn:` probe needs a trap, and why its
/// `ret:` probe does. A reason is `None` if jumps are enough.
pub(crate) fn function_traps(
    file: &ElfFile,
    functions: &[Address],
) -> Vec<[Option<&'static str>; 2]> {
    let want =
        |it: &Address| WantedFunction { address: it.0, wants_return: true, operands: Vec::new() };
    let sites = FunctionSites::of(file, &[], &functions.iter().map(want).collect::<Vec<_>>());
    functions.iter().map(|it| [sites.entry(it.0).err(), why_return_traps(&sites, it.0)]).collect()
}

fn why_return_traps(sites: &FunctionSites, function: u64) -> Option<&'static str> {
    let why_trap = |exit: &Exit| match *exit {
        Exit::Return(address) => sites.at_return(address).err(),
        Exit::Escape(_) => Some(ESCAPES),
    };
    match sites.exits(function) {
        // A `ret:` probe also records the function's entry, so the entry must take a jump too.
        Ok(exits) => exits.iter().find_map(why_trap).or(sites.entry(function).err()),
        Err(why) => Some(why),
    }
}

fn wanted(probe: &Probe) -> WantedFunction<'_> {
    let wants_return = probe.class == Class::Return;
    let at_entry: &[Fetch] = if wants_return { &[] } else { &probe.fetches };
    let lengths = at_entry.iter().filter_map(|fetch| Some(&fetch.count.as_ref()?.length));
    let operands = at_entry.iter().chain(lengths).map(|fetch| &fetch.operand).collect();
    WantedFunction { address: probe.address.0, wants_return, operands }
}
