//! Which sites of a file can take a jump.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::entries;
use super::functions::Functions;
use super::sections::Sections;
use crate::arch::jump::Window;
use crate::elf::ElfFile;
use crate::units::Address;

const UNTRACEABLE: &str = "it cannot be armed";

/// For each site: the code that its jump covers, or why it must stay a trap.
#[derive(Default)]
pub(crate) struct JumpSites(HashMap<u64, Result<Window, &'static str>>);

impl JumpSites {
    /// It reads all of the file's code and data, so keep the result.
    pub(crate) fn of(file: &ElfFile) -> Self {
        let mut sites: Vec<u64> =
            file.sites().iter().filter(|it| it.fault.is_none()).map(|it| it.address.0).collect();
        sites.sort_unstable();
        sites.dedup();
        match object::File::parse(file.data()) {
            Ok(parsed) if file.is_x86_64() && !sites.is_empty() => Self::choose(&parsed, &sites),
            _ => Self::default(),
        }
    }

    fn choose(file: &object::File<'_>, sites: &[u64]) -> Self {
        let sections = Sections::new(file);
        let functions = Functions::new(file, &sections);
        let mut chosen = Self::default();
        // Those behind a site come first, and so are preferred.
        let mut windows: Vec<Window> = Vec::new();
        for &site in sites {
            match Window::after(sections.bytes_from(site), site) {
                Ok(window) => windows.push(window),
                Err(why) => chosen.refuse(site, why),
            }
        }
        windows.extend(sites.iter().filter_map(|&site| {
            let (_, function) = functions.at(site)?;
            Window::before(function, |address| sections.bytes_from(address), site)
        }));
        let refused = entries::find(file, &sections, &functions, &windows, sites);
        // The end of each window that is taken, by its start.
        let mut taken: BTreeMap<u64, u64> = BTreeMap::new();
        for (window, refusal) in windows.into_iter().zip(refused) {
            let is_free =
                taken.range(..window.end).next_back().is_none_or(|(_, &end)| end <= window.start);
            match refusal {
                Some(why) => chosen.refuse(window.site, why),
                None if is_free && chosen.window(Address(window.site)).is_err() => {
                    taken.insert(window.start, window.end);
                    chosen.0.insert(window.site, Ok(window));
                }
                None => {}
            }
        }
        chosen
    }

    /// The first reason stands.
    fn refuse(&mut self, site: u64, why: &'static str) {
        self.0.entry(site).or_insert(Err(why));
    }

    pub(crate) fn window(&self, site: Address) -> Result<&Window, &'static str> {
        self.0.get(&site.0).ok_or(UNTRACEABLE)?.as_ref().map_err(|&why| why)
    }
}
