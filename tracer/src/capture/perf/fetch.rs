//! What the kernel must copy at a site, and how the arguments are then got from its record.
//!
//! The kernel reports no failed read. A number comes as 0. A string of 4 KiB or more is given no
//! room of its own, and takes all that was meant for the strings after it. Hence three extras:
//!
//! - each string comes with its address and its first bytes, its *head*;
//! - a *sentinel* string follows the last one, and is empty only if room ran out;
//! - memory behind a pointer has a *fault check*, a string read at its last byte, which tells a
//!   true 0 from a failed read.

use super::forms::Forms;
use super::strings;
use crate::arch::abi::may_fault;
use crate::arch::{Anchor, MIN_PAGE_SIZE as PAGE, Memory, Operand, uprobe};
use crate::capture::plan::{Fetch, Probe};
use crate::event::{Args, Type, Value};
use crate::read::perfdata::{located, number_at, until_nul};
use crate::spec::Class;
use crate::units::Address;

const HEAD_WORDS: u8 = 8;
/// The kernel takes 128 arguments, and 2 KiB of them in its older versions.
pub(super) const MAX_SLOTS: usize = 100;
pub(super) const MAX_BYTES: usize = 1900;

const NULL: &str = "it is a null pointer";
const UNMAPPED: &str = "it points to memory that cannot be read";
const CROWDED: &str = "a very long string left perf no room for it";

/// The type of one field of a kernel event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shape {
    /// Of this many bytes.
    Number(u8),
    /// Elements of so many bytes, and how many.
    Array(u8, u8),
    Text,
}

impl Shape {
    pub(super) fn size(self) -> usize {
        match self {
            Self::Number(size) => size.into(),
            Self::Array(size, count) => usize::from(size) * usize::from(count),
            Self::Text => 4,
        }
    }
}

/// One field: its type, and the kernel's expression for its value.
pub(super) type Slot = (Shape, String);

/// An address, in the kernel's terms.
#[derive(Clone, Debug)]
pub(super) enum Place {
    /// A displacement from the value of an expression.
    Behind(i64, String),
    Absolute(u64),
}

impl Place {
    /// The address at this distance from the probe. The kernel's `@+OFFSET` means the same, but
    /// most kernels add that offset twice.
    pub(super) fn from_probe(distance: i64) -> Self {
        Self::Behind(distance, uprobe::PC.to_owned())
    }

    /// The fetch argument for the memory `more` bytes further on.
    pub(super) fn at(&self, more: u16) -> String {
        match self {
            Self::Behind(offset, base) => format!("{:+}({base})", offset.wrapping_add(more.into())),
            Self::Absolute(address) => format!("@{:#x}", address.wrapping_add(more.into())),
        }
    }
}

/// Where a probe is placed, for the operands that name an address in its file.
#[derive(Clone, Copy)]
struct Position {
    /// As linked.
    address: Address,
    /// Whether this kernel can read such an address.
    reads_globals: bool,
}

impl Position {
    fn place_of(self, address: Address) -> Expressed<Place> {
        let distance = address.0.wrapping_sub(self.address.0).cast_signed();
        // The kernel keeps an offset in an `int`, and a value's later bytes lie further on.
        let fits = i32::try_from(distance.saturating_abs().saturating_add(u16::MAX.into())).is_ok();
        match (self.reads_globals, fits) {
            (true, true) => Ok(Place::from_probe(distance)),
            (true, false) => Err(unsupported("a variable so far from the code")),
            (false, _) => Err(unsupported("a global variable on this kernel")),
        }
    }
}

/// Where an operand's bits come from. Numbers here and in [`Argument`] are indexes of slots.
#[derive(Clone, Copy, Debug)]
enum Bits {
    Constant(u64),
    /// The address of the probe, plus this.
    FromProbe(u64),
    Slot {
        slot: usize,
        size: u8,
        shift: u8,
        fault_check: Option<usize>,
    },
}

#[derive(Clone, Debug)]
enum Argument {
    Unreadable(String),
    Scalar(Bits, Fetch),
    Text {
        address: Bits,
        head: usize,
        text: usize,
    },
    /// A string, where only an array is safe to fetch: see [`strings`].
    Words {
        address: Bits,
        slot: usize,
    },
    /// The slots from `first` on hold `length` bytes. A wide operand has no `address`.
    Bytes {
        address: Option<Bits>,
        first: usize,
        length: u16,
        fault_check: Option<usize>,
    },
}

/// All that is copied at one site.
#[derive(Clone, Debug, Default)]
pub(super) struct Fetches {
    pub(super) slots: Vec<Slot>,
    /// Where each slot lies in the record, once the kernel has said.
    pub(super) offsets: Vec<usize>,
    arguments: Vec<Argument>,
    /// How many words each string gets, where `string` fetch arguments are not safe.
    string_words: Option<u8>,
    sentinel: Option<usize>,
    /// The word on top of the stack, at a function's entry.
    caller: Option<usize>,
    /// Slots that read one byte as a string, to tell a fault from a true zero. They come last, so
    /// that they take no room from real strings.
    pub(super) fault_checks: Vec<usize>,
}

