//! Chooses each site's window: the instructions that its jump will replace.

use std::cell::LazyCell;
use std::ops::Range;

use foldhash::HashMap;
use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use super::proof::Proof;
use super::room::Room;
use super::sections::Sections;
use super::window::{JUMP_LENGTH, SHORT_JUMP_LENGTH, Window};
use crate::arch::marker::MarkerSite;
use crate::arch::x86_64::code::nop_length;
use crate::arch::x86_64::scan::has_long_nop;

const SITE: &str = "another marker lies in the 5 bytes that a jump would take";

/// For each of the sorted `sites`: the code that its jump replaces, or why it needs a trap.
pub(crate) fn windows(
    file: &object::File<'_>,
    sites: &[MarkerSite<'_>],
) -> HashMap<u64, Result<Window, &'static str>> {
    let sections = Sections::new(file);
    // Build the proof lazily, because sites that have a long nop do not need it.
    let proof = LazyCell::new(|| Proof::new(file, &sections));
    let roomy = providers_with_long_nops(&sections, sites);
    let check = |window: Window| {
        let closed = window.closed();
        let others =
            &sites[sites.partition_point(|it| it.address < closed.start.min(window.start))..];
        if others
            .iter()
            .take_while(|it| it.address < closed.end)
            .any(|it| it.address != window.site)
        {
            return Err(SITE);
        }
        proof.nothing_enters(window.site, &closed).map(|()| window)
    };
    let mut chosen = HashMap::default();
    let mut free_from = 0;
    for site in sites {
        let code = sections.bytes_from(site.address);
        let nop = nop_length(code).unwrap_or(0);
        let has_room = nop >= JUMP_LENGTH as u64
            || (has_long_nop(code)
                && (roomy[site.provider] || !may_be_padding(code, site.address)));
        let behind = Window::at_call(code, site.address, nop, &site.operands)
            .map_or_else(|| Window::after(code, site.address, nop), Ok);
        let window = if has_room { behind } else { behind.and_then(check) }.or_else(|why| {
            // Try the bytes before the site, unless the previous site's window already has them.
            let before = window_before(&proof, &sections, site.address, nop);
            let before = before.filter(|it| it.start >= free_from);
            before.and_then(|it| check(it).ok()).ok_or(why)
        });
        if let Ok(window) = &window {
            free_from = window.end;
        }
        chosen.insert(site.address, window);
    }
    if chosen.values().any(Result::is_err) {
        add_short_jumps(&proof, sites, &mut chosen);
    }
    chosen
}

/// Tries a 2-byte jump to a nearby 5-byte jump (a relay) at each site where 5 bytes did not fit.
fn add_short_jumps(
    proof: &Proof<'_>,
    sites: &[MarkerSite<'_>],
    chosen: &mut HashMap<u64, Result<Window, &'static str>>,
) {
    let addresses = || sites.iter().map(|site| site.address);
    let mut room = Room::new(proof, addresses(), chosen.values().flatten());
    let mut short: Vec<Window> = Vec::new();
    for site in addresses().filter(|site| chosen[site].is_err()) {
        if let Some(nop) = nop_length(proof.sections.bytes_from(site))
            && let Some(window) = short_window(proof.sections, site, nop)
            && room.take(&window, site + 1).is_ok()
        {
            short.push(window);
        }
    }
    // Place relays last, so that no relay takes bytes that a site's own jump needs.
    for mut window in short {
        if room.add_relay(&mut window) {
            chosen.insert(window.site, Ok(window));
        }
    }
}

fn short_window(sections: &Sections<'_>, site: u64, nop: u64) -> Option<Window> {
    Window::covering(sections, site, site + nop..=site + nop, SHORT_JUMP_LENGTH).ok()
}

fn window_before(
    proof: &Proof<'_>,
    sections: &Sections<'_>,
    site: u64,
    nop: u64,
) -> Option<Window> {
    let (_, function) = proof.functions.at(site)?;
    Window::before(&function.instructions, |address| sections.bytes_from(address), site, nop)
}

/// Whether the nops after a site's short nop end on a 16-byte boundary. If so they may be alignment
/// padding, and a branch may target them.
fn may_be_padding(code: &[u8], site: u64) -> bool {
    let all = Decoder::with_ip(64, code, site, DecoderOptions::NONE).into_iter().skip(1).take(8);
    all.take_while(|it| it.mnemonic() == Mnemonic::Nop).any(|it| it.next_ip() % 16 == 0)
}

/// For each provider, whether we can trust that its macro emits a long nop. We can if all its sites
/// have a long nop, and at least one of those nops cannot be alignment padding.
fn providers_with_long_nops<'a>(
    sections: &Sections<'_>,
    sites: &[MarkerSite<'a>],
) -> HashMap<&'a str, bool> {
    let mut found: HashMap<&str, (bool, bool)> = HashMap::default();
    for site in sites {
        let code = sections.bytes_from(site.address);
        let (all_have_one, one_is_sure) = found.entry(site.provider).or_insert((true, false));
        *all_have_one &= has_long_nop(code);
        *one_is_sure |= !may_be_padding(code, site.address);
    }
    found.into_iter().map(|(provider, (all, one))| (provider, all && one)).collect()
}

/// Treats each of `instructions` as if it were a marker's short nop. For every window that the
/// proof accepts, returns the range that nothing may jump into.
pub(crate) fn accepted_windows(file: &object::File<'_>, instructions: &[u64]) -> Vec<Range<u64>> {
    let sections = Sections::new(file);
    let proof = Proof::new(file, &sections);
    let mut accepted = Vec::new();
    for &[site, next] in instructions.array_windows() {
        let (code, nop) = (sections.bytes_from(site), next.saturating_sub(site));
        // Skip calls: a thread returns to the next instruction, so a call cannot act as the nop.
        if Decoder::new(64, code, DecoderOptions::NONE).decode().mnemonic() == Mnemonic::Call {
            continue;
        }
        let windows = [
            Window::at_call(code, site, nop, &[]),
            Window::after(code, site, nop).ok(),
            window_before(&proof, &sections, site, nop),
            short_window(&sections, site, nop),
        ];
        let closed = windows.iter().flatten().map(Window::closed);
        accepted.extend(closed.filter(|it| proof.nothing_enters(site, it).is_ok()));
    }
    accepted
}
