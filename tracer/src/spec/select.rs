//! Applies specs to a stream of events, the same way for a live run and for a file.

use std::cell::Cell;

use foldhash::HashSet;

use super::filter::{Comparison, Subject};
use super::{DataModel, ParamType, Spec, SpecIndex};
use crate::error::{Error, Result};
use crate::event::{Context, Event, Field, Kind, KindId, Type, Value};
use crate::text;

/// A spec bound to one event kind, whose fields get the spec's names, types and filter.
#[derive(Clone, Debug)]
pub(crate) struct Binding {
    pub(crate) spec: usize,
    /// The spec's alias if it has one, and otherwise the event's name.
    pub(crate) label: String,
    /// The kind's fields, with the spec's names and types.
    pub(crate) fields: Vec<Field>,
    subjects: Vec<Subject>,
    /// The fields' names as captured, before the spec renamed them.
    captured: Vec<String>,
    filter: Vec<(Subject, Comparison)>,
    undecided: Cell<u64>,
}

impl Binding {
    pub(crate) fn new(index: usize, spec: &Spec, kind: &Kind) -> Result<Self> {
        let positions = positions(spec, kind)?;
        let mut fields = kind.fields.clone();
        let mut subjects: Vec<Subject> =
            (0..fields.len()).map(|at| Subject::Arg(at, None)).collect();
        for (index, param) in spec.params.iter().enumerate() {
            let Some(at) = positions[index] else { continue };
            let field = &mut fields[at];
            if let Some(name) = &param.name {
                field.name.clone_from(name);
            }
            let Some(written) = &param.ty else { continue };
            let ty = match (written, field.ty) {
                // Keep the captured type, which has the target's `char` sign or the limit in use.
                (ParamType::Char, Type::Signed(1) | Type::Unsigned(1))
                | (ParamType::Counted { is_text: false, .. }, Type::Bytes(_)) => field.ty,
                _ => written.resolve(DataModel::HOST),
            };
            if ty != field.ty {
                require_convertible(field, ty, kind)?;
                field.ty = ty;
                subjects[at] = Subject::Arg(at, Some(ty));
            }
            if let Some(length) = spec.params.length_of(index).and_then(|it| positions[it]) {
                subjects[at] = Subject::Counted(at, length);
            }
        }
        let mut binding = Self {
            spec: index,
            label: spec.alias.clone().unwrap_or_else(|| kind.name.clone()),
            fields,
            subjects,
            captured: kind.fields.iter().map(|field| field.name.clone()).collect(),
            filter: Vec::new(),
            undecided: Cell::new(0),
        };
        for comparison in &spec.filter {
            let subject = binding.subject(&comparison.subject)?;
            let ty = match subject {
                Subject::Arg(at, _) | Subject::Counted(at, _) => binding.fields[at].ty,
                _ => Type::Unsigned(4),
            };
            if !comparison.suits(ty) && ty != Type::UNKNOWN {
                let cause = format!(
                    "in `{spec}`, `{}` is {ty} and cannot be compared with that value",
                    comparison.subject
                );
                return Err(Error::new(cause).with_remedy(
                    "compare numbers with numbers, and `str` arguments with quoted text",
                ));
            }
            binding.filter.push((subject, comparison.clone()));
        }
        Ok(binding)
    }

    /// Looks up `@pid`, `@tid`, `@cpu`, an argument's name, or `argN`.
    pub(crate) fn subject(&self, name: &str) -> Result<Subject> {
        let names = || self.fields.iter().map(|field| field.name.as_str());
        let at = match name {
            "@pid" => return Ok(Subject::Pid),
            "@tid" => return Ok(Subject::Tid),
            "@cpu" => return Ok(Subject::Cpu),
            _ => names()
                .position(|field| field == name)
                .or_else(|| self.captured.iter().position(|field| field == name))
                .or_else(|| (0..self.fields.len()).find(|&at| Field::default_name(at) == name)),
        };
        at.map(|at| self.subjects[at]).ok_or_else(|| {
            Error::new(format!("{} has no argument `{name}`", self.label)).with_remedy(format!(
                "it has {}; name arguments by position, as in `provider:marker(first, second)`",
                text::some_of(names().chain(["@pid", "@tid", "@cpu"]))
            ))
        })
    }

    pub(crate) fn args<'e>(&self, event: &'e Event) -> impl Iterator<Item = (&str, Value<'e>)> {
        self.fields
            .iter()
            .zip(&self.subjects)
            .map(|(field, subject)| (field.name.as_str(), subject.value(event)))
    }

    pub(crate) fn has_filter(&self) -> bool {
        !self.filter.is_empty()
    }

    /// Whether the hit passes the filter. If a needed value is unreadable or truncated, it returns
    /// false and counts the hit as undecided. Because of that count, call it only once per hit.
    #[inline]
    pub(crate) fn accepts(&self, event: &Event) -> bool {
        self.judge(event).unwrap_or_else(|| {
            self.undecided.set(self.undecided.get() + 1);
            false
        })
    }

    /// Whether the hit passes the filter. `None` if that needs an unreadable or truncated value.
    #[inline]
    pub(crate) fn judge(&self, event: &Event) -> Option<bool> {
        let mut decided = true;
        for (subject, comparison) in &self.filter {
            match comparison.holds(subject.value(event)) {
                Some(true) => {}
                Some(false) => return Some(false),
                None => decided = false,
            }
        }
        decided.then_some(true)
    }
}

