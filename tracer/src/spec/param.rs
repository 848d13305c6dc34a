//! The argument list of a spec. Each entry is `name: type`, and may refer to a struct's field.

use std::fmt;

use crate::error::{Error, Result};
use crate::event::{Field, Type};

/// The properties of C types that depend on the architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataModel {
    /// The size of a pointer in bytes.
    pub pointer_size: u8,
    /// Whether a plain `char` is signed.
    pub is_char_signed: bool,
}

impl DataModel {
    /// The data model of the architecture that this crate was compiled for.
    pub const HOST: Self =
        Self { pointer_size: size_of::<usize>() as u8, is_char_signed: std::ffi::c_char::MIN != 0 };
}

/// A type as the user wrote it. It resolves to a [`Type`] once the file's architecture is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ParamType {
    /// A type that is the same on every architecture.
    Exact(Type),
    /// `usize`.
    Usize,
    /// `isize`.
    Isize,
    /// `char`.
    Char,
    /// `bool`.
    Bool,
    /// `struct NAME`: a pointer to that struct, whose fields can then be given by name.
    Struct(String),
    /// `str[length]` or `bytes[length]`.
    Counted {
        /// True for `str[length]`, and false for `bytes[length]`.
        is_text: bool,
        /// The name of the argument that holds the length.
        length: String,
        /// The maximum number of bytes to read.
        limit: u16,
    },
}

impl ParamType {
    pub(super) const PORTABLE: [Self; 4] = [Self::Usize, Self::Isize, Self::Char, Self::Bool];

    /// Returns the type `str[length]` if `is_text`, and otherwise `bytes[length]`.
    pub fn counted(is_text: bool, length: &str) -> Self {
        Self::Counted { is_text, length: length.to_owned(), limit: Type::MAX_COUNTED }
    }

    /// The concrete type under `model`. For `bytes[len]`, the result holds the maximum length.
    pub fn resolve(&self, model: DataModel) -> Type {
        match *self {
            Self::Exact(ty) => ty,
            Self::Struct(_) => Type::Pointer,
            Self::Usize => Type::Unsigned(model.pointer_size),
            Self::Isize => Type::Signed(model.pointer_size),
            Self::Char if model.is_char_signed => Type::Signed(1),
            Self::Char | Self::Bool => Type::Unsigned(1),
            Self::Counted { is_text: true, .. } => Type::Str,
            Self::Counted { limit, .. } => Type::Bytes(limit),
        }
    }

    /// For `str[len]` or `bytes[len]`, the name of the argument that holds the length.
    pub fn length(&self) -> Option<&str> {
        match self {
            Self::Counted { length, .. } => Some(length),
            _ => None,
        }
    }

    pub(crate) fn is_integer(&self) -> bool {
        matches!(self.resolve(DataModel::HOST), Type::Signed(_) | Type::Unsigned(_))
    }

    pub(crate) fn can_hold_address(&self) -> bool {
        let ty = self.resolve(DataModel::HOST);
        matches!(ty, Type::Pointer | Type::Signed(8) | Type::Unsigned(8)) || !ty.is_scalar()
    }
}

impl fmt::Display for ParamType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(ty) => ty.fmt(f),
            Self::Usize => f.write_str("usize"),
            Self::Isize => f.write_str("isize"),
            Self::Char => f.write_str("char"),
            Self::Bool => f.write_str("bool"),
            Self::Struct(name) if name.chars().all(is_in_struct_name) => write!(f, "struct {name}"),
            Self::Struct(name) => {
                write!(f, "struct \"{}\"", name.replace('\\', "\\\\").replace('"', "\\\""))
            }
            Self::Counted { is_text, length, limit } => {
                let name = if *is_text { "str" } else { "bytes" };
                match *limit {
                    Type::MAX_COUNTED => write!(f, "{name}[{length}]"),
                    _ => write!(f, "{name}[{length} <= {limit}]"),
                }
            }
        }
    }
}

pub(super) fn is_in_struct_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == ':'
}

/// One step in a field path such as `->slots[2].key`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// `->name`.
    Arrow(String),
    /// `.name`.
    Dot(String),
    Index(u64),
}

