//! Lint checks for sites that cannot be armed, or that conflict with each other.

use std::collections::{BTreeMap, BTreeSet};

use sdt_tracer::internal::count;
use sdt_tracer::{ElfFile, Site, SiteFault};

use crate::report::{Code, Finding};

pub(crate) fn no_markers(file: &ElfFile) -> Option<Finding> {
    file.sites().is_empty().then(|| {
        Finding::new(Code::NoMarkers, format!("{} has no markers", file.path().display()))
            .help("build with markers turned on, and keep the section .note.stapsdt when stripping")
    })
}

/// A finding that lists each site for which `why` gives a reason, or `None` if there are none.
pub(super) fn site_finding(
    sites: &[&Site],
    why: impl Fn(&Site) -> Option<String>,
    finding: impl FnOnce(String) -> Finding,
) -> Option<Finding> {
    let line = |site: &&Site| Some(format!("{} at {}{}", site.marker(), site.address, why(site)?));
    let lines: Vec<String> = sites.iter().filter_map(line).collect();
    (!lines.is_empty()).then(|| finding(count(lines.len() as u64, "site")).evidence(lines))
}

pub(crate) fn no_base(file: &ElfFile, sites: &[&Site]) -> Option<Finding> {
    let lacks = |site: &Site| (file.base().is_none() || site.noted_base.0 == 0).then(String::new);
    site_finding(sites, lacks, |sites| {
        let what = if file.base().is_none() { "no section .stapsdt.base" } else { "a base of 0" };
        Finding::new(Code::NoBase, format!("{} has {what} for {sites}", file.path().display()))
            .help(
                "tracers find sites by that section: keep it when linking (section flag `R`, or \
             KEEP in a linker script) and when stripping",
            )
    })
}

pub(super) fn shared_sites(sites: &[&Site]) -> Option<Finding> {
    let mut markers: BTreeMap<_, u64> = BTreeMap::new();
    let armable = sites.iter().filter(|site| site.fault.is_none());
    for site in armable {
        *markers.entry(site.address).or_default() += 1;
    }
    site_finding(
        sites,
        |site| markers.get(&site.address).is_some_and(|&n| n > 1).then(String::new),
        |sites| {
            let message = format!("{sites} share addresses, so a hit of one counts for the other");
            Finding::new(Code::SharedSite, message)
                .help("the linker probably folded identical functions: link without --icf=all")
        },
    )
}

pub(crate) fn faults(file: &ElfFile, sites: &[&Site]) -> Vec<Finding> {
    const DISCARDED: &str = "the linker probably discarded the function and kept its note: remove \
        the dead code, give the note's section the flag `R`, or link without --gc-sections";
    const FAULTS: [(SiteFault, Code, &str); 4] = [
        (
            SiteFault::NotNop,
            Code::NotNop,
            "something rewrote the code and not the notes: look for a packer, an optimiser or a \
             patch that runs after the linker",
        ),
        (SiteFault::NotInCode, Code::Misplaced, DISCARDED),
        (SiteFault::InsideInstruction, Code::NotNop, DISCARDED),
        (SiteFault::UnknownMachine, Code::UnknownMachine, "check the instruction with objdump -d"),
    ];
    let name = sites[0].marker();
    let path = file.path().display();
    let of_code = FAULTS.into_iter().filter_map(|(fault, code, help)| {
        site_finding(
            sites,
            |site| (site.fault == Some(fault)).then(String::new),
            |sites| {
                Finding::new(code, format!("{name} is {fault} at {sites} in {path}")).help(help)
            },
        )
    });
    let declare = "declare it once, as `unsigned short PROVIDER_NAME_semaphore \
                   __attribute__((section(\".probes\")))`, neither const nor static";
    let bad_semaphore = site_finding(
        sites,
        |site| match site.semaphore? {
            semaphore if !semaphore.writable => {
                Some(format!(": {} is not writable", semaphore.address))
            }
            semaphore if semaphore.file_offset.is_none() => Some(format!(
                ": {} is in .bss, where the kernel cannot raise it",
                semaphore.address
            )),
            _ => None,
        },
        |_| {
            let message = format!("the semaphore of {name} is not writable data in {path}");
            Finding::new(Code::BadSemaphore, message).help(declare)
        },
    );
    let semaphores: BTreeSet<_> =
        sites.iter().filter_map(|site| Some(site.semaphore?.address)).collect();
    let mut findings: Vec<Finding> = of_code.chain(bad_semaphore).collect();
    if semaphores.len() > 1 {
        let address = |site: &Site| Some(format!(": {}", site.semaphore?.address));
        findings.extend(site_finding(sites, address, |_| {
            let message = format!("{name} has {} semaphores in {path}", semaphores.len());
            let help = format!("some tracers raise only the first; {declare}");
            Finding::new(Code::SeveralSemaphores, message).help(help)
        }));
    }
    findings
}
