//! Parses a scenario's `snapshot` key, which names a golden file of the expected hits.

use std::path::PathBuf;

use super::markers::Markers;
use super::node::{Node, Parsed, suggest};
use super::pattern::Where;
use super::span::At;
use crate::marker_id::MarkerId;

#[derive(Debug, Default)]
pub(crate) struct SnapshotRule {
    pub(crate) path: At<PathBuf>,
    pub(crate) filter: Where,
    pub(crate) hidden: Vec<String>,
    pub(crate) by_thread: bool,
}

impl SnapshotRule {
    /// Parses `snapshot`. Its `where` may name the arguments of the `traced` markers.
    pub(crate) fn parse(node: &Node<'_>, traced: &[MarkerId], rules: &Markers) -> Parsed<Self> {
        let path = |node: &Node<'_>| match node.path()? {
            // insta needs `.snap`. Requiring it also stops `--accept` from overwriting other files.
            path if path.extension().is_some_and(|it| it == "snap") => Ok(node.at(path)),
            _ => Err(node.fault("the name of a snapshot must end in .snap")),
        };
        if !node.is_table() {
            return Ok(Self { path: path(node)?, ..Self::default() });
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

    /// The `.snap.new` file, which gets the actual hits when they differ from the snapshot.
    pub(crate) fn proposal(&self) -> PathBuf {
        self.path.value.with_extension("snap.new")
    }
}
