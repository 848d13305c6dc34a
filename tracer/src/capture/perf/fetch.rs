//! Builds a site's uprobe fetch arguments, and decodes the marker's arguments from the record.
//!
//! The kernel does not report failed reads: an unreadable number is recorded as 0. And a string of
//! 4 KiB or more uses up the room meant for the strings after it. To detect both cases:
//!
//! - each string comes with its address and its first bytes, its *head*;
//! - a *sentinel* string follows the last one, and is empty only if room ran out;
//! - memory behind a pointer has a *fault check*, a string read at its last byte, which tells a
//!   true 0 from a failed read.
//!
//! A struct field, or a value such as `str[len]`, is fetched with a [`window`] of words around it.

mod continued;
mod read;
mod window;

pub(super) use continued::Continuations;

use std::ops::Range;

use super::forms::Forms;
use super::strings;
use crate::arch::abi::may_fault;
use crate::arch::{Anchor, Memory, Operand, uprobe};
use crate::capture::plan::{Fetch, Probe};
use crate::event::Type;
use crate::spec::Class;
use crate::units::Address;

const HEAD_WORDS: u8 = 8;
/// Our limits on one probe's fields and bytes. The kernel allows 128 fields, and older kernels
/// allow only 2 KiB.
pub(super) const MAX_SLOTS: usize = 100;
pub(super) const MAX_BYTES: usize = 1900;
/// The longest fetch expression: the kernel's `MAX_ARGSTR_LEN`, minus our longest type suffix.
const MAX_EXPRESSION: usize = 63 - ":u64[64]".len();

/// The largest array that the kernel can fetch. A value such as `str[len]` takes several of these.
const CHUNK: Shape = Shape::Array(8, 64);
/// How many extra bytes are fetched before a struct field or a value such as `str[len]`. A nonzero
/// byte among them proves that the page was readable.
const MARGIN: u16 = 32;

/// The type of one field of a kernel event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shape {
    Number(u8),
    /// An array: the size of an element in bytes, and the number of elements.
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

/// One uprobe fetch argument: its type, and the expression by which the kernel reads it.
pub(super) type Slot = (Shape, String);

/// An address, in a form that a uprobe fetch argument can express.
#[derive(Clone, Debug)]
pub(super) enum Place {
    /// A fixed offset from the value of a fetch expression, such as a register.
    Behind(i64, String),
    Absolute(u64),
}

impl Place {
    /// The address `distance` bytes from the probe. We avoid the kernel's `@+OFFSET` syntax for
    /// this, because most kernels add that offset twice.
    pub(super) fn from_probe(distance: i64) -> Self {
        Self::Behind(distance, uprobe::PC.to_owned())
    }

    fn moved(&self, by: i64) -> Self {
        match self {
            Self::Behind(offset, base) => Self::Behind(offset.wrapping_add(by), base.clone()),
            Self::Absolute(address) => Self::Absolute(address.wrapping_add_signed(by)),
        }
    }

    /// The fetch argument that reads memory `more` bytes past this place.
    pub(super) fn at(&self, more: u16) -> String {
        match self {
            Self::Behind(offset, base) => format!("{:+}({base})", offset.wrapping_add(more.into())),
            Self::Absolute(address) => format!("@{:#x}", address.wrapping_add(more.into())),
        }
    }
}

#[derive(Clone, Copy)]
struct Position {
    address: Address,
    /// Whether this kernel can read a global variable relative to the probe.
    reads_globals: bool,
}

impl Position {
    fn place_of(self, address: Address) -> Expressed<Place> {
        let distance = address.0.wrapping_sub(self.address.0).cast_signed();
        // The kernel stores the offset in an `int`, so it must fit with the value's size added.
        let fits = i32::try_from(distance.saturating_abs().saturating_add(u16::MAX.into())).is_ok();
        match (self.reads_globals, fits) {
            (true, true) => Ok(Place::from_probe(distance)),
            (true, false) => Err(unsupported("a variable so far from the code")),
            (false, _) => Err(unsupported("a global variable on this kernel")),
        }
    }
}

