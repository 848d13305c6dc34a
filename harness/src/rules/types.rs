//! Checks the argument types at a marker's sites against the contract and the provider file.

use sdt_tracer::internal::{Param, ParamType, SourceLines, count};
use sdt_tracer::{Argument, ElfFile, Site, Type};

use crate::contract::{MarkerRule, Span};
use crate::lint;
use crate::provider::CType;
use crate::report::{Code, Finding};

type Sites<'a> = [(&'a ElfFile, &'a Site)];

struct Wanted<'a> {
    name: &'a str,
    ty: Option<CType>,
    span: &'a Span,
    fit: Fit,
}

/// How closely a site's type must match the wanted type.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    Exact,
    /// The wanted type must hold every value of the site's type, as `int` does for `uint8_t`.
    Holds,
    /// Only the width must match, as with `trust_signs = false`. A narrower type will not do, since
    /// we could not tell whether to sign-extend it.
    Width,
}

fn width(ty: Type) -> Option<u8> {
    match ty {
        Type::Signed(bytes) | Type::Unsigned(bytes) => Some(bytes),
        Type::F32 => Some(4),
        Type::F64 => Some(8),
        _ => None,
    }
}

impl Fit {
    fn allows(self, wanted: Type, passed: Type) -> bool {
        match (self, wanted, passed) {
            _ if wanted == passed => true,
            (Self::Width, ..) => width(wanted).is_some() && width(wanted) == width(passed),
            (Self::Holds, Type::Signed(outer), Type::Signed(inner) | Type::Unsigned(inner))
            | (Self::Holds, Type::Unsigned(outer), Type::Unsigned(inner)) => outer > inner,
            (Self::Holds, Type::F64, Type::F32) => true,
            _ => false,
        }
    }
}

impl Wanted<'_> {
    fn describe(&self) -> String {
        match &self.ty {
            None => self.name.to_owned(),
            Some(CType::Known(ty)) => format!("{}: {ty}", self.name),
            Some(CType::Enum) => format!("{}: enum", self.name),
            Some(CType::Unresolved(spelling)) => format!("{}: {spelling}", self.name),
        }
    }

    /// Whether `arg` has the wanted type. SDT notes declare pointers as pointer-sized integers.
    fn is_type_of(&self, arg: &Argument, file: &ElfFile) -> bool {
        let has_size = |size: u8| [Type::Signed(size), Type::Unsigned(size)].contains(&arg.ty);
        match &self.ty {
            None | Some(CType::Unresolved(_)) => true,
            Some(CType::Enum) => has_size(4) || self.fit.allows(Type::Signed(4), arg.ty),
            Some(CType::Known(written)) => match written.resolve(file.data_model()) {
                ty if self.fit.allows(ty, arg.ty) => written.length().is_none(),
                Type::Pointer | Type::Str | Type::Bytes(_) => has_size(file.pointer_size()),
                _ => false,
            },
        }
    }

    fn takes_literal(&self, arg: &Argument, file: &ElfFile) -> bool {
        let resolved = |ty: &ParamType| ty.resolve(file.data_model());
        matches!(&self.ty, Some(CType::Known(ty)) if lint::is_literal_of(arg, resolved(ty)))
    }
}

/// The argument types expected of a marker, and where they were declared.
struct Signature<'a> {
    args: Vec<Wanted<'a>>,
    span: &'a Span,
    /// The `FILE:LINE` of the declaration in a provider file, or `None` for a contract's `args`.
    /// Against a provider file, a site may pass any literal that fits the declared type. Against
    /// `args`, it may do so only if some site passes exactly the stated type.
    declared_at: Option<&'a str>,
}

impl Signature<'_> {
    fn check(&self, name: &str, sites: &Sites<'_>, lines: &mut SourceLines) -> Option<Finding> {
        let is_passed = |(at, wanted): (usize, &Wanted<'_>)| {
            let passes = |(file, site): &(&ElfFile, &Site)| {
                site.args.get(at).is_some_and(|arg| wanted.is_type_of(arg, file))
            };
            self.declared_at.is_some() || sites.iter().any(passes)
        };
        let takes_literals: Vec<bool> = self.args.iter().enumerate().map(is_passed).collect();
        let mismatch = |&(file, site): &(&ElfFile, &Site)| -> Option<(&Span, String)> {
            if site.args.len() != self.args.len() {
                let has = count(site.args.len() as u64, "argument");
                return Some((self.span, format!("{name} has {has}")));
            }
            let mut args = self.args.iter().zip(&site.args).zip(&takes_literals);
            let ((wanted, arg), _) = args.find(|((wanted, arg), takes_literal)| {
                !(wanted.is_type_of(arg, file)
                    || **takes_literal && wanted.takes_literal(arg, file))
            })?;
            Some((wanted.span, format!("`{}` of {name} is {}", wanted.name, arg.ty)))
        };
        let (span, message) = sites.iter().find_map(mismatch)?;
        let wrong: Vec<_> = sites.iter().filter(|site| mismatch(site).is_some()).collect();
        let passed = lint::signatures(&Vec::from_iter(wrong.iter().map(|(_, site)| *site)));
        let places = wrong.iter().map(|(file, site)| {
            let line = lines.of(file, site.address).map(|line| format!(", {line}"));
            let signature = lint::signatures(&[site]);
            let file = file.path().file_name().unwrap_or_default().display();
            format!("{signature} at {} in {file}{}", site.address, line.unwrap_or_default())
        });
        let expected: Vec<String> = self.args.iter().map(Wanted::describe).collect();
        let help = match self.declared_at {
            Some(place) => format!(
                "`dtrace -h` converts no argument: cast it, change {place}, or state its type in `args`"
            ),
            None => {
                "tracing scripts rely on the type: cast the argument, or change the contract".into()
            }
        };
        let finding = Finding::new(Code::WrongType, message)
            .at(span)
            .compare(format!("({})", expected.join(", ")), passed)
            .evidence(places);
        Some(finding.help(help))
    }
}

