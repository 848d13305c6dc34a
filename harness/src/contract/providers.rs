//! The key `provider`: the files that declare the markers.

use std::collections::HashMap;
use std::path::PathBuf;

use super::node::{Fault, Node, Parsed};
use super::span::At;
use crate::provider::{self, Probe};

#[derive(Debug, Default)]
pub(crate) struct ProviderFiles {
    pub(crate) paths: Vec<PathBuf>,
    /// The included files that were not found, and that may declare more probes.
    pub(crate) not_found: Vec<At<String>>,
    pub(super) used_macros: Vec<String>,
}

/// Reads the provider files. Each probe is returned once, with the position at which the contract
/// names its provider file.
pub(super) fn read(node: &Node<'_>) -> Parsed<(Vec<At<Probe>>, ProviderFiles)> {
    let macros = node.scope.settings.variables.as_macros();
    let mut files = ProviderFiles::default();
    let mut probes: Vec<At<Probe>> = Vec::new();
    let mut positions: HashMap<String, usize> = HashMap::new();
    for item in node.one_or_more()? {
        let provider = provider::read(&item.path()?, &macros)
            .map_err(|error| Fault::of(&item.span, &error))?;
        files.paths.extend(provider.paths);
        files.not_found.extend(provider.not_found.into_iter().map(|name| item.at(name)));
        files.used_macros.extend(provider.used_macros);
        for probe in provider.probes {
            let at = *positions.entry(probe.name.clone()).or_insert(probes.len());
            match probes.get(at).map(|first| &first.value) {
                None => probes.push(item.at(probe)),
                Some(first) if first.args == probe.args => {}
                Some(first) => {
                    return Err(item.fault(format!(
                        "{} is declared differently at {} and at {}",
                        probe.name, first.place, probe.place
                    )));
                }
            }
        }
    }
    Ok((probes, files))
}
