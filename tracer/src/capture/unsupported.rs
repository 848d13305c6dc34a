//! What stands in for the back ends on a processor that has none.

use super::backend::{Capabilities, CaptureBackend, Session};
use super::plan::Plan;
use super::target::Target;
use crate::error::{Error, Result};

fn refusal() -> Error {
    Error::unavailable("tracing needs an x86-64 or aarch64 machine")
        .with_remedy("files can still be listed, checked statically and analysed here")
}

/// A back end that keeps its name, so that flags and contracts parse as elsewhere.
pub(super) struct Unsupported(&'static str, Capabilities);

impl CaptureBackend for Unsupported {
    fn name(&self) -> &'static str {
        self.0
    }

    fn capabilities(&self) -> Capabilities {
        self.1
    }

    fn trial(&self) -> Result<()> {
        Err(refusal())
    }

    fn prepare<'a>(&self, _: &'a Plan, _: &Target) -> Result<Box<dyn Session + 'a>> {
        Err(refusal())
    }
}

#[expect(non_upper_case_globals, reason = "it stands in for a unit struct")]
pub(super) mod perf {
    use super::{Capabilities, Unsupported};

    pub(in crate::capture) const PerfBackend: Unsupported = Unsupported("perf", Capabilities::PERF);
}

#[expect(non_upper_case_globals, reason = "it stands in for a unit struct")]
pub(super) mod agent {
    use super::{Capabilities, Unsupported};

    pub(in crate::capture) const PtraceBackend: Unsupported =
        Unsupported("ptrace", Capabilities::PTRACE);
    pub(in crate::capture) const JumpBackend: Unsupported = Unsupported("jump", Capabilities::JUMP);
}

pub(super) mod jump {
    pub(in crate::capture) mod sites {
        use crate::elf::ElfFile;
        use crate::units::Address;

        pub(crate) struct JumpSites;

        impl JumpSites {
            pub(crate) fn of(_: &ElfFile) -> Self {
                Self
            }

            pub(crate) fn window(&self, _: Address) -> Result<(), &'static str> {
                Err("it cannot be armed")
            }
        }
    }
}

pub(super) mod instrument {
    use crate::capture::instrument_mode::Instrument;
    use crate::error::Result;
    use crate::event::{Context, Sink};
    use crate::sys::launch::Launch;

    pub(in crate::capture) fn run(
        _: Instrument,
        _: Option<u64>,
        _: Launch,
        _: &mut dyn Sink,
        _: impl FnOnce(Launch, &mut dyn Sink) -> Result<Context>,
    ) -> Result<Context> {
        Err(super::refusal())
    }
}
