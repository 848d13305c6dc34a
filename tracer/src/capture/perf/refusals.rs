//! Finds the sites that the kernel refuses to arm, such as an instruction with a `lock` prefix.
//!
//! The kernel reports no error for a file that is mapped after the event is opened. So we trace a
//! helper process, which maps each file and looks for the breakpoint at each site.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use super::probes::Uprobe;
use super::tracefs::{self, Tracepoint};
use crate::arch::code::UPROBE_TRAP;
use crate::error::{During, Result};
use crate::sys::code_mapping::CodeMapping;
use crate::sys::helper::{Helper, Link};
use crate::sys::perf_event;

pub(super) struct Refusals {
    /// The positions in the plan of the probes that were not armed.
    pub(super) probes: BTreeSet<usize>,
    /// The helper's perf events. Keep them open until perf has opened its own, because closing a
    /// probe's last event takes tens of milliseconds.
    pub(super) events: Vec<File>,
}

pub(super) fn find(uprobes: &[Uprobe<'_>], tracepoints: &[Tracepoint]) -> Result<Refusals> {
    let helper = Helper::spawn(c"sdt-canary", &[], |link| inspect(uprobes, link))?;
    let open = |tracepoint: &Tracepoint| {
        perf_event::open(perf_event::disabled_tracepoint(tracepoint.format.id), helper.pid(), None)
            .map_err(|error| tracefs::lack("open perf events", &error))
    };
    let events: Vec<File> = tracepoints.iter().map(open).collect::<Result<_>>()?;
    helper.data().write_all(&[1])?;
    let mut refused = vec![0; uprobes.len()];
    helper.data().read_exact(&mut refused).during(|| "cannot try the probes")?;
    let probes = uprobes.iter().zip(refused).filter(|&(_, refused)| refused != 0);
    Ok(Refusals { probes: probes.map(|(uprobe, _)| uprobe.index).collect(), events })
}

/// Runs in the helper. Sends one byte for each uprobe: 1 if it was refused, and otherwise 0.
fn inspect(uprobes: &[Uprobe<'_>], link: &Link) -> Result<()> {
    link.data().read_exact(&mut [0])?;
    let mut mappings: HashMap<&Path, Option<CodeMapping>> = HashMap::new();
    let mut refused = Vec::new();
    for uprobe in uprobes {
        let file = &uprobe.probe.file;
        let offset = uprobe.offset().0 as usize;
        let map = || CodeMapping::new(&File::open(file.path()).ok()?).ok();
        // A file that cannot be mapped as code, as on a `noexec` mount, has no hits to miss.
        let mapping = mappings.entry(file.path()).or_insert_with(map);
        let is_unarmed = mapping.as_ref().is_some_and(|it| it.read(offset) != Some(UPROBE_TRAP));
        let was_trap = file.data().get(offset..).is_some_and(|it| it.starts_with(&UPROBE_TRAP));
        refused.push(u8::from(is_unarmed || was_trap));
    }
    Ok(link.data().write_all(&refused)?)
}