/// Where an operand's value comes from. Each `usize` here is an index into `Fetches::slots`.
#[derive(Clone, Debug)]
enum Bits {
    Constant(u64),
    /// The probe's run-time address plus this offset.
    FromProbe(u64),
    Slot {
        slot: usize,
        size: u8,
        shift: u8,
        fault_check: Option<usize>,
    },
    /// A struct field. `slot` holds the field's bytes, with a margin on each side.
    Member {
        address: Box<Bits>,
        size: u8,
        slot: usize,
        fault_check: Option<usize>,
    },
    /// A pointer plus an offset. Decoding fails if the pointer is null.
    Behind(Box<Bits>, i32),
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
    /// A string fetched as an array of words, on kernels where `string` is unsafe: see [`strings`].
    Words {
        address: Bits,
        slot: usize,
    },
    /// A buffer whose length is in another argument. `chunks` is a range in `Fetches::chunks`.
    Counted {
        address: Bits,
        length: Bits,
        chunks: Range<usize>,
        fetch: Fetch,
    },
    /// `length` bytes, in the slots that start at `first`. `address` is their pointer, if any.
    Bytes {
        address: Option<Bits>,
        first: usize,
        length: u16,
        fault_check: Option<usize>,
    },
}

/// Everything that the kernel copies at one site, and how to decode it.
#[derive(Clone, Debug, Default)]
pub(super) struct Fetches {
    pub(super) slots: Vec<Slot>,
    /// The offset of each slot in the record. It is filled in when the probe is defined.
    pub(super) offsets: Vec<usize>,
    arguments: Vec<Argument>,
    /// How many words to fetch for each string, or `None` if this kernel fetches strings safely.
    string_words: Option<u8>,
    /// The fetch expression for each chunk of a value with a length, such as `str[len]`. One record
    /// has room for `chunk_slots.len()` chunks.
    chunks: Vec<String>,
    chunk_slots: Range<usize>,
    sentinel: Option<usize>,
    /// The index in `slots` of the return address, for a probe at a function's entry.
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
    /// Plans the fetches for a uprobe that is placed `skip` bytes after its site.
    pub(super) fn new(probe: &Probe, skip: u64, forms: Forms, stack: bool) -> Self {
        let position = Position {
            address: Address(probe.address.0.wrapping_add(skip)),
            reads_globals: forms.global,
        };
        let is_string = |fetch: &&Fetch| fetch.wanted == Type::Str && fetch.count.is_none();
        let strings = probe.fetches.iter().filter(is_string).count();
        let has_counted = probe.fetches.iter().any(|fetch| fetch.count.is_some());
        let room = MAX_BYTES - if has_counted { CHUNK.size() } else { 0 };
        // Share 3/4 of the room among the strings, up to the kernel's 64 elements per array.
        let words = (room * 3 / 4 / 8 / strings.max(1)).clamp(1, 64) as u8;
        let mut all = Self {
            string_words: (!strings::is_kernel_fixed()).then_some(words),
            ..Self::default()
        };
        for fetch in &probe.fetches {
            let before = all.slots.len();
            let chunks_before = all.chunks.len();
            let argument = all.argument(position, fetch).and_then(|argument| {
                let expressions = all.slots[before..].iter().map(|slot| &slot.1);
                if expressions.chain(&all.chunks).any(|it| it.len() > MAX_EXPRESSION) {
                    return Err(unsupported("a field behind so many pointers"));
                }
                let fits = all.slots.len() <= MAX_SLOTS && all.size() <= room;
                fits.then_some(argument).ok_or_else(|| unsupported("so much at one site"))
            });
            all.arguments.push(argument.unwrap_or_else(|why| {
                all.slots.truncate(before);
                all.chunks.truncate(chunks_before);
                all.fault_checks.retain(|&slot| slot < before);
                Argument::Unreadable(why)
            }));
        }
        let first = all.slots.len();
        let fitting = (MAX_BYTES - all.size()) / CHUNK.size();
        all.slots.extend(all.chunks.iter().take(fitting).map(|chunk| (CHUNK, chunk.clone())));
        all.chunk_slots = first..all.slots.len();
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

    /// The number of records per hit. All but the first hold only chunks: see [`continued`].
    pub(super) fn records(&self) -> usize {
        match self.chunks.len().div_ceil(self.chunk_slots.len().max(1)) {
            0 => 1,
            // Use three records, since with only two we could not check the order of their arrival.
            2 => 3,
            records => records,
        }
    }

    /// The fetch expression for `slot` in the hit's record number `record`. `None` means padding.
    pub(super) fn expression(&self, slot: usize, record: usize) -> Option<&str> {
        if !self.chunk_slots.contains(&slot) {
            return (record == 0).then(|| &*self.slots[slot].1);
        }
        let chunk = record * self.chunk_slots.len() + slot - self.chunk_slots.start;
        self.chunks.get(chunk).map(String::as_str)
    }

    fn size(&self) -> usize {
        self.slots.iter().map(|slot| slot.0.size()).sum()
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
        if let Some(count) = &fetch.count {
            let (length, _) = self.bits(position, &count.length)?;
            let start = target.moved(-i64::from(MARGIN));
            let first = self.chunks.len();
            let offsets = (0..MARGIN + count.limit).step_by(CHUNK.size());
            self.chunks.extend(offsets.map(|offset| start.at(offset)));
            let chunks = first..self.chunks.len();
            return Ok(Argument::Counted { address: bits, length, chunks, fetch: fetch.clone() });
        }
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

    /// Adds the fetches for a number or pointer. Returns where to find its value in a sample, and
    /// the address that it points to.
    fn bits(&mut self, position: Position, fetch: &Fetch) -> Expressed<(Bits, Place)> {
        let (mut bits, mut target) = self.operand(position, fetch)?;
        for (at, (offset, size)) in fetch.members().enumerate() {
            let place = target.moved(offset.into());
            let window = Shape::Array(8, (2 * MARGIN / 8) as u8);
            let slot = self.add(window, place.moved(-i64::from(MARGIN)).at(0));
            // The fault check reads the field's last byte as a string, which can overrun a buffer
            // on some kernels. It is always safe for a pointer, whose last byte is 0.
            let is_pointer = at + 1 < fetch.offsets.len() || !fetch.wanted.is_scalar();
            let is_safe = self.string_words.is_none() || is_pointer;
            let fault_check = is_safe.then(|| self.fault_check(&place, size.into()));
            let address = Box::new(Bits::Behind(Box::new(bits), offset));
            bits = Bits::Member { address, size, slot, fault_check };
            target = Place::Behind(0, place.at(0));
        }
        if fetch.array_offset != 0 {
            bits = Bits::Behind(Box::new(bits), fetch.array_offset);
            target = target.moved(fetch.array_offset.into());
        }
        Ok((bits, target))
    }

    /// Adds the operand's fetch. Returns how to get its value, and the place that it points to.
    fn operand(&mut self, position: Position, fetch: &Fetch) -> Expressed<(Bits, Place)> {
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
                // Read only the declared size, since more could run off the end of a mapping.
                let size = fetch.declared.size();
                let place = place(position, memory)?;
                let doubtful = may_fault(memory);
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
        // On kernels with the `string` overflow bug, skip a buffer's fault check: the check reads
        // the buffer's last byte as a string, which could be long.
        let is_safe = self.string_words.is_none() || address.is_none();
        let fault_check = (doubtful && is_safe).then(|| self.fault_check(place, length));
        Argument::Bytes { address, first, length, fault_check }
    }
}

fn place(position: Position, memory: &Memory) -> Expressed<Place> {
    let displacement = memory.displacement;
    match (memory.anchor, memory.base) {
        (Anchor::Thread, _) => Err(unsupported("thread-local storage")),
        _ if memory.index.is_some() => Err(unsupported("an indexed operand")),
        (Anchor::Image, None) => position.place_of(Address(displacement.cast_unsigned())),
        (Anchor::Absolute, None) => Ok(Place::Absolute(displacement.cast_unsigned())),
        // The displacement needs no load bias, even if it is a symbol's address: only
        // position-dependent code can add a register to a symbol.
        (_, Some(base)) if i32::try_from(displacement).is_ok() => {
            Ok(Place::Behind(displacement, uprobe::register(base)))
        }
        _ => Err(unsupported("so large a displacement")),
    }
}
