//! Detects hits that the kernel silently drops: those after a set-user-ID exec, and those of
//! uretprobes that are nested too deeply.

use foldhash::{HashMap, HashSet};

use crate::event::{Event, Quality, Topic, What};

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
    /// The main threads that have called `exec`, and have mapped no code since.
    in_exec: HashSet<u32>,
}

impl MissedHits {
    /// Records a signal to thread `tid`. It proves that perf did not lose the thread at `exec`.
    pub(super) fn signal(&mut self, tid: u32) {
        self.in_exec.remove(&tid);
    }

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
        let tid = event.tid;
        match event.what {
            What::Lost { .. } => *self = Self::default(),
            What::Exec(_) => {
                self.depths.remove(&tid);
                self.in_exec.insert(tid);
            }
            What::Map(_) => drop(self.in_exec.remove(&tid)),
            What::Exit => {
                self.depths.remove(&tid);
                // An exit between `exec` and the first mapping means a set-user-ID program: the
                // kernel removes the process's perf events then, and sends PERF_RECORD_EXIT.
                if self.in_exec.remove(&tid) {
                    let text = format!(
                        "the kernel stopped tracing process {tid} when it started a set-user-ID program"
                    );
                    quality.gap(Topic::SetUserId.says(text).listed_as(tid));
                }
            }
            _ => {}
        }
    }
}
