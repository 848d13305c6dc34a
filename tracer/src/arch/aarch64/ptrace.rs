//! The ptrace requests that differ between processors.

use std::ffi::c_int;
use std::fs;

use super::code::Emulated;
use super::instruction::{Instruction, LENGTH, decode};
use super::registers::{Registers, UserRegisters};

const NT_ARM_TLS: c_int = 0x401;
const NT_ARM_SYSTEM_CALL: c_int = 0x404;
const NT_ARM_SVE: c_int = 0x405;
const NT_ARM_SSVE: c_int = 0x40b;
const NT_ARM_GCS: c_int = 0x410;

/// Gets or sets a register set. Returns how many bytes of `value` the kernel used.
///
/// # Safety
/// Any bytes must be valid for `T`.
unsafe fn transfer<T: ?Sized>(
    request: libc::c_uint,
    tid: u32,
    set: c_int,
    value: &mut T,
) -> Option<usize> {
    let iov_len = size_of_val(value);
    let iov_base = std::ptr::from_mut(value).cast();
    let mut buffer = libc::iovec { iov_base, iov_len };
    // SAFETY: `buffer` describes `value`, and the kernel accesses at most `iov_len` bytes of it.
    let result =
        unsafe { libc::syscall(libc::SYS_ptrace, request, tid, set as usize, &raw mut buffer) };
    (result == 0).then_some(buffer.iov_len)
}

fn get_word<T: Default + Into<i128>>(tid: u32, set: c_int) -> Option<T> {
    let mut value = T::default();
    // SAFETY: `T` is an integer, so any bytes are valid for it.
    unsafe { transfer(libc::PTRACE_GETREGSET as _, tid, set, &mut value) }.map(|_| value)
}

pub(crate) fn registers(tid: u32) -> Option<Registers> {
    let mut all = UserRegisters::default();
    // SAFETY: the buffer holds only integers, so any bytes are valid for it.
    let size = unsafe { transfer(libc::PTRACE_GETREGSET as _, tid, libc::NT_PRSTATUS, &mut all) }?;
    let is_compat = size < size_of::<UserRegisters>();
    if is_compat {
        let halves = all.general;
        all.general = std::array::from_fn(|at| u64::from((halves[at / 2] >> (at % 2 * 32)) as u32));
    }
    Some(Registers { all, is_compat })
}

pub(crate) fn set_registers(tid: u32, registers: &Registers) {
    let mut all = registers.all;
    if !registers.is_compat {
        // SAFETY: the buffer holds only integers, so any bytes are valid for it.
        unsafe { transfer(libc::PTRACE_SETREGSET as _, tid, libc::NT_PRSTATUS, &mut all) };
    }
}

/// Reads the low 128 bits of vector register `number` from a stopped thread.
pub(crate) fn vector_register(tid: u32, number: u8) -> Option<[u8; 16]> {
    let mut all = [[0_u8; 16]; 32];
    // SAFETY: the buffer is plain bytes, so any contents are valid.
    unsafe { transfer(libc::PTRACE_GETREGSET as _, tid, libc::NT_PRFPREG, &mut all) }?;
    all.get(usize::from(number)).copied()
}

/// A copy of the SVE registers, if they are live. We save them because a system call clears the
/// predicate registers, and keeps only the low 128 bits of each vector.
pub(crate) struct VectorState(Option<Vec<u8>>);

impl VectorState {
    /// Saves the vector registers. Returns `None` on failure, or if the thread is in SME streaming
    /// mode, because a system call would end that mode.
    pub(crate) fn save(tid: u32) -> Option<Self> {
        if live_size(tid, NT_ARM_SSVE).is_some() {
            return None;
        }
        let Some(size) = live_size(tid, NT_ARM_SVE) else { return Some(Self(None)) };
        let mut all = vec![0; size];
        // SAFETY: the buffer is plain bytes, so any contents are valid.
        unsafe { transfer(libc::PTRACE_GETREGSET as _, tid, NT_ARM_SVE, &mut all[..]) }?;
        Some(Self(Some(all)))
    }

