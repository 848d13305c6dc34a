//! The record of a hit: the code that writes it, and how it is read back.
//!
//! After the record's header comes a word with the hit's kind and CPU. In a *plain* record, each
//! argument is then one word. In a *general* record, each argument starts with a word that gives
//! its encoding. If the hit has a stack, the registers for unwinding come before the arguments.

use crate::arch::jump::{AsmResult, Builder, Label, RingLayout, Window};
use crate::arch::{FRAME_WORDS, Operand};
use crate::capture::plan::Fetch;
use crate::capture::shm::layout::MAX_RECORD;
use crate::event::{Args, KindId, Scalar, Type, Value};

pub(super) mod tag {
    pub(in crate::capture::jump) const PLAIN: u8 = 0;
    pub(in crate::capture::jump) const GENERAL: u8 = 1;
    /// A record with the pid, tid and stack top of the thread that writes the records after it.
    pub(in crate::capture::jump) const THREAD: u8 = 2;
    /// A record with the stack lines that changed. Each is an address, then `STACK_LINE` bytes.
    pub(in crate::capture::jump) const STACK_LINES: u8 = 3;
    /// The records of a function's entry and exit, which `call_record.rs` describes.
    pub(in crate::capture::jump) const ENTRY: u8 = 4;
    pub(in crate::capture::jump) const EXIT: u8 = 5;
    /// This bit is added to the tag of a hit that has a stack.
    pub(in crate::capture::jump) const HAS_STACK: u8 = 8;
}

/// The encodings of an argument. In its first word, byte 0 is the encoding, byte 1 counts the
/// padding bytes before the data, and the high 32 bits are the data's size in bytes.
mod form {
    /// The next word is the value: an integer, or a float that needs no conversion.
    pub(super) const NUMBER: u8 = 0;
    pub(super) const F32: u8 = 1;
    pub(super) const F64: u8 = 2;
    pub(super) const NULL: u8 = 3;
    /// A C string, copied in whole words up to its NUL. The size includes the padding.
    pub(super) const TEXT: u8 = 4;
    /// A value with an explicit length. The size excludes the padding. Byte 2 of the argument's
    /// first word is 1 if the value was truncated.
    pub(super) const COUNTED: u8 = 5;
    /// An unreadable argument. The data is the reason, encoded as for `COUNTED`.
    pub(super) const UNREADABLE: u8 = 6;
    /// A whole vector register. Byte 2 of the argument's first word is the size of the value in it.
    pub(super) const VECTOR: u8 = 7;
    /// Like `COUNTED`, but for text that ends early if it contains a NUL.
    pub(super) const CHAR_ARRAY: u8 = 8;
}

/// The most words that `bytes` bytes can span, at any alignment.
fn words_for(bytes: usize) -> usize {
    (bytes + 7).div_ceil(8)
}

/// The words needed for the longest untruncated string and its NUL, at any alignment.
const MAX_TEXT_WORDS: usize = (Type::MAX_COUNTED as usize + 1 + 7).div_ceil(8);

fn why_unreadable(fetch: &Fetch) -> Option<&str> {
    match (&fetch.operand, fetch.declared) {
        (Operand::Unreadable(why), _) => Some(why),
        (Operand::Vector(_), Type::Bytes(17..)) => Some(Value::PARTLY_IN_REGISTER),
        _ => None,
    }
}

fn number_form(fetch: &Fetch) -> u8 {
    match fetch.declared {
        _ if !fetch.offsets.is_empty() || fetch.declared == fetch.wanted => form::NUMBER,
        Type::F32 => form::F32,
        Type::F64 => form::F64,
        _ => form::NUMBER,
    }
}

fn is_plain(fetch: &Fetch) -> bool {
    let is_direct = fetch.wanted.is_scalar() && fetch.offsets.is_empty();
    is_direct && why_unreadable(fetch).is_none() && number_form(fetch) == form::NUMBER
}

/// The most data words that an argument can take, not counting the word that gives its form.
fn max_words(fetch: &Fetch) -> usize {
    match (why_unreadable(fetch), &fetch.count, fetch.wanted) {
        (Some(why), ..) => why.len().div_ceil(8),
        (_, Some(count), _) => words_for(count.limit.into()),
        (_, _, Type::Str) => MAX_TEXT_WORDS,
        (_, _, Type::Bytes(length)) => words_for(length.into()).max(2),
        _ => 1,
    }
}

