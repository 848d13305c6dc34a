//! Finds the files that a traced command may use, judging by its command line.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use crate::capture::Launch;
use crate::error::Result;
use crate::files::{FileUses, possible_paths};
use crate::sys::file::is_same_file;

/// Adds the program, its standard input, and each file that its arguments may name. Files that do
/// not exist yet are included, since the command may create them.
pub(super) fn add(files: &mut FileUses, command: &[OsString]) -> Result<()> {
    let Some((program, args)) = command.split_first() else { return Ok(()) };
    // A missing program is reported later, when we try to start it.
    if let Ok(program) = Launch::new(program).program() {
        files.reads(program, "the traced program")?;
    }
    let stdin = Path::new("/dev/stdin");
    if !is_shared_stream(stdin) {
        files.reads(stdin, "the command's standard input")?;
    }
    for path in args.iter().flat_map(|arg| possible_paths(arg)) {
        if !is_shared_stream(path) {
            files.reads(path, "named in the command's arguments")?;
        }
    }
    Ok(())
}

/// Whether the command can safely share `path`: true for a pipe, a device or our own output.
fn is_shared_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| !file.is_file())
        || ["/dev/stdout", "/dev/stderr"].iter().any(|ours| is_same_file(path, Path::new(ours)))
}
