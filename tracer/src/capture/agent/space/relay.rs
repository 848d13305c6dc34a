//! Relays. Where a site has room only for a short jump, that jump leads to a relay: a long jump to
//! the trampoline, placed in spare bytes nearby.

use std::rc::Rc;

use foldhash::HashMap;

use crate::arch::Registers;
use crate::arch::code::TRAP;
use crate::arch::jump::{JUMP_LENGTH, RelayBytes};
use crate::capture::agent::memory::Memory;
use crate::sys::ptrace::Tracee;
use crate::sys::thread_stat;
use crate::units::Nanos;

const STOP_TIMEOUT: Nanos = Nanos(5_000_000_000);

pub(crate) struct Relay {
    pub(crate) code: RelayBytes,
    pub(crate) original: Vec<u8>,
    pub(crate) target: u64,
}

impl Relay {
    /// If the relay moved code to make room, the address of the jump that replaces that code.
    pub(crate) fn displaced_at(&self) -> Option<u64> {
        (self.code.start < self.code.jump_at).then_some(self.code.start)
    }

    pub(super) fn plant(&self, memory: &Memory) -> bool {
        memory.poke(self.code.start, &self.code.bytes)
    }

    /// Whether the relay is in place, perhaps with a trap on its first byte.
    pub(super) fn is_there(&self, memory: &Memory) -> bool {
        let mut found = self.code.bytes.clone();
        memory.fill(self.code.start, &mut found)
            && found[TRAP.len()..] == self.code.bytes[TRAP.len()..]
    }

    /// Puts a trap on the displaced code, to keep threads out of it while it is restored.
    pub(super) fn close(&self, memory: &Memory) -> bool {
        self.displaced_at().is_none_or(|address| memory.poke(address, &TRAP))
    }

    /// Restores the code. Call [`Self::close`] and [`Relays::evacuate`] first.
    pub(super) fn remove(&self, memory: &Memory) -> bool {
        let (first, rest) = self.original.split_at(TRAP.len());
        memory.poke(self.code.start + TRAP.len() as u64, rest)
            && memory.poke(self.code.start, first)
    }
}

/// The relays planted in one address space, keyed by jump address. Some may have been removed
/// since, so each lookup checks the target's memory.
#[derive(Clone, Default)]
pub(crate) struct Relays(HashMap<u64, Rc<Relay>>);

impl Relays {
    pub(super) fn add(&mut self, relay: &Rc<Relay>) {
        self.0.insert(relay.code.jump_at, Rc::clone(relay));
    }

    /// Whether a relay has overwritten the byte at `address`.
    pub(super) fn cover(&self, address: u64, memory: &Memory) -> bool {
        let length = JUMP_LENGTH as u64;
        let jumps = address.saturating_sub(length - 1)..=address.saturating_add(length);
        let mut relays = jumps.filter_map(|it| self.0.get(&it));
        relays.any(|relay| relay.code.start <= address && relay.is_there(memory))
    }

    /// If the stopped thread is at a relay's jump, moves it to the jump's target.
    pub(crate) fn pass(&self, tracee: Tracee, registers: &mut Registers, memory: &Memory) {
        if let Some(relay) = self.0.get(&registers.pc())
            && relay.is_there(memory)
        {
            registers.set_pc(relay.target);
            tracee.set_registers(registers);
        }
    }

    /// Moves each thread that is at a relay's jump into the trampoline, so that the relays can be
    /// removed. Running threads are interrupted to locate them, and the main loop resumes them.
    pub(super) fn evacuate(&self, threads: &[Tracee], memory: &Memory) {
        if self.0.is_empty() {
            return;
        }
        let is_running =
            |it: &Tracee| it.registers().is_none() && thread_stat::may_be_in_user_code(it.0);
        let mut running: Vec<Tracee> = threads.iter().copied().filter(is_running).collect();
        for tracee in &running {
            tracee.interrupt();
        }
        let start = Nanos::now();
        while !running.is_empty() && Nanos::now().since(start) < STOP_TIMEOUT {
            std::thread::yield_now();
            running.retain(is_running);
        }
        for &tracee in threads {
            if let Some(mut registers) = tracee.registers() {
                self.pass(tracee, &mut registers, memory);
            }
        }
    }
}
