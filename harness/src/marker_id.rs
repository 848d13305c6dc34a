//! Ids for the markers of a contract, and a table indexed by them.

use std::ops::{Index, IndexMut};

/// The canonical form of a marker's name, with each `-` in the probe name written as `__`. DTrace
/// shows `__` as `-`, and some tools write `-` in SDT notes, so a contract accepts both.
pub(crate) fn canonical(name: &str) -> String {
    match name.split_once(':') {
        Some((provider, probe)) => format!("{provider}:{}", probe.replace('-', "__")),
        None => name.replace('-', "__"),
    }
}

/// The id of a marker that a contract lists. Ids sort in the order that the contract lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct MarkerId(usize);

#[derive(Clone, Debug)]
pub(crate) struct ByMarker<T>(Vec<T>);

impl<T> ByMarker<T> {
    pub(crate) fn new(values: Vec<T>) -> Self {
        Self(values)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (MarkerId, &T)> + Clone {
        self.0.iter().enumerate().map(|(at, value)| (MarkerId(at), value))
    }

    pub(crate) fn values(&self) -> std::slice::Iter<'_, T> {
        self.0.iter()
    }

    pub(crate) fn map<U>(&self, mut make: impl FnMut(MarkerId, &T) -> U) -> ByMarker<U> {
        ByMarker(self.iter().map(|(id, value)| make(id, value)).collect())
    }
}

impl<T> Index<MarkerId> for ByMarker<T> {
    type Output = T;

    fn index(&self, id: MarkerId) -> &T {
        &self.0[id.0]
    }
}

impl<T> IndexMut<MarkerId> for ByMarker<T> {
    fn index_mut(&mut self, id: MarkerId) -> &mut T {
        &mut self.0[id.0]
    }
}
