//! Checks that the struct fields named in a marker's `args` exist in the files' DWARF.

use std::collections::BTreeMap;

use sdt_tracer::internal::{FieldError, FieldFault, Resolved};
use sdt_tracer::{ElfFile, SiteFault, Type};

use crate::contract::{FieldTypes, MarkerRule, Markers};
use crate::files::Sites;
use crate::report::{Code, Finding};

type InFiles<'a> = Vec<(&'a ElfFile, Vec<Resolved>)>;

fn resolve<'a>(
    rule: &MarkerRule,
    places: &[Sites<'a>],
) -> Result<InFiles<'a>, (usize, FieldError)> {
    let mut all = Vec::new();
    for &(file, ref sites) in places {
        // Resolve every site, not just the first, since some may lack DWARF and so fail.
        let mut resolved = None;
        for site in sites.iter().filter(|site| site.fault != Some(SiteFault::NotInCode)) {
            resolved = Some(file.resolve(&rule.params, site.address)?);
        }
        all.extend(resolved.map(|resolved| (file, resolved)));
    }
    Ok(all)
}

/// For each marker whose arguments name a struct, the argument types that DWARF gives. `found` maps
/// each marker's name to its sites.
pub(crate) fn types(markers: &Markers, found: &BTreeMap<String, Vec<Sites<'_>>>) -> FieldTypes {
    markers.map(|_, rule| {
        if rule.is_required()
            && rule.params.names_structs()
            && let Some(places) = found.get(&rule.name)
            && let Ok(in_files) = resolve(rule, places)
            && let Some((_, resolved)) = in_files.first()
        {
            return resolved.iter().map(|entry| entry.ty.clone()).collect();
        }
        Vec::new()
    })
}

/// Returns the findings, and whether the fields can be read in every file. A field with the wrong
/// signedness gives a finding, but still counts as readable.
pub(super) fn check(rule: &MarkerRule, places: &[Sites<'_>]) -> (Vec<Finding>, bool) {
    let in_files = match resolve(rule, places) {
        Ok(in_files) => in_files,
        Err((at, error)) => return (vec![unreadable(rule, at, &error)], false),
    };
    let entries = || 0..rule.params.len();
    let mut findings: Vec<Finding> =
        entries().filter_map(|at| mixed(rule, at, &in_files)).collect();
    let are_readable = findings.is_empty();
    findings.extend(entries().filter_map(|at| wrong_sign(rule, at, &in_files)));
    (findings, are_readable)
}

fn unreadable(rule: &MarkerRule, at: usize, FieldError { fault, error }: &FieldError) -> Finding {
    let code = match fault {
        FieldFault::Missing => Code::MissingField,
        FieldFault::Mistyped => Code::WrongType,
        FieldFault::Unknown => Code::UnresolvedField,
    };
    let mut finding = Finding::new(code, format!("{}: {}", rule.name, error.cause()));
    finding.help = error.remedy().map(str::to_owned);
    finding.at(rule.span_of(at))
}

/// Reports a field whose type differs between files, as we can parse conditions for only one type.
fn mixed(rule: &MarkerRule, at: usize, in_files: &InFiles<'_>) -> Option<Finding> {
    let agree = in_files.windows(2).all(|pair| pair[0].1[at].ty == pair[1].1[at].ty);
    if agree || rule.params[at].ty.is_some() {
        return None;
    }
    let line = |(file, resolved): &(&ElfFile, Vec<Resolved>)| {
        Some(format!("{} in {}", resolved[at].ty.as_ref()?, file.path().display()))
    };
    let lines: Vec<String> = in_files.iter().filter_map(line).collect();
    let message = format!("`{}` of {} has several types", rule.params[at], rule.name);
    let finding = Finding::new(Code::WrongType, message).at(rule.span_of(at)).evidence(lines);
    Some(finding.help("build the files from the same headers"))
}

/// Reports a field whose signedness in the contract contradicts DWARF. The tracer would not notice.
fn wrong_sign(rule: &MarkerRule, at: usize, in_files: &InFiles<'_>) -> Option<Finding> {
    let param = &rule.params[at];
    let written = param.ty.as_ref()?;
    let actual = in_files.iter().find_map(|(file, resolved)| {
        let wanted = written.resolve(file.data_model());
        resolved[at].declared.filter(|&actual| actual != wanted && wanted != Type::Pointer)
    })?;
    let finding = Finding::new(Code::WrongType, format!("`{param}` of {} is {actual}", rule.name));
    Some(
        finding
            .at(rule.span_of(at))
            .compare(written, actual)
            .help("correct its type, or leave that out"),
    )
}
