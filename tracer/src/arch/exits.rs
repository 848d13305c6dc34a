//! Finds every instruction at which a function can exit, on x86-64 and aarch64.
//! `x86_64/jump/proof.md` explains why none is missed.

use std::cell::LazyCell;

use foldhash::{HashMap, HashSet};

use super::function::{ByAddress, Exit, WantedFunction};
use super::unwind_tables::Depth;

pub(super) const IRREGULAR: &str =
    "its unwind table is missing or inexact, or it switches stacks or has a retpoline";
const LOST: &str = "it runs on into code whose returns cannot be found";
const FRAMELESS_TABLE: &str = "it has a jump table and no frame, which looks like a tail call";
const TOO_MANY: &str = "its tail calls lead to too many functions";

/// The most functions and `.cold` parts to follow from one entry. This bounds the analysis time.
const MAX_PARTS: usize = 256;

/// A way in which control leaves a function (the code that one FDE covers), other than a call.
#[derive(Clone, Copy)]
pub(super) enum Transfer {
    Return,
    /// A direct jump, perhaps conditional, to this address.
    Jump(u64),
    /// A jump through the GOT.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "`br` takes only a register"))]
    ThroughGot,
    /// Any other indirect jump. `is_like_switch` is a guess, but a wrong guess only costs speed.
    Indirect {
        is_like_switch: bool,
    },
    /// The last instruction falls through, and the next code is at this address.
    FallThrough(u64),
}

/// The queries that [`list`] makes about a file's code. An FDE is identified by its index.
pub(super) trait Code {
    /// The stack depth at a function's entry, before it has pushed anything.
    const EMPTY: Depth;

    /// Returns the FDE that has an instruction at `address`, and the stack depth there. Returns
    /// `None` if we cannot find all of that FDE's exits, or if its unwind table is inexact.
    fn depth_at(&self, address: u64) -> Option<(usize, Depth)>;

    /// Each instruction that leaves `fde`, with its address. `fde` comes from [`Self::depth_at`].
    fn transfers(&self, fde: usize) -> Vec<(u64, Transfer)>;

    /// The start address and initial stack depth of each FDE that only a jump table can reach. Such
    /// an FDE starts inside a stack frame, and no chain of direct jumps leads to it from a
    /// function's entry.
    fn detached_parts(&self) -> Vec<(u64, Depth)>;
}

/// The exits in the code that one FDE covers, and the other FDEs that this code continues into.
#[derive(Default)]
struct Part {
    exits: Vec<Exit>,
    joined: Vec<usize>,
}

pub(super) fn list<C: Code>(code: &C, wanted: &[WantedFunction<'_>]) -> ByAddress<Vec<Exit>> {
    let detached = LazyCell::new(|| {
        let mut by_depth: HashMap<Depth, Vec<u64>> = HashMap::default();
        for (start, depth) in code.detached_parts() {
            by_depth.entry(depth).or_default().push(start);
        }
        by_depth
    });
    let detached_at = |depth: Depth| detached.get(&depth).map_or(&[][..], Vec::as_slice);
    let mut parts: HashMap<usize, Result<Part, &'static str>> = HashMap::default();
    let mut exits_of = |address: u64| {
        let (first, _) = code.depth_at(address).filter(|it| it.1 == C::EMPTY).ok_or(IRREGULAR)?;
        let mut seen: HashSet<usize> = [first].into_iter().collect();
        let mut pending = vec![first];
        let mut exits: Vec<Exit> = Vec::new();
        while let Some(fde) = pending.pop() {
            let part = parts.entry(fde).or_insert_with(|| read_part(code, fde, detached_at));
            let part = part.as_ref().map_err(|&why| why)?;
            exits.extend(&part.exits);
            pending.extend(part.joined.iter().filter(|&&other| seen.insert(other)));
            if seen.len() > MAX_PARTS {
                return Err(TOO_MANY);
            }
        }
        exits.sort_unstable_by_key(|exit| exit.address());
        exits.dedup();
        Ok(exits)
    };
    wanted
        .iter()
        .filter(|it| it.wants_return)
        .map(|it| (it.address, exits_of(it.address)))
        .collect()
}

fn read_part<'a, C: Code>(
    code: &C,
    fde: usize,
    detached_at: impl Fn(Depth) -> &'a [u64],
) -> Result<Part, &'static str> {
    let mut part = Part::default();
    for (address, transfer) in code.transfers(fde) {
        let (_, depth) = code.depth_at(address).ok_or(IRREGULAR)?;
        let is_empty = depth == C::EMPTY;
        match transfer {
            Transfer::Return if is_empty => part.exits.push(Exit::Return(address)),
            Transfer::Jump(target) => match code.depth_at(target) {
                Some((other, there)) if there == depth => part.joined.push(other),
                _ if is_empty => part.exits.push(Exit::Escape(address)),
                _ => return Err(LOST),
            },
            // With no frame, a `switch` would count as a tail call and trap each time, so give up.
            Transfer::Indirect { is_like_switch: true } if is_empty => return Err(FRAMELESS_TABLE),
            Transfer::Indirect { .. } | Transfer::ThroughGot if is_empty => {
                part.exits.push(Exit::Escape(address));
            }
            // The frame is still on the stack, so this is a local jump and not a tail call.
            Transfer::Indirect { .. } => {
                for &start in detached_at(depth) {
                    part.joined.push(code.depth_at(start).ok_or(LOST)?.0);
                }
            }
            Transfer::FallThrough(next) => part.joined.push(code.depth_at(next).ok_or(LOST)?.0),
            Transfer::Return | Transfer::ThroughGot => return Err(IRREGULAR),
        }
    }
    part.joined.sort_unstable();
    part.joined.dedup();
    Ok(part)
}
