//! A contract's markers, as events for a live test.

use std::path::{Path, PathBuf};

use sdt_tracer::internal::{Param, ParamType, SourceLines};
use sdt_tracer::{ElfFile, Error, Result, Site, Type};
use serde::Serialize;

use crate::checker::{Checker, Opened};
use crate::contract::MarkerRule;
use crate::report::Code;
use crate::rules::types;

#[derive(Debug, Serialize)]
pub(crate) struct ContractEvents {
    /// The events, in the syntax of `sdt-trace -e`.
    pub(crate) events: Vec<String>,
    /// The binary and the libraries that the contract names.
    pub(crate) files: Vec<PathBuf>,
}

impl ContractEvents {
    /// Lists the contract's markers as events. `program` is the executable that the test runs. It
    /// replaces the contract's binary if it has any of the markers, or if no binary is named.
    pub(crate) fn read(mut checker: Checker, program: Option<&Path>) -> Result<Self> {
        let (source, contract) = checker.load()?;
        let mut is_wrapped = false;
        if let Some(program) = program {
            let has_markers = ElfFile::open(program).is_ok_and(|file| {
                file.sites().iter().any(|site| contract.markers.id(&site.marker()).is_some())
            });
            is_wrapped = !has_markers;
            if has_markers || contract.binary.is_none() {
                checker = checker.binary(program);
            }
        }
        let opened = checker.open(source, contract)?;
        let found = opened.files.by_marker();
        let mut events = Vec::new();
        for rule in opened.contract.markers.values().filter(|rule| rule.is_required()) {
            let places = found.get(&rule.name).into_iter().flatten();
            let sites: Vec<_> =
                places.flat_map(|(file, sites)| sites.iter().map(|&site| (*file, site))).collect();
            require_types(&opened, rule, &sites)?;
            // If the test runs a wrapper, or the marker was not found, the types are unchecked.
            // Then omit the integer types, so that the tracer takes them from the ELF notes.
            let follows_notes = (is_wrapped || sites.is_empty()) && opened.contract.trust_signs;
            let written = if follows_notes { without_integer_type } else { Param::to_string };
            let args: Vec<String> = rule.params.iter().map(written).collect();
            let event = |name: &String| {
                let name = name.replace('\\', r"\\").replace('"', "\\\"");
                format!("%\"{name}\"({})", args.join(", "))
            };
            events.extend(rule.spellings.iter().map(event));
            // List the marker even if no file has it, so that arming fails and names the marker.
            if rule.spellings.is_empty() && rule.xfail.is_none() {
                events.push(event(&rule.name));
            }
        }
        let named = &opened.files.all[..opened.files.named];
        Ok(Self { events, files: named.iter().map(|file| file.path().to_owned()).collect() })
    }
}

/// Fails if the contract's types differ from the program's. The tracer casts each value to the
/// contract's type, so an outdated type could truncate it.
fn require_types(opened: &Opened, rule: &MarkerRule, sites: &[(&ElfFile, &Site)]) -> Result<()> {
    let trust_signs = opened.contract.trust_signs;
    let findings = types::check(rule, sites, trust_signs, &mut SourceLines::default());
    let Some(wrong) = findings.iter().find(|it| it.code == Code::WrongType) else { return Ok(()) };
    let path = opened.source.path.display();
    Err(Error::new(format!("{path} does not fit the program: {}", wrong.message))
        .with_remedy("correct the contract; `sdt-check run` shows each difference"))
}

fn without_integer_type(param: &Param) -> String {
    let is_integer =
        matches!(param.ty, Some(ParamType::Exact(Type::Signed(_) | Type::Unsigned(_))));
    if is_integer && param.member.is_none() {
        Param { ty: None, ..param.clone() }.to_string()
    } else {
        param.to_string()
    }
}
