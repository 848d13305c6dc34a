//! Decodes a hit's arguments from the record that the kernel wrote for its uprobe.

use super::window::Window;
use super::{Argument, Bits, CHUNK, Fetches, HEAD_WORDS, MARGIN, strings};
use crate::arch::MIN_PAGE_SIZE as PAGE;
use crate::capture::plan::Fetch;
use crate::event::{Args, Value};
use crate::read::perfdata::{located, number_at, until_nul};
use crate::units::Address;

const CROWDED: &str = "a very long string left perf no room for it";
const TOO_SHORT: &str = "perf's record is too short";
const ZEROS: &str = "perf cannot tell these zeros from a bad pointer; --backend ptrace can";

impl Fetches {
    /// Reads the return address from `raw`, the record of a function's entry.
    pub(in crate::capture::perf) fn caller(&self, raw: &[u8]) -> Option<Address> {
        number_at(raw, self.offsets[self.caller?], 8).filter(|&word| word != 0).map(Address)
    }

    pub(super) fn copy_chunks(&self, raw: &[u8], into: &mut Vec<u8>) {
        for slot in self.chunk_slots.clone() {
            into.extend(self.contents(slot, raw));
        }
    }

    /// Decodes every argument into `args`. If the hit spans several records, `chunks` holds the
    /// data from the records that arrived. `scratch` is a reusable buffer.
    #[inline]
    pub(in crate::capture::perf) fn read(
        &self,
        raw: &[u8],
        chunks: &[u8],
        args: &mut Args,
        scratch: &mut Vec<u8>,
    ) {
        for argument in &self.arguments {
            let value = match argument {
                Argument::Unreadable(why) => Err(why.as_str()),
                Argument::Scalar(bits, fetch) => self.value(bits, raw).map(|it| fetch.scalar(it)),
                Argument::Text { address, head, text } => self.string(address, *head, *text, raw),
                Argument::Words { address, slot } => self
                    .address(address, raw)
                    .and_then(|address| strings::from_words(address, self.contents(*slot, raw))),
                Argument::Counted { address, length, chunks: own, fetch } => {
                    let window = chunks.get(own.start * CHUNK.size()..).unwrap_or_default();
                    let window = &window[..window.len().min(own.len() * CHUNK.size())];
                    self.counted(fetch, address, length, window, raw)
                }
                Argument::Bytes { address, first, length, fault_check } => {
                    self.gather(*first, usize::from(*length), raw, scratch);
                    let checked = self.check(address.as_ref(), *fault_check, scratch, raw);
                    checked.map(|()| Value::Bytes(scratch))
                }
            };
            args.push(value.unwrap_or_else(Value::Unreadable));
        }
    }

