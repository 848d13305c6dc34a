//! Proves that nothing jumps into a range of code. `proof.md` has the argument and its assumptions.

use std::cell::RefCell;
use std::ops::Range;

use foldhash::HashMap;
use iced_x86::{Mnemonic, OpKind};

use super::depths::EMPTY;
use super::functions::{Function, Functions};
use super::references::{self, References, SHORT_BRANCH_REACH};
use super::sections::Sections;
use crate::arch::unwind_tables::{self, Depth, UnwindTables};

pub(super) const UNKNOWN: &str = "its function has no unwind table, or cannot be decoded";
const COMPUTED: &str = "its function has an indirect jump, which may lead into the 5 bytes";
const PART: &str = "its function is joined to code that may jump anywhere in it";
const NO_ENTRY: &str = "nothing is seen to call its function, so a jump table may lead into it";
const LABEL: &str = "an address inside its function is taken, as for a restartable sequence";
const BRANCH: &str = "a branch leads into the 5 bytes that a jump would take";
const POINTER: &str = "the file may hold a pointer into the 5 bytes that a jump would take";
const RELOCATED: &str = "the loader writes into the 5 bytes that a jump would take";
const LANDING_PAD: &str = "an exception may land in the 5 bytes that a jump would take";
const FUNCTION: &str = "other code starts in the 5 bytes that a jump would take";

/// The limit on how many fragments of a function, such as `.cold` parts, the proof follows.
const MAX_PARTS: usize = 64;

/// The result of a proof. An error says how control might enter the bytes that we would replace.
type Shown<T = ()> = Result<T, &'static str>;

/// The places where an exception or an indirect jump can land inside a function.
struct Entrances {
    landing_pads: Vec<u64>,
    /// The stack depths at indirect jumps. Any instruction at such a depth may be a jump target.
    open_depths: Vec<Depth>,
}

pub(super) struct Proof<'a> {
    pub(super) sections: &'a Sections<'a>,
    pub(super) functions: Functions<'a>,
    pub(super) references: References,
    /// Whether every LSDA gives its landing pads relative to its own function's start.
    pub(super) knows_landing_pads: bool,
    /// A cache of [`Self::check_function`]'s results, by function index.
    checked: RefCell<HashMap<usize, Shown<Entrances>>>,
}

impl<'a> Proof<'a> {
    /// Scans all of the file's code and data once, so that each later query is cheap.
    pub(super) fn new(file: &object::File<'a>, sections: &'a Sections<'a>) -> Self {
        let functions = Functions::new(UnwindTables::new(file), sections);
        let references = References::new(sections, &functions.entries);
        let mut areas = functions.entries.iter().filter_map(|function| function.lsda);
        let knows_landing_pads =
            areas.all(|lsda| unwind_tables::has_own_landing_pads(sections.bytes_from(lsda)));
        Self { sections, functions, references, knows_landing_pads, checked: RefCell::default() }
    }

    /// Proves that control reaches `closed` only by falling through from the instruction before it,
    /// and that its code may run at another address. `closed` starts in the function that contains
    /// `instruction`, and may extend into the padding after that function.
    ///
    /// For a jump placed at an ordinary instruction, pass as `closed` the bytes that the jump
    /// covers, except the first.
    pub(super) fn nothing_enters(&self, instruction: u64, closed: &Range<u64>) -> Shown {
        self.nothing_else_enters(instruction, closed, &[])
    }

    /// Like [`Self::nothing_enters`], but the short branches at `redirected` may lead into `closed`.
    pub(super) fn nothing_else_enters(
        &self,
        instruction: u64,
        closed: &Range<u64>,
        redirected: &[u64],
    ) -> Shown {
        let (at, function) = self.functions.at(instruction).ok_or(UNKNOWN)?;
        let end = self.functions.entries[at].code.end;
        let below = |address: u64| function.instructions.partition_point(|&it| it < address);
        let (before, inside) =
            function.instructions[..below(closed.end)].split_at(below(closed.start));
        self.check_not_restartable(at, function, before)?;
        let mut checked = self.checked.borrow_mut();
        let mut pads: &[u64] = &[];
        // Jump tables and exceptions matter only if an instruction starts inside `closed`.
        if !inside.is_empty() {
            if function.has_disguised_jump {
                return Err(COMPUTED);
            }
            let entrances = checked.entry(at).or_insert_with(|| self.check_function(at));
            let Entrances { landing_pads, open_depths } = entrances.as_ref().map_err(|&why| why)?;
            if !open_depths.is_empty() {
                let why = if function.has_computed_jump() { COMPUTED } else { PART };
                let depths = self.functions.depths(at).ok_or(why)?;
                if inside.iter().any(|&it| open_depths.contains(&depths.at(it))) {
                    return Err(why);
                }
            }
            pads = landing_pads;
        }
        let next = self.functions.entries.get(at + 1);
        if next.is_some_and(|it| it.code.start < closed.end) || !self.is_padding(&(end..closed.end))
        {
            return Err(FUNCTION);
        }
        let References { branches, pointers, constants, in_data, relocated, .. } = &self.references;
        // An uncertain reference may be chance, so it counts only at an instruction or in padding.
        let may_run = |address: u64| address >= end || function.has_instruction_at(address);
        for address in closed.clone() {
            if branches.contains(address) {
                return Err(BRANCH);
            }
            if relocated.contains(address) {
                return Err(RELOCATED);
            }
            if pads.binary_search(&address).is_ok() {
                return Err(LANDING_PAD);
            }
            let may_be_named = constants.contains(address) || in_data.contains(address);
            if pointers.contains(address) || (may_be_named && may_run(address)) {
                return Err(POINTER);
            }
        }
        if self.has_short_branch_into(closed, redirected, may_run) { Err(BRANCH) } else { Ok(()) }
    }

