//! The mappings that hold out-of-line copies of instructions, which `detour.rs` makes.

use crate::arch::relocate::{MAX_SIZE as SLOT, REACH};

pub(crate) const AREA_SIZE: u64 = 64 << 10;

/// The areas that we mapped to run copied instructions in. Each entry has an area's start address
/// and, for each used slot, the original address of the instruction in it.
#[derive(Clone, Default)]
pub(crate) struct Detours(Vec<(u64, Vec<u64>)>);

impl Detours {
    /// Returns the original address of the instruction whose copy starts at `address`.
    pub(crate) fn origin(&self, address: u64) -> Option<u64> {
        self.0.iter().find_map(|(start, origins)| {
            let within = address.checked_sub(*start).filter(|within| within % SLOT == 0)?;
            origins.get((within / SLOT) as usize).copied()
        })
    }

    pub(super) fn area_starts(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|&(start, _)| start)
    }

    pub(crate) fn add_area(&mut self, start: u64) {
        self.0.push((start, Vec::new()));
    }

    pub(crate) fn take_slot(&mut self, origin: u64) -> Option<u64> {
        let (start, origins) = self.0.iter_mut().find(|(start, origins)| {
            start.abs_diff(origin) < REACH && (origins.len() as u64) < AREA_SIZE / SLOT
        })?;
        origins.push(origin);
        Some(*start + (origins.len() as u64 - 1) * SLOT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_in_reach_of_its_origin_and_leads_back_to_it() {
        const START: u64 = 0x10_0000;
        let mut detours = Detours::default();
        assert_eq!(detours.take_slot(0x20_0000), None);
        detours.add_area(START);
        assert_eq!(detours.take_slot(START + REACH), None);
        for index in 0..AREA_SIZE / SLOT {
            let slot = START + index * SLOT;
            assert_eq!(detours.take_slot(0x20_0000 + index), Some(slot));
            assert_eq!(detours.origin(slot), Some(0x20_0000 + index));
            assert_eq!(detours.origin(slot + 1), None);
        }
        assert_eq!(detours.take_slot(0x20_0000), None);
    }
}