fn has_varying_size(fetch: &Fetch) -> bool {
    why_unreadable(fetch).is_none() && (fetch.count.is_some() || fetch.wanted == Type::Str)
}

/// Whether the record needs the general layout, in which a word gives each argument's form.
pub(super) fn is_general(fetches: &[Fetch]) -> bool {
    !fetches.iter().all(is_plain)
}

/// The size limits of one record, in 64-bit words.
pub(super) struct Room {
    pub(super) words: u32,
    /// The most words that one string may take. For a longer string, the trampoline traps instead.
    pub(super) share: usize,
}

impl Room {
    /// Computes the size of a record that holds two header words, the arguments of `hits`, and
    /// `other_words` extra words. Returns `None` if that exceeds the largest record.
    pub(super) fn of(hits: &[&[Fetch]], other_words: usize) -> Option<Self> {
        let (varying, fixed): (Vec<&Fetch>, Vec<&Fetch>) =
            hits.iter().copied().flatten().partition(|it| has_varying_size(it));
        let forms: usize = hits.iter().filter(|it| is_general(it)).map(|it| it.len()).sum();
        let fixed_words = 2 + other_words + forms + fixed.into_iter().map(max_words).sum::<usize>();
        let share =
            (MAX_RECORD.checked_sub(fixed_words + varying.len())? / varying.len().max(1)).max(1);
        let varying_words: usize = varying.into_iter().map(|it| max_words(it).min(share)).sum();
        Some(Self { words: (fixed_words + varying_words) as u32, share })
    }
}

pub(super) fn put_arguments(code: &mut Builder<'_>, fetches: &[Fetch], share: usize) -> AsmResult {
    let is_general = is_general(fetches);
    for fetch in fetches {
        if is_general {
            put_argument(code, fetch, share)?;
        } else {
            load(code, fetch, None)?;
            code.put_value()?;
        }
    }
    Ok(())
}

/// Builds the trampoline of one marker. Returns `None` if its arguments do not fit in a record.
pub(in crate::capture) fn trampoline<'a>(
    kind: KindId,
    fetches: &[Fetch],
    has_stack: bool,
    window: &'a Window,
    bias: u64,
    ring: &'a RingLayout,
) -> Option<Builder<'a>> {
    let room = Room::of(&[fetches], if has_stack { FRAME_WORDS } else { 0 })?;
    let build = || -> AsmResult<Builder<'a>> {
        let mut code = Builder::new(ring, window, bias)?;
        let mut tag = if is_general(fetches) { tag::GENERAL } else { tag::PLAIN };
        if has_stack {
            code.send_stack(tag::STACK_LINES, MAX_RECORD as u32)?;
        }
        code.start_record(room.words)?;
        if has_stack {
            code.put_frame()?;
            tag |= tag::HAS_STACK;
        }
        put_arguments(&mut code, fetches, room.share)?;
        code.commit(tag, kind.0)?;
        Ok(code)
    };
    build().ok()
}

/// Emits code that loads the operand and follows its pointers to the last field. On a null pointer,
/// that code jumps to `if_null`, or traps to the agent if there is no such label.
fn load(code: &mut Builder<'_>, fetch: &Fetch, if_null: Option<Label>) -> AsmResult {
    code.load(&fetch.operand, fetch.declared.size())?;
    extend(code, fetch.declared)?;
    for (offset, size) in fetch.members() {
        code.if_null(if_null.unwrap_or(code.bail()))?;
        code.load_member(offset, size)?;
    }
    Ok(())
}

fn extend(code: &mut Builder<'_>, ty: Type) -> AsmResult {
    code.extend(ty.size(), matches!(ty, Type::Signed(_)))
}

fn first_word(form: u8, size: usize) -> u64 {
    (size as u64) << 32 | u64::from(form)
}

