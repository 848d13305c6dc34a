//! Which sites of a file can take a jump.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use object::{Architecture, Object};

use crate::arch::jump::{self, Window};
use crate::arch::{Exit, Footprint, FunctionWindows, MarkerSite, WantedFunction};
use crate::elf::ElfFile;
use crate::units::Address;

const UNTRACEABLE: &str = "it cannot be armed";

/// For each site: the code that its jump covers, or why it must stay a trap.
#[derive(Default)]
pub(crate) struct JumpSites(HashMap<u64, Result<Window, &'static str>>);

impl JumpSites {
    /// Analyses `file`. On x86-64 this may read all of its code and data, so keep the result.
    pub(crate) fn of(file: &ElfFile) -> Self {
        let mut by_address: BTreeMap<u64, MarkerSite<'_>> = BTreeMap::new();
        for site in file.sites().iter().filter(|it| it.fault.is_none()) {
            let address = site.address.0;
            let new = MarkerSite { address, provider: &site.provider, operands: Vec::new() };
            let operands = site.args.iter().map(|arg| &arg.place);
            by_address.entry(address).or_insert(new).operands.extend(operands);
        }
        let sites: Vec<MarkerSite<'_>> = by_address.into_values().collect();
        match object::File::parse(file.data()) {
            Ok(parsed) if file.is_native() && !sites.is_empty() => {
                Self(jump::windows(&parsed, &sites))
            }
            _ => Self::default(),
        }
    }

    pub(crate) fn window(&self, site: Address) -> Result<&Window, &'static str> {
        look_up(&self.0, site.0)
    }
}

/// The jump windows at the entries and exits of a file's traced functions, at link-time addresses.
#[derive(Default)]
pub(crate) struct FunctionSites(FunctionWindows<Window>);

impl FunctionSites {
    /// Finds jump windows for `wanted` that overlap neither each other, nor a marker's site, nor a
    /// window in `armed`. Cache the result: on x86-64 this reads all of the file's code and data.
    pub(crate) fn of(file: &ElfFile, armed: &[&Window], wanted: &[WantedFunction<'_>]) -> Self {
        let markers: Vec<u64> = file.sites().iter().map(|site| site.address.0).collect();
        match object::File::parse(file.data()) {
            Ok(parsed) if file.is_native() && !wanted.is_empty() => {
                Self(jump::function_windows(&parsed, &markers, armed, wanted))
            }
            _ => Self::default(),
        }
    }

    /// Returns the code that a jump at the function's entry would cover, or why it needs a trap.
    pub(crate) fn entry(&self, function: u64) -> Result<&Window, &'static str> {
        look_up(&self.0.entries, function)
    }

    /// Returns every instruction at which a call of `function` can end, or why they cannot be
    /// listed. The list may include unreachable instructions, and ones that other functions share.
    pub(crate) fn exits(&self, function: u64) -> Result<&[Exit], &'static str> {
        look_up(&self.0.exits, function).map(Vec::as_slice)
    }

    /// Returns the instructions that a jump for this `ret` would cover, or why it needs a trap.
    pub(crate) fn at_return(&self, address: u64) -> Result<&Window, &'static str> {
        look_up(&self.0.returns, address)
    }
}

fn look_up<'a, T>(
    all: &'a HashMap<u64, Result<T, &'static str>>,
    at: u64,
) -> Result<&'a T, &'static str> {
    all.get(&at).ok_or(UNTRACEABLE)?.as_ref().map_err(|&why| why)
}

/// For tests of the jump analysis. Treats each of `instructions` as a marker's nop. For each jump
/// that would be allowed, returns the address range that no branch may target.
pub fn accepted_windows(file: &ElfFile, instructions: &[u64]) -> Vec<Range<u64>> {
    let parsed = object::File::parse(file.data());
    parsed.map(|it| jump::accepted_windows(&it, instructions)).unwrap_or_default()
}

/// The jump analysis's result for one function. It is public only for tests.
#[derive(Debug)]
pub struct FunctionFindings {
    /// The code that a jump at the function's entry would change, or why the entry needs a trap.
    pub entry: Result<Footprint, &'static str>,
    /// The function's exits, or why they cannot be listed.
    pub exits: Result<Vec<Exit>, &'static str>,
    /// Like `entry`, but for each [`Exit::Return`] that the jump at the entry does not cover.
    pub returns: Vec<Result<Footprint, &'static str>>,
}

/// For tests: runs the jump analysis on the entries and returns of all of `functions`.
pub fn function_findings(file: &ElfFile, functions: &[u64]) -> Vec<FunctionFindings> {
    let wanted: Vec<_> = functions.iter().map(|&it| WantedFunction::with_return(it)).collect();
    let found = match object::File::parse(file.data()) {
        Ok(parsed) if parsed.architecture() == Architecture::Aarch64 && !file.is_native() => {
            crate::arch::aarch64_footprints(&parsed, &wanted)
        }
        _ => {
            let footprint = |_, window: Window| window.footprint();
            FunctionSites::of(file, &[], &wanted).0.map(footprint, footprint)
        }
    };
    let findings = functions.iter().map(|&address| {
        let exits = look_up(&found.exits, address).cloned();
        let returns = exits.iter().flatten().filter(|exit| matches!(exit, Exit::Return(_)));
        let returns = returns.map(|it| look_up(&found.returns, it.address()).cloned()).collect();
        FunctionFindings { entry: look_up(&found.entries, address).cloned(), exits, returns }
    });
    findings.collect()
}
