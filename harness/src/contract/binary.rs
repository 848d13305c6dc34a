//! Parses the contract's `binary` key, which is a path or a target for cargo to build.

use super::node::{Node, Parsed};

#[derive(Clone, Debug)]
pub(crate) enum Binary {
    Path(String),
    Cargo(CargoBin),
}

#[derive(Clone, Debug)]
pub(crate) struct CargoBin {
    pub(crate) name: String,
    pub(crate) package: Option<String>,
    pub(crate) features: Vec<String>,
    pub(crate) profile: Option<String>,
}

pub(super) fn parse(node: &Node<'_>) -> Parsed<Binary> {
    if !node.is_table() {
        return node.string().map(Binary::Path);
    }
    let table = node.table(&["cargo-bin", "package", "features", "profile"])?;
    Ok(Binary::Cargo(CargoBin {
        name: table.need("cargo-bin")?.string()?,
        package: table.read("package", Node::string)?,
        features: table.list("features", Node::text)?,
        profile: table.read("profile", Node::text)?,
    }))
}
