//! Finds needed libraries in the loader's search order. Unlike `ldd`, it never runs the loader.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use wildmatch::WildMatch;

use super::file::ElfFile;
use crate::arch;
use crate::error::{Error, Result};

impl ElfFile {
    /// The libraries that the loader would map at startup, including indirect ones. `library_path`
    /// is the value of `LD_LIBRARY_PATH`. Each library that cannot be found gives an `Err` entry.
    pub fn libraries(&self, library_path: Option<&OsStr>) -> Vec<Result<Self>> {
        needed_libraries(self, library_path)
    }
}

fn needed_libraries(program: &ElfFile, library_path: Option<&OsStr>) -> Vec<Result<ElfFile>> {
    let mut system = Vec::new();
    configured(Path::new("/etc/ld.so.conf"), 0, &mut system);
    // Debian's loader has the multiarch directories built in, so ld.so.conf may not list them.
    system.extend(multiarch_directories());
    system.extend(["/lib64", "/usr/lib64", "/lib", "/usr/lib"].map(PathBuf::from));
    let system = searched(&system);
    let from_environment = directories(library_path, program);

    let mut found: Vec<Result<ElfFile>> = Vec::new();
    // For each entry of `found`, the DT_RPATH directories inherited from the files that need it.
    let mut inherited: Vec<Vec<PathBuf>> = Vec::new();
    let mut seen: HashSet<OsString> = program.image.soname.iter().cloned().collect();
    let mut next: usize = 0;
    while next <= found.len() {
        let (file, above) = match next.checked_sub(1) {
            None => (Ok(program), &[][..]),
            Some(at) => (found[at].as_ref(), &inherited[at][..]),
        };
        next += 1;
        let Ok(file) = file else { continue };
        // The loader ignores DT_RPATH in a file that has DT_RUNPATH.
        let own = if file.image.runpath.is_some() { None } else { file.image.rpath.as_deref() };
        let rpath = [&directories(own, file), above].concat();
        let runpath = directories(file.image.runpath.as_deref(), file);
        let first = if file.image.runpath.is_some() { &[][..] } else { &rpath };
        let search = [first, &from_environment, &runpath, &system].concat();
        let new = file.image.needed.iter().filter(|&name| seen.insert(name.clone()));
        let libraries: Vec<Result<ElfFile>> = new.map(|name| find(name, file, &search)).collect();
        found.extend(libraries);
        inherited.resize(found.len(), rpath);
    }
    found
}

fn find(name: &OsStr, user: &ElfFile, search: &[PathBuf]) -> Result<ElfFile> {
    let candidates: Vec<PathBuf> = if name.as_bytes().contains(&b'/') {
        vec![name.into()]
    } else {
        search.iter().map(|directory| directory.join(name)).collect()
    };
    let same_machine = |file: &ElfFile| {
        (file.image.machine, file.image.is_64) == (user.image.machine, user.image.is_64)
    };
    let found = candidates.iter().flat_map(ElfFile::open).find(same_machine);
    found.ok_or_else(|| {
        Error::new(format!("cannot find {}, which {} needs", name.display(), user.path.display()))
            .with_remedy("set LD_LIBRARY_PATH, or name the library yourself")
    })
}

/// Splits a search path at colons, and expands `$ORIGIN` to the directory of `file`.
fn directories(list: Option<&OsStr>, file: &ElfFile) -> Vec<PathBuf> {
    let Some(list) = list.filter(|list| !list.is_empty()) else { return Vec::new() };
    let real = fs::canonicalize(&file.path).unwrap_or_else(|_| file.path.clone());
    let expand = |entry: &[u8]| -> PathBuf {
        match entry.strip_prefix(b"$ORIGIN").or_else(|| entry.strip_prefix(b"${ORIGIN}")) {
            Some(rest) => {
                let mut path = real.parent().unwrap_or(&real).as_os_str().to_owned();
                path.push(OsStr::from_bytes(rest));
                path.into()
            }
            None => OsStr::from_bytes(entry).into(),
        }
    };
    searched(&list.as_bytes().split(|&byte| byte == b':').map(expand).collect::<Vec<_>>())
}

/// Returns `directories`, each preceded by its hwcaps subdirectories. Missing subdirectories are
/// left out now, so that they are not tried again for each library.
fn searched(directories: &[PathBuf]) -> Vec<PathBuf> {
    let within = |directory: &PathBuf| -> Vec<PathBuf> {
        let subdirectories = arch::hwcaps::subdirectories().iter().map(|it| directory.join(it));
        subdirectories.filter(|it| it.is_dir()).chain([directory.clone()]).collect()
    };
    directories.iter().flat_map(within).collect()
}

/// Lists directories such as `/usr/lib/x86_64-linux-gnu`. Including another architecture's
/// directory is harmless, because `find` skips that architecture's files.
fn multiarch_directories() -> Vec<PathBuf> {
    let entries = ["/lib", "/usr/lib"].into_iter().flat_map(fs::read_dir).flatten().flatten();
    let is_triplet =
        |entry: &fs::DirEntry| entry.file_name().to_string_lossy().contains("-linux-gnu");
    let mut directories: Vec<PathBuf> =
        entries.filter(is_triplet).map(|entry| entry.path()).collect();
    directories.sort();
    directories
}

/// Appends the directories listed in an `ld.so.conf` file to `out`, following its includes.
fn configured(path: &Path, depth: u8, out: &mut Vec<PathBuf>) {
    for line in fs::read_to_string(path).unwrap_or_default().lines() {
        let line = line.split('#').next().unwrap_or_default().trim();
        match line.strip_prefix("include") {
            Some(pattern) if depth < 4 => {
                let pattern = path.with_file_name(pattern.trim());
                let glob = WildMatch::new(&pattern.to_string_lossy());
                let entries =
                    pattern.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
                let mut files: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
                files.retain(|file| glob.matches(&file.to_string_lossy()));
                files.sort();
                for file in files.iter() {
                    configured(file, depth + 1, out);
                }
            }
            None if line.starts_with('/') => out.push(line.into()),
            _ => {}
        }
    }
}
