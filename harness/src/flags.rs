//! How a contract is checked: the flags of `sdt-check run`, which `Checker` sets too.

use std::num::NonZero;

use sdt_tracer::Backend;
#[cfg(feature = "cli")]
use sdt_tracer::internal::buffer_size;

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
pub(crate) struct Flags {
    /// How to capture hits
    #[cfg_attr(feature = "cli", arg(long, value_enum, default_value_t))]
    pub(crate) backend: Backend,
    /// Run only this scenario; may be repeated, and may hold * and ?
    #[cfg_attr(
        feature = "cli",
        arg(short, long = "scenario", value_name = "NAME", conflicts_with = "static_only")
    )]
    pub(crate) scenarios: Vec<String>,
    /// Check the files, and run no scenario
    #[cfg_attr(feature = "cli", arg(long))]
    pub(crate) static_only: bool,
    /// Turn every skip into a failure, as SDT_STRICT=1 does
    #[cfg_attr(feature = "cli", arg(long))]
    pub(crate) strict: bool,
    /// Replace each snapshot that differs or is missing
    #[cfg_attr(feature = "cli", arg(long, conflicts_with = "static_only"))]
    pub(crate) accept: bool,
    /// Leave each scenario's directory in place, and name it
    #[cfg_attr(feature = "cli", arg(long))]
    pub(crate) keep: bool,
    /// Show all that each scenario wrote, and not only an excerpt where it failed
    #[cfg_attr(feature = "cli", arg(long))]
    pub(crate) show_output: bool,
    /// How many scenarios run at once [default: one for each processor]
    #[cfg_attr(feature = "cli", arg(short, long, value_name = "N"))]
    pub(crate) jobs: Option<NonZero<usize>>,
    /// perf's buffer for each processor: pages, or a size such as 16M
    #[cfg_attr(feature = "cli", arg(short = 'm', long, value_name = "SIZE", value_parser = buffer_size))]
    pub(crate) buffer: Option<u64>,
}
