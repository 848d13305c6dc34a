//! Tracks the files that a command reads and writes, so that no output overwrites one of them.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::resolve::resolve;
use crate::error::{Error, Result};
use crate::sys::file::{Identity, identity};

const REMEDY: &str = "write it to another file";

/// The files that one command uses. A file may have many readers, or one writer.
///
/// Files are compared by inode, so symlinks and hard links are detected. Devices such as
/// `/dev/null` may be shared. Errors describe a file by the `what` argument, such as "the
/// contract".
#[derive(Clone, Debug, Default)]
pub struct FileUses(HashMap<Key, Use>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Key {
    Inode(Identity),
    /// The nearest existing directory and the path below it, to identify a file not yet created.
    Entry(Identity, PathBuf),
}

#[derive(Clone, Debug)]
struct Use {
    path: PathBuf,
    what: String,
    writes: bool,
}

impl FileUses {
    /// Adds an input. Fails if that file was already added as an output.
    pub fn reads(&mut self, path: impl AsRef<Path>, what: impl Display) -> Result<()> {
        self.add(Use { path: path.as_ref().to_owned(), what: what.to_string(), writes: false })
    }

    /// Adds an output. Fails if the command also uses that file, or if it is an existing ELF file.
    pub fn writes(&mut self, path: impl AsRef<Path>, what: impl Display) -> Result<()> {
        let path = path.as_ref();
        self.add(Use { path: path.to_owned(), what: what.to_string(), writes: true })?;
        // Never overwrite an ELF file, since it may be an input that is found only later: a
        // dlopen'ed library, a child's program, a debug file, or a binary that a recording names.
        if is_elf(path) {
            let path = path.display();
            let cause = format!("{what} would replace {path}, which is a program or a library");
            return Err(Error::new(cause).with_remedy(REMEDY));
        }
        Ok(())
    }

    /// As [`Self::writes`], for a flag such as `-o`, where `None` or `-` is standard output.
    pub fn writes_output(&mut self, path: Option<&Path>, what: impl Display) -> Result<()> {
        self.writes(path.filter(|&path| path != "-").unwrap_or(Path::new("/dev/stdout")), what)
    }

    fn add(&mut self, new: Use) -> Result<()> {
        let keys = keys(&new.path);
        for old in keys.iter().filter_map(|key| self.0.get(key)) {
            if new.writes {
                return Err(clash(&new, old));
            }
            if old.writes {
                return Err(clash(old, &new));
            }
        }
        for key in keys {
            self.0.entry(key).or_insert_with(|| new.clone());
        }
        Ok(())
    }
}

/// The keys that identify `path`. Character devices, sockets and directories get no key, so they
/// may be used twice. An unresolvable path gets none either: opening it will report the error.
fn keys(path: &Path) -> Vec<Key> {
    let mut keys = Vec::new();
    if let Ok(file) = fs::metadata(path) {
        let kind = file.file_type();
        if kind.is_char_device() || kind.is_socket() || kind.is_dir() {
            return keys;
        }
        keys.push(Key::Inode((file.dev(), file.ino())));
    }
    keys.extend(entry(path));
    keys
}

fn entry(path: &Path) -> Option<Key> {
    let path = resolve(path).ok()?;
    path.ancestors().skip(1).find_map(|directory| {
        Some(Key::Entry(identity(directory)?, path.strip_prefix(directory).ok()?.to_owned()))
    })
}

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x7fELF"
}

fn clash(writer: &Use, other: &Use) -> Error {
    let mut cause =
        format!("{} would replace {}, which is {}", writer.what, other.path.display(), other.what);
    if writer.path.as_os_str() != other.path.as_os_str() {
        cause += &format!(": {} is the same file", writer.path.display());
    }
    Error::new(cause).with_remedy(REMEDY)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// Whether the paths clash when both are written, when only `one` is, and when only `other` is.
    fn clashes(one: &Path, other: &Path) -> [bool; 3] {
        let (mut read, mut written) = (FileUses::default(), FileUses::default());
        read.reads(one, "one").unwrap();
        written.writes(one, "one").unwrap();
        read.clone().reads(other, "other").unwrap();
        [
            written.clone().writes(other, "other").is_err(),
            written.reads(other, "other").is_err(),
            read.writes(other, "other").is_err(),
        ]
    }

    #[test]
    fn every_name_of_a_file_clashes() {
        let dir = tempfile::tempdir().unwrap();
        let at = |name: &str| dir.path().join(name);
        fs::create_dir_all(at("a/b")).unwrap();
        fs::write(at("old"), "").unwrap();
        fs::hard_link(at("old"), at("hard")).unwrap();
        let links = [("old", "soft"), ("new", "dangling"), ("a/b", "deep"), ("loop", "loop")];
        for (target, link) in links {
            symlink(target, at(link)).unwrap();
        }
        for (one, other) in [
            ("old", "hard"),
            ("hard", "soft"),
            ("old", "missing/../old"),
            ("new", "./new"),
            ("new", "dangling"),
            ("new/file", "dangling/file"),
            ("a/new", "deep/../new"),
        ] {
            assert_eq!(clashes(&at(one), &at(other)), [true; 3], "{one} and {other}");
        }
        for (one, other) in [("old", "new"), ("new", "deep/../new"), ("old", "loop")] {
            assert_eq!(clashes(&at(one), &at(other)), [false; 3], "{one} and {other}");
        }
        assert_eq!(clashes(Path::new("/dev/null"), Path::new("/dev/null")), [false; 3]);
    }
}
