//! The registers of a stopped thread, by what they are for.

use super::register::Register;
use crate::arch::operand::{Anchor, Memory};

/// What PTRACE_GETREGS gives.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Registers(pub(super) libc::user_regs_struct);

/// What PTRACE_GETFPREGS gives.
#[repr(transparent)]
pub(crate) struct VectorRegisters(libc::user_fpregs_struct);

impl VectorRegisters {
    /// The bytes of `%xmmN`.
    pub(crate) fn get(&self, number: u8) -> Option<[u8; 16]> {
        let words = self.0.xmm_space.as_chunks::<4>().0.get(usize::from(number))?;
        words.map(u32::to_le_bytes).as_flattened().try_into().ok()
    }
}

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

    pub(crate) fn frame_pointer(&self) -> u64 {
        self.0.rbp
    }

    /// The register by which a trampoline finds the thread's ring. Programs leave it at 0.
    pub(crate) fn ring_key(&self) -> u64 {
        self.0.gs_base
    }

    pub(crate) fn set_ring_key(&mut self, key: u64) {
        self.0.gs_base = key;
    }

    pub(crate) fn get(&self, register: Register) -> u64 {
        let all = &self.0;
        match register {
            Register::Ax => all.rax,
            Register::Bx => all.rbx,
            Register::Cx => all.rcx,
            Register::Dx => all.rdx,
            Register::Si => all.rsi,
            Register::Di => all.rdi,
            Register::Bp => all.rbp,
            Register::Sp => all.rsp,
            Register::R8 => all.r8,
            Register::R9 => all.r9,
            Register::R10 => all.r10,
            Register::R11 => all.r11,
            Register::R12 => all.r12,
            Register::R13 => all.r13,
            Register::R14 => all.r14,
            Register::R15 => all.r15,
        }
    }

    /// Where a memory operand lies. `bias` is what the loader added to its file's addresses.
    pub(crate) fn address_of(&self, memory: &Memory, bias: u64) -> u64 {
        let anchor = match memory.anchor {
            Anchor::Absolute => 0,
            Anchor::Image => bias,
            Anchor::Thread => self.0.fs_base,
        };
        let base = memory.base.map_or(0, |base| self.get(base));
        let index =
            memory.index.map_or(0, |(index, scale)| self.get(index).wrapping_mul(scale.into()));
        anchor.wrapping_add_signed(memory.displacement).wrapping_add(base).wrapping_add(index)
    }

    /// The number of the system call that the thread is in.
    pub(crate) fn syscall_number(&self) -> i64 {
        self.0.orig_rax.cast_signed()
    }

    pub(crate) fn syscall_arguments(&self) -> [u64; 6] {
        let all = &self.0;
        [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9]
    }

    pub(crate) fn syscall_result(&self) -> i64 {
        self.0.rax.cast_signed()
    }

    pub(crate) fn set_syscall_result(&mut self, result: i64) {
        self.0.rax = result.cast_unsigned();
    }

    /// Does what [`super::code::syscall_number_load`] found.
    pub(crate) fn load_syscall_number(&mut self, number: u32) {
        self.0.rax = number.into();
    }

    /// These registers, set up to make a system call from the instruction at `address`.
    pub(crate) fn for_syscall(&self, address: u64, number: i64, arguments: [u64; 6]) -> Self {
        let [rdi, rsi, rdx, r10, r8, r9] = arguments;
        let rax = number.cast_unsigned();
        Self(libc::user_regs_struct { rip: address, rax, rdi, rsi, rdx, r10, r8, r9, ..self.0 })
    }
}
