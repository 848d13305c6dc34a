//! Warnings about valid markers that stock perf or the kernel silently get wrong.

use std::fs::File;

use object::{Object, ObjectSection, ReadCache};
use sdt_tracer::{Argument, ElfFile, Site};

use super::sites::site_finding;
use crate::report::{Code, Finding};

pub(super) fn operands(file: &ElfFile, sites: &[&Site]) -> Vec<Finding> {
    if !file.has_known_operands() {
        return Vec::new();
    }
    let name = sites[0].marker();
    let each = |site: &Site, why: fn(&Argument) -> Option<&str>| {
        let args = (1..).zip(&site.args);
        let parts = args.filter_map(|(n, arg)| Some(format!("argument {n}: {}", why(arg)?)));
        Some(format!(", {}", parts.reduce(|all, part| format!("{all}; {part}"))?))
    };
    let unreadable = site_finding(
        sites,
        |site| each(site, Argument::unreadable),
        |sites| {
            let message = format!("no tracer can read an argument of {name} at {sites}");
            Finding::new(Code::UnreadableOperand, message)
                .help("pass a number or a pointer, copied to a local variable first")
        },
    );
    let dropped = site_finding(
        sites,
        |site| {
            each(site, |arg| {
                (!arg.suits_stock_perf() && arg.unreadable().is_none()).then_some(&arg.operand)
            })
        },
        |sites| {
            let message = format!("stock perf drops or misreads an argument of {name} at {sites}");
            Finding::new(Code::PerfOperand, message).help(
                "keep arguments in general registers: with <sys/sdt.h>, compile with \
                 -DSTAP_SDT_ARG_CONSTRAINT=r",
            )
        },
    );
    unreadable.into_iter().chain(dropped).collect()
}

fn probes_gap(file: &ElfFile) -> Option<u64> {
    let cache = ReadCache::new(File::open(file.path()).ok()?);
    let object = object::File::parse(&cache).ok()?;
    let probes = object.section_by_name(".probes")?;
    Some(probes.address().wrapping_sub(probes.file_range()?.0))
}

pub(super) fn layout(file: &ElfFile) -> Vec<Finding> {
    let sites: Vec<&Site> = file.sites().iter().filter(|site| site.fault.is_none()).collect();
    let has_semaphores = sites.iter().any(|site| site.semaphore.is_some());
    let probes_gap = if has_semaphores { probes_gap(file).unwrap_or(0) } else { 0 };
    // perf turns an address into a file offset by subtracting one section's (address - offset). It
    // uses `.stapsdt.base` for a site, and `.probes` for a semaphore. The result can be wrong if
    // that section is in another segment, so repeat perf's calculation and compare.
    let base_gap =
        file.base().and_then(|base| Some(base.0.wrapping_sub(file.file_offset(base)?.0)));
    let misplaced = |address: u64, gap: u64, offset: u64| {
        let taken = address.wrapping_sub(gap);
        (taken != offset).then(|| format!(": perf takes file offset {taken:#x} for {offset:#x}"))
    };
    let site_address = site_finding(
        &sites,
        |site| misplaced(site.address.0, base_gap?, site.file_offset?.0),
        |sites| {
            let message = format!("stock perf arms the wrong address for {sites}");
            Finding::new(Code::PerfAddress, message).help(
                ".stapsdt.base must lie as far from its file offset as the code does: link with \
                 -fuse-ld=bfd or -Wl,-z,separate-loadable-segments, or give that section the \
                 flags \"axGR\"",
            )
        },
    );
    let semaphore_address = site_finding(
        &sites,
        |site| {
            let semaphore = site.semaphore.filter(|semaphore| semaphore.writable)?;
            misplaced(semaphore.address.0, probes_gap, semaphore.file_offset?.0)
        },
        |sites| {
            let message = format!("stock perf raises the wrong semaphore address for {sites}");
            Finding::new(Code::PerfAddress, message)
                .help("put every semaphore in the section .probes")
        },
    );
    let page = site_finding(
        &sites,
        |site| site.semaphore.filter(|it| it.shadowed).map(|it| format!(": {}", it.address)),
        |sites| {
            let message = format!(
                "the kernel will not raise the semaphore of {sites} for stock tools, because an \
                 earlier writable segment (RELRO) maps the same page of the file"
            );
            Finding::new(Code::SemaphorePage, message).help(format!(
                "give the semaphores __attribute__((aligned({}))), or link with -fuse-ld=bfd",
                file.max_page_size()
            ))
        },
    );
    [site_address, semaphore_address, page].into_iter().flatten().collect()
}
