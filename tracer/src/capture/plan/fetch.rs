//! Describes how to read each argument of a site, in a form that every back end can use.

use crate::arch::Operand;
use crate::elf::{ElfFile, Resolved};
use crate::error::{Error, Result};
use crate::event::{Field, Type, Value};
use crate::spec::{DataModel, ParamType, Params, Spec};
use crate::units::Address;

/// How to read one argument. Each `Fetch` is independent of those for other arguments.
///
/// If `declared` is `Bytes`, the value is that many bytes at the operand's location. Otherwise:
///
/// 1. Read a value of type `declared` from the operand.
/// 2. For each of `offsets`, add the offset to the value and read from that address. The last read
///    has the [`Type::size`] of `wanted`, and earlier ones read a pointer.
/// 3. If `wanted` is `Str` or `Bytes`, the value is an address, and the data starts `array_offset`
///    bytes after it. `count`, if set, says how to read the data's length.
///
/// An address of 0 is never followed: it gives [`Value::NULL`].
#[derive(Clone, Debug, PartialEq)]
pub(in crate::capture) struct Fetch {
    pub(in crate::capture) operand: Operand,
    pub(in crate::capture) declared: Type,
    pub(in crate::capture) wanted: Type,
    pub(in crate::capture) offsets: Vec<i32>,
    pub(in crate::capture) array_offset: i32,
    pub(in crate::capture) count: Option<Box<Count>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::capture) struct Count {
    pub(in crate::capture) length: Fetch,
    /// No more bytes than this are read.
    pub(in crate::capture) limit: u16,
    /// Whether the value is text in a `char[N]`, which ends early if it contains a NUL.
    pub(in crate::capture) ends_at_nul: bool,
}

impl Fetch {
    fn new(operand: Operand, declared: Type) -> Self {
        Self {
            operand,
            declared,
            wanted: declared,
            offsets: Vec::new(),
            array_offset: 0,
            count: None,
        }
    }

    /// Converts the final `bits` of a fetch to a value, ignoring any bits above the type's size.
    #[inline]
    pub(in crate::capture) fn scalar(&self, bits: u64) -> Value<'static> {
        if self.offsets.is_empty() {
            self.wanted.convert(self.declared.decode(bits))
        } else {
            self.wanted.decode(bits)
        }
    }

    /// Yields each of `offsets`, with the number of bytes to read there.
    pub(in crate::capture) fn members(&self) -> impl Iterator<Item = (i32, u8)> {
        let size = |at: usize| if at + 1 == self.offsets.len() { self.wanted.size() } else { 8 };
        self.offsets.iter().enumerate().map(move |(at, &offset)| (offset, size(at)))
    }

    /// Converts the value fetched for [`Count::length`] to a byte count. Fails if it is negative.
    pub(in crate::capture) fn length(value: Value<'_>) -> Result<usize, &'static str> {
        value.as_int().and_then(|length| length.try_into().ok()).ok_or(Value::BAD_LENGTH)
    }

    /// Builds a value whose length is `length`, from the `bytes` that could be read.
    pub(in crate::capture) fn counted<'a>(&self, bytes: &'a [u8], length: usize) -> Value<'a> {
        let is_whole = bytes.len() == length;
        if self.count.as_ref().is_some_and(|count| count.ends_at_nul) {
            return Self::char_array(bytes, is_whole);
        }
        Self::counted_as(self.wanted, bytes, is_whole)
    }

    /// Builds a string value from a `char[N]`. `is_whole` says whether `bytes` holds all N bytes.
    pub(in crate::capture) fn char_array(bytes: &[u8], is_whole: bool) -> Value<'_> {
        match bytes.iter().position(|&byte| byte == 0) {
            Some(end) => Value::Str(&bytes[..end]),
            None => Self::counted_as(Type::Str, bytes, is_whole),
        }
    }

    /// Builds a string or bytes value of explicit length. `is_whole` is false if it was truncated.
    pub(in crate::capture) fn counted_as(wanted: Type, bytes: &[u8], is_whole: bool) -> Value<'_> {
        match (wanted, is_whole) {
            (Type::Str, true) => Value::Str(bytes),
            (Type::Str, false) => Value::CutStr(bytes),
            (_, true) => Value::Bytes(bytes),
            (_, false) => Value::Unreadable("it is longer than the limit of what is read"),
        }
    }

    /// Whether the operand can be a pointer. A literal `0` counts, even if its SDT note says `int`.
    fn is_address(&self) -> bool {
        matches!(self.declared, Type::Signed(8) | Type::Unsigned(8) | Type::Pointer)
            || self.operand == Operand::Constant(0)
    }
}

/// The type that `specs` give each positional argument.
pub(super) fn positional_types(specs: &[&Spec], model: DataModel) -> Vec<Option<Type>> {
    let count = specs.iter().map(|spec| spec.params.positional().len()).max().unwrap_or(0);
    let written =
        |at: usize| specs.iter().find_map(|it| it.params.positional().get(at)?.ty.as_ref());
    (0..count).map(|at| written(at).map(|ty| ty.resolve(model))).collect()
}

struct Resolver<'a> {
    name: &'a str,
    params: &'a Params,
    resolved: Vec<Resolved>,
    places: &'a [(Operand, Type)],
    model: DataModel,
}

