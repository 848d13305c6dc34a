//! Parses the `xfail` key, which declares that a check is expected to fail.

use super::node::{Node, Parsed, Table};
use super::span::At;
use crate::code::Code;

#[derive(Debug)]
pub(crate) struct Xfail {
    pub(crate) reason: String,
    /// The codes of the findings that are expected. If the list is empty, any failure is expected.
    pub(crate) codes: Vec<Code>,
    /// If given, `wrong-type` is expected only for these types, as its finding spells them.
    pub(crate) types: Option<String>,
}

impl Xfail {
    /// Parses `"reason"` or `{ code = "wrong-type", reason = "…" }`. Codes must be in `possible`.
    pub(super) fn parse(table: &Table<'_>, possible: &[Code]) -> Parsed<Option<At<Self>>> {
        let reason = |node: &Node<'_>| node.string().map_err(|it| it.help("say why it fails"));
        table.read("xfail", |node| {
            if !node.is_table() {
                return Ok(node.at(Self { reason: reason(node)?, codes: Vec::new(), types: None }));
            }
            let table = node.table(&["code", "reason", "types"])?;
            let choices: Vec<_> = possible.iter().map(|&code| (code.name(), code)).collect();
            let codes = table.need("code")?.one_or_more()?;
            let reason = reason(table.need("reason")?)?;
            let codes: Vec<Code> =
                codes.iter().map(|code| code.choice(&choices)).collect::<Parsed<_>>()?;
            if !codes.contains(&Code::WrongType) {
                table.refuse_idle(&["types"], "`code` lacks `wrong-type`", "remove it")?;
            }
            Ok(node.at(Self { reason, codes, types: table.read("types", Node::string)? }))
        })
    }

    pub(crate) fn covers(&self, code: Code) -> bool {
        self.codes.is_empty() || self.codes.contains(&code)
    }
}
