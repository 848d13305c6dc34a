//! Whether a thread's seccomp filters are the ones that we run under.
//!
//! Reading a filter takes CAP_SYS_ADMIN, and `/proc` shows only how many there are. But a filter is
//! inherited and never removed. So if a thread, we and a common ancestor all have as many, they are
//! that ancestor's filters.

use std::iter::successors;

use super::procfs::status;

/// Whether thread `tid` has no filter, or only those that we have too, as in a container.
pub(crate) fn allows_our_calls(tid: u32) -> bool {
    let filters = |id: u32| status(id, ["Seccomp:", "Seccomp_filters:"]);
    match filters(tid) {
        [None, _] => true,
        [Some(mode), _] if mode == "0" => true,
        // Before Linux 5.9 the kernel does not give the count.
        [_, None] => false,
        its => its == filters(std::process::id()) && its == filters(common_ancestor(tid)),
    }
}

/// The nearest process from which both `tid` and we descend. Processes that joined a container have
/// none in it. They get the filters of its first process, so that one stands in.
fn common_ancestor(tid: u32) -> u32 {
    let ours: Vec<u32> = lineage(std::process::id()).collect();
    lineage(tid).find(|id| ours.contains(id)).unwrap_or(1)
}

/// `id`, its parent, and so on, as far as our PID namespace shows them.
fn lineage(id: u32) -> impl Iterator<Item = u32> {
    successors(Some(id), |&id| {
        let [parent] = status(id, ["PPid:"]);
        parent?.parse().ok().filter(|&parent| parent != 0)
    })
}
