//! Which sites of a file can take a jump.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

use crate::arch::MarkerSite;
use crate::arch::jump::{self, Window};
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
        self.0.get(&site.0).ok_or(UNTRACEABLE)?.as_ref().map_err(|&why| why)
    }
}

/// For testing the analysis: treats each of `instructions` as a marker's nop. For every window that
/// would be accepted, returns the range that nothing may jump into.
pub fn accepted_windows(file: &ElfFile, instructions: &[u64]) -> Vec<Range<u64>> {
    let parsed = object::File::parse(file.data());
    parsed.map(|it| jump::accepted_windows(&it, instructions)).unwrap_or_default()
}
