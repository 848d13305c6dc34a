//! Finds the function that glibc's aligned allocators share, even when its symbol is stripped.
//!
//! `posix_memalign` returns its block through a pointer argument, which a return probe cannot read.
//! So we probe its callee `_mid_memalign`, which returns the block in a register.

use object::{Object, ObjectSymbol};

use super::clones::Variant;
use super::file::ElfFile;
use super::symbols::Function;
use crate::arch::Branch;
use crate::units::Address;

pub(crate) const MID_MEMALIGN: &str = "_mid_memalign";

impl ElfFile {
    /// Finds the one address that `memalign` jumps to and `posix_memalign` calls. The byte scan can
    /// find false branches, but those are very unlikely to have the same target in both functions.
    pub(crate) fn mid_memalign(&self) -> Option<Function<'static>> {
        let called = self.targets("posix_memalign", Branch::Call)?;
        let mut shared = self.targets("__libc_memalign", Branch::Jump)?;
        shared.retain(|target| called.contains(target));
        shared.dedup();
        let [address] = shared[..] else { return None };
        let name = MID_MEMALIGN;
        Some(Function {
            name,
            address,
            size: 0,
            base: name,
            variant: Variant::Whole,
            indirect: false,
        })
    }

    /// The target of every byte sequence in `function` that looks like a `branch` instruction.
    fn targets(&self, function: &str, branch: Branch) -> Option<Vec<Address>> {
        let file = object::File::parse(self.data()).ok()?;
        let mut symbols = file.dynamic_symbols().chain(file.symbols());
        let symbol = symbols.find(|it| it.is_definition() && it.name() == Ok(function))?;
        let start = usize::try_from(self.file_offset(Address(symbol.address()))?.0).ok()?;
        let code = self.data().get(start..)?.get(..usize::try_from(symbol.size()).ok()?)?;
        let targets = self.image.isa()?.branch_targets(code, symbol.address(), branch);
        Some(targets.into_iter().map(Address).collect())
    }
}