    pub(crate) fn restore(&mut self, tid: u32) {
        if let Some(all) = &mut self.0 {
            // SAFETY: the buffer is plain bytes, so any contents are valid.
            unsafe { transfer(libc::PTRACE_SETREGSET as _, tid, NT_ARM_SVE, &mut all[..]) };
        }
    }
}

/// The size in bytes of the SVE register set `set`, or `None` if it holds no live SVE vectors.
fn live_size(tid: u32, set: c_int) -> Option<usize> {
    const SVE_PT_REGS_SVE: u32 = 1;
    let mut header = [0_u32; 4];
    // SAFETY: the buffer holds only integers, so any bytes are valid for it.
    unsafe { transfer(libc::PTRACE_GETREGSET as _, tid, set, &mut header) }?;
    let [size, _, _, flags] = header;
    let has_vectors = flags & SVE_PT_REGS_SVE != 0 && size as usize > size_of_val(&header);
    has_vectors.then_some(size as usize)
}

/// Always false. Only a call run from a copy could break it, and aarch64 never copies a call.
pub(crate) fn copy_breaks_shadow_stack(_tid: u32, _code: &[u8]) -> bool {
    false
}

/// Whether the instruction is a call, and the thread has a guarded control stack (GCS). An emulated
/// call pushes nothing onto the GCS, so the callee's `ret` would fault.
pub(crate) fn emulation_breaks_shadow_stack(tid: u32, Emulated(word): Emulated) -> bool {
    const PR_SHADOW_STACK_ENABLE: u64 = 1;
    // `struct user_gcs` starts with the features that are enabled.
    let features = || get_word::<u64>(tid, NT_ARM_GCS).unwrap_or(0);
    matches!(decode(word, 0), Instruction::Call { .. } | Instruction::CallRegister { .. })
        && features() & PR_SHADOW_STACK_ENABLE != 0
}

pub(crate) fn thread_pointer(tid: u32) -> Option<u64> {
    get_word(tid, NT_ARM_TLS)
}

/// Rewinds a thread so that it repeats the `epoll_pwait` that has just failed with EINTR.
///
/// At a signal-delivery-stop the kernel has already decided not to restart the call, so we move the
/// pc ourselves. A thread that has just returned from a signal handler looks the same, but must see
/// EINTR. So we do nothing if a handler has ever interrupted this thread's wait
/// (`has_had_handler`).
pub(crate) fn restart_wait(tid: u32, registers: &Registers, has_had_handler: bool) {
    let is_epoll = |fd: &u64| {
        fs::read_link(format!("/proc/{tid}/fd/{fd}"))
            .is_ok_and(|it| it == *"anon_inode:[eventpoll]")
    };
    if !has_had_handler && let Some(fd) = first_argument(tid, registers).filter(is_epoll) {
        let mut restarting = *registers;
        restarting.all.general[0] = fd;
        restarting.set_pc(registers.pc().wrapping_sub(LENGTH));
        set_registers(tid, &restarting);
    }
}

/// Reads `orig_x0`, the first argument of the system call that just returned. Only /proc shows it,
/// and only while a call number is set, so we briefly restore the number that the kernel cleared.
fn first_argument(tid: u32, registers: &Registers) -> Option<u64> {
    use std::os::unix::fs::FileExt;
    let mut before = [0; LENGTH as usize];
    let memory = fs::File::open(format!("/proc/{tid}/mem")).ok()?;
    memory.read_exact_at(&mut before, registers.pc().checked_sub(LENGTH)?).ok()?;
    if before != super::code::SYSCALL {
        return None;
    }
    let set_number = |mut number: c_int| {
        // SAFETY: any bytes are valid for an integer.
        unsafe { transfer(libc::PTRACE_SETREGSET as _, tid, NT_ARM_SYSTEM_CALL, &mut number) }
    };
    let number: c_int = get_word(tid, NT_ARM_SYSTEM_CALL)?;
    set_number(registers.syscall_number() as c_int)?;
    let text = fs::read_to_string(format!("/proc/{tid}/syscall"));
    set_number(number)?;
    u64::from_str_radix(text.ok()?.split(' ').nth(1)?.strip_prefix("0x")?, 16).ok()
}
