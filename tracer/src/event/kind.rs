//! Event kinds. A kind holds what all hits of one site share, so events need not repeat it.

use std::path::PathBuf;

use super::{Args, ProbeType, Type};
use crate::units::{Address, Nanos};

/// Entry to a system call. Its fields are `id` and `args0` to `args5`. Some back ends add `arch`
/// (an `AUDIT_ARCH_*` value) and the string arguments' text, as `str0` to `str5`.
pub(crate) const SYS_ENTER: &str = "tp:raw_syscalls:sys_enter";

/// Return from a system call. Fields: `id`, `ret`.
pub(crate) const SYS_EXIT: &str = "tp:raw_syscalls:sys_exit";

/// Identifies a [`Kind`] within one stream of events. Ids count up from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KindId(pub(crate) u32);

impl KindId {
    /// The kind's index in [`Context::kinds`](super::Context::kinds).
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A source of hits. Each site is a kind of its own, so several kinds may share a name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kind {
    /// `provider:marker`, `fn:function`, `ret:function` or `tp:group:tracepoint`.
    pub name: String,
    /// The arguments, by position.
    pub fields: Vec<Field>,
    /// The file and address of the site, or `None` if they are not known.
    pub origin: Option<Origin>,
    /// True only for a marker whose provider is `fn` or `ret`, to tell it from a function probe.
    pub(crate) is_marker: bool,
    /// The type of probe. It is set only for a marker or function that we armed ourselves.
    pub(crate) site: Option<ProbeType>,
    /// How many bytes each hit copies even if its values are shorter, as perf does for `str[len]`.
    pub(crate) always_copied: u64,
}

impl Kind {
    pub(crate) fn new(name: impl Into<String>, fields: Vec<Field>) -> Self {
        Self {
            name: name.into(),
            fields,
            origin: None,
            is_marker: false,
            site: None,
            always_copied: 0,
        }
    }

    /// The type of probe, which decides the cost of a hit. `None` if it is not known.
    pub(crate) fn probe_type(&self) -> Option<ProbeType> {
        self.site.or_else(|| self.name.starts_with("tp:").then_some(ProbeType::Tracepoint))
    }

    /// The position of the field called `name`.
    pub fn field(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }
}

/// What a hit's strings and bytes add to `cost`, which was measured on a hit with one integer.
#[inline]
pub fn cost_of_copying(cost: Nanos, kind: &Kind, args: &Args) -> Nanos {
    /// Under jump and perf, copying this many bytes costs about as much as the hit itself.
    const BYTES_PER_HIT: u64 = 256;
    /// perf copies `always_copied` with one fetch for each word, which is this many times slower.
    const BY_WORDS: u64 = 4;
    let bytes = kind.always_copied.saturating_mul(BY_WORDS).saturating_add(args.text_length());
    Nanos(cost.0.saturating_mul(bytes) / BYTES_PER_HIT)
}

/// The name and type of one argument.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// The argument's name, which defaults to `arg1`, `arg2` and so on.
    pub name: String,
    /// The type that the argument was read as.
    pub ty: Type,
    /// Where a struct field was read from, such as `(at arg2+8)`. It is `None` for a plain
    /// argument. A `Kind` lists its struct fields after its plain arguments.
    pub(crate) location: Option<String>,
}

impl Field {
    pub(crate) fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, location: None }
    }

    pub(crate) fn default_name(index: usize) -> String {
        format!("arg{}", index + 1)
    }
}

/// The file and address of a site.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Origin {
    /// The executable or library that holds the site.
    pub path: PathBuf,
    /// The site's link-time address.
    pub address: Address,
}

impl Origin {
    /// The site at `address` in the file at `path`.
    pub fn new(path: impl Into<PathBuf>, address: Address) -> Self {
        Self { path: path.into(), address }
    }
}
