//! Detects hits that the kernel drops unreported: after a set-user-ID exec, and in deep uretprobes.

use foldhash::HashMap;

use crate::event::{Event, Quality, Topic, What};
use crate::sys::procfs::status;

/// The kernel keeps this many pending return probes for a thread, and skips any deeper ones.
const MAX_URETPROBE_DEPTH: u32 = 64;

/// What a site's hit does to the number of pending return probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Nesting {
    Enters,
    Returns,
}

#[derive(Debug, Default)]
pub(super) struct MissedHits {
    depths: HashMap<u32, u32>,
}

impl MissedHits {
    #[inline]
    pub(super) fn hit(&mut self, tid: u32, nesting: Nesting, quality: &mut Quality) {
        let depth = self.depths.entry(tid).or_default();
        match nesting {
            Nesting::Returns => *depth = depth.saturating_sub(1),
            Nesting::Enters if *depth < MAX_URETPROBE_DEPTH => *depth += 1,
            Nesting::Enters => quality.gap(
                "over 64 calls with a ret: probe were open in one thread, and the kernel skips \
                 the returns of the deeper ones; --backend ptrace gets them all",
            ),
        }
    }

    pub(super) fn other(&mut self, event: &Event, quality: &mut Quality) {
        match event.what {
            What::Lost { .. } => self.depths.clear(),
            What::Exec(_) | What::Exit => drop(self.depths.remove(&event.tid)),
            _ => {}
        }
        // The kernel sends PERF_RECORD_EXIT when a process execs a set-user-ID program.
        if event.what == What::Exit && event.pid == event.tid && runs_as_another(event.pid) {
            let pid = event.pid;
            let text = format!(
                "the kernel stopped tracing process {pid} when it started a set-user-ID program"
            );
            quality.gap(Topic::SetUserId.says(text).listed_as(pid));
        }
    }
}

/// Whether `pid` is still running, with an effective user or group other than its real one.
fn runs_as_another(pid: u32) -> bool {
    let differs = |ids: String| ids.split_whitespace().next() != ids.split_whitespace().nth(1);
    let [memory, users, groups] = status(pid, ["VmSize:", "Uid:", "Gid:"]);
    memory.is_some() && users.into_iter().chain(groups).any(differs)
}
