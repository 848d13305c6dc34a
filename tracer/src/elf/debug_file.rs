//! Finds the debug file of a stripped binary, and proves that it comes from the same build.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::Object;

use crate::text;

pub(crate) fn build_id<'a>(elf: &object::File<'a>) -> &'a [u8] {
    elf.build_id().ok().flatten().unwrap_or_default()
}

/// Whether two build ids match. perf may have cut or zero-padded `recorded` to 20 bytes.
pub(crate) fn is_same_build(recorded: &[u8], actual: &[u8]) -> bool {
    let padded = actual.iter().copied().chain(std::iter::repeat(0)).take(20);
    recorded == actual || padded.eq(recorded.iter().copied())
}

fn roots() -> Vec<PathBuf> {
    let named = env::var_os("SDT_DEBUG_DIRS").unwrap_or_default();
    let named = env::split_paths(&named).filter(|root| !root.as_os_str().is_empty());
    named.chain(["/usr/lib/debug".into()]).collect()
}

fn by_build_id(id: &[u8]) -> Vec<PathBuf> {
    let Some((first, rest)) = id.split_at_checked(1) else { return Vec::new() };
    let name = format!(".build-id/{}/{}.debug", text::hex(first), text::hex(rest));
    roots().iter().map(|root| root.join(&name)).collect()
}

fn by_name(binary: &Path, link: Option<&OsStr>) -> Vec<PathBuf> {
    let directory = binary.parent().unwrap_or(Path::new("/"));
    let relative = directory.strip_prefix("/").unwrap_or(directory);
    let mut directories = vec![directory.to_owned(), directory.join(".debug")];
    directories.extend(roots().iter().map(|root| root.join(relative)));
    // Also try the binary's own name, which Yocto uses for the file in `.debug/`.
    let names = link.into_iter().chain(binary.file_name().filter(|&own| Some(own) != link));
    let paths = names.flat_map(|name| directories.iter().map(move |folder| folder.join(name)));
    paths.filter(|path| path != binary).collect()
}

/// Finds the debug file for `elf`, which is at `path`. Adds a note for each candidate it rejects.
pub(crate) fn find(
    path: &Path,
    elf: &object::File<'_>,
    notes: &mut Vec<String>,
) -> Option<(PathBuf, Mmap)> {
    let path = path.canonicalize().ok()?;
    let id = build_id(elf);
    let link = elf.gnu_debuglink().ok().flatten();
    let name = link.and_then(|(name, _)| Path::new(OsStr::from_bytes(name)).file_name());
    by_build_id(id).into_iter().chain(by_name(&path, name)).find_map(|candidate| {
        let data = crate::sys::file::map(&candidate).ok()?;
        let why = match (object::File::parse(&*data), link) {
            (Err(_), _) => "it is not a whole ELF file",
            (Ok(debug), _) if build_id(&debug) != id => "its build id differs",
            (_, None) if id.is_empty() => "no build id or debuglink ties it to the binary",
            (_, Some((_, sum))) if id.is_empty() && crc32fast::hash(&data) != sum => {
                "its checksum differs"
            }
            _ => return Some((candidate, data)),
        };
        notes.push(format!("the debug file {} was not used: {why}", candidate.display()));
        None
    })
}

/// Finds the `.gnu_debugaltlink` file, into which dwz moved the DWARF that several files share.
pub(crate) fn find_shared(path: &Path, elf: &object::File<'_>) -> Option<Mmap> {
    let (name, id) = elf.gnu_debugaltlink().ok()??;
    let named = path.canonicalize().ok()?.parent()?.join(OsStr::from_bytes(name));
    let mut found =
        by_build_id(id).into_iter().chain([named]).flat_map(|path| crate::sys::file::map(&path));
    found.find(|data| object::File::parse(&**data).is_ok_and(|shared| build_id(&shared) == id))
}
