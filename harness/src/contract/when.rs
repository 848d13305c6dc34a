//! The `when` key, which limits a marker, scenario or rule to certain builds, named by `--flavor`.

use super::node::{Parsed, Table};
use super::variables::is_name;

#[derive(Debug)]
pub(crate) struct When {
    /// The condition as text, such as `tls, !debug`. It is empty if there is no `when`.
    pub(crate) text: String,
    pub(crate) holds: bool,
}

/// Without a `when`, a marker, scenario or rule applies to every build.
impl Default for When {
    fn default() -> Self {
        Self { text: String::new(), holds: true }
    }
}

impl When {
    /// Reads a table's `when` key. The report's notes refer to the table by `noun`, such as "rule".
    pub(super) fn parse(table: &Table<'_>, noun: &'static str) -> Parsed<Self> {
        let Some(node) = table.get("when") else { return Ok(Self::default()) };
        let mut words = Vec::new();
        let mut holds = true;
        for item in node.one_or_more()? {
            let word = item.string()?;
            let name = word.strip_prefix('!').unwrap_or(&word);
            if !is_name(name) {
                return Err(item
                    .fault(format!("`{word}` is not the name of a flavour"))
                    .help("write \"tls\", \"!tls\", or a list of which all must hold"));
            }
            holds &= node.scope.settings.flavors.contains(name) == (name == word);
            node.scope.flavors.borrow_mut().insert(name.to_owned());
            words.push(word);
        }
        let is_negated = |word: &&String| words.contains(&format!("!{word}"));
        if let Some(name) = words.iter().find(is_negated) {
            return Err(node.fault(format!("no build is both `{name}` and `!{name}`")));
        }
        let text = words.join(", ");
        if !holds {
            node.scope.left_out.borrow_mut().push((noun, text.clone()));
        }
        Ok(Self { text, holds })
    }
}
