//! Reads a probe's arguments from a stopped thread's registers and memory.

use super::memory::Memory;
use crate::arch::{self, Operand, Registers, abi};
use crate::capture::plan::Fetch;
use crate::event::{Type, Value};
use crate::sys::ptrace::Tracee;

const ENDED: &str = "the thread was killed at the hit";

fn behind(pointer: u64, offset: i32) -> Result<u64, &'static str> {
    if pointer == 0 { Err(Value::NULL) } else { Ok(pointer.wrapping_add_signed(offset.into())) }
}

pub(crate) struct StoppedThread<'a> {
    pub(super) tracee: Tracee,
    pub(super) registers: &'a Registers,
    pub(super) memory: &'a Memory,
}

impl StoppedThread<'_> {
    /// Reads one argument. `bias` is the load bias of the file that contains the site.
    pub(super) fn value<'a>(
        &self,
        fetch: &'a Fetch,
        bias: u64,
        buffer: &'a mut Vec<u8>,
    ) -> Value<'a> {
        // A value wider than a word is kept as bytes. Others are truncated to their size later.
        let size = match fetch.declared {
            Type::Bytes(size) => usize::from(size),
            ty => ty.size().into(),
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
                return Value::Unreadable(Value::PARTLY_IN_REGISTER);
            }
            Operand::Vector(number) => {
                match arch::ptrace::vector_register(self.tracee.0, *number) {
                    Some(bytes) => buffer[..16].copy_from_slice(&bytes),
                    None => return Value::Unreadable(ENDED),
                }
            }
            Operand::Memory(place) => {
                let address = self.registers.address_of(place, bias);
                if !self.memory.read(self.tracee, address, &mut buffer[..size]) {
                    return Value::Unreadable("it lies in memory that cannot be read");
                }
            }
        }
        let bits = buffer.first_chunk().copied().map_or(0, u64::from_le_bytes);
        if let Type::Bytes(_) = fetch.declared {
            return Value::Bytes(&buffer[..size]);
        }
        self.follow(fetch, bits, bias, buffer).unwrap_or_else(Value::Unreadable)
    }

    fn follow<'a>(
        &self,
        fetch: &'a Fetch,
        mut bits: u64,
        bias: u64,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, &'static str> {
        for (offset, size) in fetch.members() {
            let mut word = [0; 8];
            self.read(behind(bits, offset)?, &mut word[..size.into()])?;
            bits = u64::from_le_bytes(word);
        }
        if fetch.wanted.is_scalar() {
            return Ok(fetch.scalar(bits));
        }
        let address = behind(bits, fetch.array_offset)?;
        match (&fetch.count, fetch.wanted) {
            (Some(count), _) => {
                let length = Fetch::length(self.value(&count.length, bias, buffer))?;
                buffer.resize(length.min(count.limit.into()), 0);
                self.read(address, buffer)?;
                Ok(fetch.counted(buffer, length))
            }
            (None, Type::Bytes(length)) => {
                buffer.resize(length.into(), 0);
                self.read(address, buffer)?;
                Ok(Value::Bytes(buffer))
            }
            (None, _) => Ok(self.memory.string(self.tracee, address, buffer)),
        }
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), &'static str> {
        if self.memory.read(self.tracee, address, bytes) { Ok(()) } else { Err(Value::UNMAPPED) }
    }

    /// The return address. The thread must be at a function's first instruction.
    pub(super) fn return_address(&self) -> Option<u64> {
        abi::return_address(self.registers, |at| self.memory.word(at))
    }
}
