//! Resolves a path to its canonical form, even if the file does not exist yet.

use std::path::{self, Component, Path, PathBuf};
use std::{fs, io};

/// The most symlinks to follow in one path, as in Linux (MAXSYMLINKS).
const MAX_SYMLINKS: u32 = 40;

/// Resolves `path` like `realpath -m`. It follows dangling symlinks, and no part needs to exist.
pub(crate) fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    walk(&mut resolved, &path::absolute(path)?, &mut 0)?;
    Ok(resolved)
}

fn walk(resolved: &mut PathBuf, path: &Path, symlinks: &mut u32) -> io::Result<()> {
    for component in path.components() {
        match component {
            Component::CurDir | Component::Prefix(_) => {}
            Component::RootDir => *resolved = PathBuf::from("/"),
            Component::ParentDir => {
                resolved.pop();
            }
            Component::Normal(name) => {
                resolved.push(name);
                if let Ok(target) = fs::read_link(&resolved) {
                    *symlinks += 1;
                    if *symlinks > MAX_SYMLINKS {
                        return Err(io::Error::from_raw_os_error(libc::ELOOP));
                    }
                    resolved.pop();
                    walk(resolved, &target, symlinks)?;
                }
            }
        }
    }
    Ok(())
}