    fn contents<'a>(&self, slot: usize, raw: &'a [u8]) -> &'a [u8] {
        let start = self.offsets[slot];
        raw.get(start..start + self.slots[slot].0.size()).unwrap_or_default()
    }

    #[inline]
    fn value(&self, bits: &Bits, raw: &[u8]) -> Result<u64, &'static str> {
        const PROBE_ADDRESS: usize = 8;
        let value = match *bits {
            Bits::Constant(value) => Some(value),
            Bits::FromProbe(more) => {
                number_at(raw, PROBE_ADDRESS, 8).map(|it| it.wrapping_add(more))
            }
            Bits::Slot { slot, size, shift, fault_check } => {
                let value = number_at(raw, self.offsets[slot], size.into());
                if let (Some(0), Some(fault_check)) = (value, fault_check) {
                    self.check_fault(fault_check, raw)?;
                }
                value.map(|value| value >> shift)
            }
            Bits::Member { ref address, size, slot, fault_check } => {
                return self.member(address, size.into(), slot, fault_check, raw);
            }
            Bits::Behind(ref pointer, offset) => {
                Some(self.address(pointer, raw)?.wrapping_add_signed(offset.into()))
            }
        };
        value.ok_or(TOO_SHORT)
    }

    fn address(&self, bits: &Bits, raw: &[u8]) -> Result<u64, &'static str> {
        self.value(bits, raw)
            .and_then(|address| if address == 0 { Err(Value::NULL) } else { Ok(address) })
    }

    fn member(
        &self,
        address: &Bits,
        size: usize,
        slot: usize,
        fault_check: Option<usize>,
        raw: &[u8],
    ) -> Result<u64, &'static str> {
        let address = self.value(address, raw)?;
        let checked = fault_check.map(|fault_check| self.check_fault(fault_check, raw));
        let window = Window {
            start: address.wrapping_sub(MARGIN.into()),
            bytes: self.contents(slot, raw),
            readable: (checked == Some(Ok(()))).then_some(address.wrapping_add(size as u64 - 1)),
        };
        match window.get(MARGIN.into(), size) {
            Some(bytes) => number_at(bytes, 0, size).ok_or(TOO_SHORT),
            None => Err(checked.and_then(Result::err).unwrap_or(ZEROS)),
        }
    }

    fn counted<'a>(
        &self,
        fetch: &Fetch,
        address: &Bits,
        length: &Bits,
        window: &'a [u8],
        raw: &[u8],
    ) -> Result<Value<'a>, &'static str> {
        let address = self.address(address, raw)?;
        let count = fetch.count.as_ref().ok_or(TOO_SHORT)?;
        let length = self.value(length, raw).map(|bits| count.length.scalar(bits));
        let length = Fetch::length(length.unwrap_or_else(Value::Unreadable))?;
        let wanted = length.min(count.limit.into());
        if window.len() < usize::from(MARGIN) + wanted {
            return Err("perf lost a part of it");
        }
        let start = address.wrapping_sub(MARGIN.into());
        let bytes = Window { start, bytes: window, readable: None }.get(MARGIN.into(), wanted);
        Ok(fetch.counted(bytes.ok_or(ZEROS)?, length))
    }

    /// The string in `slot`, including its NUL. It is empty if the kernel stored nothing.
    fn text<'a>(&self, slot: usize, raw: &'a [u8]) -> &'a [u8] {
        located(raw, self.offsets[slot], 0).unwrap_or_default()
    }

    fn is_crowded(&self, raw: &[u8]) -> bool {
        self.sentinel.is_some_and(|sentinel| self.text(sentinel, raw).is_empty())
    }

    fn check_fault(&self, fault_check: usize, raw: &[u8]) -> Result<(), &'static str> {
        match self.text(fault_check, raw) {
            [] if self.is_crowded(raw) => Err(CROWDED),
            [] => Err(Value::UNMAPPED),
            _ => Ok(()),
        }
    }

    fn string<'a>(
        &self,
        address: &Bits,
        head: usize,
        slot: usize,
        raw: &'a [u8],
    ) -> Result<Value<'a>, &'static str> {
        let address = self.address(address, raw)?;
        let stored = self.text(slot, raw);
        let is_stored = |argument: &Argument| matches!(*argument, Argument::Text { text, .. } if text > slot && !self.text(text, raw).is_empty());
        let crowded = self.is_crowded(raw) && !self.arguments.iter().any(is_stored);
        if !stored.is_empty() && !crowded {
            return Ok(Value::Str(until_nul(stored)));
        }
        let room = usize::from(HEAD_WORDS) * 8;
        let head = raw.get(self.offsets[head]..).and_then(|rest| rest.get(..room));
        let head = until_nul(head.unwrap_or_default());
        let surely_ends = strings::surely_ends(address, head.len());
        match head.len() {
            0 if stored.len() > 1 => Ok(Value::CutStr(until_nul(stored))),
            0 if crowded => Err(CROWDED),
            0 => Err(Value::UNMAPPED),
            length if length < room && surely_ends => Ok(Value::Str(head)),
            length if stored.len() > length => Ok(Value::CutStr(until_nul(stored))),
            _ => Ok(Value::CutStr(head)),
        }
    }

    fn gather(&self, first: usize, length: usize, raw: &[u8], into: &mut Vec<u8>) {
        into.clear();
        let sizes = [length / 8 * 8, length % 8].into_iter().filter(|&size| size > 0);
        for (size, &offset) in sizes.zip(&self.offsets[first..]) {
            into.extend(raw.iter().skip(offset).take(size));
        }
    }

    /// Fails unless the kernel certainly read `bytes` from memory. The kernel records zeros for an
    /// unmapped page, so zeros at either end are suspect.
    fn check(
        &self,
        address: Option<&Bits>,
        fault_check: Option<usize>,
        bytes: &[u8],
        raw: &[u8],
    ) -> Result<(), &'static str> {
        let address = address.map(|bits| self.address(bits, raw)).transpose()?;
        if let (Some(0), Some(fault_check)) = (bytes.last(), fault_check) {
            self.check_fault(fault_check, raw)?;
        }
        let in_first_page = address.map_or(PAGE, |address| PAGE - address % PAGE) as usize;
        let last_part = bytes.get(in_first_page..).filter(|rest| !rest.is_empty()).unwrap_or(bytes);
        if address.is_some() && fault_check.is_none() && last_part.iter().all(|&byte| byte == 0) {
            return Err("on this kernel, perf cannot tell zeros from a bad pointer");
        }
        if in_first_page < bytes.len() && bytes[..in_first_page].iter().all(|&byte| byte == 0) {
            return Err("perf cannot tell whether its first bytes are zero or not mapped");
        }
        Ok(())
    }
}
