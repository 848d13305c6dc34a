//! Keeps uprobes out of a file that is overwritten in place.
//!
//! A uprobe belongs to an inode and an offset. After `cp new app`, the kernel would plant it in the
//! middle of whatever instruction is now there. A file lease blocks the writer until we disarm.
//!
//! `touch` also breaks the lease and changes the file's times, but must not end the run. It opens
//! with O_NONBLOCK, so it does not wait, and the file's checksum shows that nothing was written.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;

use crate::capture::plan::Plan;
use crate::elf::ElfFile;
use crate::event::Quality;
use crate::sys::file::Version;
use crate::sys::lease::Lease;

pub(super) struct Overwrites<'a> {
    files: Vec<Watched<'a>>,
    found: Option<&'a ElfFile>,
}

impl<'a> Overwrites<'a> {
    pub(super) fn watch(plan: &'a Plan) -> Self {
        Self { files: plan.armed_files().map(|file| Watched::new(file)).collect(), found: None }
    }

    /// Returns an armed file that was opened for writing. If we hold no lease on a file, we notice
    /// the writer only once the file has changed.
    pub(super) fn find(&mut self) -> Option<&'a ElfFile> {
        if self.found.is_none() {
            self.found = self.files.iter_mut().find_map(|it| it.is_overwritten().then_some(it.elf));
        }
        self.found
    }

    /// Reports any overwrite and releases the leases. Call it once the probes are disarmed.
    pub(super) fn finish(mut self, quality: &mut Quality) {
        if let Some(file) = self.find() {
            quality.gap(format!(
                "tracing ended early, because {} was opened to be overwritten; --backend ptrace arms each version",
                file.path().display()
            ));
        }
        for file in self.files.iter().filter(|it| it.has_refused_a_writer) {
            quality.note(format!(
                "an attempt to open {} for writing without waiting failed, because it was armed; \
                 `touch` ignores that",
                file.elf.path().display()
            ));
        }
    }
}

struct Watched<'a> {
    elf: &'a ElfFile,
    lease: Option<Lease>,
    /// The file's checksum as we armed it. With a lease, it is computed only when the lease breaks.
    checksum: Option<Checksum>,
    /// The latest version of the file whose content is known to be the same as when we armed it.
    version: Version,
    /// Whether our lease has caused a writer's `open` with O_NONBLOCK to fail.
    has_refused_a_writer: bool,
}

impl<'a> Watched<'a> {
    fn new(elf: &'a ElfFile) -> Self {
        let lease = Lease::take(elf.path());
        let version = elf.version();
        let mut watched = Self { elf, lease, checksum: None, version, has_refused_a_writer: false };
        if watched.lease.is_none() {
            watched.checksum = watched.checksum_at_path();
        }
        // If the file changed after we read it, drop the lease and checksum: they came too late.
        if elf.has_changed() {
            watched.lease = None;
            watched.checksum = None;
        }
        watched
    }

    fn is_overwritten(&mut self) -> bool {
        let Some(lease) = &self.lease else { return self.was_written() };
        if !lease.is_broken() {
            return false;
        }
        if self.checksum.is_none() {
            self.checksum = Checksum::of(lease.file());
            if self.checksum.is_none() || lease.has_timed_out() {
                return true;
            }
        }
        // Compare checksums too, since a writer may slip in while the lease is being renewed.
        let is_unchanged = lease.renew() && Checksum::of(lease.file()) == self.checksum;
        self.has_refused_a_writer |= is_unchanged;
        !is_unchanged
    }

    fn was_written(&mut self) -> bool {
        let Some(now) = Version::at(self.elf.path()) else { return false };
        if now.identity != self.version.identity || self.version.has_same_content(now) {
            return false;
        }
        self.version = now;
        self.checksum.is_none() || self.checksum_at_path() != self.checksum
    }

    fn checksum_at_path(&self) -> Option<Checksum> {
        Checksum::of(&File::open(self.elf.path()).ok()?)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Checksum {
    size: u64,
    crc: u32,
}

impl Checksum {
    /// Checksums `file`. It avoids `mmap`, which would fault if the file were truncated meanwhile.
    fn of(file: &File) -> Option<Self> {
        let mut hasher = crc32fast::Hasher::new();
        let mut buffer = vec![0; 256 << 10];
        let mut size = 0;
        loop {
            match file.read_at(&mut buffer, size) {
                Ok(0) => return Some(Self { size, crc: hasher.finalize() }),
                Ok(count) => {
                    hasher.update(&buffer[..count]);
                    size += count as u64;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => return None,
            }
        }
    }
}
