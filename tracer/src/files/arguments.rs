//! Finds the file paths that may appear in a command-line argument.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The parts of `arg` that may be paths: all of it, the value in `--config=FILE`, and any word that
/// has a `.` or `/` or follows a redirection, as in `sh -c './app in.txt <input'`.
pub fn possible_paths(arg: &OsStr) -> impl Iterator<Item = &Path> {
    let is_separator = |byte: &u8| b" \t\n;&|()<>'\"=,:".contains(byte);
    let arg = arg.as_bytes();
    let value = arg.splitn(2, |&byte| byte == b'=').nth(1);
    let words = arg.split(is_separator).filter(|word| word.contains(&b'.') || word.contains(&b'/'));
    let redirected = arg.split(|byte| b"<>".contains(byte)).skip(1);
    let redirected =
        redirected.filter_map(move |rest| rest.split(is_separator).find(|it| !it.is_empty()));
    let paths = [arg].into_iter().chain(value).chain(words).chain(redirected);
    paths
        .filter(|path| path.len() < libc::PATH_MAX as usize)
        .map(|path| Path::new(OsStr::from_bytes(path)))
}
