//! The instruction sets whose code and operands we understand.

use object::elf;

use super::branch::{Branch, DirectBranch};
use super::operand::{Operand, Symbols};
use super::{aarch64, x86_64};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isa {
    X86_64,
    Aarch64,
}

impl Isa {
    /// The instruction set that this machine can trace.
    pub(crate) const NATIVE: Option<Self> = match () {
        () if cfg!(all(traceable, target_arch = "x86_64")) => Some(Self::X86_64),
        () if cfg!(all(traceable, target_arch = "aarch64")) => Some(Self::Aarch64),
        () => None,
    };

    pub(crate) fn of_machine(machine: elf::Machine) -> Option<Self> {
        match machine {
            elf::EM_X86_64 => Some(Self::X86_64),
            elf::EM_AARCH64 => Some(Self::Aarch64),
            _ => None,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86-64",
            Self::Aarch64 => "aarch64",
        }
    }

    pub(crate) fn max_page_size(self) -> u64 {
        match self {
            Self::X86_64 => 4 << 10,
            Self::Aarch64 => 64 << 10,
        }
    }

    pub(crate) fn parse_operand(self, text: &str, symbols: &Symbols<'_>) -> Operand {
        let parsed = match self {
            Self::X86_64 => x86_64::att::parse(text, symbols),
            Self::Aarch64 => aarch64::operand::parse(text, symbols),
        };
        let unknown = || format!("the operand `{text}` has a form that cannot be read");
        parsed.unwrap_or_else(|why| Operand::Unreadable(why.unwrap_or_else(unknown)))
    }

    /// Whether an unpatched `perf probe` accepts the operand `text` and reads the right bytes for
    /// it. `operand` is the parsed form of `text`.
    pub(crate) fn suits_stock_perf(self, text: &str, operand: &Operand) -> bool {
        match self {
            Self::X86_64 => x86_64::att::suits_stock_perf(text, operand),
            Self::Aarch64 => aarch64::operand::suits_stock_perf(text, operand),
        }
    }

    /// Whether a site is a short nop followed by a long nop, as our marker macro emits.
    pub(crate) fn has_long_nop(self, site: &[u8]) -> bool {
        self == Self::X86_64 && x86_64::scan::has_long_nop(site)
    }

    /// Finds the first instruction boundary at or after `wanted`. `code` starts at `address`.
    pub(crate) fn next_boundary(self, code: &[u8], address: u64, wanted: u64) -> u64 {
        match self {
            Self::X86_64 => x86_64::scan::next_boundary(code, address, wanted),
            Self::Aarch64 => wanted.checked_next_multiple_of(4).unwrap_or_default(),
        }
    }

    pub(crate) fn data_references(self, code: &[u8], address: u64) -> Vec<u64> {
        match self {
            Self::X86_64 => x86_64::scan::data_references(code, address),
            Self::Aarch64 => aarch64::scan::data_references(code, address),
        }
    }

    /// Decodes `code`, which lies at `address`, and returns its direct branches in order.
    pub(crate) fn branches(self, code: &[u8], address: u64) -> Vec<DirectBranch> {
        match self {
            Self::X86_64 => x86_64::scan::branches(code, address),
            Self::Aarch64 => aarch64::scan::branches(code, address),
        }
    }

    /// Whether the function `code`, which lies at `address`, looks as if it uses
    /// `__builtin_setjmp`. Always false on aarch64, where such code looks the same as a computed
    /// `goto`.
    #[cfg(traceable)]
    pub(crate) fn has_builtin_setjmp(self, code: &[u8], address: u64) -> bool {
        match self {
            Self::X86_64 => x86_64::scan::has_builtin_setjmp(code, address),
            Self::Aarch64 => false,
        }
    }

    /// The target of each apparent branch of kind `branch` in `code`, which starts at `address`.
    pub(crate) fn branch_targets(self, code: &[u8], address: u64, branch: Branch) -> Vec<u64> {
        let is_call = branch == Branch::Call;
        match self {
            Self::X86_64 => x86_64::scan::branch_targets(code, address, is_call),
            Self::Aarch64 => aarch64::scan::branch_targets(code, address, is_call),
        }
    }
}
