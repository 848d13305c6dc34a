//! The options for checking a contract. They are set by `sdt-check run` flags or by `Checker`.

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
    /// Run only this scenario; may be repeated, and NAME may contain the wildcards * and ?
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
    /// Keep each scenario's directory, and print its path
    #[cfg_attr(feature = "cli", arg(long))]
    pub(crate) keep: bool,
    /// Show each scenario's full output, instead of an excerpt on failure
    #[cfg_attr(feature = "cli", arg(long))]
    pub(crate) show_output: bool,
    /// How many scenarios run at once [default: one for each processor]
    #[cfg_attr(feature = "cli", arg(short, long, value_name = "N"))]
    pub(crate) jobs: Option<NonZero<usize>>,
    /// The size of perf's buffer per processor, in pages or with a unit such as 16M
    #[cfg_attr(feature = "cli", arg(short = 'm', long, value_name = "SIZE", value_parser = buffer_size))]
    pub(crate) buffer: Option<u64>,
}
