//! The registers of a stopped thread, with accessors named for their roles.

use super::code::Emulated;
use crate::arch::frame::FrameRegisters;
use crate::arch::operand::{Anchor, Memory, Register};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Registers(pub(super) libc::user_regs_struct);

impl Registers {
    pub(crate) fn pc(&self) -> u64 {
        self.0.rip
    }

    pub(crate) fn set_pc(&mut self, address: u64) {
        self.0.rip = address;
    }

    pub(crate) fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    pub(crate) fn set_stack_pointer(&mut self, value: u64) {
        self.0.rsp = value;
    }

    pub(crate) fn set_frame_pointer(&mut self, value: u64) {
        self.0.rbp = value;
    }

    /// Clears `bits` in the third argument. The thread must be at a function's first instruction.
    pub(crate) fn clear_in_third_argument(&mut self, bits: u64) {
        self.0.rdx &= !bits;
    }

    pub(crate) fn frame(&self) -> FrameRegisters {
        let all = &self.0;
        FrameRegisters { pc: all.rip, stack_pointer: all.rsp, frame_pointer: all.rbp, link: None }
    }

    /// `gs_base`, which few programs use. A trampoline finds the thread's ring through it.
    pub(crate) fn ring_key(&self) -> u64 {
        self.0.gs_base
    }

    pub(crate) fn set_ring_key(&mut self, key: u64) {
        self.0.gs_base = key;
    }

    pub(crate) fn get(&self, register: Register) -> u64 {
        let all = &self.0;
        [
            all.rax, all.rbx, all.rcx, all.rdx, all.rsi, all.rdi, all.rbp, all.rsp, all.r8, all.r9,
            all.r10, all.r11, all.r12, all.r13, all.r14, all.r15,
        ][usize::from(register.0)]
    }

    /// The address of a memory operand. `bias` is the load bias of the file that has the site.
    pub(crate) fn address_of(&self, memory: &Memory, bias: u64) -> u64 {
        let anchor = match memory.anchor {
            Anchor::Absolute => 0,
            Anchor::Image => bias,
            Anchor::Thread => self.0.fs_base,
        };
        memory.address(anchor, |register| self.get(register))
    }

    pub(crate) fn syscall_number(&self) -> i64 {
        self.0.orig_rax.cast_signed()
    }

    pub(super) fn syscall_arguments(&self) -> [u64; 6] {
        let all = &self.0;
        [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9]
    }

    pub(crate) fn syscall_result(&self) -> i64 {
        self.0.rax.cast_signed()
    }

    /// Emulates the instruction that the thread is at, and moves past it.
    pub(crate) fn emulate(&mut self, instruction: Emulated) {
        self.0.rax = instruction.number.into();
        self.0.rip += Emulated::LENGTH;
    }

    /// A copy of these registers, set up to run the system call instruction at `address`.
    pub(crate) fn for_syscall(&self, address: u64, number: i64, arguments: [u64; 6]) -> Self {
        let [rdi, rsi, rdx, r10, r8, r9] = arguments;
        let rax = number.cast_unsigned();
        Self(libc::user_regs_struct { rip: address, rax, rdi, rsi, rdx, r10, r8, r9, ..self.0 })
    }
}
