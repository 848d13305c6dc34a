//! `sdt-check init`: writes a contract from a binary and a few trial runs.

mod dependence;
mod draft;
mod guess;
mod head;
mod options;
mod toml;
mod trial;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sdt_tracer::internal::is_same_file;
use sdt_tracer::{ElfFile, Error, Result};

use self::draft::Draft;
use self::head::Head;
pub(crate) use self::options::Options;
use self::trial::Trial;
use crate::files::{self, Files};
use crate::lint;
use crate::report::{Code, Finding, Verdict};
use crate::rules::statics;

/// Returns the text of a contract to be saved in `directory`. `say` prints progress and warnings.
pub(crate) fn contract(options: &Options, directory: &Path, say: &dyn Fn(&str)) -> Result<String> {
    let mut head = Head::new(options, directory)?;
    let mut files = head.open_files()?;
    if !options.command.is_empty() && loads_plugins(&files) {
        say("running the command, to find the libraries that it loads");
        head.libraries.extend(loaded_libraries(&head, &files)?);
        files = head.open_files()?;
    }
    if files.own().iter().all(|file| file.sites().is_empty()) {
        let remedy =
            "build with markers turned on; name a library that is loaded later with --library";
        return Err(Error::new(
            lint::no_markers(files.binary()).map_or(String::new(), |it| it.message),
        )
        .with_remedy(remedy));
    }
    let mut draft = Draft::new(&head, &files)?;
    if !options.providers.is_empty() {
        mark_departures(&mut draft, &head, &files, say)?;
    }
    if !options.command.is_empty() {
        trial::fill_in(&mut draft, &head, &files, say)?;
    }
    Ok(draft.text(&head))
}

/// Adds an `xfail` (expected failure) to each marker that differs between the build and the
/// provider file. It lists only the codes and types seen now, so that any new fault still fails.
fn mark_departures(
    draft: &mut Draft,
    head: &Head<'_>,
    files: &Files,
    say: &dyn Fn(&str),
) -> Result<()> {
    let contract = head.parse(draft.text(head), files)?;
    let mut faults: BTreeMap<&str, Vec<Finding>> = BTreeMap::new();
    for check in statics::check(&contract, files).checks {
        let Some(&(marker, _)) = check.cells.first() else { continue };
        let failures = check.findings.into_iter().filter(|it| it.verdict == Verdict::Failed);
        faults.entry(&contract.markers[marker].name).or_default().extend(failures);
    }
    for (name, findings) in faults {
        let (Some(first), Some(entry)) = (findings.first(), draft.entries.get_mut(name)) else {
            continue;
        };
        say(&format!("marked as a known fault: {}", first.message));
        let reason = match (first.code, &first.comparison) {
            (Code::Missing, _) => "declared, and not in the build".to_owned(),
            (_, Some((declared, passed))) => format!("declared {declared}, and passes {passed}"),
            (_, None) => first.message.clone(),
        };
        let codes: Vec<Code> = findings.iter().map(|finding| finding.code).collect();
        let wrong_type = findings.iter().find(|finding| finding.code == Code::WrongType);
        let types = wrong_type.and_then(|finding| Some(&*finding.comparison.as_ref()?.1));
        entry.xfail = Some(toml::xfail(&codes, types, &reason));
    }
    Ok(())
}

fn loads_plugins(files: &Files) -> bool {
    let mut programs = files.all.iter().filter(|file| !files::is_runtime(file.path()));
    programs.any(|file| file.has_symbol("dlopen"))
}

/// Uses a trial run to find which of the project's libraries the command loads. Returns those that
/// have markers and are not yet in `files`.
fn loaded_libraries(head: &Head<'_>, files: &Files) -> Result<Vec<PathBuf>> {
    let run = Trial::of_every_marker(head, files)?;
    let providers: Vec<&str> =
        files.own().into_iter().flat_map(ElfFile::sites).map(|it| &*it.provider).collect();
    let mut seen: Vec<&Path> = Vec::new();
    let mut found: Vec<PathBuf> = Vec::new();
    for kind in run.cx.kinds() {
        let Some(origin) = kind.origin.as_ref().filter(|it| !seen.contains(&&*it.path)) else {
            continue;
        };
        let path = &origin.path;
        seen.push(path);
        let is_ours = !files::is_installed(path)
            || kind.name.split(':').next().is_some_and(|it| providers.contains(&it));
        let is_new = files.find(path).is_none() && !found.iter().any(|it| is_same_file(it, path));
        // `is_file` excludes libraries in the run's temporary directory, which is now deleted.
        if is_ours && is_new && !files::is_runtime(path) && path.is_file() {
            found.push(head.as_named(path));
        }
    }
    Ok(found)
}
