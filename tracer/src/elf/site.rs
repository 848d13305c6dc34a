//! Turns SDT notes into probe sites, checking each against the code and parsing its arguments.

use std::cell::LazyCell;
use std::fmt;
use std::path::Path;

use foldhash::HashMap;

use super::boundaries;
use super::image::Image;
use super::note::Note;
use super::variables::Variables;
use crate::arch::{self, Isa, Operand, Symbols};
use crate::event::Type;
use crate::units::{Address, FileOffset};

/// One place in the code where a marker fires.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Site {
    /// The part of the marker's name before the colon.
    pub provider: String,
    /// The part of the marker's name after the colon.
    pub name: String,
    /// The site's link-time address, adjusted if a tool such as prelink moved the code.
    pub address: Address,
    /// The site's offset in the file, or `None` if no segment maps the address from the file.
    pub file_offset: Option<FileOffset>,
    /// The counter that tracers increment to enable the marker, or `None` if it has no semaphore.
    pub semaphore: Option<Semaphore>,
    /// The arguments, in order.
    pub args: Vec<Argument>,
    /// The address that the note gives for `.stapsdt.base`; 0 if the linker dropped that section.
    pub noted_base: Address,
    /// Why the site must not be armed. `None` means that it is a nop in executable code.
    pub fault: Option<SiteFault>,
    /// Whether a 10-byte nop follows the site's 1-byte nop, on x86-64.
    pub(crate) long_nop: bool,
}

impl Site {
    /// The marker's full name, as `provider:name`.
    pub fn marker(&self) -> String {
        format!("{}:{}", self.provider, self.name)
    }

    /// Why no back end can arm this site, or `None` if it is usable.
    pub(crate) fn why_unusable(&self) -> Option<String> {
        match (self.fault, self.semaphore) {
            (Some(fault), _) => Some(format!("it is {fault}")),
            (None, Some(semaphore)) if !semaphore.writable => {
                Some("its semaphore is not writable data".to_owned())
            }
            _ => None,
        }
    }
}

/// Why a site must not be armed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SiteFault {
    /// The address is outside executable code, as when the linker discarded its function.
    NotInCode,
    /// The instruction there is not a nop.
    NotNop,
    /// We do not know the nop encoding for this architecture, so the site cannot be checked.
    UnknownMachine,
    /// The bytes look like a nop, but lie inside another instruction. This can happen when the
    /// linker discards a function but keeps its note.
    InsideInstruction,
}

impl fmt::Display for SiteFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotInCode => "not in executable code",
            Self::NotNop => "not a nop",
            Self::UnknownMachine => "for a processor whose nop is not known",
            Self::InsideInstruction => "in the middle of an instruction",
        })
    }
}

/// A 2-byte counter that is above zero while its marker is traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Semaphore {
    /// The semaphore's link-time address, adjusted in the same way as [`Site::address`].
    pub address: Address,
    /// The semaphore's file offset, or `None` if it has none, as in `.bss`. The kernel needs a file
    /// offset to increment the semaphore.
    pub file_offset: Option<FileOffset>,
    /// Whether the semaphore lies in a writable segment.
    pub writable: bool,
    /// Whether an earlier writable segment maps the same file page, as happens with lld and mold.
    /// If so, the kernel increments the wrong copy of the semaphore in a program that starts while
    /// traced. The check assumes the largest page size of the file's architecture.
    pub shadowed: bool,
}

/// One argument of a site.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Argument {
    /// The type that the note declares.
    pub ty: Type,
    /// Where the value is, as the assembler wrote it: a register, a constant or memory.
    pub operand: String,
    pub(crate) place: Operand,
    isa: Option<Isa>,
}

impl Argument {
    fn parse(text: &str, image: &Image, symbols: &Symbols<'_>) -> Self {
        let declared =
            text.split_once('@').and_then(|(size, operand)| Some((declared_type(size)?, operand)));
        // The oldest notes give no size, so assume a signed integer of pointer size.
        let (ty, operand) =
            declared.unwrap_or((Type::Signed(if image.is_64 { 8 } else { 4 }), text));
        let isa = image.isa();
        let unknown = || Operand::Unreadable("only x86-64 and aarch64 operands can be read".into());
        let place = match isa.map_or_else(unknown, |isa| isa.parse_operand(operand, symbols)) {
            Operand::Register(_)
            | Operand::HighByte(_)
            | Operand::Constant(_)
            | Operand::Address(_)
                if !ty.is_scalar() =>
            {
                Operand::Unreadable(match ty {
                    Type::Bytes(length @ ..8) => format!(
                        "`{operand}` holds a value of {length} bytes that is no integer, such as \
                         a _Float16, and those are read only from memory"
                    ),
                    _ => format!("`{operand}` holds only part of this {ty} value"),
                })
            }
            _ if matches!(ty, Type::Bytes(length) if length > Type::MAX_BYTES) => {
                let limit = Type::MAX_BYTES;
                Operand::Unreadable(format!("it is wider than the limit of {limit} bytes"))
            }
            place => place,
        };
        Self { ty, operand: operand.to_owned(), place, isa }
    }

    /// Merges in `other`, the same argument from a second note for this site. If the notes
    /// disagree, the argument becomes unreadable, since we cannot tell which note a hit belongs to.
    fn reconcile(&mut self, other: &Self) {
        if (self.ty, &self.operand) != (other.ty, &other.operand) {
            self.place = Operand::Unreadable(format!(
                "its site is noted both with `{}` and with `{}`, as when a linker folds functions",
                self.operand, other.operand
            ));
        }
    }

    /// The argument's value, if the operand is an integer constant.
    pub fn literal(&self) -> Option<i128> {
        match self.place {
            Operand::Constant(bits) if self.ty.is_scalar() => self.ty.decode(bits).as_int(),
            _ => None,
        }
    }