type Expressed<T> = Result<T, String>;

fn unsupported(what: &str) -> String {
    format!("perf cannot read {what}; --backend ptrace can")
}

impl Fetches {
    /// For a probe placed `skip` bytes after its site.
    pub(super) fn new(probe: &Probe, skip: u64, forms: Forms, stack: bool) -> Self {
        let position = Position {
            address: Address(probe.address.0.wrapping_add(skip)),
            reads_globals: forms.global,
        };
        let strings = probe.fetches.iter().filter(|fetch| fetch.wanted == Type::Str).count();
        // The kernel takes 64 elements in an array. A quarter of the room is left for numbers.
        let words = (MAX_BYTES * 3 / 4 / 8 / strings.max(1)).clamp(1, 64) as u8;
        let mut all = Self {
            string_words: (!strings::is_kernel_fixed()).then_some(words),
            ..Self::default()
        };
        for fetch in &probe.fetches {
            let before = all.slots.len();
            let argument = all.argument(position, fetch).and_then(|argument| {
                let bytes: usize = all.slots.iter().map(|slot| slot.0.size()).sum();
                let fits = all.slots.len() <= MAX_SLOTS && bytes <= MAX_BYTES;
                fits.then_some(argument).ok_or_else(|| unsupported("so much at one site"))
            });
            all.arguments.push(argument.unwrap_or_else(|why| {
                all.slots.truncate(before);
                all.fault_checks.retain(|&slot| slot < before);
                Argument::Unreadable(why)
            }));
        }
        if all.arguments.iter().any(|argument| matches!(argument, Argument::Text { .. })) {
            all.sentinel = Some(all.add(Shape::Text, "$comm".into()));
        }
        if stack && probe.class == Class::Entry {
            all.caller = Some(all.add(Shape::Number(8), uprobe::RETURN_ADDRESS.into()));
        }
        all
    }

    /// Fetches 8 bytes for each expression, and decodes nothing.
    pub(super) fn of_words(expressions: [String; 2]) -> Self {
        Self { slots: expressions.map(|it| (Shape::Number(8), it)).into(), ..Self::default() }
    }

    fn add(&mut self, shape: Shape, expression: String) -> usize {
        self.slots.push((shape, expression));
        self.slots.len() - 1
    }

    fn fault_check(&mut self, place: &Place, length: u16) -> usize {
        let slot = self.add(Shape::Text, place.at(length.saturating_sub(1)));
        self.fault_checks.push(slot);
        slot
    }

    fn argument(&mut self, position: Position, fetch: &Fetch) -> Expressed<Argument> {
        if let Type::Bytes(length) = fetch.declared {
            let memory = match &fetch.operand {
                Operand::Memory(memory) => memory,
                Operand::Unreadable(why) => return Err(why.clone()),
                _ => return Err(unsupported("a vector register")),
            };
            return Ok(self.bytes(&place(position, memory)?, None, length, may_fault(memory)));
        }
        let (bits, target) = self.bits(position, fetch)?;
        if let (Type::Str, Some(words)) = (fetch.wanted, self.string_words) {
            let slot = self.add(Shape::Array(8, words), target.at(0));
            return Ok(Argument::Words { address: bits, slot });
        }
        Ok(match fetch.wanted {
            Type::Str => Argument::Text {
                address: bits,
                head: self.add(Shape::Array(8, HEAD_WORDS), target.at(0)),
                text: self.add(Shape::Text, target.at(0)),
            },
            Type::Bytes(length) => self.bytes(&target, Some(bits), length, true),
            _ => Argument::Scalar(bits, fetch.clone()),
        })
    }

    /// The operand's value, and the place that it points to.
    fn bits(&mut self, position: Position, fetch: &Fetch) -> Expressed<(Bits, Place)> {
        let (expression, size, shift, fault_check) = match &fetch.operand {
            Operand::Unreadable(why) => return Err(why.clone()),
            Operand::Vector(_) => return Err(unsupported("a vector register")),
            &Operand::Constant(value) => {
                return Ok((Bits::Constant(value), Place::Absolute(value)));
            }
            &Operand::Address(address) => {
                let distance = address.0.wrapping_sub(position.address.0);
                return Ok((Bits::FromProbe(distance), position.place_of(address)?));
            }
            Operand::Register(register) => (uprobe::register(*register), 8, 0, None),
            Operand::HighByte(register) => (uprobe::register(*register), 8, 8, None),
            Operand::Memory(memory) => {
                // Reading more than the declared size could run off the end of a mapping.
                let size = match fetch.declared {
                    Type::Signed(size) | Type::Unsigned(size) => size,
                    Type::F32 => 4,
                    _ => 8,
                };
                let place = place(position, memory)?;
                let doubtful = may_fault(memory) && fetch.wanted.is_scalar();
                (place.at(0), size, 0, doubtful.then(|| self.fault_check(&place, size.into())))
            }
        };
        let slot = self.add(Shape::Number(size), expression.clone());
        Ok((Bits::Slot { slot, size, shift, fault_check }, Place::Behind(0, expression)))
    }

