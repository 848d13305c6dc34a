//! The type of a parameter or a result, in just enough detail to tell how a call passes it.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ValueType {
    /// An integer, enum, pointer or reference of up to 8 bytes.
    Integer,
    /// A binary floating-point number of this many bytes.
    Float(u64),
    /// Any other non-aggregate type, such as `__int128` or a vector.
    Other,
    /// A struct, class or union that is copied bit by bit.
    Aggregate(Aggregate),
    /// A C++ class with a non-trivial copy constructor, move constructor or destructor.
    NonTrivial,
    /// A type that DWARF does not describe well enough, such as a class that is only declared.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Aggregate {
    pub(crate) size: u64,
    /// The size in bytes of its largest scalar, at any depth, or 0 if it has none.
    pub(crate) widest: u64,
    pub(crate) has_integer: bool,
    /// Whether it holds a scalar that is not a [`ValueType::Integer`].
    pub(crate) has_non_integer: bool,
    /// Whether it is or holds a Rust enum with fields.
    pub(crate) has_variants: bool,
    /// How many scalars rustc would treat it as, if no more than two.
    pub(crate) rust_scalars: Option<usize>,
}
