//! Inspects the code that a process really has mapped, for the perf and ptrace back ends.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use super::plan::Probe;
use crate::elf::ElfFile;
use crate::sys::procfs::{self, Region};

/// The name of the memfd with the `--instrument` library. That is our code, so we never arm it.
pub(super) const HOOKS_NAME: &str = "sdt-trace-hooks";

/// Opens the ELF file behind `region` through `path`. Returns `None` for JIT code, non-ELF files
/// and our own hooks. Fails with the text of a gap if the file is unreadable but may hold probes.
pub(super) fn open(region: &Region, path: Option<&Path>) -> Result<Option<ElfFile>, String> {
    if region.path.to_string_lossy().starts_with(&format!("/memfd:{HOOKS_NAME}")) {
        return Ok(None);
    }
    let why = match path.map(|path| (path, ElfFile::open(path))) {
        Some((_, Ok(file))) => return Ok(Some(file)),
        Some((path, Err(_))) if is_other_than_elf(path) => return Ok(None),
        Some((_, Err(error))) => error.cause().to_owned(),
        // Assume that shared memory is JIT code, since the loader always maps files privately.
        None if region.inode == 0 || region.shared || is_anonymous(region) => return Ok(None),
        None => "it is gone, or closed to us".to_owned(),
    };
    Err(format!(
        "the target ran code from {}, which could not be searched: {why}",
        region.path.display()
    ))
}

fn is_other_than_elf(path: &Path) -> bool {
    let mut magic = Vec::new();
    let read = |file: File| file.take(4).read_to_end(&mut magic);
    !path.is_file() || (File::open(path).and_then(read).is_ok() && magic != object::elf::ELFMAG)
}

/// Whether the region is anonymous memory, judging by the name that `/proc` or perf gives it.
pub(super) fn is_anonymous(region: &Region) -> bool {
    let name = region.path.to_string_lossy();
    name.is_empty() || ["//anon", "[anon", "/anon_hugepage"].iter().any(|it| name.starts_with(it))
}

/// Returns each probe with its run-time address, once for each loaded copy of its file.
pub(super) fn addresses<'a>(regions: &[Region], probes: &'a [Probe]) -> Vec<(&'a Probe, u64)> {
    let mut found = Vec::new();
    for probes in probes.chunk_by(|one, other| Rc::ptr_eq(&one.file, &other.file)) {
        let file = &probes[0].file;
        let own: Vec<&Region> =
            regions.iter().filter(|it| it.has_inode(file.version().identity.1)).collect();
        // A loaded copy has several regions and ends with a writable one. Anything else is a file
        // that was mapped as data, so skip it.
        for image in own.split_inclusive(|region| region.writable) {
            if let [first, .., _] = image
                && first.offset.0 == 0
            {
                let bias = first.start.0.wrapping_sub(file.first_address());
                found
                    .extend(probes.iter().map(|probe| (probe, bias.wrapping_add(probe.address.0))));
            }
        }
    }
    found
}

/// The probes whose code is now anonymous memory, as when a program moves its text to huge pages.
pub(super) fn moved<'a>(regions: &[Region], probes: &'a [Probe]) -> Vec<(&'a Probe, u64)> {
    let is_moved = |region: &Region| region.executable && is_anonymous(region);
    if !regions.iter().any(is_moved) {
        return Vec::new();
    }
    let mut found = addresses(regions, probes);
    found.retain(|&(_, address)| procfs::region_at(regions, address).is_some_and(is_moved));
    found
}

/// Returns the message for a gap in the trace, if [`moved`] finds any of `probes`.
pub(super) fn gap_if_moved(regions: &[Region], probes: &[Probe]) -> Option<String> {
    moved(regions, probes).first().map(|(probe, _)| moved_gap(probe))
}

pub(super) fn moved_gap(probe: &Probe) -> String {
    format!(
        "the target moved code of {} to anonymous memory, where its probes cannot be armed",
        probe.file.path().display()
    )
}