    /// Why no back end can read this argument, or `None` if it is readable.
    pub fn unreadable(&self) -> Option<&str> {
        match &self.place {
            Operand::Unreadable(why) => Some(why),
            _ => None,
        }
    }

    /// Whether an unpatched `perf probe` accepts this operand and reads the right bytes for it.
    pub fn suits_stock_perf(&self) -> bool {
        self.isa.is_some_and(|isa| isa.suits_stock_perf(&self.operand, &self.place))
    }
}

/// Parses the part of an SDT argument before `@`. It is a size in bytes, which is negative for a
/// signed type and ends in `f` for a float.
fn declared_type(size: &str) -> Option<Type> {
    let (size, float) = size.strip_suffix('f').map_or((size, false), |size| (size, true));
    let (size, signed) = size.strip_prefix('-').map_or((size, false), |size| (size, true));
    Some(match (size.parse::<u16>().ok()?, float, signed) {
        (4, true, _) => Type::F32,
        (8, true, _) => Type::F64,
        (bytes @ (1 | 2 | 4 | 8), false, true) => Type::Signed(bytes as u8),
        (bytes @ (1 | 2 | 4 | 8), false, false) => Type::Unsigned(bytes as u8),
        (bytes, ..) => Type::Bytes(bytes),
    })
}

/// Splits at spaces, except those inside an operand: in brackets or parentheses, or around the
/// keywords of Intel syntax, as in `-4@DWORD PTR count`.
fn split_operands(text: &str) -> Vec<&str> {
    let mut operands = Vec::new();
    let mut start: usize = 0;
    let mut depth: i32 = 0;
    for (at, c) in text.char_indices() {
        depth += i32::from(matches!(c, '[' | '(')) - i32::from(matches!(c, ']' | ')'));
        let is_in_keywords = || {
            [" PTR", " ptr", "@OFFSET", "@offset"].iter().any(|it| text[..at].ends_with(it))
                || [" PTR ", " ptr "].iter().any(|it| text[at..].starts_with(it))
        };
        if c.is_ascii_whitespace() && depth <= 0 && !is_in_keywords() {
            operands.push(&text[start..at]);
            start = at + 1;
        }
    }
    operands.push(&text[start..]);
    // Some emitters write a lone colon for "no arguments".
    operands.retain(|operand| !operand.is_empty() && *operand != ":");
    operands
}

fn fault(image: &Image, code: Option<&[u8]>) -> Option<SiteFault> {
    let nops = arch::nops(image.machine, image.big_endian);
    match code {
        None => Some(SiteFault::NotInCode),
        Some(_) if nops.is_empty() => Some(SiteFault::UnknownMachine),
        Some(code) => (!nops.iter().any(|nop| code.starts_with(nop))).then_some(SiteFault::NotNop),
    }
}

pub(super) fn resolve(path: &Path, data: &[u8], image: &Image, notes: &[Note<'_>]) -> Vec<Site> {
    // Read symbols lazily: the tables can be large, and in most files no operand names a symbol.
    let variables = LazyCell::new(|| Variables::read(path, data, image, notes));
    let mask = if image.is_64 { u64::MAX } else { u32::MAX.into() };
    let mut seen: HashMap<(Address, &str, &str), usize> = HashMap::default();
    let mut sites: Vec<Site> = Vec::new();
    for note in notes {
        // Prelink moves sections without updating notes, so add how far `.stapsdt.base` has moved.
        let shift = match image.base {
            Some(base) if note.base.0 != 0 => base.0.wrapping_sub(note.base.0),
            _ => 0,
        };
        let shifted = |address: Address| Address(address.0.wrapping_add(shift) & mask);
        let address = shifted(note.site);
        let symbols = Symbols {
            value: &|name| variables.value(name, address),
            tls_size: image.tls_size,
            is_library: image.is_library(),
        };
        let args = split_operands(&note.operands)
            .into_iter()
            .map(|text| Argument::parse(text, image, &symbols));
        let at = *seen.entry((address, &note.provider, &note.name)).or_insert(sites.len());
        if let Some(first) = sites.get_mut(at) {
            for (arg, other) in first.args.iter_mut().zip(args) {
                arg.reconcile(&other);
            }
            continue;
        }
        let file_offset = |address: Address| image.segment(address)?.file_offset(address);
        let semaphore = |address: Address| Semaphore {
            address,
            file_offset: file_offset(address),
            writable: image.segment(address).is_some_and(|segment| segment.writable),
            shadowed: image.is_shadowed(address, image.max_page_size()),
        };
        let code = image.code_at(data, address);
        sites.push(Site {
            provider: note.provider.to_string(),
            name: note.name.to_string(),
            address,
            file_offset: file_offset(address),
            semaphore: (note.semaphore.0 != 0).then(|| semaphore(shifted(note.semaphore))),
            args: args.collect(),
            noted_base: note.base,
            fault: fault(image, code),
            long_nop: image.isa().zip(code).is_some_and(|(isa, code)| isa.has_long_nop(code)),
        });
    }
    mark_inside_instructions(data, image, &mut sites);
    sites
}

fn mark_inside_instructions(data: &[u8], image: &Image, sites: &mut [Site]) {
    let mut nops: Vec<Address> =
        sites.iter().filter(|site| site.fault.is_none()).map(|site| site.address).collect();
    if nops.is_empty() {
        return;
    }
    nops.sort_unstable();
    let inside = boundaries::inside_instructions(data, image, &nops);
    for site in sites.iter_mut().filter(|site| inside.binary_search(&site.address).is_ok()) {
        site.fault = Some(SiteFault::InsideInstruction);
    }
}
