//! Build ids for mapped files, and the state of processes that were running before we came.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use crate::elf::ElfFile;
use crate::error::Result;
use crate::event::{Event, MappedFile, Mapping, Stream, What};
use crate::sys::procfs;
use crate::units::Nanos;

/// The files seen so far, by the target's name for them and their inode.
#[derive(Debug, Default)]
pub(super) struct Maps(HashMap<(PathBuf, u64), MappedFile>);

impl Maps {
    /// Adds the build id. A file in another mount namespace gets a path that works in ours.
    pub(super) fn identify(&mut self, pid: u32, inode: Option<u64>, file: &mut MappedFile) {
        let Some(inode) = inode.filter(|&inode| inode != 0) else { return };
        let inside = Path::new(&format!("/proc/{pid}/root"))
            .join(file.path.strip_prefix("/").unwrap_or(&file.path));
        let is_it = |path: &PathBuf| fs::metadata(path).is_ok_and(|found| found.ino() == inode);
        self.look_up(inode, file, |path| [path.to_owned(), inside].into_iter().find(is_it));
    }

    fn look_up(
        &mut self,
        inode: u64,
        file: &mut MappedFile,
        find: impl FnOnce(&Path) -> Option<PathBuf>,
    ) {
        let known = self.0.entry((file.path.clone(), inode)).or_insert_with(|| {
            match find(&file.path).and_then(|path| ElfFile::open(path).ok()) {
                Some(elf) => {
                    MappedFile { path: elf.path().into(), build_id: elf.build_id().into() }
                }
                None => file.clone(),
            }
        });
        file.clone_from(known);
    }
}

/// Emits the names of the threads of `pid`, and its code if `maps` is given.
pub(super) fn describe(
    pid: u32,
    time: Nanos,
    maps: Option<&mut Maps>,
    stream: &mut Stream<'_>,
) -> Result<()> {
    for tid in procfs::threads(pid) {
        if let Ok(name) = fs::read(format!("/proc/{pid}/task/{tid}/comm")) {
            let name = String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name));
            stream.emit(&Event::new(time, pid, tid, What::Comm(name.into_owned())))?;
        }
    }
    let Some(maps) = maps else { return Ok(()) };
    for region in procfs::regions(pid).unwrap_or_default().iter().filter(|it| it.executable) {
        let mut file = MappedFile { path: region.path.clone(), build_id: Vec::new() };
        maps.look_up(region.inode, &mut file, |_| region.open_path(pid));
        let mapping = Mapping { start: region.start, end: region.end, offset: region.offset, file };
        stream.emit(&Event::new(time, pid, pid, What::Map(Box::new(mapping))))?;
    }
    Ok(())
}
