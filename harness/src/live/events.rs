//! A contract's markers, as events for a live test.

use std::path::{Path, PathBuf};

use sdt_tracer::{ElfFile, Result};
use serde::Serialize;

use crate::checker::Checker;

#[derive(Debug, Serialize)]
pub(crate) struct ContractEvents {
    /// As for `-e`.
    pub(crate) events: Vec<String>,
    /// The binary and the libraries that the contract names.
    pub(crate) files: Vec<PathBuf>,
}

impl ContractEvents {
    /// `program` is what the test runs. If it has any of the markers, it takes the place of the
    /// contract's binary; if not, it may be a script or a wrapper.
    pub(crate) fn read(mut checker: Checker, program: Option<&Path>) -> Result<Self> {
        let (source, contract) = checker.load()?;
        if let Some(program) = program {
            let has_markers = ElfFile::open(program).is_ok_and(|file| {
                file.sites().iter().any(|site| contract.markers.id(&site.marker()).is_some())
            });
            if has_markers || contract.binary.is_none() {
                checker = checker.binary(program);
            }
        }
        let opened = checker.open(source, contract)?;
        let mut events = Vec::new();
        for rule in opened.contract.markers.values().filter(|rule| rule.is_required()) {
            let args: Vec<String> = rule.params.iter().map(ToString::to_string).collect();
            let event = |name: &String| {
                let name = name.replace('\\', r"\\").replace('"', "\\\"");
                format!("%\"{name}\"({})", args.join(", "))
            };
            events.extend(rule.spellings.iter().map(event));
            // One that the files lack is listed too, so that arming fails and names it.
            if rule.spellings.is_empty() && rule.xfail.is_none() {
                events.push(event(&rule.name));
            }
        }
        let named = &opened.files.all[..opened.files.named];
        Ok(Self { events, files: named.iter().map(|file| file.path().to_owned()).collect() })
    }
}
