//! A time namespace shifts our `CLOCK_MONOTONIC`, but not the times in perf's records.

#[path = "../../preload/timens.rs"]
mod timens;

use std::fs;
use std::io::ErrorKind;

use crate::error::{During, Error, Result};
use crate::units::Nanos;

/// How many nanoseconds our `CLOCK_MONOTONIC` is ahead of the host's.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ClockOffset(pub(crate) i64);

impl ClockOffset {
    pub(crate) fn read() -> Result<Self> {
        const PATH: &str = "/proc/self/timens_offsets";
        check_is_entered()?;
        match fs::read(PATH) {
            // The file is missing on a kernel without time namespaces, where the offset is 0.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self(0)),
            text => timens::monotonic_offset(&text.during(|| format!("cannot read {PATH}"))?)
                .map(Self)
                .ok_or_else(|| Error::new(format!("{PATH} has an unknown format"))),
        }
    }

    /// Converts a host time to our time namespace. It keeps 0, the time of synthesized records.
    #[inline]
    pub(crate) fn to_ours(self, host: Nanos) -> Nanos {
        if host == Nanos(0) { host } else { Nanos(host.0.saturating_add_signed(self.0)) }
    }

    pub(crate) fn to_host(self, ours: Nanos) -> Nanos {
        Nanos(ours.0.saturating_add_signed(-self.0))
    }
}

/// Fails if we called `unshare(CLONE_NEWTIME)`, which moves only our children to the new namespace.
/// Our helpers' clock would then differ from ours, and `timens_offsets` would not show our offset.
pub(crate) fn check_is_entered() -> Result<()> {
    let namespace = |name: &str| fs::read_link(format!("/proc/self/ns/{name}")).ok();
    if namespace("time") == namespace("time_for_children") {
        return Ok(());
    }
    Err(Error::new("this process has made a time namespace for its children, and is not in it")
        .with_remedy("trace from a child, as `unshare --time --fork` does"))
}