fn stated(rule: &MarkerRule, fit: Fit) -> Option<Signature<'_>> {
    let stated = rule.stated.as_ref()?;
    let args = stated.value.iter().map(|param| Wanted {
        name: param.value.name.as_deref().unwrap_or("_"),
        ty: param.value.ty.clone().map(CType::Known),
        span: &param.span,
        fit,
    });
    Some(Signature { args: args.collect(), span: &stated.span, declared_at: None })
}

/// The signature from the provider file. Types that the contract overrides are left out.
fn declared(rule: &MarkerRule, fit: Fit) -> Option<Signature<'_>> {
    let probe = &rule.declared.as_ref()?.value;
    let span = &rule.span;
    let args = probe.args.as_ref()?.iter().enumerate().map(|(at, arg)| {
        let ty = rule.stated_type(at).is_none().then(|| arg.ty.clone());
        Wanted { name: &arg.name, ty, span, fit }
    });
    Some(Signature { args: args.collect(), span, declared_at: Some(&probe.place) })
}

/// Reports a skipped check if a declared type is unresolved and the contract gives no type for it.
fn unresolved(rule: &MarkerRule) -> Option<Finding> {
    let probe = &rule.declared.as_ref()?.value;
    let is_open = |at: usize| rule.params.get(at).is_none_or(|param| param.ty.is_none());
    let reasons: Vec<String> = match &probe.args {
        None if rule.stated.is_some() => Vec::new(),
        None => vec!["the branches of an #if declare it differently".to_owned()],
        Some(args) => (args.iter().enumerate())
            .filter_map(|(at, arg)| match &arg.ty {
                CType::Unresolved(ty) if is_open(at) => Some(format!("`{}` is `{ty}`", arg.name)),
                _ => None,
            })
            .collect(),
    };
    (!reasons.is_empty()).then(|| {
        let message = format!("a type of {} was not checked: {}", rule.name, reasons.join(", "));
        let help = format!("give it a typedef above {}, or state it in `args`", probe.place);
        Finding::new(Code::UnresolvedType, message).at(&rule.span).help(help)
    })
}

pub(crate) fn check(
    rule: &MarkerRule,
    sites: &Sites<'_>,
    trust_signs: bool,
    lines: &mut SourceLines,
) -> Vec<Finding> {
    let signatures = if trust_signs {
        [declared(rule, Fit::Holds), stated(rule, Fit::Exact)]
    } else {
        [declared(rule, Fit::Width), stated(rule, Fit::Width)]
    };
    let wrong = signatures.iter().flatten().find_map(|it| it.check(&rule.name, sites, lines));
    wrong.into_iter().chain(unresolved(rule)).collect()
}

/// Whether the arguments can still be converted to the contract's types, despite a type mismatch.
pub(super) fn are_convertible(rule: &MarkerRule, sites: &Sites<'_>, trust_signs: bool) -> bool {
    let is_integer = |ty: Type| matches!(ty, Type::Signed(_) | Type::Unsigned(_));
    let fit = if trust_signs { Fit::Holds } else { Fit::Width };
    let params = rule.params.positional();
    sites.iter().all(|(file, site)| {
        let is_convertible = |(param, arg): (&Param, &Argument)| {
            let ty = param.ty.clone().map(CType::Known);
            let wanted = Wanted { name: "", ty, span: &rule.span, fit };
            let is_number = param.ty.iter().all(|ty| is_integer(ty.resolve(file.data_model())));
            wanted.is_type_of(arg, file)
                || wanted.takes_literal(arg, file)
                || (trust_signs && is_number && is_integer(arg.ty))
        };
        site.args.len() == params.len() && params.iter().zip(&site.args).all(is_convertible)
    })
}
