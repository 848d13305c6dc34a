//! The mappings that hold the copies of instructions: see `detour.rs`.

use crate::arch::relocate::{MAX_SIZE as SLOT, REACH};

/// The size of each mapping.
pub(super) const AREA: u64 = 64 << 10;

/// The areas that we mapped: the start of each, and the address of the instruction copied to each
/// of its slots.
#[derive(Clone, Default)]
pub(super) struct Detours(Vec<(u64, Vec<u64>)>);

impl Detours {
    /// The instruction whose copy starts at `address`.
    pub(super) fn origin(&self, address: u64) -> Option<u64> {
        self.0.iter().find_map(|(start, origins)| {
            let within = address.checked_sub(*start).filter(|within| within % SLOT == 0)?;
            origins.get((within / SLOT) as usize).copied()
        })
    }

    pub(super) fn add_area(&mut self, start: u64) {
        self.0.push((start, Vec::new()));
    }

    pub(super) fn take_slot(&mut self, origin: u64) -> Option<u64> {
        let (start, origins) = self.0.iter_mut().find(|(start, origins)| {
            start.abs_diff(origin) < REACH && (origins.len() as u64) < AREA / SLOT
        })?;
        origins.push(origin);
        Some(*start + (origins.len() as u64 - 1) * SLOT)
    }
}
