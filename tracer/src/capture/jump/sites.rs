//! Which sites of a file can take a jump.

use foldhash::HashMap;

use crate::arch::jump::{self, Window};
use crate::elf::ElfFile;
use crate::units::Address;

const UNTRACEABLE: &str = "it cannot be armed";

/// For each site: the code that its jump covers, or why it must stay a trap.
#[derive(Default)]
pub(crate) struct JumpSites(HashMap<u64, Result<Window, &'static str>>);

impl JumpSites {
    /// On x86-64 it reads all of the file's code and data, so keep the result.
    pub(crate) fn of(file: &ElfFile) -> Self {
        let mut sites: Vec<u64> =
            file.sites().iter().filter(|it| it.fault.is_none()).map(|it| it.address.0).collect();
        sites.sort_unstable();
        sites.dedup();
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
