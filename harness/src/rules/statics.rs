//! The static checks: compares the contract with the ELF files, without running anything.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use sdt_tracer::internal::{SourceLines, count};
use sdt_tracer::{Origin, Site, SiteFault};

use super::{fields, types, xfail};
use crate::contract::{At, Contract, MarkerRule, Span};
use crate::files::{Files, Sites};
use crate::lint;
use crate::marker_id::{ByMarker, MarkerId};
use crate::renames::Renames;
use crate::report::{Aspect, Blocker, Check, Code, Finding, MarkerRow, Verdict};

pub(crate) struct Statics {
    pub(crate) checks: Vec<Check>,
    pub(crate) rows: ByMarker<MarkerRow>,
}

fn in_code(site: &Site) -> bool {
    site.fault != Some(SiteFault::NotInCode)
}

pub(crate) fn check(contract: &Contract, files: &Files) -> Statics {
    let found = files.by_marker();
    let listed: HashSet<&str> = contract.markers.values().map(|rule| &*rule.name).collect();
    let unlisted: Vec<&str> =
        found.keys().map(String::as_str).filter(|name| !listed.contains(name)).collect();
    let mut checks = Vec::new();
    // If the build has no markers at all, report one failure instead of one per marker.
    let has_no_markers = files.all[..files.named].iter().all(|file| file.sites().is_empty())
        && !listed.iter().any(|&name| found.contains_key(name))
        && contract.markers.values().any(MarkerRule::is_required);
    if has_no_markers {
        let check = Check::new("the build has markers", lint::no_markers(files.binary()));
        checks.push(check.about(Aspect::Present, &Vec::from_iter(contract.markers.present())));
    }
    let mut renames = Renames::new(&unlisted);
    let mut lines = SourceLines::default();
    let rows = contract.markers.map(|id, rule| {
        let places = found.get(&rule.name).map_or(&[][..], Vec::as_slice);
        let mut own = Vec::new();
        if rule.when.holds && (!has_no_markers || rule.absent) {
            own.push(presence(rule, places, &mut renames, files).about(Aspect::Present, &[id]));
        }
        let places = if rule.is_required() { places } else { &[] };
        let mut row = check_sites(id, contract, places, &mut lines, &mut own);
        row.is_known_gone = !has_no_markers
            && rule.is_required()
            && places.is_empty()
            && rule.xfail.as_ref().is_some_and(|xfail| xfail.value.covers(Code::Missing));
        if !own.is_empty() {
            checks.extend(xfail::apply(rule.xfail.as_ref(), &rule.name, own));
        }
        row
    });
    for file in &files.all {
        let rule =
            |site: &Site| contract.markers.id(&site.marker()).map(|id| &contract.markers[id]);
        let needs_base = |site: &&Site| {
            rule(site).is_some_and(|rule| rule.when.holds && !rule.allow.contains(&Code::NoBase))
        };
        let sites: Vec<&Site> = file.sites().iter().filter(needs_base).collect();
        if !sites.is_empty() {
            let name = file.path().file_name().unwrap_or_default().display();
            checks.push(Check::new(format!("{name} has a base"), lint::no_base(file, &sites)));
        }
    }
    for At { value: name, span } in &contract.providers.not_found {
        let finding = Finding::new(Code::UnreadInclude, format!("cannot find the included {name}"))
            .at(span)
            .help("its probes were not checked; put it beside the file that includes it");
        checks.push(Check::new("each provider file was read", [finding]));
    }
    if let Some(span) = &contract.exhaustive {
        checks.push(exhaustive(span, contract, files, &found, &unlisted));
    }
    Statics { checks, rows }
}

