//! Notes for the report about hits that had to stop their thread under the jump back end.

use foldhash::HashSet;

use crate::capture::agent::objects::Purpose;
use crate::capture::agent::output::Output;
use crate::capture::agent::report::Reporter;
use crate::capture::jump::rings::Ring;
use crate::event::Topic;
use crate::text;

pub(super) const FULL: &str = "its thread's ring was full";
const BAD_POINTER: &str = "an argument lay in memory that cannot be read";
const UNUSUAL: &str = "an argument was too long for a record or had no valid length, or the thread was single-stepping";
const OTHER_STACK: &str =
    "its thread ran on a coroutine's or a signal's stack, or had too much stack in use to copy";
const KEY_IN_USE: &str =
    "the program uses the register by which a thread finds its ring, or shares it among threads";

#[derive(Default)]
pub(in crate::capture::agent) struct TrapNotes {
    /// The index of each probe that has been hit through a trap, with the reason for the trap.
    reported: HashSet<(usize, &'static str)>,
    /// How many hits found no room in their ring.
    waits: u64,
}

impl TrapNotes {
    /// Explains why a trampoline could not record a hit. `key` is the ring address that it saw.
    pub(super) fn why_bailed(
        &mut self,
        ring: Option<&Ring>,
        key: u64,
        has_faulted: bool,
    ) -> &'static str {
        let Some(ring) = ring.filter(|ring| ring.key() == key) else { return KEY_IN_USE };
        let was_sending_stack = ring.was_sending_stack();
        if !has_faulted && ring.was_full() {
            self.waits += 1;
            FULL
        } else if was_sending_stack {
            OTHER_STACK
        } else if has_faulted {
            BAD_POINTER
        } else {
            UNUSUAL
        }
    }

    /// Adds a note, once per probe and reason, that a hit stopped its thread and so inflates times.
    pub(crate) fn on_trap(
        &mut self,
        purposes: &[Purpose],
        why: &'static str,
        reporter: &mut Reporter<'_>,
    ) {
        let quality = reporter.out.stream.quality();
        for purpose in purposes {
            let (Purpose::Probe(index) | Purpose::Exit(index) | Purpose::Escape(index)) = *purpose
            else {
                continue;
            };
            if quality.distorted || !self.reported.insert((index, why)) {
                continue;
            }
            let probe = &reporter.objects.probes[index];
            let name = &probe.kind.name;
            quality.trap(name);
            if why != FULL {
                let site =
                    format!("{name} at {} in {}", probe.address, probe.file.path().display());
                let text = format!(
                    "hits of {site} stopped their thread, which lengthens any time that includes one: {why}"
                );
                quality.note(Topic::TrappedSite.says(text).listed_as(format!("{site} ({why})")));
            }
        }
    }

    pub(crate) fn finish(&self, out: &mut Output<'_>) {
        if self.waits > 0 {
            let hits = text::count(self.waits, "hit");
            out.stream.quality().note(Topic::FullRing.says(format!(
                "{hits} waited because a ring was full, which lengthens any time that includes one; a larger -m may help"
            )));
        }
    }
}
