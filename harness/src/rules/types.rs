//! Whether a marker's sites pass the types that the contract states, and a provider file declares.

use sdt_tracer::internal::{Param, ParamType, count};
use sdt_tracer::{Argument, ElfFile, Site, Type};

use crate::contract::{MarkerRule, Span};
use crate::lint;
use crate::provider::CType;
use crate::report::{Code, Finding};

type Sites<'a> = [(&'a ElfFile, &'a Site)];

/// What one argument must be.
struct Wanted<'a> {
    name: &'a str,
    /// `None` takes any type.
    ty: Option<CType>,
    span: &'a Span,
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

    /// Notes have no pointer type: a pointer is an integer of the machine's width.
    fn is_type_of(&self, arg: &Argument, file: &ElfFile) -> bool {
        let has_size = |size: u8| [Type::Signed(size), Type::Unsigned(size)].contains(&arg.ty);
        match &self.ty {
            None | Some(CType::Unresolved(_)) => true,
            Some(CType::Enum) => has_size(4),
            Some(CType::Known(written)) => match written.resolve(file.data_model()) {
                ty if ty == arg.ty => written.length().is_none(),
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

/// An argument list, and where it comes from.
struct Signature<'a> {
    args: Vec<Wanted<'a>>,
    span: &'a Span,
    /// The line of a provider file. There, a literal counts as the declared type, as it does in a
    /// call. A contract states what the notes say, so there some other site must pass that type.
    declared_at: Option<&'a str>,
}

impl Signature<'_> {
    fn check(&self, name: &str, sites: &Sites<'_>) -> Option<Finding> {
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
        let wrong: Vec<&Site> =
            sites.iter().filter(|site| mismatch(site).is_some()).map(|site| site.1).collect();
        let expected: Vec<String> = self.args.iter().map(Wanted::describe).collect();
        let help = match self.declared_at {
            Some(place) => format!("`dtrace -h` converts no argument: cast it, or change {place}"),
            None => {
                "tracing scripts rely on the type: cast the argument, or change the contract".into()
            }
        };
        let finding = Finding::new(Code::WrongType, message)
            .at(span)
            .compare(format!("({})", expected.join(", ")), lint::signatures(&wrong))
            .evidence(wrong.iter().map(|site| format!("the site at {}", site.address)));
        Some(finding.help(help))
    }
}

fn stated(rule: &MarkerRule) -> Option<Signature<'_>> {
    let stated = rule.stated.as_ref()?;
    let args = stated.value.iter().map(|param| Wanted {
        name: param.value.name.as_deref().unwrap_or("_"),
        ty: param.value.ty.clone().map(CType::Known),
        span: &param.span,
    });
    Some(Signature { args: args.collect(), span: &stated.span, declared_at: None })
}

fn declared(rule: &MarkerRule) -> Option<Signature<'_>> {
    let probe = &rule.declared.as_ref()?.value;
    let span = &rule.span;
    let args = probe.args.as_ref()?.iter();
    let args = args.map(|arg| Wanted { name: &arg.name, ty: Some(arg.ty.clone()), span });
    Some(Signature { args: args.collect(), span, declared_at: Some(&probe.place) })
}

/// The skip for declared types that we could not resolve, and that the contract does not state.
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

pub(super) fn check(rule: &MarkerRule, sites: &Sites<'_>) -> Vec<Finding> {
    let signatures = [declared(rule), stated(rule)];
    let wrong = signatures.iter().flatten().find_map(|it| it.check(&rule.name, sites));
    wrong.into_iter().chain(unresolved(rule)).collect()
}

/// Whether the arguments can be read as the rule says, although some type is wrong.
pub(super) fn are_convertible(rule: &MarkerRule, sites: &Sites<'_>) -> bool {
    let is_integer = |ty: Type| matches!(ty, Type::Signed(_) | Type::Unsigned(_));
    let params = rule.params.positional();
    sites.iter().all(|(file, site)| {
        let is_convertible = |(param, arg): (&Param, &Argument)| {
            let wanted =
                Wanted { name: "", ty: param.ty.clone().map(CType::Known), span: &rule.span };
            let is_number = param.ty.iter().all(|ty| is_integer(ty.resolve(file.data_model())));
            wanted.is_type_of(arg, file)
                || wanted.takes_literal(arg, file)
                || is_number && is_integer(arg.ty)
        };
        site.args.len() == params.len() && params.iter().zip(&site.args).all(is_convertible)
    })
}
