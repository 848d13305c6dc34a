//! Checks that each site is at the start of an instruction. If the linker dropped a function, its
//! SDT notes can point anywhere, even at a nop-like byte in the middle of a live instruction.

use std::cell::LazyCell;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use object::{Object, ObjectSection};

use super::image::Image;
use super::symbols;
use crate::units::Address;

/// Returns the sites that are in the middle of an instruction. `sites` must be sorted and in code.
///
/// We decode up to each site from the start of its function, as given by the FDE. Without an FDE we
/// start at the preceding symbol, or failing that at the start of the section.
pub(super) fn inside_instructions(data: &[u8], image: &Image, sites: &[Address]) -> Vec<Address> {
    let (Some(isa), Ok(file)) = (image.isa(), object::File::parse(data)) else { return Vec::new() };
    let symbols = LazyCell::new(|| {
        let mut all: Vec<Address> = symbols::functions(data).iter().map(|it| it.address).collect();
        all.sort_unstable();
        all
    });
    let without_fde = |site: Address| {
        let symbol = symbols[..symbols.partition_point(|&it| it <= site)].last().copied();
        symbol.max(image.code_section_start(site))
    };
    let by_fde = fde_starts(&file, sites).unwrap_or_default();
    // The start of the previous site's function, and the address that decoding has reached.
    let mut function = None;
    let mut reached = Address(0);
    let mut inside = Vec::new();
    for (at, &site) in sites.iter().enumerate() {
        let start = by_fde.get(at).copied().flatten().or_else(|| without_fde(site));
        if start != function {
            function = start;
            reached = start.unwrap_or(site);
        }
        let code = image.code_at(data, reached).unwrap_or_default();
        reached = Address(isa.next_boundary(code, reached.0, site.0));
        if reached != site {
            inside.push(site);
        }
    }
    inside
}

/// Finds the start of each site's function through `.eh_frame_hdr`, to avoid parsing every FDE.
fn fde_starts(file: &object::File<'_>, sites: &[Address]) -> Option<Vec<Option<Address>>> {
    let header = file.section_by_name(".eh_frame_hdr")?;
    let frames = file.section_by_name(".eh_frame")?;
    let bases =
        BaseAddresses::default().set_eh_frame_hdr(header.address()).set_eh_frame(frames.address());
    let header = EhFrameHdr::new(header.data().ok()?, LittleEndian).parse(&bases, 8).ok()?;
    if header.eh_frame_ptr().direct().ok()? != frames.address() {
        return None;
    }
    let table = header.table()?;
    let base = frames.address();
    let frames = EhFrame::new(frames.data().ok()?, LittleEndian);
    let start = |site: &Address| {
        let offset = table.lookup(site.0, &bases).ok()?.direct().ok()?.checked_sub(base)?;
        let offset = usize::try_from(offset).ok()?.into();
        let fde = frames.fde_from_offset(&bases, offset, EhFrame::cie_from_offset).ok()?;
        // Skip a signal trampoline's FDE, because it starts one byte before the code.
        (fde.contains(site.0) && !fde.is_signal_trampoline())
            .then(|| Address(fde.initial_address()))
    };
    Some(sites.iter().map(start).collect())
}