const GIVE_IT_WHEN_RECORDING: &str =
    "give the type when recording: memory cannot be read afterwards";

/// For each of the spec's arguments, its index in the fields of `kind`. If the spec is a glob, an
/// argument that this kind lacks gives `None` instead of an error.
fn positions(spec: &Spec, kind: &Kind) -> Result<Vec<Option<usize>>> {
    let named = spec.params.positional().len();
    let passed = kind.fields.iter().filter(|field| field.location.is_none()).count();
    if named > passed && !spec.is_glob() {
        let has = text::count(passed as u64, "argument");
        let cause = format!("`{spec}` names {named} arguments, but {} has {has}", kind.name);
        return Err(Error::new(cause));
    }
    let mut positions: Vec<Option<usize>> =
        (0..named).map(|at| (at < passed).then_some(at)).collect();
    for (index, param) in spec.params.iter().enumerate().skip(named) {
        let location = spec.params.location(index);
        let located = |at: &usize| kind.fields[*at].location.as_ref() == Some(&location);
        // Fall back on the field's name, since JSON Lines do not say where a value was read from.
        let is_called = |at: &usize| Some(&kind.fields[*at].name) == param.name.as_ref();
        let found = (passed..kind.fields.len())
            .filter(located)
            .max_by_key(is_called)
            .or_else(|| (named..passed).find(is_called));
        if found.is_none() && !spec.is_glob() {
            let cause = format!("`{param}` of {} was not captured", kind.name);
            return Err(Error::new(cause).with_remedy(GIVE_IT_WHEN_RECORDING));
        }
        positions.push(found);
    }
    Ok(positions)
}

fn require_convertible(field: &Field, ty: Type, kind: &Kind) -> Result<()> {
    let name = format!("`{}` of {}", field.name, kind.name);
    // A struct field cannot be widened, because only its own bytes were captured.
    let is_wider = field.location.is_some() && ty.size() > field.ty.size();
    if (!(ty.is_scalar() && field.ty.is_scalar()) || is_wider) && field.ty != Type::UNKNOWN {
        let cause = format!("{name} was captured as {}, not as {ty}", field.ty);
        return Err(Error::new(cause).with_remedy(GIVE_IT_WHEN_RECORDING));
    }
    if is_float(field.ty) && !is_float(ty) {
        let cause = format!("{name} is a float, not {ty}");
        return Err(Error::new(cause).with_remedy("leave its type out"));
    }
    Ok(())
}

fn is_float(ty: Type) -> bool {
    matches!(ty, Type::F32 | Type::F64)
}

#[derive(Debug, Default)]
pub(crate) struct Selector {
    specs: Vec<Spec>,
    index: SpecIndex,
    by_kind: Vec<Vec<Binding>>,
}

impl Selector {
    pub(crate) fn new(specs: Vec<Spec>) -> Self {
        Self { index: SpecIndex::new(&specs), specs, by_kind: Vec::new() }
    }

    pub(crate) fn everything() -> Self {
        // Give the `*` glob the tracepoint class, since as a marker it would skip `fn:` and `ret:`.
        Self::new(vec![Spec { class: super::Class::Tracepoint, ..Spec::every_marker() }])
    }

    /// Returns a binding for each spec that matches `kind`, in order. It does not apply filters.
    #[inline]
    pub(crate) fn bindings(&mut self, cx: &Context, kind: KindId) -> Result<&[Binding]> {
        if kind.index() >= self.by_kind.len() {
            self.bind(cx)?;
        }
        Ok(&self.by_kind[kind.index()])
    }

    /// Matches the specs against each new event kind. Call it in `Sink::ready`, so that a bad spec
    /// fails before the target runs.
    pub(crate) fn bind(&mut self, cx: &Context) -> Result<()> {
        for kind in &cx.kinds()[self.by_kind.len()..] {
            let candidates = self.index.candidates(&kind.name).into_iter();
            let named =
                candidates.map(|at| (at, &self.specs[at])).filter(|(_, spec)| spec.selects(kind));
            self.by_kind
                .push(named.map(|(at, spec)| Binding::new(at, spec, kind)).collect::<Result<_>>()?);
        }
        Ok(())
    }

    /// Fails if a required spec matched no event kind, and marks the result incomplete if a filter
    /// could not be evaluated for some hits. Call this after the last event.
    pub(crate) fn finish(&mut self, cx: &mut Context) -> Result<()> {
        self.bind(cx)?;
        let bindings = || self.by_kind.iter().flatten();
        let matched: HashSet<usize> = bindings().map(|binding| binding.spec).collect();
        let unmatched = self
            .specs
            .iter()
            .enumerate()
            .find(|(at, spec)| !spec.optional && !matched.contains(at));
        if let Some((_, spec)) = unmatched {
            let held = cx.names();
            let mut cause = format!(
                "the input has no event `{}`; it holds {}",
                spec.pattern,
                text::some_of(held.iter().copied())
            );
            cause.extend(cx.quality.gaps.iter().map(|gap| format!("; {gap}")));
            return Err(Error::new(cause).with_remedy(match text::nearest(&spec.pattern, held) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("record it with `sdt-trace record -e '{}' -- CMD`", spec.pattern),
            }));
        }
        let undecided: u64 = bindings().map(|binding| binding.undecided.get()).sum();
        if undecided > 0 {
            let hits = text::count(undecided, "hit");
            cx.quality.gap(format!("a filter left out {hits} whose value was unreadable or cut"));
        }
        Ok(())
    }
}
