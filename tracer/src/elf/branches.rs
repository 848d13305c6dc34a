//! Decodes direct branches to find where to probe a function, and which functions call it.

use foldhash::{HashMap, HashSet};

use super::file::ElfFile;
use super::symbols::Function;
use crate::arch::{Branch, DirectBranch};
use crate::units::Address;

/// The place to probe in order to see calls to a function.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    /// The address to probe. The stack pointer and arguments there are as on entry to the function.
    pub(crate) address: Address,
    /// Whether the function jumps back to `address`, so that one call can give many hits.
    pub(crate) is_loop_head: bool,
}

impl ElfFile {
    /// Finds the entry of `function`. `all` is the result of [`Self::functions`].
    pub(crate) fn entry(&self, function: &Function<'_>, all: &[Function<'_>]) -> Entry {
        let mut branches = self.branches(function);
        let mut address = function.address.0;
        if self.is_go() {
            address = after_stack_check(address, &branches, all).unwrap_or(address);
        }
        for cold in with_prefix(all, &format!("{}.cold", function.name)) {
            branches.extend(self.branches(cold));
        }
        let is_loop_head =
            branches.iter().any(|it| it.target == address && it.kind != Branch::Call);
        Entry { address: Address(address), is_loop_head }
    }

    /// For each of `targets`, the addresses of the functions in `all` that branch to it.
    pub(crate) fn callers(
        &self,
        targets: &HashSet<Address>,
        all: &[Function<'_>],
    ) -> HashMap<Address, HashSet<Address>> {
        let mut callers: HashMap<Address, HashSet<Address>> = HashMap::default();
        let mut decoded = HashSet::default();
        for function in all.iter().filter(|function| decoded.insert(function.address)) {
            for branch in self.branches(function) {
                let target = Address(branch.target);
                if targets.contains(&target) {
                    callers.entry(target).or_default().insert(function.address);
                }
            }
        }
        callers
    }

    pub(super) fn branches(&self, function: &Function<'_>) -> Vec<DirectBranch> {
        let code = self.image.code_at(self.data(), function.address).unwrap_or_default();
        let code = &code[..function.size.min(code.len() as u64) as usize];
        self.image.isa().map(|isa| isa.branches(code, function.address.0)).unwrap_or_default()
    }
}

/// The functions whose names start with `prefix`. `all` must be sorted by name.
fn with_prefix<'a, 'f>(
    all: &'a [Function<'f>],
    prefix: &'a str,
) -> impl Iterator<Item = &'a Function<'f>> {
    let first = all.partition_point(|function| function.name < prefix);
    all[first..].iter().take_while(move |function| function.name.starts_with(prefix))
}

/// The address after the stack check that opens the Go function at `start`. We probe there because
/// the check can run twice in one call: to grow the stack or preempt the goroutine, it branches to
/// a block that calls `runtime.morestack` and then jumps back to `start`.
fn after_stack_check(start: u64, branches: &[DirectBranch], all: &[Function<'_>]) -> Option<u64> {
    let block = branches.first()?.target;
    let [call, jump, ..] = branches[branches.partition_point(|it| it.next <= block)..] else {
        return None;
    };
    let grows = with_prefix(all, "runtime.morestack").any(|it| it.address.0 == call.target);
    if !grows || jump.target != start {
        return None;
    }
    let checks =
        branches.iter().take_while(|it| it.kind == Branch::Conditional && it.target == block);
    checks.last().map(|check| check.next)
}
