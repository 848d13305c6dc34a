//! Chooses the instructions that a jump replaces (its window) at each function entry and return.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::ifunc;
use super::lead_in::LeadIn;
use super::proof::{Proof, UNKNOWN};
use super::room::Room;
use super::sections::Sections;
use super::transfers::Transfers;
use super::window::{self, JUMP_LENGTH, SHORT_JUMP_LENGTH, Window};
use crate::arch::exits;
use crate::arch::function::{Exit, FunctionWindows, WantedFunction};
use crate::arch::operand::Operand;

const NO_ROOM: &str = "there are not 5 bytes at its start that can be moved";
const NO_ROOM_AT_RETURN: &str = "there are not 5 bytes around its `ret` that can be moved";
const NO_RELAY: &str = "only a 2-byte jump fits, and there are not 5 spare bytes within its reach";

/// The most instructions that a function may run before its entry is recorded.
const MAX_LEAD_IN: usize = 6;
/// How many bytes from an entry's jump a `ret` may be, and still share that jump.
const MAX_SHARED: u64 = 24;

/// Chooses the code to replace at the entries and returns of the `wanted` functions. It avoids the
/// addresses in `markers`, and the code that the `armed` jumps already replace.
pub(crate) fn function_windows(
    file: &object::File<'_>,
    markers: &[u64],
    armed: &[&Window],
    wanted: &[WantedFunction<'_>],
) -> FunctionWindows<Window> {
    let sections = Sections::new(file);
    let proof = Proof::new(file, &sections);
    let room = || Room::new(&proof, markers.iter().copied(), armed.iter().copied());
    // An IFUNC such as `memset` has many other callers, and a trap on one of its returns would stop
    // them all. So follow a tail call into an IFUNC only if all its exits can take jumps.
    let choices_that_jump = |resolver: u64| {
        let choices = ifunc::choices(&proof, resolver)?;
        let wanted: Vec<_> = choices.iter().map(|&it| WantedFunction::with_return(it)).collect();
        let trial = choose(room(), &|_| None, &wanted);
        let jumps = |exit: &Exit| trial.returns.get(&exit.address()).is_some_and(Result::is_ok);
        let all_jump =
            trial.exits.values().all(|it| it.as_ref().is_ok_and(|it| it.iter().all(jumps)));
        all_jump.then_some(choices)
    };
    let resolved: RefCell<HashMap<u64, Option<Vec<u64>>>> = RefCell::default();
    let resolve = |resolver: u64| {
        resolved.borrow_mut().entry(resolver).or_insert_with(|| choices_that_jump(resolver)).clone()
    };
    choose(room(), &resolve, wanted)
}

fn choose(
    mut room: Room<'_>,
    resolve: &dyn Fn(u64) -> Option<Vec<u64>>,
    wanted: &[WantedFunction<'_>],
) -> FunctionWindows<Window> {
    let exits = exits::list(&Transfers { proof: room.proof, resolve }, wanted);
    let mut operands: BTreeMap<u64, Vec<&Operand>> = BTreeMap::new();
    for function in wanted {
        operands.entry(function.address).or_default().extend(&function.operands);
    }
    room.entries = operands.keys().copied().collect();
    let mut rets: BTreeSet<u64> = BTreeSet::new();
    for &exit in exits.values().flatten().flatten() {
        match exit {
            Exit::Return(address) => rets.insert(address),
            Exit::Escape(address) => room.traps.insert(address),
        };
    }
    let mut found = FunctionWindows { exits, ..FunctionWindows::default() };
    let FunctionWindows { entries, returns, .. } = &mut found;
    for length in [JUMP_LENGTH, SHORT_JUMP_LENGTH] {
        for (&site, operands) in &operands {
            if entries.get(&site).is_none_or(Result::is_err) {
                keep_best(entries, site, at_entry(&mut room, site, operands, length));
            }
        }
        for &site in &rets {
            if returns.get(&site).is_none_or(Result::is_err) {
                let window = at_return(&mut room, site, length).or_else(|why| {
                    let entry = room.entries.range(..=site).next_back();
                    let entry = entry.and_then(|it| entries.get_mut(it)?.as_mut().ok());
                    entry.and_then(|it| share(&mut room, it, site)).ok_or(why)
                });
                keep_best(returns, site, window);
            }
        }
    }
    // Place relays last, so that no relay takes bytes that a site's own jump needs.
    for site in operands.keys() {
        if let Some(Ok(window)) = entries.get_mut(site)
            && window.needs_relay()
            && !room.add_relay(window)
        {
            returns.extend(window.then.map(|ret| (ret, Err(NO_RELAY))));
            entries.insert(*site, Err(NO_RELAY));
        }
    }
    for site in &rets {
        if let Some(Ok(window)) = returns.get_mut(site)
            && window.needs_relay()
            && !room.add_relay(window)
        {
            returns.insert(*site, Err(NO_RELAY));
        }
    }
    found
}

/// Stores `window` for `site`. An error never replaces an earlier result, because the first error
/// is the one that says why a 5-byte jump failed.
fn keep_best(
    all: &mut HashMap<u64, Result<Window, &'static str>>,
    site: u64,
    window: Result<Window, &'static str>,
) {
    if window.is_ok() || !all.contains_key(&site) {
        all.insert(site, window);
    }
}

/// Reserves the earliest safe place for a jump of `length` bytes at the function entry `site`.
fn at_entry(
    room: &mut Room<'_>,
    site: u64,
    operands: &[&Operand],
    length: usize,
) -> Result<Window, &'static str> {
    room.proof.functions.at(site).ok_or(UNKNOWN)?;
    let sections = room.proof.sections;
    let mut lead_in = LeadIn::default();
    let mut first_refusal = None;
    for first in sections.instructions(&(site..u64::MAX)).take(MAX_LEAD_IN + 1) {
        // A jump at the entry must not cover the second instruction, because another tracer's
        // uprobe on the entry would resume there.
        let may_cover =
            first.ip() != site || first.len() >= length || window::always_leaves(&first);
        if may_cover && let Some(window) = Window::at_entry(sections, site, &first, lead_in, length)
        {
            match room.take(&window, site) {
                Ok(()) => return Ok(window),
                Err(why) => first_refusal = first_refusal.or(Some(why)),
            }
        }
        let Some(longer) = lead_in.then(&first, operands) else { break };
        lead_in = longer;
    }
    Err(first_refusal.unwrap_or(NO_ROOM))
}

/// Reserves `length` bytes for a jump: the `ret` at `site`, any padding after it, and as few
/// instructions before it as possible.
fn at_return(room: &mut Room<'_>, site: u64, length: usize) -> Result<Window, &'static str> {
    let (_, function) = room.proof.functions.at(site).ok_or(UNKNOWN)?;
    let all = &function.instructions;
    let mut first_refusal = None;
    for &start in all[..all.partition_point(|&it| it <= site)].iter().rev().take(length) {
        // Do not cover a function's entry: we or another tracer may need to probe it.
        if room.entries.contains(&start) || (start == all[0] && start != site) {
            break;
        }
        if let Ok(window) = Window::covering(room.proof.sections, site, start..=site, length) {
            match room.take(&window, start) {
                Ok(()) => return Ok(window),
                Err(why) => first_refusal = first_refusal.or(Some(why)),
            }
        }
    }
    Err(first_refusal.unwrap_or(NO_ROOM_AT_RETURN))
}

/// Extends an entry's window to cover the `ret` at `site`, and returns the `ret`'s own window.
fn share(room: &mut Room<'_>, entry: &mut Window, site: u64) -> Option<Window> {
    if entry.is_call || site.checked_sub(entry.start)? > MAX_SHARED {
        return None;
    }
    let code = entry.start..=site;
    let longer = Window::covering(room.proof.sections, entry.site, code, entry.jump_length).ok()?;
    room.take(&longer, entry.end).ok()?;
    let (pushed, saved_frame_pointer) = (entry.pushed, entry.saved_frame_pointer);
    *entry = Window { pushed, saved_frame_pointer, ..longer };
    entry.split_off_return()
}
