//! Maps rings into a process as its threads need them.

use std::fs;
use std::rc::Rc;

use crate::arch::syscall::clone_flags;
use crate::arch::{Operand, Registers, abi};
use crate::capture::agent::inject::Injector;
use crate::capture::agent::objects::Objects;
use crate::capture::agent::stack;
use crate::capture::agent::thread::Task;
use crate::capture::jump::rings::{MappedRing, Ring, RingMaker};
use crate::capture::plan::Fetch;
use crate::sys::procfs;
use crate::sys::ptrace::Tracee;
use crate::sys::shared_memory::Segment;

pub(super) const SECCOMP: &str =
    "its process has a seccomp filter, which might kill it for mapping our memory";
pub(super) const REFUSED: &str = "its process could not map our memory";
const NAMESPACE: &str = "its process is in another IPC namespace";
const ADDRESS_LIMIT: &str = "its process is close to its `ulimit -v`";
const ADDRESS_SHARE: &str = "its process's rings have used their share of its `ulimit -v`";
const NO_SLOT: &str = "more threads had hits at once than there are rings";

/// Maps a process's first ring early, since the process may enter a sandbox before its first hit.
pub(super) fn map_first(maker: &mut RingMaker, task: &mut Task<'_>) -> Result<(), &'static str> {
    if task.space.mappings.rings.is_empty() {
        let words = maker.first_size(true);
        map(maker, task, words)?;
    }
    Ok(())
}

/// Gives a process's only thread the ring that is already mapped, so that its first hit needs no
/// trap. A trap would reset the SIGTRAP action if the thread had that signal blocked.
pub(crate) fn early(task: &mut Task<'_>, objects: &Objects<'_>) {
    if needs_first_stop(objects) {
        return take_back_if_unused(task);
    }
    if task.thread.ring.is_none()
        && task.space.members.len() == 1
        && let Some(mapped) = spare(task, 0)
        && let Some(mut registers) = task.tracee.registers()
        && task.space.mappings.keys.get(task.tracee, &task.space.memory, &registers) == 0
        && switch_to(mapped, task, &mut registers).is_ok()
    {
        task.set_registers(&registers);
    }
}

/// Gives a new thread or child its ring at once, if its process handles SIGTRAP. A trap at its first
/// hit could reset that action. Other threads wait for their first hit, since many never have one.
pub(super) fn at_start(maker: &mut RingMaker, task: &mut Task<'_>, objects: &Objects<'_>) {
    if task.thread.actions.handles(libc::SIGTRAP)
        && !task.thread.is_vfork_child
        && !task.space.mappings.areas.is_empty()
        && !needs_first_stop(objects)
        && let Some(mut registers) = task.tracee.registers()
        && task.space.mappings.keys.get(task.tracee, &task.space.memory, &registers) == 0
        && at_first_hit(maker, task, &mut registers).is_ok()
    {
        task.set_registers(&registers);
    }
}

/// Whether a trampoline can fault, in reading an argument or a stack. If so, a thread must stop at
/// its first hit, where we copy the actions that the program has set for SIGSEGV and SIGBUS by then.
fn needs_first_stop(objects: &Objects<'_>) -> bool {
    objects.plan.stack || objects.probes.iter().flat_map(|probe| &probe.fetches).any(may_fault)
}

fn may_fault(fetch: &Fetch) -> bool {
    !fetch.wanted.is_scalar()
        || !fetch.offsets.is_empty()
        || matches!(&fetch.operand, Operand::Memory(memory) if abi::may_fault(memory))
}

/// When a thread starts another, makes its unused ring a spare. The new thread may be the only one
/// with hits, and a sandbox may forbid mapping a second ring. If the process handles SIGTRAP and
/// has no seccomp filter, the thread keeps its ring, since [`at_start`] maps another.
pub(crate) fn on_fork(task: &mut Task<'_>) {
    if task.thread.ring.is_some()
        && let Some(registers) = task.tracee.registers()
        && let Some(flags) = clone_flags(&registers, |at| task.space.memory.word(at))
        && flags & libc::CLONE_THREAD as u64 != 0
        && !(task.thread.actions.handles(libc::SIGTRAP) && task.injector().is_allowed())
    {
        take_back_if_unused(task);
    }
}

fn take_back_if_unused(task: &mut Task<'_>) {
    if task.thread.ring.as_ref().is_some_and(Ring::is_unused) {
        task.space.mappings.keys.reset(task.tracee, &task.space.memory);
        task.thread.ring = None;
    }
}

/// Gives a thread a ring at its first hit, reusing a spare one if possible.
pub(super) fn at_first_hit(
    maker: &mut RingMaker,
    task: &mut Task<'_>,
    registers: &mut Registers,
) -> Result<(), &'static str> {
    let (actions, mut injector) = task.actions();
    actions.copy_fault_actions(&mut injector);
    // On aarch64, `vfork` drops a thread's ring from the key table. If unused, free it for reuse.
    task.thread.ring.take_if(|ring| ring.is_unused());
    let mapped = match spare(task, 0) {
        Some(mapped) => mapped,
        None => {
            let words = maker.first_size(task.space.mappings.rings.is_empty());
            map(maker, task, words)?
        }
    };
    switch_to(mapped, task, registers)
}

