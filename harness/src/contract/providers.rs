//! The key `provider`: the files that declare the markers.

use std::collections::HashMap;

use super::node::{At, Fault, Node, Parsed};
use crate::provider::{self, Probe};

/// Their probes, each once, at the place where the contract names its file.
pub(super) fn read(node: &Node<'_>) -> Parsed<Vec<At<Probe>>> {
    let macros = node.scope.settings.variables.as_macros();
    let mut probes: Vec<At<Probe>> = Vec::new();
    let mut positions: HashMap<String, usize> = HashMap::new();
    for item in node.one_or_more()? {
        let declared = provider::read(&item.path()?, &macros);
        for probe in declared.map_err(|error| Fault::of(&item.span, &error))? {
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
    Ok(probes)
}