    fn bytes(
        &mut self,
        place: &Place,
        address: Option<Bits>,
        length: u16,
        doubtful: bool,
    ) -> Argument {
        let first = self.slots.len();
        for (size, count, start) in [(8, length / 8, 0), (1, length % 8, length / 8 * 8)] {
            if count > 0 {
                self.add(Shape::Array(size, count as u8), place.at(start));
            }
        }
        // The last byte of a buffer may well start a long run of text.
        let is_safe = self.string_words.is_none() || address.is_none();
        let fault_check = (doubtful && is_safe).then(|| self.fault_check(place, length));
        Argument::Bytes { address, first, length, fault_check }
    }

    /// The return address of a function that was just entered.
    pub(super) fn caller(&self, raw: &[u8]) -> Option<Address> {
        number_at(raw, self.offsets[self.caller?], 8).filter(|&word| word != 0).map(Address)
    }

    /// Appends every argument. `scratch` is storage to reuse.
    #[inline]
    pub(super) fn read(&self, raw: &[u8], args: &mut Args, scratch: &mut Vec<u8>) {
        for argument in &self.arguments {
            let value = match argument {
                Argument::Unreadable(why) => Err(why.as_str()),
                Argument::Scalar(bits, fetch) => self.value(*bits, raw).map(|it| fetch.scalar(it)),
                &Argument::Text { address, head, text } => self.string(address, head, text, raw),
                &Argument::Words { address, slot } => {
                    self.address(address, raw).and_then(|address| {
                        let words = raw
                            .get(self.offsets[slot]..)
                            .and_then(|rest| rest.get(..self.slots[slot].0.size()));
                        strings::from_words(address, words.unwrap_or_default())
                    })
                }
                &Argument::Bytes { address, first, length, fault_check } => {
                    self.gather(first, length.into(), raw, scratch);
                    self.check(address, fault_check, scratch, raw).map(|()| Value::Bytes(scratch))
                }
            };
            args.push(value.unwrap_or_else(Value::Unreadable));
        }
    }

    #[inline]
    fn value(&self, bits: Bits, raw: &[u8]) -> Result<u64, &'static str> {
        const PROBE_ADDRESS: usize = 8;
        let value = match bits {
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
        };
        value.ok_or("perf's record is too short")
    }

    fn address(&self, bits: Bits, raw: &[u8]) -> Result<u64, &'static str> {
        self.value(bits, raw).and_then(|address| if address == 0 { Err(NULL) } else { Ok(address) })
    }

    /// With its NUL; empty if the kernel stored nothing.
    fn text<'a>(&self, slot: usize, raw: &'a [u8]) -> &'a [u8] {
        located(raw, self.offsets[slot], 0).unwrap_or_default()
    }

    fn is_crowded(&self, raw: &[u8]) -> bool {
        self.sentinel.is_some_and(|sentinel| self.text(sentinel, raw).is_empty())
    }

    fn check_fault(&self, fault_check: usize, raw: &[u8]) -> Result<(), &'static str> {
        match self.text(fault_check, raw) {
            [] if self.is_crowded(raw) => Err(CROWDED),
            [] => Err(UNMAPPED),
            _ => Ok(()),
        }
    }

    fn string<'a>(
        &self,
        address: Bits,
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
            0 => Err(UNMAPPED),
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

    /// Whether `bytes` were really read: zeros at either end may be a page that is not mapped.
    fn check(
        &self,
        address: Option<Bits>,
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

fn place(position: Position, memory: &Memory) -> Expressed<Place> {
    let displacement = memory.displacement;
    match (memory.anchor, memory.base) {
        (Anchor::Thread, _) => Err(unsupported("thread-local storage")),
        _ if memory.index.is_some() => Err(unsupported("an indexed operand")),
        (Anchor::Image, None) => position.place_of(Address(displacement.cast_unsigned())),
        (Anchor::Absolute, None) => Ok(Place::Absolute(displacement.cast_unsigned())),
        // Only code that is not relocated can add a register to a symbol, so the bias is 0.
        (_, Some(base)) if i32::try_from(displacement).is_ok() => {
            Ok(Place::Behind(displacement, uprobe::register(base)))
        }
        _ => Err(unsupported("so large a displacement")),
    }
}
