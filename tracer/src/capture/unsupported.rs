//! Stub back ends for CPU architectures on which we cannot trace.

use super::backend::{CaptureBackend, Session};
use super::plan::Plan;
use super::target::Target;
use crate::error::{Error, Result};

fn refusal() -> Error {
    Error::unavailable("tracing needs an x86-64 or aarch64 machine")
        .with_remedy("files can still be listed, checked statically and analysed here")
}

/// A back end that always fails. It stands in for the real ones, so that their names stay valid in
/// flags and contracts.
pub(super) struct Unsupported;

impl CaptureBackend for Unsupported {
    fn trial(&self) -> Result<()> {
        Err(refusal())
    }

    fn prepare<'a>(&self, _: &'a Plan, _: &Target) -> Result<Box<dyn Session + 'a>> {
        Err(refusal())
    }
}

pub(super) mod perf {
    pub(in crate::capture) use super::Unsupported as PerfBackend;
}

pub(super) mod agent {
    pub(in crate::capture) use super::{Unsupported as JumpBackend, Unsupported as PtraceBackend};
}

pub(super) mod jump {
    pub(in crate::capture) mod file_sites {
        use std::rc::Rc;

        use crate::capture::plan::Probe;
        use crate::elf::ElfFile;
        use crate::units::Address;

        const WHY: Option<&str> = Some("it cannot be armed");

        pub(in crate::capture) struct FileSites;

        #[derive(Default)]
        pub(crate) struct SiteCache(());

        impl SiteCache {
            pub(in crate::capture) fn get(&mut self, _: &Rc<ElfFile>, _: &[Probe]) -> FileSites {
                FileSites
            }
        }

        impl FileSites {
            pub(in crate::capture) fn why_trap(&self, _: &Probe) -> Option<&'static str> {
                WHY
            }
        }

        pub(crate) fn function_traps(
            _: &ElfFile,
            all: &[Address],
        ) -> Vec<[Option<&'static str>; 2]> {
            vec![[WHY; 2]; all.len()]
        }
    }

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
