//! Whether a thread's seccomp filters are the ones that we run under.
//!
//! Reading a filter needs CAP_SYS_ADMIN, so we compare the filter counts that `/proc` shows.
//! Filters are inherited and never removed. So if the thread, this process and a common ancestor
//! all have the same count, then all three have the same filters.

use std::iter::successors;

use super::procfs::status;

/// Whether thread `tid` has no seccomp filter, or has the same filters as we do, as in a container.
pub(crate) fn allows_our_calls(tid: u32) -> bool {
    let filters = |id: u32| status(id, ["Seccomp:", "Seccomp_filters:"]);
    match filters(tid) {
        [None, _] => true,
        [Some(mode), _] if mode == "0" => true,
        // Before Linux 5.9 there is no filter count, so assume that the thread's filters differ.
        [_, None] => false,
        its => its == filters(std::process::id()) && its == filters(common_ancestor(tid)),
    }
}

/// The nearest common ancestor of `tid` and this process. A process that joined a container has no
/// ancestor in it, so we fall back on pid 1, which has the same seccomp filters as such a process.
fn common_ancestor(tid: u32) -> u32 {
    let ours: Vec<u32> = lineage(std::process::id()).collect();
    lineage(tid).find(|id| ours.contains(id)).unwrap_or(1)
}

/// Process `id` and its ancestors, as far as they are visible in our PID namespace.
fn lineage(id: u32) -> impl Iterator<Item = u32> {
    successors(Some(id), |&id| {
        let [parent] = status(id, ["PPid:"]);
        parent?.parse().ok().filter(|&parent| parent != 0)
    })
}
