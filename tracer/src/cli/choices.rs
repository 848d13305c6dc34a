//! The command-line names of the library's enums, kept here so that the enums need no clap.

use std::sync::LazyLock;

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::analysis::delay::Same;
use crate::analysis::locks::{By, Order};
use crate::analysis::metric::Metric;
use crate::capture::{BACKEND_CHOICES, Backend, Instrument, Unwind, backend_name};
use crate::render::alloc::Rank;

macro_rules! choices {
    ($type:ident: $($variant:ident $name:literal $($help:literal)?),*) => {
        impl ValueEnum for $type {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),*]
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                Some(match self {
                    $(Self::$variant => PossibleValue::new($name)$(.help($help))?,)*
                    #[allow(unreachable_patterns)]
                    _ => return None,
                })
            }
        }
    };
}

choices!(Same: Thread "thread", Process "process", Cpu "cpu", Key "key");
choices!(Order: Contended "contended", Total "total", Avg "avg", Min "min", Max "max");
choices!(Rank: Held "held", Allocated "allocated", Freed "freed", Peak "peak");
choices!(By: Stack "@stack", Comm "@comm");
choices!(Unwind:
    Tables "tables" "By the unwind tables, which nearly all code has. perf copies the stack at each hit",
    FramePointers "fp" "By frame pointers: cheaper, but only for code that is built with them");
// This lists only the metrics that `--sort` accepts.
choices!(Metric: Calls "calls", Total "total", Min "min", Avg "avg", P50 "p50", P95 "p95",
    P99 "p99", P999 "p999", Max "max", Than "than" "The count of spans over --than");
choices!(Instrument:
    Fast "fast" "Small records, and none is dropped: the program waits when its buffer is full",
    Verbose "verbose" "Records with call sites, and no waiting: what does not fit is dropped, and counted");

pub(super) fn name(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

impl ValueEnum for Backend {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<Backend>> =
            LazyLock::new(|| BACKEND_CHOICES.iter().map(|&(backend, _)| backend).collect());
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (_, help) = BACKEND_CHOICES.iter().find(|(backend, _)| backend == self)?;
        Some(PossibleValue::new(backend_name(*self)).help(*help))
    }
}
