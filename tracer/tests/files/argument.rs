//! The type, value and operand form of an argument in a generated program.

/// A C type, and the size that a note gives for it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Type {
    pub(crate) c: &'static str,
    pub(crate) bytes: usize,
    pub(crate) signed: bool,
    pub(crate) float: bool,
}

const fn integer(c: &'static str, bytes: usize, signed: bool) -> Type {
    Type { c, bytes, signed, float: false }
}

pub(crate) const TYPES: [Type; 10] = [
    integer("int8_t", 1, true),
    integer("uint8_t", 1, false),
    integer("int16_t", 2, true),
    integer("uint16_t", 2, false),
    integer("int32_t", 4, true),
    integer("uint32_t", 4, false),
    integer("int64_t", 8, true),
    integer("uint64_t", 8, false),
    Type { c: "float", bytes: 4, signed: false, float: true },
    Type { c: "double", bytes: 8, signed: false, float: true },
];

/// Where the value is put.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Form {
    Constant,
    /// By the name that has the value's width.
    Register,
    /// By another name, such as `%ah`, `%rax` for 4 bytes, or `w0`.
    OtherRegisterName,
    Vector,
    Stack,
    Pointer,
    Symbol,
    Indexed,
    ThreadLocal,
}

pub(crate) const FORMS: [Form; 9] = [
    Form::Constant,
    Form::Register,
    Form::OtherRegisterName,
    Form::Vector,
    Form::Stack,
    Form::Pointer,
    Form::Symbol,
    Form::Indexed,
    Form::ThreadLocal,
];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Argument {
    pub(crate) ty: Type,
    pub(crate) form: Form,
    /// The value is in the low bytes, and the rest is junk that lies beside it.
    pub(crate) bits: u64,
}

impl Argument {
    /// gcc writes even unsigned constants with a sign.
    pub(crate) fn literal(self) -> i64 {
        let spare = 64 - 8 * self.ty.bytes;
        (self.bits << spare).cast_signed() >> spare
    }
}

/// What decides whether a tracer can read an operand.
pub(crate) struct Reach<'a> {
    pub(crate) is_register: bool,
    pub(crate) symbol: Option<&'a str>,
    pub(crate) is_beyond_uprobes: bool,
}