fn check_sites(
    id: MarkerId,
    contract: &Contract,
    places: &[Sites<'_>],
    lines: &mut SourceLines,
    checks: &mut Vec<Check>,
) -> MarkerRow {
    let rule = &contract.markers[id];
    let sites =
        || places.iter().flat_map(|(file, sites)| sites.iter().map(move |&site| (*file, site)));
    let live = || sites().filter(|(_, site)| in_code(site));
    let mut types_hold = true;
    if !places.is_empty() {
        let faults = places.iter().flat_map(|(file, sites)| lint::faults(file, sites));
        let faults = faults.filter(|fault| !rule.allow.contains(&fault.code));
        let name = format!("{} can be armed", rule.name);
        let check = Check::new(name, faults.map(|fault| fault.at(&rule.span)));
        checks.push(check.about(Aspect::Nop, &[id]));
        if rule.stated.is_some() || rule.declared.is_some() {
            let sites = Vec::from_iter(sites());
            let findings = types::check(rule, &sites, contract.trust_signs, lines);
            let check = Check::new(format!("{} has its types", rule.name), findings);
            types_hold = check.verdict() != Verdict::Failed
                || (rule.xfail.is_some()
                    && types::are_convertible(rule, &sites, contract.trust_signs));
            checks.push(check.about(Aspect::Types, &[id]));
        }
        if rule.params.names_structs() {
            let (findings, are_readable) = fields::check(rule, places);
            types_hold &= are_readable;
            let check = Check::new(format!("{} has its fields", rule.name), findings);
            checks.push(check.about(Aspect::Types, &[id]));
        }
    }
    let usable = |site: &Site| site.fault.is_none() && site.semaphore.is_none_or(|it| it.writable);
    let is_armable = types_hold && live().next().is_some() && live().all(|(_, site)| usable(site));
    let stated = rule.params.positional().iter();
    let stated = stated.map(|param| param.ty.as_ref().map_or("any".into(), |ty| ty.to_string()));
    MarkerRow {
        is_armable,
        is_known_gone: false,
        name: rule.name.clone(),
        types: match (rule.when.holds, rule.absent) {
            (false, _) => format!("(when {})", rule.when.text),
            (true, true) => "(absent)".into(),
            (true, false) => stated.collect::<Vec<_>>().join(" "),
        },
        sites: live().map(|(file, site)| (Origin::new(file.path(), site.address), 0)).collect(),
    }
}

fn presence(
    rule: &MarkerRule,
    places: &[Sites<'_>],
    renames: &mut Renames<'_>,
    files: &Files,
) -> Check {
    let name = &rule.name;
    let sites: Vec<&Site> = places.iter().flat_map(|(_, sites)| sites).copied().collect();
    if rule.absent {
        let finding = places.first().map(|(file, _)| {
            Finding::new(Code::Forbidden, format!("{name} is in {}", file.path().display()))
                .at(&rule.span)
                .compare("no site", count(sites.len() as u64, "site"))
        });
        return Check::new(format!("{name} is absent"), finding)
            .blocked(unsearched(files).map(Blocker::Doubt));
    }
    let mut findings = Vec::new();
    let probe = rule.declared.as_ref().map(|probe| &probe.value);
    // A probe under an `#if` that we cannot evaluate may be absent, unless its marker has a `when`.
    if let Some(condition) = probe.and_then(|it| it.condition.as_ref())
        && rule.when.text.is_empty()
        && sites.is_empty()
    {
        let message = format!("{name} is not in the build, and is declared under `{condition}`");
        let help = "give the macro's value with -D NAME=0 or -D NAME=1, or the marker a `when`";
        findings.push(Finding::new(Code::UndecidedIf, message).at(&rule.span).help(help));
    } else if sites.is_empty() {
        let message = format!("there is no marker {name} in {}", files.binary().path().display());
        let help = match (renames.nearest(name), unsearched(files)) {
            (Some(near), _) => {
                format!("the file has `{near}`, which is not listed: was it renamed?")
            }
            (None, Some(why)) => {
                format!("{why}; set LD_LIBRARY_PATH, or list it under `libraries`")
            }
            (None, None) => {
                "restore it; a library that is loaded with dlopen goes under `libraries`".into()
            }
        };
        let declared = probe.map(|probe| format!("it is declared at {}", probe.place));
        findings.push(
            Finding::new(Code::Missing, message).at(&rule.span).evidence(declared).help(help),
        );
    } else {
        let live = sites.iter().filter(|site| in_code(site)).count() as u64;
        if let Some(wanted) = &rule.sites
            && !wanted.value.contains(live)
        {
            let finding =
                Finding::new(Code::WrongSites, format!("{name} has {}", count(live, "site")));
            findings.push(finding.at(&wanted.span).compare(wanted.value, live));
        }
        findings.extend(rule.semaphore.iter().filter_map(|wanted| {
            let odd = sites.iter().find(|site| site.semaphore.is_some() != wanted.value)?;
            let has = if wanted.value { "no semaphore" } else { "a semaphore" };
            let message = format!("{name} has {has} at {}", odd.address);
            Some(Finding::new(Code::WrongSemaphore, message).at(&wanted.span))
        }));
    }
    Check::new(format!("{name} is present"), findings)
}

/// The error for the first library that could not be opened. Any marker might be in that library.
fn unsearched(files: &Files) -> Option<String> {
    files.missing.first().map(|error| error.cause().to_owned())
}

/// Checks that the contract lists every marker in the files. In a library that the user did not
/// name, a marker counts only if the contract uses its provider.
fn exhaustive(
    span: &Span,
    contract: &Contract,
    files: &Files,
    found: &BTreeMap<String, Vec<Sites<'_>>>,
    unlisted: &[&str],
) -> Check {
    let providers: BTreeSet<&str> =
        contract.markers.values().filter_map(|rule| Some(rule.name.split_once(':')?.0)).collect();
    let is_ours = |(file, sites): &&Sites<'_>| {
        providers.contains(&*sites[0].provider)
            || files.all[..files.named].iter().any(|named| named.path() == file.path())
    };
    let extra: Vec<String> = (unlisted.iter())
        .filter_map(|&name| {
            Some(format!("{name}{}", lint::signatures(&found[name].iter().find(is_ours)?.1)))
        })
        .collect();
    let finding = (!extra.is_empty()).then(|| {
        let message = format!("the contract does not list {}", count(extra.len() as u64, "marker"));
        let finding = Finding::new(Code::Unlisted, message).at(span).evidence(extra);
        finding.help("list each under [markers]; `sdt-check init BINARY` prints the entries")
    });
    Check::new("no marker is unlisted", finding).blocked(unsearched(files).map(Blocker::Doubt))
}
