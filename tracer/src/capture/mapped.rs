//! Inspects the code that a process really has mapped, for the perf and ptrace back ends.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use super::plan::Probe;
use crate::elf::ElfFile;
use crate::sys::file::identity;
use crate::sys::procfs::{self, Region};

/// The name of the memfd with the `--instrument` library. That is our code, so we never arm it.
pub(super) const HOOKS_NAME: &str = "sdt-trace-hooks";

/// Opens the ELF file behind `region` through `path`. Returns `None` for JIT code, non-ELF files
/// and our own hooks. Fails with the text of a gap if the file is unreadable but may hold probes.
pub(super) fn open(region: &Region, path: Option<&Path>) -> Result<Option<ElfFile>, String> {
    if region.path.to_string_lossy().starts_with(&format!("/memfd:{HOOKS_NAME}")) {
        return Ok(None);
    }
    // While the process runs on, a link in `/proc` can vanish or come to name another file.
    let is_mapped = |path: &Path| identity(path).is_some_and(|(_, inode)| region.has_inode(inode));
    let why = match path.map(|path| (path, ElfFile::open(path))) {
        Some((_, Ok(file))) if region.has_inode(file.version().identity.1) => {
            return Ok(Some(file));
        }
        Some((path, Err(_))) if is_other_than_elf(path) && is_mapped(path) => return Ok(None),
        Some((path, Err(error))) if is_mapped(path) => error.cause().to_owned(),
        // Assume that shared memory is JIT code, since the loader always maps files privately.
        _ if region.inode == 0 || region.shared || is_anonymous(region) => return Ok(None),
        _ => "it is gone, or closed to us".to_owned(),
    };
    Err(format!(
        "the target ran code from {}, which could not be searched: {why}",
        region.path.display()
    ))
}

fn is_other_than_elf(path: &Path) -> bool {
    let mut magic = Vec::new();
    let read = |file: File| file.take(4).read_to_end(&mut magic);
    path.metadata().is_ok_and(|it| !it.is_file())
        || (File::open(path).and_then(read).is_ok() && magic != object::elf::ELFMAG)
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

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");

    fn region_of(file: &str, access: &str) -> Region {
        let (_, inode) = identity(Path::new(file)).unwrap();
        let line = format!("1000-2000 {access} 00000000 00:01 {inode} /memfd:code (deleted)");
        Region::parse(line.as_bytes()).unwrap()
    }

    #[test]
    fn the_mapped_file_is_opened_if_it_is_elf() {
        for (file, is_elf) in [("/bin/sh", true), (TEXT, false), ("/dev/zero", false)] {
            let opened = open(&region_of(file, "r-xp"), Some(Path::new(file)));
            assert_eq!(opened.unwrap().is_some(), is_elf, "{file}");
        }
    }

    #[test]
    fn a_path_that_no_longer_names_the_mapped_file_is_a_gap() {
        for path in ["/proc/0/fd/3", "/proc/self/exe", TEXT] {
            let open = |access| open(&region_of("/bin/sh", access), Some(Path::new(path)));
            assert!(open("r-xp").is_err_and(|why| why.contains("it is gone")), "{path}");
            assert!(open("r-xs").is_ok_and(|file| file.is_none()), "{path}");
        }
    }
}
