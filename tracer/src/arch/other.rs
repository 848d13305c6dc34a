//! Stubs for unsupported processors. Nothing can be traced there, so they only have to compile.

pub(crate) mod abi {
    use crate::arch::operand::{Operand, Register};

    pub(crate) const RESULT_ADDRESS_IS_ARGUMENT: bool = false;
    pub(crate) const LARGE_STRUCT_IS_BY_ADDRESS: bool = false;
    pub(crate) const DWARF_INTEGER_ARGUMENTS: &[u16] = &[];

    pub(crate) fn integer_registers(_is_result: bool) -> Vec<Register> {
        Vec::new()
    }

    pub(crate) fn stack_argument(_index: i64) -> Operand {
        Operand::Unreadable("this processor's calling convention is not known".to_owned())
    }
}

pub(crate) mod code {
    pub(crate) fn is_emulated_by_uprobe(_code: &[u8]) -> bool {
        false
    }
}

pub(crate) mod syscall {
    pub(crate) const PERF_REGISTER_MASK: u64 = 0;
}
