//! Describes an allocator: its allocate and free events, and which arguments hold sizes and keys.

use crate::elf::MID_MEMALIGN;
use crate::error::{Error, Result};
use crate::pairing::Key;
use crate::spec::{Binding, Spec, Subject};

/// An event's role in the allocator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Part {
    /// An allocation, reported by one event that has both the block's size and its key.
    Allocate,
    /// The entry of an allocator call, which has the size.
    Request,
    /// The return of an allocator call. Its result is the block's key, or 0 on failure.
    Grant,
    /// A return with only a status, as from `posix_memalign`. A nested call supplies the address.
    Status,
    /// The return of an internal helper, which gives the block's address. Its entry is not traced.
    Inner,
    Free,
}

/// The allocating functions, with the arguments that we read. The block's size is `size`, times
/// `count` if there is one. `old` is the block that the call replaces.
const FAMILY: [(&str, &str); 9] = [
    ("malloc", "size"),
    ("calloc", "count, size"),
    ("realloc", "old, size"),
    ("reallocarray", "old, count, size"),
    ("aligned_alloc", "_, size"),
    ("memalign", "_, size"),
    ("posix_memalign", "_, _, size"),
    ("valloc", "size"),
    ("pvalloc", "size"),
];

/// The events to trace for one allocator, and how to read sizes and addresses from them.
#[derive(Clone, Debug)]
pub(crate) struct Allocator {
    pub(crate) specs: Vec<Spec>,
    parts: Vec<Part>,
    size: String,
    key: Vec<String>,
    pub(super) is_malloc: bool,
}

/// What one kind of hit does, and which of its arguments give the size and the key.
#[derive(Debug)]
pub(super) struct Meaning {
    pub(super) part: Part,
    /// The arguments that are multiplied to give the block's size.
    pub(super) size: Vec<Subject>,
    /// The arguments that identify the block. For a `Request` they identify the block that
    /// `realloc` replaces. For a `Status` the only argument is the returned status.
    pub(super) key: Vec<Subject>,
}

impl Allocator {
    /// The C library's allocator. Only `malloc` must exist in the target; the rest are optional.
    pub(crate) fn malloc() -> Result<Self> {
        let mut events = Vec::new();
        for (name, params) in FAMILY {
            let (part, result) = match name {
                "posix_memalign" => (Part::Status, "status: i32"),
                _ => (Part::Grant, "ptr: ptr"),
            };
            events.push((Part::Request, format!("fn:{name}({params})"), name != "malloc"));
            events.push((part, format!("ret:{name}({result})"), name != "malloc"));
        }
        events.push((Part::Inner, format!("ret:{MID_MEMALIGN}(ptr: ptr)"), true));
        events.push((Part::Free, "fn:free(ptr: ptr)".to_owned(), true));
        let spec = |(_, text, optional): &(Part, String, bool)| {
            text.parse().map(|spec| if *optional { Spec::optional(spec) } else { spec })
        };
        Ok(Self {
            specs: events.iter().map(spec).collect::<Result<_>>()?,
            parts: events.iter().map(|&(part, ..)| part).collect(),
            size: "size".to_owned(),
            key: vec!["@pid".to_owned(), "ptr".to_owned()],
            is_malloc: true,
        })
    }

    /// An allocator that the user gave as `-e ALLOCATE -e FREE`, or `-e ENTRY -e RETURN -e FREE`.
    pub(crate) fn custom(steps: &[Vec<Spec>], size: &str, key: &[String]) -> Result<Self> {
        let parts: &[Part] = match steps.len() {
            2 => &[Part::Allocate, Part::Free],
            3 => &[Part::Request, Part::Grant, Part::Free],
            n => {
                return Err(Error::new(format!("an allocator takes 2 or 3 -e, not {n}"))
                    .with_remedy("give `-e ALLOCATE -e FREE`, or `-e ENTRY -e RETURN -e FREE`"));
            }
        };
        Key::check_parts(key.len())?;
        let parts = steps.iter().zip(parts).flat_map(|(step, &part)| vec![part; step.len()]);
        Ok(Self {
            specs: steps.concat(),
            parts: parts.collect(),
            size: size.to_owned(),
            key: key.to_vec(),
            is_malloc: false,
        })
    }

    /// Whether a key of 0 means a null pointer, and so no block.
    pub(super) fn has_null(&self) -> bool {
        self.parts.contains(&Part::Grant)
    }

    /// The specs of the events that allocate a block. Only their hits need a call stack.
    pub(crate) fn allocating_specs(&self) -> Vec<Spec> {
        let events = self.specs.iter().zip(&self.parts);
        events
            .filter(|(_, part)| matches!(part, Part::Allocate | Part::Grant | Part::Status))
            .map(|(spec, _)| spec.clone())
            .collect()
    }

    pub(super) fn is_per_process(&self) -> bool {
        self.key.iter().any(|name| name == "@pid" || name == "@tid")
    }

    pub(super) fn meaning(&self, binding: &Binding) -> Result<Meaning> {
        let part = self.parts[binding.spec];
        let size = || binding.subject(&self.size).map_err(|error| error.during("for --size"));
        let key = || -> Result<Vec<Subject>> {
            let key = self.key.iter().map(|name| binding.subject(name));
            key.collect::<Result<_>>().map_err(|error| error.during("cannot make the key"))
        };
        let own = |name: &str| if self.is_malloc { binding.subject(name).ok() } else { None };
        let (size, key) = match part {
            Part::Allocate => (vec![size()?], key()?),
            Part::Request => (
                [size()?].into_iter().chain(own("count")).collect(),
                own("old").map_or(Vec::new(), |old| vec![Subject::Pid, old]),
            ),
            Part::Status => (Vec::new(), vec![binding.subject("status")?]),
            Part::Grant | Part::Inner | Part::Free => (Vec::new(), key()?),
        };
        Ok(Meaning { part, size, key })
    }
}
