//! Any other processor. Nothing can be traced there, so these are never more than compiled.

pub(crate) mod abi {
    use crate::arch::operand::Operand;

    pub(crate) struct Places;

    impl Places {
        pub(crate) fn arguments() -> Self {
            Self
        }

        pub(crate) fn result() -> Self {
            Self
        }

        pub(crate) fn take(&mut self, _is_float: bool) -> Operand {
            Operand::Unreadable("this processor's calling convention is not known".to_owned())
        }
    }
}

pub(crate) mod hwcaps {
    pub(crate) fn subdirectories() -> &'static [&'static str] {
        &[]
    }
}

pub(crate) mod syscall {
    pub(crate) const PERF_REGISTER_MASK: u64 = 0;
}
