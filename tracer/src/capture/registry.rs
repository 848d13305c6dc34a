//! The list of back ends, and the [`Backend`] enum with which users choose one.

use std::fmt;

use super::backend::{self, BackendRef, Capabilities, Entry};
use super::{agent, perf};
use crate::error::{Error, Result};
use crate::event::Quality;

/// Defines [`Backend`] from a list that gives each variant's name, help text and [`Entry`].
macro_rules! backends {
    ($($variant:ident: $help:literal => $implementation:expr,)*) => {
        /// A way to capture hits.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Backend {
            /// The most accurate back end that works. That is jump for a launched command whose
            /// sites can take jumps, otherwise perf, and otherwise ptrace.
            #[default]
            Auto,
            $(#[doc = $help] $variant,)*
        }

        /// Each value of `--backend`, with its help text.
        pub(crate) const CHOICES: &[(Backend, &str)] =
            &[(Backend::Auto, "The most accurate that works: usually jump for a command, and perf with -p"), $((Backend::$variant, $help),)*];

        const REGISTRY: &[(Backend, BackendRef)] = &[$((Backend::$variant, &$implementation),)*];
    };
}

// Add new back ends last, because the variants' discriminants are public.
backends! {
    Perf: "Kernel uprobes and tracepoints, as perf events: sound timings, but it needs root"
        => Entry { name: "perf", capabilities: Capabilities::PERF, driver: &perf::PerfBackend },
    Ptrace: "Breakpoints: no privileges and every operand form, but distorted timings"
        => Entry { name: "ptrace", capabilities: Capabilities::PTRACE, driver: &agent::PtraceBackend },
    Jump: "Jumps in place of nops: no privileges, and the cheapest hits"
        => Entry { name: "jump", capabilities: Capabilities::JUMP, driver: &agent::JumpBackend },
}

/// The order in which `auto` tries the back ends. ptrace, which misses the fewest hits, comes last.
#[derive(Clone, Copy)]
pub(super) enum Preference {
    JumpFirst,
    PerfFirst,
}

impl Backend {
    /// Tests that the back end works. For `Auto`, returns the first of jump, perf and ptrace that
    /// works, along with jump's error if jump failed.
    pub fn resolve(self) -> Result<(Self, Option<Error>)> {
        let choice = backend::first_working(&self.candidates(Preference::JumpFirst))?;
        Ok((Self::of(choice.backend), choice.passed_over.into_iter().next()))
    }

    /// Whether hits are cheap enough not to distort the program's timing.
    pub(crate) fn has_sound_times(self) -> bool {
        self.implementation().is_some_and(|backend| backend.capabilities.sound_times)
    }

    pub(super) fn candidates(self, order: Preference) -> Vec<BackendRef> {
        let allowed: &[Self] = match (self, order) {
            (Self::Auto, Preference::JumpFirst) => &[Self::Jump, Self::Perf, Self::Ptrace],
            (Self::Auto, Preference::PerfFirst) => &[Self::Perf, Self::Jump, Self::Ptrace],
            _ => &[self],
        };
        allowed.iter().filter_map(|backend| backend.implementation()).collect()
    }

    pub(super) fn implementation(self) -> Option<BackendRef> {
        REGISTRY.iter().find(|(backend, _)| *backend == self).map(|&(_, found)| found)
    }

    fn of(implementation: BackendRef) -> Self {
        backend_named(implementation.name).unwrap_or_default()
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(backend_name(*self))
    }
}

/// Every back end, without `Auto`.
pub fn backends() -> impl Iterator<Item = Backend> {
    REGISTRY.iter().map(|&(backend, _)| backend)
}

/// The back end's name, as `--backend` spells it.
pub fn backend_name(backend: Backend) -> &'static str {
    backend.implementation().map_or("auto", |backend| backend.name)
}

/// The inverse of [`backend_name`].
pub fn backend_named(name: &str) -> Option<Backend> {
    backends().chain([Backend::Auto]).find(|backend| backend_name(*backend) == name)
}

/// The capabilities of the back end called `name`, which may come from [`Quality::backend`].
pub fn capabilities(name: &str) -> Option<Capabilities> {
    Some(backend_named(name)?.implementation()?.capabilities)
}

/// If the `first` run was incomplete and `wanted` allows it, picks another back end and says why.
pub fn backend_for_rerun(wanted: Backend, first: &Quality) -> Option<(Backend, String)> {
    let (backend, why) = backend::choose_again(&wanted.candidates(Preference::PerfFirst), first)?;
    Some((Backend::of(backend), why))
}
