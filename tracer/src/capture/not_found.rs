//! Explains why a spec matches nothing in the files that were searched.

use std::borrow::Cow;

use super::search::Files;
use crate::elf::{ElfFile, Site, Variant, demangle, without_abi_tags};
use crate::error::{Error, Result};
use crate::spec::{Class, Spec};
use crate::text;

/// Lists the names to suggest for a mistyped `spec`. Function names have no `fn:` or `ret:` prefix.
fn names<'a>(spec: &Spec, files: &'a Files) -> Vec<Cow<'a, str>> {
    let files = files.files.iter();
    if spec.class == Class::Marker {
        return files.flat_map(|file| file.sites()).map(|site| site.marker().into()).collect();
    }
    let is_mangled = ["_Z", "_R"].iter().any(|it| spec.bare_pattern().starts_with(it));
    let functions =
        files.flat_map(|file| file.functions()).filter(|it| it.variant != Variant::Outlined);
    functions.map(|it| if is_mangled { it.base.into() } else { demangle(it.base) }).collect()
}

/// Whether `spec` names an IFUNC in `file`. `prefix` is the spec's `fn:` or `ret:`.
fn names_indirect(spec: &Spec, prefix: &str, file: &ElfFile) -> bool {
    let indirect = file.functions().into_iter().filter(|function| function.indirect);
    let symbols = indirect.map(|function| function.name.trim_end_matches(".ifunc"));
    let mut names = symbols.flat_map(|symbol| [demangle(symbol), symbol.into()]);
    names.any(|name| spec.matches(&format!("{prefix}{name}")))
}

fn is_inlined(name: &str, file: &ElfFile) -> bool {
    let optimized = file.optimized(&[name]).unwrap_or_default();
    let mut symbols =
        optimized.iter().filter(|it| it.is_inlined).filter_map(|it| it.name.as_deref());
    symbols.any(|symbol| {
        let plain = demangle(symbol);
        symbol == name || plain == name || without_abi_tags(&plain) == name
    })
}

/// Functions that load libraries or run programs. We cannot search what they load in advance.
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

/// Explains why `spec` matches nothing. `Err` means that the run must fail now. `Ok` holds an error
/// to report after the run, unless the target has loaded a matching file by then.
pub(super) fn explain(spec: &Spec, files: &Files) -> Result<Error> {
    let mut sites = files.files.iter().flat_map(|file| file.sites());
    if let Some(why) =
        sites.find(|site| spec.matches_marker(&site.marker())).and_then(Site::why_unusable)
    {
        return Err(Error::new(format!("no site of `{}` can be armed: {why}", spec.pattern))
            .with_remedy("`sdt-check lint` explains such faults"));
    }
    let name = spec.bare_pattern();
    let prefix = spec.pattern.strip_suffix(name).unwrap_or_default();
    let is_function = spec.class != Class::Marker;
    if is_function && files.files.iter().any(|file| names_indirect(spec, prefix, file)) {
        return Err(Error::new(format!(
            "`{}` cannot be armed: the loader picks its code (IFUNC)",
            spec.pattern
        ))
        .with_remedy("name one of its implementations, or a caller"));
    }
    let loads_more =
        files.files.iter().any(|file| !file.is_c_runtime() && file.uses(&LOADERS).is_some());
    let now_or_later = |error: Error| if loads_more { Ok(error) } else { Err(error) };
    if is_function && let Some(file) = files.files.iter().find(|file| is_inlined(name, file)) {
        let cause = format!("`{name}` is inlined wherever {} calls it", file.path().display());
        return now_or_later(Error::new(cause).with_remedy("declare it noinline, or use a marker"));
    }
    let (what, list) =
        if is_function { ("function", "list --funcs") } else { ("marker", "list --libs") };
    let searched = files.files.first().map_or("the command".into(), |file| {
        format!("{} or the files searched with it", file.path().display())
    });
    let mut cause = format!("there is no {what} `{name}` in {searched}");
    cause.extend(files.missing.iter().map(|error| format!("; {}", error.cause())));
    if is_function {
        cause.extend(stripped(files));
    }
    let error = Error::new(cause);
    let names = names(spec, files);
    let template = format!("{name}<");
    if names.iter().any(|it| it.starts_with(&template)) {
        let remedy = format!("it is a template: `{prefix}{template}*>` selects every instance");
        return now_or_later(error.with_remedy(remedy));
    }
    if let Some(near) = text::nearest(name, names.iter().map(|name| &**name)) {
        let remedy = format!("did you mean `{prefix}{near}`? If not, name its file with -x FILE");
        let error = error.with_remedy(remedy);
        // Fail at once only if the name is one edit away. Two edits prove little, since most short
        // names are that close to some function of the C library.
        let is_typo = strsim::osa_distance(name, near) == 1;
        return if is_typo { Err(error) } else { now_or_later(error) };
    }
    now_or_later(error.with_remedy(format!(
        "`sdt-trace {list} FILE` shows what a file has; name a dlopen'ed library or a child program with -x FILE"
    )))
}

/// An error suffix that names stripped files. The C runtime is omitted, as it is usually stripped.
fn stripped(files: &Files) -> Option<String> {
    let own = files.files.iter().filter(|file| !file.is_c_runtime());
    let mut stripped = own.filter_map(|file| Some((file.path().display(), file.why_nameless()?)));
    let (path, why) = stripped.next()?;
    let others = match stripped.count() {
        0 => String::new(),
        count => format!("; the same goes for {}", text::count(count as u64, "other file")),
    };
    Some(format!("; {path} {why}{others}"))
}
