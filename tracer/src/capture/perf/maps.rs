//! Finds each mapped file's build id, and a path by which we can open the file.

use std::path::PathBuf;

use foldhash::HashMap;

use crate::elf::ElfFile;
use crate::event::MappedFile;
use crate::sys::procfs::Region;

/// The mapped files seen so far, keyed by their path as the target sees it and their inode.
#[derive(Debug, Default)]
pub(super) struct Maps(HashMap<(PathBuf, u64), MappedFile>);

impl Maps {
    /// Returns the file's build id and, if it can be opened, a path valid in our mount namespace.
    pub(super) fn identify(&mut self, tid: u32, region: &Region) -> MappedFile {
        let open = || match region.open_path(tid).and_then(|path| ElfFile::open(path).ok()) {
            Some(elf) => MappedFile { path: elf.path().into(), build_id: elf.build_id().into() },
            None => MappedFile { path: region.path.clone(), build_id: Vec::new() },
        };
        self.0.entry((region.path.clone(), region.inode)).or_insert_with(open).clone()
    }
}
