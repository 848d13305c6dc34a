//! Resolves each struct field in a spec's argument list to its offsets and type in one ELF file.

use super::dwarf::{Element, FieldError, FieldFault, Found, Shape};
use super::file::ElfFile;
use crate::error::Error;
use crate::event::Type;
use crate::spec::{DataModel, MAX_DEPTH, MAX_OFFSET, ParamType, Params, Step};
use crate::units::Address;

type Result<T> = std::result::Result<T, FieldError>;

/// One entry of an argument list, resolved against one ELF file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resolved {
    /// The type that the user wrote, or else the DWARF type. `None` means to use the site's type.
    pub ty: Option<ParamType>,
    /// Where a struct field is read from, or `None` for an argument that the site itself passes.
    pub field: Option<FieldPlace>,
    /// The field's type in the DWARF, if the field is a number.
    pub declared: Option<Type>,
}

/// How to reach a struct field from a pointer argument.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldPlace {
    /// The index, in the argument list, of the pointer to start from.
    pub pointer: usize,
    /// The offsets of successive reads. Each read except the last gives the pointer for the next.
    pub offsets: Vec<i32>,
    /// The offset of an inline string or byte array from the last pointer. `None` for other fields.
    pub array_offset: Option<i32>,
    /// For a string in a `char[N]`, the value of N. The string ends there even without a NUL.
    pub capacity: Option<u64>,
}

impl ElfFile {
    /// Resolves each of `params` at `site`. On failure, returns the index of the failing entry and
    /// its error. DWARF is read only if an entry names a struct.
    #[doc(hidden)]
    pub fn resolve(
        &self,
        params: &Params,
        site: Address,
    ) -> std::result::Result<Vec<Resolved>, (usize, FieldError)> {
        let explain = |at: usize, mut error: FieldError| {
            let root = params.struct_path(at).map(|path| format!(" of struct {}", path.name));
            let (param, path) = (&params[at], self.path().display());
            let what = format!("cannot read `{param}`{} in {path}", root.unwrap_or_default());
            error.error = error.error.during(what);
            (at, error)
        };
        let mut all = Vec::new();
        for at in 0..params.len() {
            let entry = self.resolve_entry(params, at, site);
            let checked = entry.and_then(|entry| check_pointer(params, &all, entry));
            all.push(checked.map_err(|error| explain(at, error))?);
        }
        for at in 0..params.len() {
            check_length(params, &all, at).map_err(|error| explain(at, error))?;
        }
        Ok(all)
    }

    fn resolve_entry(&self, params: &Params, at: usize, site: Address) -> Result<Resolved> {
        let param = &params[at];
        if let Some(ParamType::Struct(name)) = &param.ty {
            self.follow(name, &[], site)?;
        }
        if let Some(path) = params.struct_path(at) {
            let found = self.follow(path.name, &path.steps, site)?;
            return named_field(path.pointer, &found, param.ty.as_ref(), self.data_model());
        }
        let field = param.member.as_ref().zip(params.pointer_of(at)).map(|(member, pointer)| {
            let mut place = FieldPlace { pointer, ..FieldPlace::default() };
            if member.is_array {
                place.array_offset = Some(member.offset);
            } else {
                place.offsets.push(member.offset);
            }
            place
        });
        Ok(Resolved { ty: param.ty.clone(), field, declared: None })
    }

    fn follow(&self, name: &str, steps: &[Step], site: Address) -> Result<Found> {
        let structs = self.structs()?;
        structs.require_described(site)?;
        structs.follow(name, steps)
    }
}

/// Checks that a field is reached through a pointer. The spec parser cannot check DWARF types.
fn check_pointer(params: &Params, earlier: &[Resolved], entry: Resolved) -> Result<Resolved> {
    let Some(field) = &entry.field else { return Ok(entry) };
    let pointer = &earlier[field.pointer];
    let is_array = pointer.field.as_ref().is_some_and(|it| it.array_offset.is_some());
    if is_array || pointer.ty.as_ref().is_some_and(|ty| !ty.can_hold_address()) {
        let cause = format!("`{}` is not a pointer", params[field.pointer]);
        return Err(FieldFault::Mistyped.because(cause, "count the offset from a pointer"));
    }
    let places = std::iter::successors(Some(field), |it| earlier[it.pointer].field.as_ref());
    let depth = places.map(|it| it.offsets.len() + usize::from(it.array_offset.is_some()));
    if depth.sum::<usize>() > MAX_DEPTH {
        let cause = format!("it is behind more than the limit of {MAX_DEPTH} pointers");
        return Err(Error::new(cause).into());
    }
    Ok(entry)
}

