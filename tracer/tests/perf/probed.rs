//! Lets stock perf probe a program without touching anyone else's probes.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::process::Command;

use sdt_test_support::{Run, Scratch, stock_perf};

/// A copy of a program, called `probed`, with probes that stock perf defined, which are removed on drop.
pub(crate) struct Probed {
    pub(crate) scratch: Scratch,
    pub(crate) provider: String,
}

impl Probed {
    /// perf names the machine-wide group after the provider, so the copy gets a random one.
    pub(crate) fn new(scratch: Scratch, original: &Path, provider: &str) -> Self {
        let letter = |at: usize| char::from(b'a' + (RandomState::new().hash_one(at) % 26) as u8);
        let own: String = (0..provider.len()).map(letter).collect();
        let mut bytes = fs::read(original).unwrap();
        let elf = sdt_tracer::ElfFile::open(original).unwrap();
        let mut at = bytes.len();
        let mut left = elf.sites().len();
        // In a note, three addresses lie between its owner's name and the provider.
        while left > 0 {
            at = bytes[..at].iter().rposition(|&byte| byte == b's').unwrap();
            if bytes[at..].starts_with(b"stapsdt\0")
                && bytes[at + 32..].starts_with(provider.as_bytes())
            {
                bytes[at + 32..][..own.len()].copy_from_slice(own.as_bytes());
                left -= 1;
            }
        }
        scratch.write_executable("probed", bytes);
        Self { scratch, provider: own }
    }

    /// Stock perf, with a build-id cache of its own.
    pub(crate) fn perf(&self, words: &str) -> Command {
        let mut command = stock_perf();
        command.arg("--buildid-dir").arg(self.scratch.path("cache"));
        self.with(command, words)
    }

    /// `command` with `words`, in the scratch directory. `PROVIDER` stands for the copy's provider.
    pub(crate) fn with(&self, mut command: Command, words: &str) -> Command {
        command.args(words.replace("PROVIDER", &self.provider).split(' '));
        command.current_dir(self.scratch.dir());
        command
    }
}

impl Drop for Probed {
    fn drop(&mut self) {
        self.perf("probe -d sdt_PROVIDER:*").run();
    }
}
