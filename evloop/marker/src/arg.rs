//! The types that a marker can carry.

use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

/// A value that a marker can carry: an integer of up to 64 bits, `bool`, `f32`, `f64`, a raw
/// pointer, [`NonNull`], or a [`&CStr`](CStr), which is passed as its address. A `&str` or `&[u8]`
/// is passed as two arguments: its address and its length.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a marker argument",
    note = "pass an integer, a bool, a float, a raw pointer, a `&CStr`, a `&str` or a `&[u8]`"
)]
pub trait Arg: sealed::Sealed {
    /// The argument types that the ELF note lists for this value: two for a slice, otherwise one.
    #[doc(hidden)]
    const TYPES: &'static [NoteType];
    /// Converts the value to words for general-purpose registers. Floats go in these registers too,
    /// because the kernel cannot read vector registers for a tracer. The second word is used only
    /// if `TYPES` has two entries.
    #[doc(hidden)]
    fn into_words(self) -> [u64; 2];
}

mod sealed {
    pub trait Sealed {}
}

/// The type of one marker argument, as the ELF note records it.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct NoteType {
    /// The width in bytes, negative for a signed type, as in the note. 0 means no argument.
    pub size: i8,
    pub is_float: bool,
}

const MAX_ARGUMENTS: usize = 12;

impl NoteType {
    /// The type of argument `index` in the SDT note, or a type of size 0 if there is none. `values`
    /// holds the `Arg::TYPES` of each value passed to the marker.
    pub const fn at(mut values: &[&[Self]], mut index: usize) -> Self {
        let mut found = integer(0);
        let mut count: usize = 0;
        while let [types, rest @ ..] = values {
            if index < types.len() {
                found = types[index];
            }
            index = index.wrapping_sub(types.len());
            count += types.len();
            values = rest;
        }
        assert!(
            count <= MAX_ARGUMENTS,
            "a marker takes at most 12 arguments, and a `&str` or `&[u8]` counts as two"
        );
        found
    }
}

/// The argument words of one site. Unused words stay uninitialized, so they cost no instructions.
#[doc(hidden)]
#[derive(Debug)]
pub struct Registers {
    pub words: [MaybeUninit<u64>; MAX_ARGUMENTS],
    count: usize,
}

impl Registers {
    // As a `const`, this would make the compiler fill the unused words with zeros.
    #[inline(always)]
    pub fn empty() -> Self {
        Self { words: [MaybeUninit::uninit(); MAX_ARGUMENTS], count: 0 }
    }

    #[inline(always)]
    #[must_use]
    pub fn with<T: Arg>(mut self, value: T) -> Self {
        let [first, second] = value.into_words();
        self.words[self.count] = MaybeUninit::new(first);
        if T::TYPES.len() == 2 {
            self.words[self.count + 1] = MaybeUninit::new(second);
        }
        self.count += T::TYPES.len();
        self
    }
}

macro_rules! args {
    ($([$($generics:tt)*] $type:ty: $types:expr, |$value:ident| $first:expr $(, $second:expr)?;)*) => {$(
        impl<$($generics)*> sealed::Sealed for $type {}
        impl<$($generics)*> Arg for $type {
            const TYPES: &'static [NoteType] = &$types;
            #[inline(always)]
            fn into_words(self) -> [u64; 2] {
                let $value = self;
                [$first as u64, 0 $(| $second as u64)?]
            }
        }
    )*};
}

const fn integer(size: i8) -> NoteType {
    NoteType { size, is_float: false }
}

const fn float(size: i8) -> NoteType {
    NoteType { size, is_float: true }
}

const WORD: NoteType = integer(size_of::<usize>() as i8);

// Pointers expose their provenance. Otherwise the compiler could drop or delay stores to the memory
// that a tracer reads through them.
args! {
    [] u8: [integer(1)], |v| v;
    [] u16: [integer(2)], |v| v;
    [] u32: [integer(4)], |v| v;
    [] u64: [integer(8)], |v| v;
    [] usize: [WORD], |v| v;
    [] i8: [integer(-1)], |v| v;
    [] i16: [integer(-2)], |v| v;
    [] i32: [integer(-4)], |v| v;
    [] i64: [integer(-8)], |v| v;
    [] isize: [integer(-WORD.size)], |v| v;
    [] bool: [integer(1)], |v| v;
    [] f32: [float(4)], |v| v.to_bits();
    [] f64: [float(8)], |v| v.to_bits();
    [T] *const T: [WORD], |v| v.expose_provenance();
    [T] *mut T: [WORD], |v| v.expose_provenance();
    [T] NonNull<T>: [WORD], |v| v.as_ptr().expose_provenance();
    [] &CStr: [WORD], |v| v.as_ptr().expose_provenance();
    [] &str: [WORD, WORD], |v| v.as_ptr().expose_provenance(), v.len();
    [] &[u8]: [WORD, WORD], |v| v.as_ptr().expose_provenance(), v.len();
    [const N: usize] &[u8; N]: [WORD, WORD], |v| v.as_ptr().expose_provenance(), N;
}
