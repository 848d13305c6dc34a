//! Says why a spec names nothing in the files that were searched.

use std::collections::BTreeSet;

use super::search::Files;
use crate::elf::{Site, demangle};
use crate::error::{Error, Result};
use crate::spec::{Class, Spec};
use crate::text;

fn names(class: Class, files: &Files) -> BTreeSet<String> {
    let files = files.files.iter();
    if class == Class::Marker {
        return files.flat_map(|file| file.sites()).map(Site::marker).collect();
    }
    let prefix = if class == Class::Entry { "fn" } else { "ret" };
    let functions = files.flat_map(|file| file.functions());
    functions
        .flat_map(|function| {
            [format!("{prefix}:{}", demangle(function.name)), format!("{prefix}:{}", function.name)]
        })
        .collect()
}

/// Functions that load libraries or run programs. We cannot search those files in advance.
const LOADERS: [&str; 14] = [
    "dlopen",
    "dlmopen",
    "execl",
    "execle",
    "execlp",
    "execv",
    "execve",
    "execvp",
    "execvpe",
    "fexecve",
    "popen",
    "posix_spawn",
    "posix_spawnp",
    "system",
];

/// Builds the error for a `spec` that matches nothing. `Err` means fail now. `Ok` holds an error to
/// report after the run, unless the target loads a file that matches by then.
pub(super) fn explain(spec: &Spec, files: &Files) -> Result<Error> {
    let mut sites = files.files.iter().flat_map(|file| file.sites());
    if let Some(why) =
        sites.find(|site| spec.matches_marker(&site.marker())).and_then(Site::why_unusable)
    {
        return Err(Error::new(format!("no site of `{}` can be armed: {why}", spec.pattern))
            .with_remedy("`sdt-check lint` explains such faults"));
    }
    let names = names(spec.class, files);
    if names.iter().any(|name| spec.matches(name)) {
        return Err(Error::new(format!(
            "`{}` cannot be armed: the loader picks its code (IFUNC)",
            spec.pattern
        ))
        .with_remedy("name one of its implementations, or a caller"));
    }
    let (what, list) = if spec.class == Class::Marker {
        ("marker", "list --libs")
    } else {
        ("function", "list --funcs")
    };
    let searched = files.files.first().map_or("the command".into(), |file| {
        format!("{} or the files searched with it", file.path().display())
    });
    let mut cause = format!("there is no {what} `{}` in {searched}", spec.bare_pattern());
    cause.extend(files.missing.iter().map(|error| format!("; {}", error.cause())));
    let error = Error::new(cause);
    if let Some(near) = text::nearest(&spec.pattern, names.iter().map(String::as_str)) {
        return Err(
            error.with_remedy(format!("did you mean `{near}`? If not, name its file with -x FILE"))
        );
    }
    let error = error.with_remedy(format!(
        "`sdt-trace {list} FILE` shows what a file has; name a dlopen'ed library or a child program with -x FILE"
    ));
    let loads_more =
        files.files.iter().any(|file| !file.is_c_runtime() && file.uses(&LOADERS).is_some());
    if loads_more { Ok(error) } else { Err(error) }
}
