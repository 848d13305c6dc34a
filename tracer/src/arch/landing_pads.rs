//! Finds landing pads: where the unwinder enters a function to run a destructor or a `catch`.

use foldhash::HashSet;
use object::{Object, ObjectSection};

use super::unwind_tables::{self, Entry, UnwindTables};

/// The link-time addresses of the landing pads in ELF `data`. Unreadable tables are skipped.
pub(crate) fn landing_pads(data: &[u8]) -> HashSet<u64> {
    let Ok(file) = object::File::parse(data) else { return HashSet::default() };
    let Some(section) = file.section_by_name(".gcc_except_table") else {
        return HashSet::default();
    };
    let pads_of = |entry: &Entry| {
        let start = entry.lsda?.checked_sub(section.address())?;
        let lsda = section.data().ok()?.get(start as usize..)?;
        if !unwind_tables::has_own_landing_pads(lsda) {
            return None;
        }
        let function = entry.code.start;
        // An offset of 0 means that a call has no landing pad.
        let offsets = unwind_tables::landing_pads(lsda)?.into_iter().filter(|&offset| offset != 0);
        Some(offsets.map(move |offset| function.wrapping_add(offset)))
    };
    UnwindTables::new(&file).entries().iter().flatten().filter_map(pads_of).flatten().collect()
}
