//! Reads the arguments and the call stack of a stopped thread.

use super::memory::{Memory, NULL, UNMAPPED};
use crate::arch::Registers;
use crate::arch::{Operand, abi};
use crate::capture::plan::Fetch;
use crate::event::{Type, Value};
use crate::sys::ptrace::Tracee;
use crate::units::Address;

/// As deep as the kernel's own stacks go by default.
const MAX_FRAMES: usize = 127;

const ENDED: &str = "the thread was killed at the hit";

/// A thread as it was at a hit.
pub(super) struct StoppedThread<'a> {
    pub(super) tracee: Tracee,
    pub(super) registers: &'a Registers,
    pub(super) memory: &'a Memory,
}

impl StoppedThread<'_> {
    /// One argument. `bias` is what the loader added to the addresses of the site's file.
    pub(super) fn value<'a>(
        &self,
        fetch: &'a Fetch,
        bias: u64,
        buffer: &'a mut Vec<u8>,
    ) -> Value<'a> {
        // A value too wide for a word is kept as bytes; any other is cut to its size later.
        let size = match fetch.declared {
            Type::Signed(size) | Type::Unsigned(size) => size.into(),
            Type::Bytes(size) => size.into(),
            Type::F32 => 4,
            _ => 8,
        };
        buffer.clear();
        buffer.resize(size.max(16), 0);
        let mut put = |word: u64| buffer[..8].copy_from_slice(&word.to_le_bytes());
        match &fetch.operand {
            Operand::Unreadable(why) => return Value::Unreadable(why),
            Operand::Constant(value) => put(*value),
            Operand::Address(address) => put(address.0.wrapping_add(bias)),
            Operand::Register(register) => put(self.registers.get(*register)),
            Operand::HighByte(register) => put(self.registers.get(*register) >> 8 & 0xff),
            Operand::Vector(_) if size > 16 => {
                return Value::Unreadable("its register holds only part of it");
            }
            Operand::Vector(number) => {
                match self.tracee.vector_registers().and_then(|all| all.get(*number)) {
                    Some(bytes) => buffer[..16].copy_from_slice(&bytes),
                    None => return Value::Unreadable(ENDED),
                }
            }
            Operand::Memory(place) => {
                if !self.memory.read(
                    self.tracee,
                    self.registers.address_of(place, bias),
                    &mut buffer[..size],
                ) {
                    return Value::Unreadable("it lies in memory that cannot be read");
                }
            }
        }
        let bits = buffer.first_chunk().copied().map_or(0, u64::from_le_bytes);
        match (fetch.declared, fetch.wanted) {
            (Type::Bytes(_), _) => Value::Bytes(&buffer[..size]),
            (_, Type::Str) => self.memory.string(self.tracee, bits, buffer),
            (_, Type::Bytes(_)) if bits == 0 => Value::Unreadable(NULL),
            (_, Type::Bytes(length)) => {
                buffer.resize(length.into(), 0);
                match self.memory.read(self.tracee, bits, buffer) {
                    true => Value::Bytes(buffer),
                    false => Value::Unreadable(UNMAPPED),
                }
            }
            _ => fetch.scalar(bits),
        }
    }

    /// Follows frame pointers. A function `at_entry` has no frame yet, only a return address.
    pub(super) fn stack(&self, at_entry: bool, stack: &mut Vec<Address>) {
        stack.push(Address(self.registers.pc()));
        if at_entry {
            stack.extend(self.memory.word(abi::return_slot(self.registers)).map(Address));
        }
        let mut frame = self.registers.frame_pointer();
        let mut floor = self.registers.stack_pointer();
        // Code without frame pointers keeps anything in that register. True frames lead upwards.
        while stack.len() < MAX_FRAMES && frame >= floor && frame.is_multiple_of(8) {
            let mut words = [[0; 8]; 2];
            if !self.memory.read(self.tracee, frame, words.as_flattened_mut()) {
                break;
            }
            let [above, caller] = words.map(u64::from_le_bytes);
            if caller == 0 {
                break;
            }
            stack.push(Address(caller));
            floor = frame + 16;
            frame = above;
        }
    }
}
