//! The flags that say how call stacks are taken.

use super::values;
use crate::capture::{Extras, MAX_STACK_COPY, Unwind};
use crate::error::{Error, Result};

#[derive(Debug, clap::Args)]
pub(super) struct UnwindFlags {
    /// How stacks are walked [default: tables]
    #[arg(long, value_enum, value_name = "METHOD")]
    unwind: Option<Unwind>,
    /// How much of the stack perf copies at each hit, up to 64K [default: 32K]
    #[arg(long, value_name = "SIZE", value_parser = copy_size, conflicts_with = "input")]
    stack_size: Option<u32>,
}

impl UnwindFlags {
    pub(super) fn check(&self, takes_stacks: bool) -> Result<()> {
        if !takes_stacks && (self.unwind.is_some() || self.stack_size.is_some()) {
            let cause = "--unwind and --stack-size are about stacks, and none is taken";
            return Err(Error::new(cause).with_remedy("add --stack"));
        }
        Ok(())
    }

    pub(super) fn extras(&self, stack: bool) -> Extras {
        let unwind = self.unwind.unwrap_or_default();
        Extras { stack, unwind, stack_copy: self.stack_size, ..Extras::default() }
    }
}

fn copy_size(text: &str) -> Result<u32> {
    match values::byte_size(text) {
        Some(bytes @ 1..=0x1_0000) => Ok((bytes as u32).next_multiple_of(8).min(MAX_STACK_COPY)),
        _ => Err(Error::new(
            "it must be a size above 0 and at most 64K, which is the kernel's limit",
        )),
    }
}
