//! Keeps uprobes out of a file that is overwritten in place.
//!
//! A uprobe belongs to an inode and an offset. After `cp new app`, the kernel would plant it in the
//! middle of whatever instruction is there now. A lease makes the writer wait until we have disarmed.

use std::rc::Rc;

use crate::capture::plan::Plan;
use crate::elf::ElfFile;
use crate::event::Quality;
use crate::sys::file::Version;
use crate::sys::lease::Lease;

pub(super) struct Overwrites<'a>(Vec<(&'a Rc<ElfFile>, Option<Lease>)>);

impl<'a> Overwrites<'a> {
    pub(super) fn watch(plan: &'a Plan) -> Self {
        // A lease that comes after a write proves nothing.
        let lease = |file: &ElfFile| Lease::take(file.path()).filter(|_| !file.has_changed());
        Self(plan.armed_files().map(|file| (file, lease(file))).collect())
    }

    /// An armed file that is about to be written or, where there is no lease, has been.
    pub(super) fn find(&self) -> Option<&'a ElfFile> {
        let is_overwritten = |(file, lease): &&(&Rc<ElfFile>, Option<Lease>)| match lease {
            Some(lease) => lease.is_broken(),
            None => Version::at(file.path()).is_some_and(|now| {
                now.identity == file.version().identity && !file.version().has_same_content(now)
            }),
        };
        self.0.iter().find(is_overwritten).map(|&(file, _)| &**file)
    }

    /// Lets writers go on. Call it once the probes are disarmed.
    pub(super) fn finish(self, quality: &mut Quality) {
        if let Some(file) = self.find() {
            quality.gap(format!(
                "tracing ended early, because {} was opened to be overwritten; --backend ptrace arms each version",
                file.path().display()
            ));
        }
    }
}
