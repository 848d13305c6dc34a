//! The options of the `delay` analysis.

use super::detail::Window;
use super::rows::Layout;
use crate::analysis::metric::Metric;
use crate::pairing::chain::Steps;
use crate::spec::Spec;
use crate::units::Nanos;

/// Which outliers are listed individually. Without `--than` or `--lower`, every span is an outlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Listing {
    None,
    /// List every outlier as it ends.
    Each,
    /// List this many of the slowest spans, after the last event.
    Worst(usize),
}

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) steps: Steps,
    pub(crate) outermost: bool,
    /// Events that are not steps, but are traced for `--detail` and `--breakdown`.
    pub(crate) context: Vec<Spec>,
    pub(crate) layout: Layout,
    pub(crate) sort: Option<Metric>,
    pub(crate) interval: Option<Nanos>,
    pub(crate) listing: Listing,
    pub(crate) window: Option<Window>,
    pub(crate) breakdown: bool,
    pub(crate) heatmap: bool,
    pub(crate) stacks: bool,
    pub(crate) srcline: bool,
}

impl Options {
    /// A copy of these options that gives the same table rows, with all other output turned off.
    pub(crate) fn only_rows(&self) -> Self {
        Self {
            context: Vec::new(),
            interval: None,
            listing: Listing::None,
            window: None,
            breakdown: false,
            heatmap: false,
            ..self.clone()
        }
    }
}
