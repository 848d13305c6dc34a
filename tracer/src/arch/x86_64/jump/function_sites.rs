//! Chooses the windows at the entries and returns of functions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::FlowControl;

use super::lead_in::LeadIn;
use super::proof::{Proof, UNKNOWN};
use super::sections::Sections;
use super::window::{JUMP_LENGTH, Window};
use crate::arch::exits;
use crate::arch::function::{Exit, FunctionWindows, WantedFunction};
use crate::arch::operand::Operand;

const TAKEN: &str = "another probe or a marker lies in the 5 bytes that a jump would take";
const NO_ROOM: &str = "there are not 5 bytes at its start that can be moved";
const NO_ROOM_AT_RETURN: &str = "there are not 5 bytes around its `ret` that can be moved";

/// The most instructions that may run before an entry is recorded.
const MAX_LEAD_IN: usize = 6;
/// The most bytes from an entry's jump to a `ret` that the same jump serves.
const MAX_SHARED: u64 = 24;

/// The windows of `wanted`. They spare the sites of all `markers`, and the windows in `armed`.
pub(crate) fn function_windows(
    file: &object::File<'_>,
    markers: &[u64],
    armed: &[&Window],
    wanted: &[WantedFunction<'_>],
) -> FunctionWindows<Window> {
    let sections = Sections::new(file);
    let proof = Proof::new(file, &sections);
    let mut found = FunctionWindows { exits: exits::list(&proof, wanted), ..Default::default() };
    let mut operands: BTreeMap<u64, Vec<&Operand>> = BTreeMap::new();
    for function in wanted {
        operands.entry(function.address).or_default().extend(&function.operands);
    }
    let mut chooser = Chooser {
        proof: &proof,
        entries: operands.keys().copied().collect(),
        traps: markers.iter().copied().collect(),
        taken: armed.iter().map(|it| (it.extent().start, it.extent().end)).collect(),
    };
    let mut returns: BTreeSet<u64> = BTreeSet::new();
    for &exit in found.exits.values().flatten().flatten() {
        match exit {
            Exit::Return(address) => returns.insert(address),
            Exit::Escape(address) => chooser.traps.insert(address),
        };
    }
    for (&address, operands) in &operands {
        found.entries.insert(address, chooser.at_entry(address, operands));
    }
    for address in returns {
        let window = chooser.at_return(address).or_else(|why| {
            let entry = chooser.entries.range(..=address).next_back();
            let entry = entry.and_then(|it| found.entries.get_mut(it)?.as_mut().ok());
            entry.and_then(|it| chooser.share(it, address)).ok_or(why)
        });
        found.returns.insert(address, window);
    }
    found
}

struct Chooser<'a> {
    proof: &'a Proof<'a>,
    entries: BTreeSet<u64>,
    /// The markers' sites and the escapes, where a trap may be needed.
    traps: BTreeSet<u64>,
    /// The start and end of each window's extent.
    taken: BTreeMap<u64, u64>,
}

impl Chooser<'_> {
    fn is_free(&self, range: &Range<u64>) -> bool {
        let previous = self.taken.range(..range.end).next_back();
        previous.is_none_or(|(_, &end)| end <= range.start)
            && self.traps.range(range.clone()).next().is_none()
    }

    /// Reserves the window's bytes, if they are free and nothing enters them.
    fn take(&mut self, window: Window) -> Result<Window, &'static str> {
        let extent = window.extent();
        if !self.is_free(&extent) || self.entries.range(window.closed()).next().is_some() {
            return Err(TAKEN);
        }
        self.proof.nothing_enters(extent.start, &window.closed())?;
        self.taken.insert(extent.start, extent.end);
        Ok(window)
    }

    /// Takes the first window that can be proved, after as short a lead-in as possible.
    fn at_entry(&mut self, site: u64, operands: &[&Operand]) -> Result<Window, &'static str> {
        self.proof.functions.at(site).ok_or(UNKNOWN)?;
        let sections = self.proof.sections;
        let mut lead_in = LeadIn::default();
        let mut first_refusal = None;
        for instruction in sections.instructions(&(site..u64::MAX)).take(MAX_LEAD_IN + 1) {
            // Another tracer's uprobe on the entry would resume at the second instruction.
            let may_cover = instruction.ip() != site
                || instruction.len() >= JUMP_LENGTH
                || matches!(
                    instruction.flow_control(),
                    FlowControl::Return
                        | FlowControl::UnconditionalBranch
                        | FlowControl::IndirectBranch
                );
            if may_cover
                && let Some(window) = Window::at_entry(sections, site, &instruction, lead_in)
            {
                match self.take(window) {
                    Ok(window) => return Ok(window),
                    Err(why) => first_refusal = first_refusal.or(Some(why)),
                }
            }
            let Some(longer) = lead_in.then(&instruction, operands) else { break };
            lead_in = longer;
        }
        Err(first_refusal.unwrap_or(NO_ROOM))
    }

    /// Takes the `ret` with the padding after it, and as few instructions before it as will do.
    fn at_return(&mut self, site: u64) -> Result<Window, &'static str> {
        let (_, function) = self.proof.functions.at(site).ok_or(UNKNOWN)?;
        let all = &function.instructions;
        let mut first_refusal = None;
        for &start in all[..all.partition_point(|&it| it <= site)].iter().rev().take(JUMP_LENGTH) {
            // An entry needs a trap or a window of its own, here or for another tracer.
            if self.entries.contains(&start) || (start == all[0] && start != site) {
                break;
            }
            if let Ok(window) = Window::covering(self.proof.sections, site, start, site) {
                match self.take(window) {
                    Ok(window) => return Ok(window),
                    Err(why) => first_refusal = first_refusal.or(Some(why)),
                }
            }
        }
        Err(first_refusal.unwrap_or(NO_ROOM_AT_RETURN))
    }

    /// Extends the window of an entry over the `ret` at `site`, and returns the window of that `ret`.
    fn share(&mut self, entry: &mut Window, site: u64) -> Option<Window> {
        if entry.is_call || site.checked_sub(entry.start)? > MAX_SHARED {
            return None;
        }
        let longer = Window::covering(self.proof.sections, entry.site, entry.start, site).ok()?;
        if longer.end > entry.end {
            let added = entry.end..longer.end;
            if !self.is_free(&added) || self.entries.range(added).next().is_some() {
                return None;
            }
            self.proof.nothing_enters(entry.site, &longer.closed()).ok()?;
            self.taken.insert(entry.site, longer.end);
        }
        let (pushed, saved_frame_pointer) = (entry.pushed, entry.saved_frame_pointer);
        *entry = Window { pushed, saved_frame_pointer, ..longer };
        entry.split_off_return()
    }
}
