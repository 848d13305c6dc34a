//! Finds out which forms of uprobe this kernel gets right, by tracing a few hits of our own.
//!
//! Kernel bugs here are silent: some kernels refuse the 10-byte nop and give no hits, and some read
//! a global variable at the wrong address. So a form is used only if this test passes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::fetch::{Fetches, Place};
use super::forms::Forms;
use super::tracefs::{self, Tracepoint};
use crate::arch::{self, canary::FUNCTIONS};
use crate::error::{During, Error, Result};
use crate::read::perfdata::number_at;
use crate::sys::code_mapping::CanaryCode;
use crate::sys::helper::{Helper, Link};
use crate::sys::memory::page_size;
use crate::sys::perf_event;
use crate::sys::perf_ring::Ring;

/// Indexes into [`FUNCTIONS`]: the function with the 1-byte nop, and the one with the 10-byte nop.
const SHORT_NOP: usize = 0;
const LONG_NOP: usize = 1;
/// Each test function is called once per value, as a kernel may rewrite a site after its first hit.
const ARGUMENTS: [u64; 3] = [0x0123_4567_89ab_cdef, 1, u64::MAX];
/// The value of the variable at the start of the data page. The semaphore follows it.
const GLOBAL: u64 = 0xfedc_ba98_7654_3210;
const SEMAPHORE_OFFSET: usize = 8;

/// What the canary process observed after it called one of the test functions.
#[derive(Clone, Copy, Debug)]
struct Report {
    /// Whether the probe left the stack intact. To check that, each test function stores its
    /// argument on the stack and then returns it.
    unharmed: bool,
    semaphore_raised: bool,
    is_trap: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Hit {
    site: u64,
    argument: u64,
    global: u64,
}

static FORMS: OnceLock<Forms> = OnceLock::new();

pub(super) fn known_forms() -> Option<Forms> {
    FORMS.get().copied()
}

/// A file with the test functions. Their probes share a kernel event with the run's real probes,
/// because each extra event takes tens of milliseconds to close.
pub(super) struct Canary {
    file: File,
    /// What each of [`FUNCTIONS`] fetches: its argument, and then the global variable.
    pub(super) fetches: [Fetches; FUNCTIONS.len()],
}

/// The first number for the canary's sites. It is high so as not to collide with a plan's sites.
const FIRST_SITE: usize = 1 << 30;

impl Canary {
    pub(super) fn new() -> Result<Self> {
        let file = write_code().during(|| "cannot write the canary's code").map_err(unavailable)?;
        let fetches = FUNCTIONS.map(|[_, site]| {
            let global = Place::from_probe(page_size().cast_signed() - site as i64);
            Fetches::of_words([arch::canary::ARGUMENT.to_owned(), global.at(0)])
        });
        Ok(Self { file, fetches })
    }

    pub(super) fn places(&self) -> [(usize, String); FUNCTIONS.len()] {
        let semaphore = page_size() as usize + SEMAPHORE_OFFSET;
        let fd = self.file.as_raw_fd();
        FUNCTIONS.map(|[_, site]| {
            (FIRST_SITE + site, format!("/proc/self/fd/{fd}:{site:#x}({semaphore:#x})"))
        })
    }

    /// Fires the probes defined in `tracepoint`. The returned ring keeps that event open.
    pub(super) fn run(&self, tracepoint: &Tracepoint) -> Result<(Forms, Ring)> {
        // Run in a helper process, so that a kernel bug can crash nothing else.
        let helper =
            Helper::spawn(c"sdt-canary", &[self.file.as_fd()], |link| fire(&self.file, link))?;
        let ring = open(tracepoint, helper.pid())?;
        helper.data().write_all(&[1])?;
        let mut reports = Vec::new();
        let mut flags = [0; 3];
        while reports.len() < FUNCTIONS.len() && helper.data().read_exact(&mut flags).is_ok() {
            let [unharmed, semaphore_raised, is_trap] = flags.map(|flag| flag != 0);
            reports.push(Report { unharmed, semaphore_raised, is_trap });
        }
        let forms = judge(&reports, &self.decode(ring.records(), tracepoint))?;
        Ok((*FORMS.get_or_init(|| forms), ring))
    }