fn check_length(params: &Params, all: &[Resolved], at: usize) -> Result<()> {
    if let Some(length) = params.length_of(at)
        && let Some(ty) = all[length].ty.as_ref().filter(|ty| !ty.is_integer())
    {
        let cause = format!("`{}` is {ty}, so it cannot be a length", params[length]);
        return Err(FieldFault::Mistyped.because(cause, "a length is an integer"));
    }
    Ok(())
}

fn named_field(
    pointer: usize,
    found: &Found,
    written: Option<&ParamType>,
    model: DataModel,
) -> Result<Resolved> {
    let offset = |&offset: &u64| i32::try_from(offset).ok().filter(|&it| it <= MAX_OFFSET);
    let offsets =
        found.offsets.iter().map(offset).collect::<Option<_>>().ok_or_else(|| {
            Error::new(format!("its offset is over the limit of {MAX_OFFSET} bytes"))
        })?;
    let mut place = FieldPlace { pointer, offsets, ..FieldPlace::default() };
    let mut ty = match written {
        Some(written) => written.clone(),
        None => own_type(found)?,
    };
    let wanted = ty.resolve(model);
    let is_float = |ty: Type| matches!(ty, Type::F32 | Type::F64);
    let size = |ty: Type| if ty == Type::Pointer { model.pointer_size } else { ty.size() };
    let mut declared = None;
    let fits = match found.shape {
        Shape::Number(ref own) => {
            let own = *declared.insert(own.resolve(model));
            wanted.is_scalar() && size(wanted) == size(own) && is_float(wanted) == is_float(own)
        }
        Shape::Pointer { .. } => {
            !wanted.is_scalar() || (size(wanted) == model.pointer_size && !is_float(wanted))
        }
        Shape::Array { size, .. } | Shape::Struct { size } | Shape::Other { size, .. } => {
            place.array_offset = place.offsets.pop();
            let size = if may_be_flexible(found) { None } else { size };
            let holds_text =
                matches!(found.shape, Shape::Array { element: Element::Char | Element::Byte, .. });
            let fits = match (&mut ty, size) {
                (ParamType::Exact(Type::Bytes(length)), Some(size)) => u64::from(*length) <= size,
                (ParamType::Counted { limit, .. }, Some(size)) => {
                    *limit = size.min(u64::from(*limit)) as u16;
                    *limit > 0
                }
                (ParamType::Exact(Type::Str), _) => {
                    place.capacity = size;
                    true
                }
                _ => !wanted.is_scalar(),
            };
            fits && (wanted != Type::Str || holds_text)
        }
    };
    if !fits && let Some(written) = written {
        let cause = format!("it is {}, and not {written}", describe(&found.shape));
        return Err(FieldFault::Mistyped.because(cause, "correct its type, or leave that out"));
    }
    Ok(Resolved { ty: Some(ty), field: Some(place), declared })
}

/// Whether the field is a trailing `char data[1]`, which before C99 stood for a flexible array.
fn may_be_flexible(found: &Found) -> bool {
    found.is_last && matches!(found.shape, Shape::Array { size: Some(1), .. })
}

fn own_type(found: &Found) -> Result<ParamType> {
    let remedy = match found.shape {
        Shape::Number(ref ty) => return Ok(ty.clone()),
        Shape::Pointer { is_text: true } => return Ok(ParamType::Exact(Type::Str)),
        Shape::Pointer { is_text: false } => return Ok(ParamType::Exact(Type::Pointer)),
        Shape::Array { .. } if may_be_flexible(found) => {
            "at the end of a struct it may stand for more: give a type, such as `str` or `bytes[1]`"
        }
        Shape::Array { element: Element::Char, .. } => return Ok(ParamType::Exact(Type::Str)),
        Shape::Array { element: Element::Byte, size: Some(size) }
            if size <= Type::MAX_BYTES.into() =>
        {
            return Ok(ParamType::Exact(Type::Bytes(size as u16)));
        }
        Shape::Array { .. } => "give an index, or a type such as `bytes[16]` or `bytes[len]`",
        Shape::Struct { .. } => "name one of its fields, or give a type such as `bytes[16]`",
        Shape::Other { .. } => "its bytes can be read, with a type such as `bytes[16]`",
    };
    let cause = format!("it is {}, which is not read as one value", describe(&found.shape));
    Err(FieldFault::Mistyped.because(cause, remedy))
}

fn describe(shape: &Shape) -> String {
    let sized = |what: &str, size: Option<u64>| match size {
        Some(size) => format!("{what} of {}", crate::text::count(size, "byte")),
        None => what.to_owned(),
    };
    match shape {
        Shape::Number(ty) => ty.to_string(),
        Shape::Pointer { .. } => "a pointer".to_owned(),
        Shape::Array { size, .. } => sized("an array", *size),
        Shape::Struct { size } => sized("a struct", *size),
        Shape::Other { what, .. } => what.to_string(),
    }
}
