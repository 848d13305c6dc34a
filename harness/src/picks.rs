//! Refuses a `--flavor`, `-D` or `--scenario` that matches nothing. It is probably a typo, and
//! ignoring it would check less than the user meant.

use std::collections::BTreeSet;

use sdt_tracer::{Error, Result};
use wildmatch::WildMatch;

use crate::contract::variables::{BINARY, CONTRACT_DIR};
use crate::contract::{Contract, Settings, suggest};

pub(crate) fn picks(pick: &str, name: &str) -> bool {
    WildMatch::new(pick).matches(name)
}

/// Fails if the user gave a flavour, variable or scenario that no contract has.
pub(crate) fn require_used(
    settings: &Settings,
    scenarios: &[String],
    contracts: &[&Contract],
) -> Result<()> {
    let flavors: BTreeSet<&str> =
        contracts.iter().flat_map(|it| &it.flavors).map(String::as_str).collect();
    if let Some(flavor) = settings.flavors.iter().find(|it| !flavors.contains(it.as_str())) {
        let remedy =
            if flavors.is_empty() { "leave --flavor out".into() } else { suggest(flavor, flavors) };
        return Err(
            Error::new(format!("no `when` names the flavour `{flavor}`")).with_remedy(remedy)
        );
    }
    let mut variables: BTreeSet<&str> =
        contracts.iter().flat_map(|it| &it.variables).map(String::as_str).collect();
    variables.retain(|name| ![BINARY, CONTRACT_DIR].contains(name));
    if let Some((name, _)) = settings.variables.iter().find(|(it, _)| !variables.contains(it)) {
        let remedy = if variables.is_empty() {
            "leave it out; a provider file's macro takes only a number".into()
        } else {
            suggest(name, variables)
        };
        return Err(Error::new(format!(
            "-D {name} would do nothing: no contract uses ${{{name}}}"
        ))
        .with_remedy(remedy));
    }
    let names = contracts.iter().flat_map(|it| &it.scenarios).map(|it| &*it.name.value);
    let is_unmatched = |pick: &&String| !names.clone().any(|name| picks(pick, name));
    let Some(pick) = scenarios.iter().find(is_unmatched) else { return Ok(()) };
    let mut others = contracts.iter().flat_map(|it| &it.other_scenarios).map(|it| &it.name.value);
    Err(match others.find(|name| picks(pick, name)) {
        Some(name) => Error::new(format!("the scenario `{name}` is for another flavour"))
            .with_remedy("pass the --flavor that its `when` names"),
        None => {
            Error::new(format!("there is no scenario `{pick}`")).with_remedy(suggest(pick, names))
        }
    })
}
