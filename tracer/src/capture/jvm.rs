//! Finds the library that has a Java program's markers, which the launcher loads with `dlopen`.

use super::search::Files;

/// If `files` includes the Java launcher's `libjli.so`, adds the `server/libjvm.so` beside it.
pub(super) fn add_libjvm(files: &mut Files) {
    let Some(launcher) = files.files.iter().find(|it| it.path().ends_with("libjli.so")) else {
        return;
    };
    let Ok(libjvm) = launcher.path().with_file_name("server/libjvm.so").canonicalize() else {
        return;
    };
    if let Err(error) = files.add(&libjvm, None) {
        files.missing.push(error);
    }
}
