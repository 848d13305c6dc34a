//! Checks a scenario's `snapshot`: compares the hits with a golden file in the format of `insta`.

use std::fs;
use std::io;
use std::path::Path;
use std::time::Duration;

use sdt_tracer::internal::{During, read_text, replace_file};
use sdt_tracer::{Result, Status};
use similar::TextDiff;

use super::placeholders::Placeholders;
use crate::contract::SnapshotRule;
use crate::facts::{Facts, Hit, is_unread};
use crate::hit_lines::HitLines;
use crate::report::{Code, Finding};

const MAX_DIFF: usize = 40;
/// The size limit of a snapshot file. It fits a run's maximum number of hits, even with long lines.
const MAX_MIB: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnMismatch {
    Accept,
    /// Write the actual hits to `.snap.new`.
    Propose,
    /// Report the difference but write no file. This is used when `xfail` expects the mismatch.
    Report,
}

/// Compares the hits and exit status with the snapshot. A snapshot we write starts with `header`.
pub(crate) fn check(
    rule: &SnapshotRule,
    facts: &Facts<'_>,
    status: Status,
    placeholders: &Placeholders,
    header: &str,
    on_mismatch: OnMismatch,
) -> Result<Option<Finding>> {
    let is_shown = |name: &str| !rule.hidden.iter().any(|it| it == name);
    let tested = rule.filter.each_condition().map(|(id, condition)| (id, condition.subject));
    if let Some(finding) = facts.ambiguity(tested).or_else(|| facts.any_ambiguity(is_shown)) {
        return Ok(Some(finding.at(&rule.path.span)));
    }
    let is_wanted = |hit: &Hit<'_>| rule.filter.all_hold(hit.marker, hit.event);
    let mut hits = facts.all_hits();
    hits.retain(|hit| is_wanted(hit) != Some(false));
    let is_in_doubt = |hit: &Hit<'_>| {
        is_wanted(hit).is_none()
            || facts.args(hit).any(|(name, value)| is_shown(&name) && is_unread(value))
    };
    let doubtful: Vec<Hit<'_>> = hits.iter().copied().filter(is_in_doubt).collect();
    if let Some(finding) = facts.unreadable("an argument", &doubtful) {
        let help = "list it under the snapshot's `hide`, or give it a type that can be read";
        return Ok(Some(finding.at(&rule.path.span).help(help)));
    }
    if rule.by_thread {
        hits.sort_by_key(|hit| hit.event.tid);
    }
    let mut lines = HitLines::new(&rule.hidden, "null");
    let mut actual: String = hits
        .iter()
        .map(|hit| lines.line(hit.event.tid, facts.name(hit.marker), facts.args(hit)))
        .collect();
    actual += &format!("{status}\n");
    let finding = compare(rule, &placeholders.apply(&actual), placeholders, header, on_mismatch)?;
    Ok(finding.map(|finding| finding.at(&rule.path.span)))
}

fn compare(
    rule: &SnapshotRule,
    actual: &str,
    placeholders: &Placeholders,
    header: &str,
    on_mismatch: OnMismatch,
) -> Result<Option<Finding>> {
    let path = &rule.path.value;
    let proposal = rule.proposal();
    let name = path.display();
    let stored = read(path)?;
    let stored = stored.map(|text| placeholders.apply(&text));
    let whole = format!("{header}{actual}");
    let is_same = stored.as_deref() == Some(actual);
    if is_same || on_mismatch == OnMismatch::Accept {
        if !is_same {
            write(path, &whole).during(|| format!("cannot write {name}"))?;
        }
        // Remove any old `.snap.new`, or `cargo insta review` would offer it as an update.
        let _ = fs::remove_file(&proposal);
        return Ok((!is_same).then(|| Finding::new(Code::Accepted, format!("wrote {name}"))));
    }
    let message = match stored {
        Some(_) => format!("the hits differ from {name}"),
        None => format!("there is no snapshot {name} yet"),
    };
    let mut finding = Finding::new(Code::WrongSnapshot, message)
        .evidence_up_to(MAX_DIFF, diff(&stored.unwrap_or_default(), actual));
    if on_mismatch == OnMismatch::Propose {
        let new = proposal.display();
        finding = finding.help(match write(&proposal, &whole) {
            Ok(()) => {
                format!("if {new} is right, run again with --accept, or `cargo insta review`")
            }
            Err(error) => format!("cannot write {new}: {error}"),
        });
    }
    Ok(Some(finding))
}

/// insta's YAML header. Values are quoted as JSON, which is also valid YAML.
pub(crate) fn header(contract: &Path, scenario: &str) -> String {
    let source = contract.file_name().unwrap_or_default().to_string_lossy();
    let [source, expression] = [&*source, scenario].map(serde_json::Value::from);
    format!("---\nsource: {source}\nexpression: {expression}\n---\n")
}

/// A snapshot's content, without its header or trailing whitespace. `None` if there is no file.
fn read(path: &Path) -> Result<Option<String>> {
    if !path.try_exists()? {
        return Ok(None);
    }
    let text: String =
        read_text(path, MAX_MIB)?.lines().flat_map(|line| [line.trim_end(), "\n"]).collect();
    let after_header = text.strip_prefix("---").and_then(|rest| rest.split_once("\n---\n"));
    Ok(Some(format!("{}\n", after_header.map_or(&*text, |(_, content)| content).trim())))
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
    replace_file(path, text)
}

fn diff(old: &str, new: &str) -> Vec<String> {
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(old, new);
    diff.unified_diff().context_radius(2).to_string().lines().map(str::to_owned).collect()
}
