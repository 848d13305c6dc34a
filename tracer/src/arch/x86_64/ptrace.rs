//! The ptrace requests that differ between processors.

use std::mem::MaybeUninit;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use super::code::Emulated;
use super::registers::Registers;

/// # Safety
/// `request` must write a whole `T`.
unsafe fn get<T>(request: libc::c_uint, tid: u32) -> Option<T> {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the caller guarantees that the request fills in the whole value.
    unsafe {
        let result = libc::syscall(libc::SYS_ptrace, request, tid, 0_usize, value.as_mut_ptr());
        (result == 0).then(|| value.assume_init())
    }
}

pub(crate) fn registers(tid: u32) -> Option<Registers> {
    // SAFETY: PTRACE_GETREGS fills in a whole `user_regs_struct`, which is the type requested.
    unsafe { get(libc::PTRACE_GETREGS as _, tid) }.map(Registers)
}

pub(crate) fn set_registers(tid: u32, registers: &Registers) {
    // SAFETY: PTRACE_SETREGS only reads one `user_regs_struct`, and the pointer refers to one.
    unsafe {
        libc::syscall(libc::SYS_ptrace, libc::PTRACE_SETREGS, tid, 0_usize, &raw const registers.0)
    };
}

pub(crate) fn thread_pointer(tid: u32) -> Option<u64> {
    registers(tid).map(|registers| registers.0.fs_base)
}

pub(crate) fn vector_register(tid: u32, number: u8) -> Option<[u8; 16]> {
    // SAFETY: PTRACE_GETFPREGS fills in a whole `user_fpregs_struct`, which is the type requested.
    let all: libc::user_fpregs_struct = unsafe { get(libc::PTRACE_GETFPREGS as _, tid) }?;
    let words = all.xmm_space.as_chunks::<4>().0.get(usize::from(number))?;
    words.map(u32::to_le_bytes).as_flattened().try_into().ok()
}

/// The vector registers to save around a system call. Empty, since x86-64 preserves them all.
pub(crate) struct VectorState;

impl VectorState {
    pub(crate) fn save(_tid: u32) -> Option<Self> {
        Some(Self)
    }

    pub(crate) fn restore(&mut self, _tid: u32) {}
}

/// Whether `code` starts with a call and the thread has a shadow stack. A relocated call pushes its
/// return address only on the normal stack, so the callee's `ret` would fault.
pub(crate) fn copy_breaks_shadow_stack(tid: u32, code: &[u8]) -> bool {
    let has_shadow_stack = || {
        let status = std::fs::read(format!("/proc/{tid}/status")).unwrap_or_default();
        String::from_utf8_lossy(&status).contains("x86_Thread_features:\tshstk")
    };
    Decoder::new(64, code, DecoderOptions::NONE).decode().mnemonic() == Mnemonic::Call
        && has_shadow_stack()
}

/// Always false. Only an emulated call could break it, and x86-64 never emulates a call.
pub(crate) fn emulation_breaks_shadow_stack(_tid: u32, _instruction: Emulated) -> bool {
    false
}

/// Makes the kernel restart a wait that just failed with EINTR, unless a signal handler runs.
pub(crate) fn restart_wait(tid: u32, registers: &Registers, _has_had_handler: bool) {
    const ERESTARTNOHAND: i64 = 514;
    let mut restarting = *registers;
    restarting.0.rax = (-ERESTARTNOHAND).cast_unsigned();
    set_registers(tid, &restarting);
}
