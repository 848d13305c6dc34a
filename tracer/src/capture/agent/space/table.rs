use std::ops::{Index, IndexMut};

use foldhash::HashMap;

use super::AddressSpace;
use crate::sys::ptrace::Tracee;

/// Identifies an address space for as long as it has a thread. Ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SpaceId(u64);

#[derive(Default)]
pub(in crate::capture::agent) struct Spaces {
    all: HashMap<SpaceId, AddressSpace>,
    last_id: u64,
}

impl Spaces {
    pub(crate) fn add(&mut self, space: AddressSpace) -> SpaceId {
        self.last_id += 1;
        self.all.insert(SpaceId(self.last_id), space);
        SpaceId(self.last_id)
    }

    pub(crate) fn leave(&mut self, id: SpaceId, tracee: Tracee) -> Option<AddressSpace> {
        let members = &mut self[id].members;
        members.swap_remove(members.iter().position(|&member| member == tracee)?);
        if members.is_empty() { self.all.remove(&id) } else { None }
    }
}

impl Index<SpaceId> for Spaces {
    type Output = AddressSpace;

    fn index(&self, id: SpaceId) -> &AddressSpace {
        &self.all[&id]
    }
}

impl IndexMut<SpaceId> for Spaces {
    fn index_mut(&mut self, id: SpaceId) -> &mut AddressSpace {
        self.all.get_mut(&id).expect("an address space outlives its members")
    }
}