/// Replaces a thread's full ring with a larger one, if the process's memory limits allow it.
pub(super) fn grow(maker: &mut RingMaker, task: &mut Task<'_>, registers: &mut Registers) {
    let Some(size) = task.thread.ring.as_ref().map(|ring| ring.mapped.size()) else { return };
    let mut larger = spare(task, size);
    let words = maker.large_size();
    // Do not grow after `mlockall`: a new ring counts against RLIMIT_MEMLOCK until we unlock it.
    if larger.is_none() && words > size && status_bytes(task.tracee, "VmLck:") == 0 {
        larger = map(maker, task, words).ok();
    }
    if let Some(larger) = larger
        && let Err(why) = switch_to(larger, task, registers)
    {
        log::debug!("thread {} keeps its ring: {why}", task.tracee);
    }
}

fn spare(task: &Task<'_>, words: usize) -> Option<Rc<MappedRing>> {
    let rings = task.space.mappings.rings.iter();
    rings.filter(|it| it.is_spare() && it.size() > words).max_by_key(|it| it.size()).cloned()
}

fn switch_to(
    mapped: Rc<MappedRing>,
    task: &mut Task<'_>,
    registers: &mut Registers,
) -> Result<(), &'static str> {
    let Task { tracee, thread, space, .. } = task;
    // Prefault the ring, or page faults would add microseconds to the first hits.
    space.memory.touch(*tracee, mapped.data_addresses());
    let stack = stack::bounds(*tracee, thread.pid, registers, mapped.snapshot_bytes());
    let ring = Ring::take(mapped, [thread.pid, tracee.0], stack);
    if !space.mappings.keys.set(*tracee, &space.memory, registers, ring.key()) {
        return Err(REFUSED);
    }
    thread.ring = Some(ring);
    Ok(())
}

fn map(
    maker: &mut RingMaker,
    task: &mut Task<'_>,
    words: usize,
) -> Result<Rc<MappedRing>, &'static str> {
    if !maker.has_free_slot() {
        return Err(NO_SLOT);
    }
    if !task.injector().is_allowed() {
        return Err(SECCOMP);
    }
    check_may_map(task, maker.bytes_for(words))?;
    let ring = maker.make(words, |segment| attach(segment, &mut task.injector()));
    let ring = Rc::new(ring.ok_or(REFUSED)?);
    log::debug!("thread {} mapped a ring at {:x?}", task.tracee, ring.addresses());
    task.space.mappings.rings.push(Rc::clone(&ring));
    Ok(ring)
}

fn check_may_map(task: &Task<'_>, bytes: u64) -> Result<(), &'static str> {
    let tracee = task.tracee;
    // A System V segment id is valid only in our IPC namespace, so the target must share it.
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/ipc")).ok();
    if namespace(&tracee.0.to_string()) != namespace("self") {
        return Err(NAMESPACE);
    }
    let Some(limit) = procfs::address_space_limit(tracee.0) else { return Ok(()) };
    // Take at most a sixteenth of the address space that the program has left.
    if limit < status_bytes(tracee, "VmSize:") + 16 * bytes {
        return Err(ADDRESS_LIMIT);
    }
    // Rings stay mapped after their threads end, so keep their total to a sixteenth of the limit.
    let rings = task.space.mappings.rings.iter().map(|ring| ring.addresses());
    let mapped: u64 = rings.map(|range| range.end - range.start).sum();
    if limit < 16 * (mapped + bytes) {
        return Err(ADDRESS_SHARE);
    }
    Ok(())
}

/// Returns the size in field `key` of `/proc/TID/status`, in bytes, or 0 if it is missing.
fn status_bytes(tracee: Tracee, key: &str) -> u64 {
    let [text] = procfs::status(tracee, [key]);
    text.and_then(|text| text.split_whitespace().next()?.parse::<u64>().ok()).unwrap_or(0) << 10
}

fn attach(segment: &Segment, injector: &mut Injector<'_>) -> Option<u64> {
    let [users] = procfs::status(injector.tracee, ["Uid:"]);
    let effective_user: u32 = users?.split_whitespace().nth(1)?.parse().ok()?;
    let shmat = |id: i32| injector.call(libc::SYS_shmat, [id.unsigned_abs().into(), 0, 0, 0, 0, 0]);
    let start = segment.lend(effective_user, shmat)?;
    // After `mlockall` a new mapping is locked, so unlock ours to spare the RLIMIT_MEMLOCK budget.
    if status_bytes(injector.tracee, "VmLck:") > 0 {
        injector.call(libc::SYS_munlock, [start, segment.bytes() as u64, 0, 0, 0, 0]);
    }
    for advice in [libc::MADV_DONTFORK, libc::MADV_DONTDUMP] {
        injector.madvise(start, segment.bytes() as u64, advice);
    }
    Some(start)
}
