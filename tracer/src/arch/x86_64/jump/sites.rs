//! Chooses the window of each site.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::entries;
use super::functions::Functions;
use super::sections::Sections;
use super::window::Window;

/// For each of `sites`, which are sorted: the code that its jump covers, or why it must stay a trap.
pub(crate) fn windows(
    file: &object::File<'_>,
    sites: &[u64],
) -> HashMap<u64, Result<Window, &'static str>> {
    let sections = Sections::new(file);
    let functions = Functions::new(file, &sections);
    let mut chosen: HashMap<u64, Result<Window, &'static str>> = HashMap::default();
    // Those behind a site come first, and so are preferred.
    let mut windows: Vec<Window> = Vec::new();
    for &site in sites {
        match Window::after(sections.bytes_from(site), site) {
            Ok(window) => windows.push(window),
            Err(why) => drop(chosen.insert(site, Err(why))),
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
            // The first reason stands.
            Some(why) => drop(chosen.entry(window.site).or_insert(Err(why))),
            None if is_free && chosen.get(&window.site).is_none_or(Result::is_err) => {
                taken.insert(window.start, window.end);
                chosen.insert(window.site, Ok(window));
            }
            None => {}
        }
    }
    chosen
}
