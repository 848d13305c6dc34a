//! Finds the functions that can be entered again, by tail calls, before they return.

use foldhash::{HashMap, HashSet};

use super::file::ElfFile;
use super::symbols::Function;
use crate::arch::Branch;
use crate::units::Address;

/// The most functions to follow from one entry. This bounds the analysis time.
const MAX_FUNCTIONS: usize = 256;

/// The graph of a file's direct tail calls. A function is decoded when it is first reached.
pub(crate) struct TailCalls<'a> {
    file: &'a ElfFile,
    functions: HashMap<Address, &'a Function<'a>>,
    callees: HashMap<Address, Vec<Address>>,
}

impl<'a> TailCalls<'a> {
    pub(crate) fn new(file: &'a ElfFile, all: &'a [Function<'a>]) -> Self {
        let sized = all.iter().filter(|function| function.size > 0);
        let functions = sized.map(|function| (function.address, function)).collect();
        Self { file, functions, callees: HashMap::default() }
    }

    /// Whether a chain of direct jumps leads from the function at `start` back to its entry.
    pub(crate) fn is_in_cycle(&mut self, start: Address) -> bool {
        let mut seen: HashSet<Address> = HashSet::default();
        let mut pending = vec![start];
        while let Some(address) = pending.pop()
            && seen.len() < MAX_FUNCTIONS
        {
            let callees = self.callees(address);
            if callees.contains(&start) {
                return true;
            }
            pending.extend(callees.iter().filter(|&&callee| seen.insert(callee)));
        }
        false
    }

    fn callees(&mut self, address: Address) -> &[Address] {
        self.callees.entry(address).or_insert_with(|| {
            let Some(function) = self.functions.get(&address) else { return Vec::new() };
            let jumps =
                self.file.branches(function).into_iter().filter(|it| it.kind != Branch::Call);
            let targets = jumps.map(|jump| Address(jump.target));
            targets.filter(|target| self.functions.contains_key(target)).collect()
        })
    }
}
