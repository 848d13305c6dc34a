//! Reads the `--by` values from hits, and gives each distinct list of values an id.

use std::rc::Rc;

use foldhash::HashMap;

use super::normalize::normalized;
use super::stacks::{Stack, StackId, Stacks};
use crate::error::{Error, Result};
use crate::event::{Args, Event, Value};
use crate::pairing::Key;
use crate::spec::{Binding, Subject};

/// The most fields in `--by`. One part of the key is reserved, to flag cut or unreadable values.
pub(crate) const MAX_BY: usize = Key::MAX_PARTS - 1;
pub(crate) const BY_STACK: &str = "@stack";
pub(crate) const BY_COMM: &str = "@comm";

/// The id of a list of `--by` values. 0 means that the row is not grouped.
pub(super) type GroupId = u32;
/// The id shared by all new lists of values once `--max-rows` is reached.
pub(super) const OTHERS: GroupId = GroupId::MAX;

/// The values that a row stands for.
#[derive(Clone, Debug)]
pub(crate) enum Group {
    All,
    /// With `--by @stack`, one value is a [`StackId`], and the second field is that stack.
    Values(Args, Option<Rc<Stack>>),
    /// All values first seen after `--max-rows` was reached.
    Others,
}

/// Where one `--by` value comes from, for one kind of hit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Part {
    Subject(Subject),
    Comm,
    Stack,
    Absent,
}

/// The thread name and stack of the current hit, which `--by` can use as well as its arguments.
#[derive(Clone, Copy, Default)]
pub(super) struct Surroundings<'a> {
    pub(super) comm: Option<&'a str>,
    pub(super) stack: StackId,
}

impl Part {
    pub(super) fn value<'a>(self, event: &'a Event, around: Surroundings<'a>) -> Value<'a> {
        match (self, around.comm) {
            (Self::Subject(subject), _) => subject.value(event),
            (Self::Comm, Some(comm)) => Value::Str(comm.as_bytes()),
            (Self::Comm, None) => Value::Unreadable("the source gives no command name"),
            (Self::Stack, _) => Value::Unsigned(around.stack.0.into()),
            (Self::Absent, _) => Value::Unreadable("the event has no such argument"),
        }
    }
}

/// The argument names given to a flag. Each must exist in at least one event.
#[derive(Default)]
pub(super) struct Names {
    names: Vec<String>,
    /// For each name: `Ok` if any event has it, else the first error. `None` before any event.
    found: Vec<Option<Result<()>>>,
}

impl Names {
    pub(super) fn new(names: &[String]) -> Self {
        Self { names: names.to_vec(), found: vec![None; names.len()] }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }

    /// For each name, where its value comes from in the hits of `binding`.
    pub(super) fn parts(&mut self, binding: &Binding) -> Vec<Part> {
        let mut parts = Vec::new();
        for (name, found) in self.names.iter().zip(&mut self.found) {
            let part = match name.as_str() {
                BY_COMM => Ok(Part::Comm),
                BY_STACK => Ok(Part::Stack),
                _ => binding.subject(name).map(Part::Subject),
            };
            if part.is_ok() || found.is_none() {
                *found = Some(part.clone().map(drop));
            }
            parts.push(part.unwrap_or(Part::Absent));
        }
        parts
    }

    /// The error for a name that no event so far has had.
    pub(super) fn missing(&self) -> Option<Error> {
        self.found.iter().flatten().find_map(|found| found.clone().err())
    }
}

/// Gives each list of values an id, so that an open start can hold the id instead of a copy.
#[derive(Default)]
pub(super) struct Groups {
    limit: usize,
    /// The index of the value that is a stack id, with `--by @stack`.
    stack_at: Option<usize>,
    /// Whether the limit was reached, so that some values went to [`OTHERS`].
    pub(super) overflowed: bool,
    ids: HashMap<Key, GroupId>,
    values: Vec<Args>,
    key: Key,
    /// With `--normalize`, the index of the first value that it applies to.
    normalizes_from: Option<usize>,
    /// Storage that is reused for normalizing: the current values, and one text.
    normal: Args,
    buffer: Vec<u8>,
}

impl Groups {
    /// Each list of values has `leading` key values, followed by a value for each name in `by`.
    pub(super) fn new(limit: usize, leading: usize, by: &[String], normalize: bool) -> Self {
        let stack_at = by.iter().position(|name| name == BY_STACK).map(|at| leading + at);
        Self { limit, stack_at, normalizes_from: normalize.then_some(leading), ..Self::default() }
    }

    pub(super) fn id<'a>(&mut self, values: impl Iterator<Item = Value<'a>> + Clone) -> GroupId {
        let Some(first) = self.normalizes_from else { return self.id_of_exact(values) };
        let mut normal = std::mem::take(&mut self.normal);
        normal.clear();
        for (at, value) in values.enumerate() {
            normal.push(if at < first { value } else { normalized(value, &mut self.buffer) });
        }
        let id = self.id_of_exact((0..normal.iter().len()).map(|at| normal.get(at)));
        self.normal = normal;
        id
    }

    fn id_of_exact<'a>(&mut self, values: impl Iterator<Item = Value<'a>> + Clone) -> GroupId {
        self.key.clear();
        // A `Key` refuses cut and unreadable values, but they need rows too. So they go in as text,
        // and `states` has two bits for each value to tell them from real text.
        let mut states: u64 = 0;
        for value in values.clone() {
            let (state, whole) = match value {
                Value::CutStr(start) => (1, Value::Str(start)),
                Value::Unreadable(why) => (2, Value::Str(why.as_bytes())),
                whole => (0, whole),
            };
            states = states << 2 | state;
            let fits = self.key.push(whole);
            debug_assert!(fits);
        }
        let fits = states == 0 || self.key.push(Value::Unsigned(states));
        debug_assert!(fits);
        if let Some(&id) = self.ids.get(&self.key) {
            return id;
        }
        if self.values.len() >= self.limit {
            self.overflowed = true;
            return OTHERS;
        }
        let mut args = Args::default();
        for value in values {
            args.push(value);
        }
        self.values.push(args);
        self.ids.insert(self.key.clone(), self.values.len() as GroupId);
        self.values.len() as GroupId
    }

    /// The values of a group that is neither 0 nor [`OTHERS`].
    pub(super) fn values(&self, id: GroupId) -> &Args {
        &self.values[id as usize - 1]
    }

    pub(super) fn group(&self, id: GroupId, stacks: Option<&Stacks>) -> Group {
        match id {
            0 => Group::All,
            OTHERS => Group::Others,
            _ => {
                let values = self.values(id);
                let number = self.stack_at.and_then(|at| values.bits(at));
                let stack = stacks.zip(number).map(|(all, number)| all.get(StackId(number as u32)));
                Group::Values(values.clone(), stack)
            }
        }
    }
}
