//! The files that a traced command's own command line names.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use crate::capture::Launch;
use crate::error::Result;
use crate::files::{FileUses, possible_paths};
use crate::sys::file::is_same_file;

/// Adds the program, its standard input, and each file that its arguments may name. A file that
/// does not exist is added too, since the command may be about to write it.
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

/// Whether `path` is a pipe, a device or our own output, which the command can safely share.
fn is_shared_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| !file.is_file())
        || ["/dev/stdout", "/dev/stderr"].iter().any(|ours| is_same_file(path, Path::new(ours)))
}