fn spelled(steps: &[Step]) -> String {
    let spell = |step: &Step| match step {
        Step::Arrow(name) => format!("->{name}"),
        Step::Dot(name) => format!(".{name}"),
        Step::Index(index) => format!("[{index}]"),
    };
    steps.iter().map(spell).collect()
}

/// The full path from a struct pointer to a named field.
pub(crate) struct StructPath<'a> {
    /// The position of the `struct NAME` argument at which the path starts.
    pub(crate) pointer: usize,
    pub(crate) name: &'a str,
    pub(crate) steps: Vec<Step>,
}

/// Where a struct's field lies: `at item+8`, `in item+8`, or `at item->header.cas`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// The name of the argument that points to the struct.
    pub pointer: String,
    /// The field's offset from the pointer, in bytes.
    pub offset: i32,
    /// Whether the string or bytes are stored in the struct itself (`in`), not behind a pointer.
    pub is_array: bool,
    /// The path to a named field. If it is not empty, DWARF is used instead of `offset` and
    /// `is_array`.
    pub steps: Vec<Step>,
}

impl Member {
    fn keyword(&self) -> &'static str {
        if self.is_array { "in" } else { "at" }
    }
}

/// One entry of an argument list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Param {
    /// The argument's name, or `None` for `_`.
    pub name: Option<String>,
    /// The type, or `None` to keep the type that the SDT note or the DWARF declares.
    pub ty: Option<ParamType>,
    /// Where a struct field is read from, or `None` for an argument that the site itself passes.
    pub member: Option<Member>,
}

impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name.as_deref().unwrap_or("_"))?;
        if let Some(ty) = &self.ty {
            write!(f, ": {ty}")?;
        }
        if let Some(member) = &self.member {
            write!(f, " {} {}", member.keyword(), member.pointer)?;
            match &member.steps[..] {
                [] => write!(f, "{:+}", member.offset)?,
                steps => f.write_str(&spelled(steps))?,
            }
        }
        Ok(())
    }
}

/// The most pointers that we follow to get from a site's argument to a struct field.
pub(crate) const MAX_DEPTH: usize = 8;

/// The largest offset of a struct field. It is kept well within the `int` that the kernel uses.
pub(crate) const MAX_OFFSET: i32 = 1 << 30;

/// A validated argument list. The site's own arguments come first, and then any struct fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Params(Vec<Param>);

impl std::ops::Deref for Params {
    type Target = [Param];

    fn deref(&self) -> &[Param] {
        &self.0
    }
}

impl Params {
    /// Validates `params`. An error comes with the position of the entry that is at fault.
    pub fn new(params: Vec<Param>) -> Result<Self, (usize, Error)> {
        let params = Self(params);
        for at in 0..params.len() {
            params.check(at).map_err(|error| (at, error))?;
        }
        Ok(params)
    }

    /// The entries for the site's own arguments.
    pub fn positional(&self) -> &[Param] {
        &self[..self.partition_point(|param| param.member.is_none())]
    }

    /// The position of the entry called `name`. An unnamed entry is found as `argN`.
    pub fn position(&self, name: &str) -> Option<usize> {
        let is_default = |at: &usize| self[*at].name.is_none() && Field::default_name(*at) == name;
        let named = self.iter().position(|param| param.name.as_deref() == Some(name));
        named.or_else(|| (0..self.len()).find(is_default))
    }

    /// If entry `at` is `str[len]` or `bytes[len]`, returns the position of the entry `len`.
    pub(crate) fn length_of(&self, at: usize) -> Option<usize> {
        self.position(self[at].ty.as_ref()?.length()?)
    }

    /// If entry `at` is a struct field, returns the position of the struct pointer's entry.
    pub(crate) fn pointer_of(&self, at: usize) -> Option<usize> {
        self.position(&self[at].member.as_ref()?.pointer)
    }

    /// Whether some entry names a struct, and so needs DWARF.
    pub fn names_structs(&self) -> bool {
        self.iter().any(|param| matches!(param.ty, Some(ParamType::Struct(_))))
    }