fn put_argument(code: &mut Builder<'_>, fetch: &Fetch, share: usize) -> AsmResult {
    if let Some(why) = why_unreadable(fetch) {
        code.put_word(first_word(form::UNREADABLE, why.len()))?;
        for bytes in why.as_bytes().chunks(8) {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            code.put_word(u64::from_ne_bytes(word))?;
        }
        return Ok(());
    }
    match (&fetch.operand, fetch.declared) {
        (&Operand::Vector(number), Type::Bytes(length)) => {
            code.put_word(first_word(form::VECTOR, 16) | u64::from(length) << 16)?;
            code.put_vector(number)
        }
        (Operand::Memory(memory), Type::Bytes(length)) => {
            code.load_address(memory)?;
            code.set_source(0)?;
            put_bytes(code, length)
        }
        _ => {
            let mut if_null = code.label();
            let mut end = code.label();
            load(code, fetch, Some(if_null))?;
            put_loaded(code, fetch, share, if_null)?;
            code.go_to(end)?;
            code.place(&mut if_null)?;
            code.put_word(first_word(form::NULL, 0))?;
            code.place(&mut end)
        }
    }
}

/// Emits code that writes the loaded value, or the data that it points to, into the record.
fn put_loaded(code: &mut Builder<'_>, fetch: &Fetch, share: usize, if_null: Label) -> AsmResult {
    if fetch.wanted.is_scalar() {
        code.put_word(first_word(number_form(fetch), 8))?;
        return code.put_value();
    }
    code.if_null(if_null)?;
    code.set_source(fetch.array_offset)?;
    match (&fetch.count, fetch.wanted) {
        (Some(count), _) => {
            load(code, &count.length, None)?;
            extend(code, count.length.wanted)?;
            let form = if count.ends_at_nul { form::CHAR_ARRAY } else { form::COUNTED };
            code.put_counted(form, count.limit.into(), (8 * share - 7) as u32)
        }
        (None, Type::Bytes(length)) => put_bytes(code, length),
        (None, _) => {
            code.put_text(form::TEXT, MAX_TEXT_WORDS.min(share) as u32, share >= MAX_TEXT_WORDS)
        }
    }
}

fn put_bytes(code: &mut Builder<'_>, length: u16) -> AsmResult {
    code.load(&Operand::Constant(length.into()), 8)?;
    code.put_counted(form::COUNTED, length.into(), length.into())
}

/// Moves one argument from `words` to `args`. Returns `None` if the argument is damaged.
#[inline]
pub(super) fn read_argument(
    words: &mut &[u64],
    wanted: Type,
    buffer: &mut Vec<u8>,
    args: &mut Args,
) -> Option<()> {
    let first = *words.split_off_first()?;
    let [form, skip, extra, ..] = first.to_le_bytes();
    let size = (first >> 32) as usize;
    let end = if form == form::TEXT { size } else { usize::from(skip) + size };
    let body = words.split_off(..end.div_ceil(8))?;
    match form {
        form::NUMBER => args.push_bits(Scalar::new(wanted), *body.first()?),
        form::F32 => args.push(wanted.convert(Type::F32.decode(*body.first()?))),
        form::F64 => args.push(wanted.convert(Type::F64.decode(*body.first()?))),
        form::NULL => args.push(Value::Unreadable(Value::NULL)),
        _ => {
            buffer.clear();
            buffer.extend(body.iter().flat_map(|word| word.to_ne_bytes()));
            let bytes = buffer.get(usize::from(skip)..end)?;
            args.push(match form {
                form::TEXT => text(bytes),
                form::VECTOR => Value::Bytes(bytes.get(..extra.into())?),
                form::COUNTED => Fetch::counted_as(wanted, bytes, extra == 0),
                form::CHAR_ARRAY => Fetch::char_array(bytes, extra == 0),
                form::UNREADABLE => Value::Unreadable(str::from_utf8(bytes).ok()?),
                _ => return None,
            });
        }
    }
    Some(())
}

fn text(bytes: &[u8]) -> Value<'_> {
    let limit = usize::from(Type::MAX_COUNTED);
    match std::ffi::CStr::from_bytes_until_nul(bytes).map(std::ffi::CStr::to_bytes) {
        Ok(text) if text.len() <= limit => Value::Str(text),
        _ => Value::CutStr(&bytes[..limit.min(bytes.len())]),
    }
}
