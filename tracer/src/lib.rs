//! Captures SDT (USDT) markers, and pairs them into exact latency percentiles.
//!
//! [`ElfFile`] lists markers. [`Capture`] traces a program and [`read`] reads a file; both feed
//! [`Event`]s to a [`Sink`], and return a [`Context`] whose [`Quality`] says whether any are
//! missing. [`Pairer`] and [`Distribution`] turn events into latencies. For an analysis of
//! your own there are also [`Filter`], [`Chain`] and [`Symbols`]: see `examples/slow_callers.rs`.
//!
//! ```
//! use sdt_tracer::{Distribution, Key, Nanos, Pairer};
//!
//! let (mut pairer, mut latency) = (Pairer::default(), Distribution::default());
//! let thread = Key::number(7);
//! pairer.start(&thread, Nanos(1_000), (), |_, _, why| println!("gave up a start: {why}"));
//! if let Some(start) = pairer.end(&thread) {
//!     latency.add(Nanos(1_250).since(start.time));
//! }
//! assert_eq!(latency.summary().unwrap().p99, Nanos(250));
//! ```

#![deny(unsafe_code)]
// Some items serve only the commands or the back ends, and are unused in builds without those.
#![cfg_attr(not(all(feature = "cli", traceable)), allow(dead_code, unused_imports))]

#[cfg(feature = "cli")]
mod analysis;
#[allow(unsafe_code)]
mod arch;
mod capture;
#[cfg(feature = "cli")]
mod cli;
mod elf;
mod error;
mod event;
mod files;
mod live;
mod number;
mod output;
mod pairing;
mod read;
mod recording;
#[cfg(feature = "cli")]
mod render;
mod spec;
mod symbols;
#[allow(unsafe_code)]
mod sys;
mod syscall;
mod text;
mod units;
mod unwind;

pub use capture::{Backend, Capture, Launch, Unwind};
pub use elf::{Argument, ElfFile, Marker, Semaphore, Site, SiteFault};
pub use error::{Error, ErrorKind, Result};
pub use event::{
    Args, Context, Event, Field, Kind, KindId, MappedFile, Mapping, Origin, Quality, Sink, Status,
    ThreadState, Type, Value, What,
};
pub use pairing::{Chain, Counts, Distribution, Key, Pairer, Span, Start, Summary, Unpaired};
pub use read::read;
pub use recording::Recorder;
pub use spec::{Filter, Spec};
pub use symbols::Symbols;
pub use units::{Address, FileOffset, Nanos};

/// Items shared with this project's other crates. They are not public API, and may change.
#[doc(hidden)]
pub mod internal {
    #[cfg(traceable)]
    pub use crate::arch::{Exit, Footprint};
    pub use crate::capture::{
        Capabilities, backend_for_rerun, backend_name, backend_named, backends, call_at_stops,
        capabilities, measure_marker_cost, prefer_perf, run_untraced,
    };
    #[cfg(traceable)]
    pub use crate::capture::{FunctionFindings, accepted_windows, function_findings};
    #[cfg(feature = "cli")]
    pub use crate::cli::{
        destination::Output,
        exit::{fail, warn},
        main as sdt_trace,
        manual::{Completions, Manual},
        values::buffer_size,
    };
    pub use crate::elf::{FieldError, FieldFault, Resolved};
    pub use crate::error::During;
    pub use crate::event::{cost_of_copying, cut_off_at, excuse_crashes, is_trapped};
    pub use crate::files::{
        FileUses, possible_paths, read_text, replace_file, without_byte_order_mark,
    };
    pub use crate::live::{Live, LiveHit, LiveOptions, LiveTarget};
    pub use crate::number::compare_with_float;
    pub use crate::output::json::write_json;
    pub use crate::output::table::text_table;
    pub use crate::pairing::{AtExec, Lifetimes, Owner, Scope};
    pub use crate::read::read_file;
    pub use crate::spec::{DataModel, Param, ParamType, Params};
    pub use crate::symbols::SourceLines;
    pub use crate::sys::capabilities::{Capability, missing as missing_capabilities};
    pub use crate::sys::file::is_same_file;
    pub use crate::sys::log::{LOG_VARIABLE, start_log};
    pub use crate::text::{count, hex, nearest, quoted, safe, some_of, xml};
}