    /// Proves that the last of `instructions` is outside any rseq critical section. Such a section
    /// starts at a referenced address, stays at one stack depth and makes no calls. `instructions`
    /// must begin at the function's start.
    fn check_not_restartable(&self, at: usize, function: &Function, instructions: &[u64]) -> Shown {
        let last = *instructions.last().ok_or(UNKNOWN)?;
        let call = function.calls[..function.calls.partition_point(|&it| it < last)].last();
        let since = *call.unwrap_or(&instructions[0]);
        let same_depth_from = self.functions.depths(at).map_or(0, |it| it.last_change(last).0);
        let mut starts =
            instructions.iter().rev().take_while(|&&it| it > since && it >= same_depth_from);
        let References { pointers, constants, rseq_starts, .. } = &self.references;
        let is_taken = |&it: &u64| {
            pointers.contains(it) || (function.names_own_label && constants.contains(it))
        };
        if starts.any(is_taken) || rseq_starts.contains(since) { Err(LABEL) } else { Ok(()) }
    }

    fn is_padding(&self, range: &Range<u64>) -> bool {
        let all = self.sections.instructions(&(range.start..u64::MAX));
        all.take_while(|it| it.ip() < range.end)
            .all(|it| matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3))
    }

    fn has_short_branch_into(
        &self,
        closed: &Range<u64>,
        excused: &[u64],
        may_run: impl Fn(u64) -> bool,
    ) -> bool {
        let may_branch = |undecoded: Range<u64>| {
            self.sections.all.iter().filter(|section| section.is_code).any(|section| {
                let start = undecoded.start.max(section.address);
                let code = self.sections.bytes(&(start..undecoded.end.min(section.range().end)));
                references::short_branches(code, start)
                    .any(|it| closed.contains(&it) && may_run(it))
            })
        };
        let reach = within_short_branch(closed);
        let mut undecoded_from = reach.start;
        for at in self.functions.overlapping(&reach) {
            let code = &self.functions.entries[at].code;
            let Some(function) = self.functions.decoded(at) else { continue };
            if function.branches_into(closed, excused) || may_branch(undecoded_from..code.start) {
                return true;
            }
            undecoded_from = undecoded_from.max(code.end);
        }
        may_branch(undecoded_from..reach.end)
    }

    /// Finds where an exception or a computed jump can land inside the function.
    fn check_function(&self, at: usize) -> Shown<Entrances> {
        let parts = self.parts(self.parents(at)?, |_, part| self.jumps_out_of(part))?;
        let open_depths = self.open_depths(&parts).ok_or(PART)?;
        Ok(Entrances { landing_pads: self.landing_pads(at).ok_or(LANDING_PAD)?, open_depths })
    }

    /// The function and all code that jumps into it. Fails if none of them is a real entry point.
    pub(super) fn parents(&self, at: usize) -> Shown<Vec<usize>> {
        let parents = self.parts(vec![at], |part, _| Ok(self.jumps_into(part)))?;
        let has_entry = parents.iter().any(|&parent| self.is_true_entry(parent));
        if has_entry { Ok(parents) } else { Err(NO_ENTRY) }
    }

    /// The stack depths at the indirect jumps in `parts`. `None` if any depth is unknown.
    fn open_depths(&self, parts: &[usize]) -> Option<Vec<Depth>> {
        let mut open: Vec<Depth> = Vec::new();
        for &at in parts {
            let part = self.functions.decoded(at)?;
            if part.has_disguised_jump {
                return None;
            }
            for &jump in &part.indirect_jumps {
                let depth = self.functions.depths(at)?.at(jump);
                if !open.contains(&depth) {
                    open.push(depth);
                }
            }
        }
        let is_consistent = |&at: &usize| self.jumps_keep_depth(at) == Some(true);
        (open.is_empty() || parts.iter().all(is_consistent)).then_some(open)
    }

    /// Whether each jump from function `at` into a thunk, or into code with an indirect jump, has
    /// the same stack depth at both ends. It may not, since a thunk's unwind table ignores the
    /// frame of the function that jumps to it.
    fn jumps_keep_depth(&self, at: usize) -> Option<bool> {
        let code = &self.functions.entries[at].code;
        if self.functions.decoded(at)?.exits.is_empty() {
            return Some(true);
        }
        for jump in self.sections.instructions(code) {
            let target = jump.near_branch_target();
            if jump.op0_kind() == OpKind::NearBranch64
                && jump.mnemonic() != Mnemonic::Call
                && !code.contains(&target)
                && !self.sections.is_in_plt(target)
                && let Some((other, function)) = self.functions.at(target)
                && (function.has_computed_jump() || function.is_thunk)
                && self.functions.depths(at)?.at(jump.ip())
                    != self.functions.depths(other)?.at(target)
            {
                return Some(false);
            }
        }
        Some(true)
    }

    /// Extends `parts` with every function that is reachable by repeatedly following `joined`.
    /// Fails if a function cannot be decoded, or if there are too many functions.
    fn parts(
        &self,
        mut parts: Vec<usize>,
        joined: impl Fn(usize, &Function) -> Shown<Vec<usize>>,
    ) -> Shown<Vec<usize>> {
        let mut next = 0;
        while let Some(&at) = parts.get(next) {
            let part = self.functions.decoded(at).ok_or(PART)?;
            for other in joined(at, part)? {
                if !parts.contains(&other) {
                    parts.push(other);
                }
                if parts.len() > MAX_PARTS {
                    return Err(PART);
                }
            }
            next += 1;
        }
        Ok(parts)
    }

    /// The functions that jump into the function with index `at`, other than by a tail call.
    fn jumps_into(&self, at: usize) -> Vec<usize> {
        let mut body = self.functions.entries[at].code.clone();
        body.start += u64::from(self.is_called(at));
        let far = self.references.jumps_into(&body).iter();
        let far = far.filter_map(|&(_, place)| self.functions.containing(place));
        let near = self.functions.overlapping(&within_short_branch(&body));
        let does_jump = |other: usize| {
            self.functions.decoded(other).is_some_and(|it| it.branches_into(&body, &[]))
        };
        far.chain(near).filter(|&other| other != at && does_jump(other)).collect()
    }

    /// The functions that `part` jumps into, other than by a tail call.
    fn jumps_out_of(&self, part: &Function) -> Shown<Vec<usize>> {
        let mut others = Vec::new();
        for &target in &part.exits {
            if self.sections.is_in_plt(target) {
                continue;
            }
            let other = self.functions.containing(target).ok_or(PART)?;
            let is_tail_call = target == self.functions.entries[other].code.start
                && self.is_called(other)
                && self.functions.decoded(other).is_some_and(|it| !it.is_thunk);
            if !is_tail_call {
                others.push(other);
            }
        }
        Ok(others)
    }

    /// Whether the function is called directly. The call is decoded to rule out look-alike bytes.
    fn is_called(&self, at: usize) -> bool {
        let call = self.references.callers.get(&self.functions.entries[at].code.start);
        // Allow for the 0x67 prefix that the linker adds when it makes a GOT call direct.
        let is_instruction = |place: u64| self.functions.at(place).is_some();
        let has_prefix = |place: u64| self.sections.bytes_from(place).starts_with(&[0x67]);
        call.is_some_and(|&place| {
            let before = place.wrapping_sub(1);
            is_instruction(place) || (has_prefix(before) && is_instruction(before))
        })
    }

    /// Whether the FDE starts a real function, as opposed to a `.cold` part of one.
    fn is_true_entry(&self, at: usize) -> bool {
        let entry = &self.functions.entries[at];
        let References { pointers, constants, .. } = &self.references;
        let is_named = pointers.contains(entry.code.start) || constants.contains(entry.code.start);
        self.is_called(at) || (is_named && self.functions.tables.first_depth(entry) == Some(EMPTY))
    }

    pub(super) fn may_be_landing_pad(&self, address: u64) -> bool {
        let pads = self.functions.at(address).and_then(|(at, _)| self.landing_pads(at));
        pads.is_none_or(|pads| pads.binary_search(&address).is_ok())
    }

    fn landing_pads(&self, at: usize) -> Option<Vec<u64>> {
        let entry = &self.functions.entries[at];
        if !self.knows_landing_pads {
            return None;
        }
        let Some(lsda) = entry.lsda else { return Some(Vec::new()) };
        let offsets = unwind_tables::landing_pads(self.sections.bytes_from(lsda))?;
        let mut pads: Vec<u64> =
            offsets.iter().map(|&it| entry.code.start.wrapping_add(it)).collect();
        pads.sort_unstable();
        Some(pads)
    }
}

fn within_short_branch(range: &Range<u64>) -> Range<u64> {
    range.start.saturating_sub(SHORT_BRANCH_REACH)..range.end.saturating_add(SHORT_BRANCH_REACH)
}
