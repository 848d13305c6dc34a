//! Reports the libraries whose hook calls the loader bound to libc's empty stubs instead of to us.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use crate::capture::shm::layout::Arena;
use crate::elf::ElfFile;
use crate::event::Quality;
use crate::text;

/// Reports each library whose calls were missed because it was not bound to our hooks.
/// `library_path` is the command's `LD_LIBRARY_PATH`.
pub(super) fn explain(arena: &Arena, library_path: Option<&OsStr>, quality: &mut Quality) {
    let count = arena.isolated_count.load(Relaxed) as usize;
    let mut names: Vec<String> = Vec::new();
    for path in arena.isolated.iter().take(count) {
        let bytes = path.each_ref().map(|byte| byte.load(Relaxed));
        let path = CStr::from_bytes_until_nul(&bytes).map_or(&bytes[..], CStr::to_bytes);
        let path = Path::new(OsStr::from_bytes(path));
        if !is_free_of_hooks(path, library_path) {
            names.push(path.display().to_string());
        }
    }
    if count > arena.isolated.len() {
        names.push(format!("any library after the first {}", arena.isolated.len()));
    }
    if !names.is_empty() {
        quality.gap(format!(
            "RTLD_DEEPBIND or dlmopen kept the hooks out of {}, so any calls there are missing; \
             -e fn:NAME -e ret:NAME sees them",
            text::some_of(names.iter().map(String::as_str))
        ));
    }
}

/// Whether we are sure that the library at `path` and its dependencies never call a hook.
fn is_free_of_hooks(path: &Path, library_path: Option<&OsStr>) -> bool {
    let is_free = |file: &ElfFile| {
        file.is_c_runtime()
            || file.uses(&["__cyg_profile_func_enter", "dlopen", "dlmopen"]).is_none()
    };
    path.is_absolute()
        && ElfFile::open(path).is_ok_and(|file| {
            is_free(&file)
                && file.libraries(library_path).iter().all(|it| it.as_ref().is_ok_and(is_free))
        })
}
