//! `snapshot`: the hits are those in a golden file, which has insta's format.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sdt_tracer::internal::{During, replace_file};
use sdt_tracer::{Result, Status};
use similar::TextDiff;

use super::placeholders::Placeholders;
use crate::contract::{At, Markers, Node, Parsed, Where, suggest};
use crate::facts::{Facts, Hit, is_unread};
use crate::hit_lines::HitLines;
use crate::marker_id::MarkerId;
use crate::report::{Code, Finding};

/// The most lines of a diff that a finding shows.
const MAX_DIFF: usize = 40;

#[derive(Debug)]
pub(crate) struct SnapshotRule {
    pub(crate) path: At<PathBuf>,
    pub(crate) filter: Where,
    hidden: Vec<String>,
    by_thread: bool,
}

/// What to do with hits that differ from the snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnMismatch {
    /// Replace the snapshot.
    Accept,
    /// Write them to `.snap.new`.
    Propose,
    /// Write nothing, as for a known failure.
    Report,
}

impl SnapshotRule {
    /// It shows the hits of the `traced` markers.
    pub(crate) fn parse(node: &Node<'_>, traced: &[MarkerId], rules: &Markers) -> Parsed<Self> {
        let path = |node: &Node<'_>| match node.path()? {
            // insta asks for it, and it keeps `--accept` from replacing some other file.
            path if path.extension().is_some_and(|it| it == "snap") => Ok(node.at(path)),
            _ => Err(node.fault("the name of a snapshot must end in .snap")),
        };
        if !node.is_table() {
            return Ok(Self {
                path: path(node)?,
                filter: Where::default(),
                hidden: Vec::new(),
                by_thread: false,
            });
        }
        let table = node.table(&["path", "where", "hide", "by_thread"])?;
        let params = rules.values().flat_map(|rule| rule.params.iter());
        let names = params.filter_map(|param| param.name.as_deref());
        let is_default =
            |name: &str| name.strip_prefix("arg").is_some_and(|it| it.parse::<u8>().is_ok());
        let argument = |node: &Node<'_>| match node.string()? {
            name if is_default(&name) || names.clone().any(|it| it == name) => Ok(name),
            name => Err(node
                .fault(format!("no marker has an argument `{name}`"))
                .help(suggest(&name, names.clone()))),
        };
        Ok(Self {
            path: path(table.need("path")?)?,
            filter: Where::parse(&table, traced, rules)?,
            hidden: table.list("hide", argument)?,
            by_thread: table.switch("by_thread")?.is_some(),
        })
    }

    /// Where hits that differ are proposed.
    pub(crate) fn proposal(&self) -> PathBuf {
        self.path.value.with_extension("snap.new")
    }

    /// Compares the hits, and how the command ended, with the file. `header` starts a new one.
    pub(crate) fn check(
        &self,
        facts: &Facts<'_>,
        status: Status,
        placeholders: &Placeholders,
        header: &str,
        on_mismatch: OnMismatch,
    ) -> Result<Option<Finding>> {
        let is_shown = |name: &str| !self.hidden.iter().any(|it| it == name);
        let tested = self.filter.each_condition().map(|(id, condition)| (id, condition.subject));
        if let Some(finding) = facts.ambiguity(tested).or_else(|| facts.any_ambiguity(is_shown)) {
            return Ok(Some(finding.at(&self.path.span)));
        }
        let is_wanted = |hit: &Hit<'_>| self.filter.all_hold(hit.marker, hit.event);
        let mut hits = facts.all_hits();
        hits.retain(|hit| is_wanted(hit) != Some(false));
        let is_in_doubt = |hit: &Hit<'_>| {
            is_wanted(hit).is_none()
                || facts.args(hit).any(|(name, value)| is_shown(&name) && is_unread(value))
        };
        let doubtful: Vec<Hit<'_>> = hits.iter().copied().filter(is_in_doubt).collect();
        if let Some(finding) = facts.unreadable("an argument", &doubtful) {
            let help = "list it under the snapshot's `hide`, or give it a type that can be read";
            return Ok(Some(finding.at(&self.path.span).help(help)));
        }
        if self.by_thread {
            hits.sort_by_key(|hit| hit.event.tid);
        }
        let mut lines = HitLines::new(&self.hidden, "null");
        let mut actual: String = hits
            .iter()
            .map(|hit| lines.line(hit.event.tid, facts.name(hit.marker), facts.args(hit)))
            .collect();
        actual += &format!("{status}\n");
        let finding =
            self.compare(&placeholders.apply(&actual), placeholders, header, on_mismatch)?;
        Ok(finding.map(|finding| finding.at(&self.path.span)))
    }

    fn compare(
        &self,
        actual: &str,
        placeholders: &Placeholders,
        header: &str,
        on_mismatch: OnMismatch,
    ) -> Result<Option<Finding>> {
        let path = &self.path.value;
        let proposal = self.proposal();
        let name = path.display();
        let stored = read(path).during(|| format!("cannot read {name}"))?;
        let stored = stored.map(|text| placeholders.apply(&text));
        let whole = format!("{header}{actual}");
        let is_same = stored.as_deref() == Some(actual);
        if is_same || on_mismatch == OnMismatch::Accept {
            if !is_same {
                write(path, &whole).during(|| format!("cannot write {name}"))?;
            }
            // One that is left over would undo this at the next review.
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

    /// insta's YAML header. A JSON string is a YAML string.
    pub(crate) fn header(contract: &Path, scenario: &str) -> String {
        let source = contract.file_name().unwrap_or_default().to_string_lossy();
        let [source, expression] = [&*source, scenario].map(serde_json::Value::from);
        format!("---\nsource: {source}\nexpression: {expression}\n---\n")
    }
}

/// A snapshot's content, without its header or what an editor may have changed.
fn read(path: &Path) -> io::Result<Option<String>> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text?,
    };
    let lines = text.trim_start_matches('\u{feff}').lines();
    let text: String = lines.flat_map(|line| [line.trim_end(), "\n"]).collect();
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