    /// If entry `at` is a named struct field, returns the path to it from the struct pointer.
    pub(crate) fn struct_path(&self, at: usize) -> Option<StructPath<'_>> {
        let member = self[at].member.as_ref().filter(|member| !member.steps.is_empty())?;
        let pointer = self.pointer_of(at)?;
        let mut path = match &self[pointer].ty {
            Some(ParamType::Struct(name)) => StructPath { pointer, name, steps: Vec::new() },
            _ => self.struct_path(pointer)?,
        };
        path.steps.extend_from_slice(&member.steps);
        Some(path)
    }

    /// Describes where entry `at` is read from. It uses `argN`, so the user's names do not matter.
    pub(crate) fn location(&self, at: usize) -> String {
        if let Some(StructPath { pointer, name, steps }) = self.struct_path(at) {
            return format!("(at (struct {name}){}{})", self.location(pointer), spelled(&steps));
        }
        match (&self[at].member, self.pointer_of(at)) {
            (Some(member), Some(pointer)) => {
                format!("({} {}{:+})", member.keyword(), self.location(pointer), member.offset)
            }
            _ => Field::default_name(at),
        }
    }

    fn check(&self, at: usize) -> Result<()> {
        let param = &self[at];
        let earlier = &self[..at];
        if let Some(name) = &param.name
            && earlier.iter().any(|other| other.name == param.name)
        {
            return Err(Error::new(format!("two arguments are called `{name}`")));
        }
        if let Some(length) = param.ty.as_ref().and_then(ParamType::length) {
            let ty = &self[self.find(length, param)?].ty;
            if let Some(ty) = ty.as_ref().filter(|ty| !ty.is_integer()) {
                return Err(Error::new(format!("`{length}` is {ty}, so it cannot be a length")));
            }
        }
        match &param.member {
            Some(member) => self.check_member(at, member),
            None if earlier.last().is_some_and(|last| last.member.is_some()) => {
                Err(Error::new(format!("`{param}` follows a field"))
                    .with_remedy("put the positional arguments first"))
            }
            None => Ok(()),
        }
    }

    fn check_member(&self, at: usize, member: &Member) -> Result<()> {
        let param = &self[at];
        if param.name.is_none() || (param.ty.is_none() && member.steps.is_empty()) {
            let needs = if member.steps.is_empty() { "a name and a type" } else { "a name" };
            return Err(Error::new(format!("the field `{param}` needs {needs}")).with_remedy(
                "a field looks like `flags: u32 at item+8`, or `flags at item->flags`",
            ));
        }
        if member.is_array && !member.steps.is_empty() {
            return Err(Error::new(format!("in `{param}`, the DWARF says what is an array"))
                .with_remedy("write `at`; `in` is for offsets"));
        }
        if let Some(ty) = &param.ty
            && member.is_array
            && ty.resolve(DataModel::HOST).is_scalar()
        {
            return Err(Error::new(format!("in `{param}`, {ty} is not an array"))
                .with_remedy("write `at`; `in` is for str and bytes"));
        }
        let pointer = self.find(&member.pointer, param)?;
        let name = &member.pointer;
        if pointer >= at {
            return Err(Error::new(format!("`{name}` must come before `{param}`")));
        }
        if let Some(ty) = self[pointer].ty.as_ref().filter(|ty| !ty.can_hold_address()) {
            return Err(Error::new(format!("`{name}` is {ty}, so it cannot point to a field")));
        }
        if self[pointer].member.as_ref().is_some_and(|outer| outer.is_array) {
            return Err(Error::new(format!("`{name}` is an array, and not a pointer"))
                .with_remedy("count the offset from the pointer to the struct"));
        }
        let depth = std::iter::successors(Some(pointer), |&at| self.pointer_of(at)).count();
        if depth > MAX_DEPTH {
            let cause = format!("`{param}` is behind more than the limit of {MAX_DEPTH} pointers");
            return Err(Error::new(cause));
        }
        if !member.steps.is_empty() && self.struct_path(at).is_none() {
            return Err(Error::new(format!("`{param}` needs to know what `{name}` points to"))
                .with_remedy(format!("give its type, as in `{name}: struct NAME`")));
        }
        Ok(())
    }

    fn find(&self, name: &str, user: &Param) -> Result<usize> {
        self.position(name).ok_or_else(|| {
            Error::new(format!("`{user}` refers to `{name}`, but no argument has that name"))
                .with_remedy("name it in the same list, as in `key: str[len], len`")
        })
    }
}