    /// Parses samples. Each is a `perf_event_header`, a length, and the tracepoint's bytes.
    fn decode(&self, mut records: &[u8], tracepoint: &Tracepoint) -> Vec<Hit> {
        let mut next = || {
            let size = number_at(records, 6, 2).filter(|&size| size > 0)?;
            let raw = records.split_off(..size as usize)?.get(12..)?;
            let fields = raw.get(tracepoint.format.columns.first()?.offset..)?;
            let word = |slot: usize| number_at(fields, self.fetches[0].offsets[slot], 8);
            let site = number_at(fields, 0, 4)?.wrapping_sub(FIRST_SITE as u64);
            Some(Hit { site, argument: word(0)?, global: word(1)? })
        };
        std::iter::from_fn(&mut next).collect()
    }
}

fn unavailable(error: Error) -> Error {
    Error::unavailable(error.cause()).with_remedy("use --backend ptrace")
}

fn write_code() -> io::Result<File> {
    let file = File::from(memfd_create(c"sdt-canary", MFdFlags::MFD_CLOEXEC)?);
    file.set_len(2 * page_size())?;
    file.write_all_at(&arch::canary::CODE, 0)?;
    file.write_all_at(&GLOBAL.to_ne_bytes(), page_size())?;
    Ok(file)
}

fn open(tracepoint: &Tracepoint, pid: u32) -> Result<Ring> {
    let event = perf_event::open(perf_event::disabled_tracepoint(tracepoint.format.id), pid, None)
        .and_then(|event| perf_event::enable(&event).map(|()| event))
        .map_err(|error| tracefs::lack("open perf events", &error))?;
    Ring::new(event, 4 * page_size()).during(|| "cannot map a buffer").map_err(unavailable)
}

/// Calls the test functions from the helper process. To mimic a launched command, the helper maps
/// the file only after the perf event is open.
fn fire(file: &File, link: &Link) -> Result<()> {
    link.data().read_exact(&mut [0])?;
    let code = CanaryCode::load(file)?;
    for (function, [_, site]) in FUNCTIONS.into_iter().enumerate() {
        let unharmed = ARGUMENTS.iter().all(|&argument| code.call(function, argument) == argument);
        let semaphore = code.0.read::<2>(page_size() as usize + SEMAPHORE_OFFSET);
        let is_trap = code.0.read(site) == Some(arch::code::UPROBE_TRAP);
        link.data().write_all(&[unharmed, semaphore != Some([0, 0]), is_trap].map(u8::from))?;
    }
    Ok(())
}

/// Decides which uprobe forms work. `reports` covers each test function that ran without a crash.
fn judge(reports: &[Report], hits: &[Hit]) -> Result<Forms> {
    let hits_of = |function: usize| {
        let site = FUNCTIONS.get(function).map(|&[_, site]| site as u64);
        hits.iter().filter(move |hit| Some(hit.site) == site)
    };
    let fired = |function: usize| hits_of(function).map(|hit| hit.argument).eq(ARGUMENTS);
    let read_global = |function: usize| hits_of(function).all(|hit| hit.global == GLOBAL);
    let Some(short) = reports.first().filter(|it| it.unharmed && fired(SHORT_NOP)) else {
        return Err(unavailable(Error::new("this kernel's uprobes gave wrong hits in a trial")));
    };
    let is_call = reports.get(1).is_some_and(|long| long.unharmed && !long.is_trap);
    let global = read_global(SHORT_NOP);
    Ok(Forms {
        long_nop: is_call && fired(LONG_NOP) && (read_global(LONG_NOP) || !global),
        global,
        semaphore: short.semaphore_raised,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRAP: Report = Report { unharmed: true, semaphore_raised: true, is_trap: true };
    const CALL: Report = Report { is_trap: false, ..TRAP };
    const ALL: Forms = Forms { long_nop: true, global: true, semaphore: true };

    fn hits(function: usize, global: u64) -> Vec<Hit> {
        ARGUMENTS
            .map(|argument| Hit { site: FUNCTIONS[function][1] as u64, argument, global })
            .into()
    }

    #[test]
    #[cfg_attr(not(target_arch = "x86_64"), ignore = "only x86-64 has a long nop")]
    fn each_fault_of_a_kernel_costs_only_its_own_form() {
        let short = hits(SHORT_NOP, GLOBAL);
        let both = [short.clone(), hits(LONG_NOP, GLOBAL)].concat();
        let forms = |reports: &[Report], hits: &[Hit]| judge(reports, hits).unwrap();
        assert_eq!(forms(&[TRAP, CALL], &both), ALL);

        let no_long_nop = Forms { long_nop: false, ..ALL };
        assert_eq!(forms(&[TRAP, CALL], &short), no_long_nop, "refused");
        assert_eq!(forms(&[TRAP, TRAP], &both), no_long_nop, "single-stepped");
        assert_eq!(forms(&[TRAP], &both), no_long_nop, "crashed");
        assert_eq!(forms(&[TRAP, Report { unharmed: false, ..CALL }], &both), no_long_nop);
        assert_eq!(forms(&[TRAP, CALL], &both[..4]), no_long_nop, "lost once rewritten");
        let misread = [short, hits(LONG_NOP, 0)].concat();
        assert_eq!(forms(&[TRAP, CALL], &misread), no_long_nop);

        let zeros = [hits(SHORT_NOP, 0), hits(LONG_NOP, 0)].concat();
        assert_eq!(forms(&[TRAP, CALL], &zeros), Forms { global: false, ..ALL });
        let unraised = Report { semaphore_raised: false, ..TRAP };
        assert_eq!(forms(&[unraised, CALL], &both), Forms { semaphore: false, ..ALL });
    }

    #[test]
    fn a_kernel_that_misses_a_plain_hit_has_no_perf_back_end() {
        let error = judge(&[TRAP, CALL], &hits(SHORT_NOP, GLOBAL)[1..]).unwrap_err();
        assert_eq!(error.kind(), crate::error::ErrorKind::Unavailable);
    }
}