impl Resolver<'_> {
    /// How to read parameter `at`. `None` if the site does not pass it, or its pointer or length.
    fn fetch(&self, at: usize) -> Result<Option<Fetch>> {
        let Some(mut fetch) = self.source(at)? else { return Ok(None) };
        let Some(written) = &self.resolved[at].ty else { return Ok(Some(fetch)) };
        fetch.wanted = written.resolve(self.model);
        let is_readable =
            fetch.declared.is_scalar() && (fetch.wanted.is_scalar() || fetch.is_address());
        if !is_readable && (fetch.wanted != fetch.declared || written.length().is_some()) {
            return Err(self.mistyped(at, fetch.declared, &written.to_string()));
        }
        if let (&ParamType::Counted { limit, .. }, Some(at)) = (written, self.params.length_of(at))
        {
            let Some(length) = self.fetch(at)? else { return Ok(None) };
            if !matches!(length.wanted, Type::Signed(_) | Type::Unsigned(_)) {
                return Err(self.mistyped(at, length.wanted, "a length"));
            }
            fetch.count = Some(Box::new(Count { length, limit, ends_at_nul: false }));
        }
        if let Some(capacity) = self.resolved[at].field.as_ref().and_then(|it| it.capacity) {
            let length = Fetch::new(Operand::Constant(capacity), Type::Unsigned(8));
            let limit = capacity.min(Type::MAX_COUNTED.into()) as u16;
            fetch.count = Some(Box::new(Count { length, limit, ends_at_nul: true }));
        }
        Ok(Some(fetch))
    }

    /// Locates parameter `at`, without yet applying the type that the spec gives it.
    fn source(&self, at: usize) -> Result<Option<Fetch>> {
        let Some(field) = &self.resolved[at].field else {
            return Ok(self.places.get(at).map(|(operand, ty)| Fetch::new(operand.clone(), *ty)));
        };
        let Some(mut fetch) = self.source(field.pointer)? else { return Ok(None) };
        if !fetch.is_address() {
            return Err(self.mistyped(field.pointer, fetch.declared, "a pointer"));
        }
        fetch.offsets.extend(&field.offsets);
        fetch.array_offset = field.array_offset.unwrap_or(0);
        Ok(Some(fetch))
    }

    fn mistyped(&self, at: usize, declared: Type, wanted: &str) -> Error {
        let cause = format!(
            "argument {} of {} is {declared}, which cannot be read as {wanted}",
            at + 1,
            self.name
        );
        Error::new(cause).with_remedy(
            "`sdt-trace list -v FILE` shows the types; str, bytes and fields need a pointer",
        )
    }
}

pub(super) struct Arguments {
    pub(super) fields: Vec<Field>,
    pub(super) fetches: Vec<Fetch>,
}

impl Arguments {
    /// Merges the argument lists of all `specs` that name the event `name` at `site` in `file`. The
    /// site's own arguments, located by `places`, come before any struct fields.
    pub(super) fn new(
        name: &str,
        specs: &[&Spec],
        places: Vec<(Operand, Type)>,
        file: &ElfFile,
        site: Address,
    ) -> Result<Self> {
        let model = file.data_model();
        let mut resolvers = Vec::new();
        for Spec { params, .. } in specs {
            let resolved = file.resolve(params, site).map_err(|(_, it)| it.error.during(name))?;
            resolvers.push(Resolver { name, params, resolved, places: &places, model });
        }
        let mut all = Self { fields: Vec::new(), fetches: Vec::new() };
        for (at, (operand, declared)) in places.iter().enumerate() {
            all.add_positional(at, Fetch::new(operand.clone(), *declared), &resolvers)?;
        }
        for resolver in &resolvers {
            for at in resolver.params.positional().len()..resolver.params.len() {
                all.add_member(at, resolver)?;
            }
        }
        Ok(all)
    }

    fn add_positional(
        &mut self,
        at: usize,
        plain: Fetch,
        resolvers: &[Resolver<'_>],
    ) -> Result<()> {
        let mut name: Option<&String> = None;
        let mut typed: Option<(&ParamType, Fetch)> = None;
        for resolver in resolvers {
            let Some(param) = resolver.params.positional().get(at) else { continue };
            name = name.or(param.name.as_ref());
            let Some(written) = &param.ty else { continue };
            let fetch = resolver.fetch(at)?.unwrap_or_else(|| Fetch {
                operand: Operand::Unreadable("its site passes no length".to_owned()),
                wanted: written.resolve(resolver.model),
                ..plain.clone()
            });
            let (first, first_fetch) = typed.get_or_insert((written, fetch.clone()));
            if *first_fetch != fetch {
                let cause = format!(
                    "argument {} of {} is asked for both as {first} and as {written}",
                    at + 1,
                    resolver.name
                );
                return Err(Error::new(cause).with_remedy("give it one type"));
            }
        }
        let fetch = typed.map_or(plain, |(_, fetch)| fetch);
        let name = name.cloned().unwrap_or_else(|| Field::default_name(at));
        self.fields.push(Field::new(name, fetch.wanted));
        self.fetches.push(fetch);
        Ok(())
    }

    fn add_member(&mut self, at: usize, resolver: &Resolver<'_>) -> Result<()> {
        let param = &resolver.params[at];
        let (Some(name), Some(ty)) = (&param.name, &resolver.resolved[at].ty) else {
            return Ok(());
        };
        let fetch = resolver.fetch(at)?.unwrap_or_else(|| Fetch {
            wanted: ty.resolve(resolver.model),
            ..Fetch::new(
                Operand::Unreadable("its site passes no such pointer".into()),
                Type::Pointer,
            )
        });
        match self.fields.iter().position(|field| field.name == *name) {
            Some(same) if self.fetches[same] == fetch => Ok(()),
            Some(_) => {
                let cause = format!("two arguments of {} are called `{name}`", resolver.name);
                Err(Error::new(cause).with_remedy("give each a name of its own"))
            }
            None => {
                let location = Some(resolver.params.location(at));
                self.fields.push(Field { location, ..Field::new(name, fetch.wanted) });
                self.fetches.push(fetch);
                Ok(())
            }
        }
    }
}
