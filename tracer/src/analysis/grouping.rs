//! Reads the `--by` values from hits, and gives each distinct combination an id.

use std::rc::Rc;

use foldhash::HashMap;

use super::normalize::normalized;
use super::stacks::{Stack, StackId, Stacks};
use crate::error::{Error, Result};
use crate::event::{Args, Event, Value};
use crate::pairing::Key;
use crate::spec::{Binding, Subject};

/// The most fields in `--by`. A `Key` needs one more part to flag truncated or unreadable values.
pub(crate) const MAX_BY: usize = Key::MAX_PARTS - 1;
pub(crate) const BY_STACK: &str = "@stack";
pub(crate) const BY_COMM: &str = "@comm";

/// Identifies one combination of `--by` values. 0 means that the row is not grouped.
pub(super) type GroupId = u32;
/// The id shared by all combinations first seen after `--max-rows` is reached.
pub(super) const OTHERS: GroupId = GroupId::MAX;

/// The `--by` values that one row of the report covers.
#[derive(Clone, Debug)]
pub(crate) enum Group {
    All,
    /// The group's values and, with `--by @stack`, the stack that their [`StackId`] refers to.
    Values(Args, Option<Rc<Stack>>),
    /// A catch-all group for the values that first appeared after `--max-rows` was reached.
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

/// The current hit's thread name and stack. `--by` can group by these as well as by arguments.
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

/// The argument names given to a command-line option. Each must exist in at least one event.
#[derive(Default)]
pub(super) struct Names {
    names: Vec<String>,
    /// The lookup result for each name: `Ok` if any event has that field, otherwise the first
    /// error. It is `None` until an event is seen.
    found: Vec<Option<Result<()>>>,
}

impl Names {
    pub(super) fn new(names: &[String]) -> Self {
        Self { names: names.to_vec(), found: vec![None; names.len()] }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }

    /// For each name to group by, finds where the hits of `binding` hold its value.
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

    /// Returns an error if one of the field names has not been found in any event so far.
    pub(super) fn missing(&self) -> Option<Error> {
        self.found.iter().flatten().find_map(|found| found.clone().err())
    }
}

/// Gives each group's values an id, so that an open start can hold the id instead of a copy.
#[derive(Default)]
pub(super) struct Groups {
    limit: usize,
    /// With `--by @stack`, the index of the stack id among the values.
    stack_at: Option<usize>,
    /// Whether the limit on groups was reached, so that some hits were put in [`OTHERS`].
    pub(super) overflowed: bool,
    ids: HashMap<Key, GroupId>,
    values: Vec<Args>,
    key: Key,
    /// With `--normalize`, the index of the first `--by` value. Earlier values are not normalized.
    normalizes_from: Option<usize>,
    /// Scratch buffers for normalizing: `normal` for all the values, and `buffer` for one string.
    normal: Args,
    buffer: Vec<u8>,
}

impl Groups {
    /// Each group has `leading` values from the pairing key, and then one value per name in `by`.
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
        let id = self.id_of_exact(normal.iter());
        self.normal = normal;
        id
    }

    fn id_of_exact<'a>(&mut self, values: impl Iterator<Item = Value<'a>> + Clone) -> GroupId {
        self.key.clear();
        // A `Key` rejects truncated and unreadable values, but they need rows too. So we add them
        // as text, and use two bits of `states` per value to tell them from real text.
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

    /// The values of group `id`, which must not be 0 (ungrouped) or [`OTHERS`].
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
