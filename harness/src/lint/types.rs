//! The types that a marker's sites pass, and whether they agree.
//!
//! In C a bare `0` is an `int`, whatever type the other sites pass. Every tracer still reads the
//! right number, so a literal is accepted for any type that can hold its value.

use std::collections::BTreeSet;

use sdt_tracer::{Argument, Site, Type};

use super::sites::site_finding;
use crate::report::{Code, Finding};

fn spell(types: impl Iterator<Item = Type>) -> String {
    format!("({})", types.map(|ty| ty.to_string()).collect::<Vec<_>>().join(", "))
}

fn signature(site: &Site) -> String {
    spell(site.args.iter().map(|arg| arg.ty))
}

pub(crate) fn signatures(sites: &[&Site]) -> String {
    let distinct: BTreeSet<String> = sites.iter().copied().map(signature).collect();
    Vec::from_iter(distinct).join(" and ")
}

/// The signature that all `sites` share or, if they disagree, all their signatures.
pub(crate) fn common_signature(sites: &[&Site]) -> String {
    let types = common_types(sites).and_then(|types| types.into_iter().collect::<Option<Vec<_>>>());
    types.map_or_else(|| signatures(sites), |types| spell(types.into_iter()))
}

fn holds(ty: Type, number: i128) -> bool {
    let bits = |bytes: u8| u32::from(bytes) * 8;
    match ty {
        Type::Signed(bytes) => (-1 << (bits(bytes) - 1)..1 << (bits(bytes) - 1)).contains(&number),
        Type::Unsigned(bytes) => (0..1 << bits(bytes)).contains(&number),
        Type::Pointer | Type::Str | Type::Bytes(_) => number == 0,
        _ => false,
    }
}

/// Whether `arg` is a negative literal cast to unsigned, such as `(uint32_t) -1`, and `ty` is the
/// signed type of the same width.
fn differs_in_sign(arg: &Argument, ty: Type) -> bool {
    let is_same_size =
        matches!((arg.ty, ty), (Type::Unsigned(one), Type::Signed(other)) if one == other);
    is_same_size && arg.operand.contains('-') && arg.literal().is_some_and(|it| !holds(ty, it))
}

/// Whether `arg` is a literal that can stand for a value of type `ty`.
pub(crate) fn is_literal_of(arg: &Argument, ty: Type) -> bool {
    arg.literal().is_some_and(|number| holds(ty, number)) || differs_in_sign(arg, ty)
}

/// For each argument, the type that all sites pass, if there is one. `None` if even the number of
/// arguments differs.
pub(crate) fn common_types(sites: &[&Site]) -> Option<Vec<Option<Type>>> {
    let count = sites.first()?.args.len();
    let common = |at: usize| {
        let args = || sites.iter().map(move |site| &site.args[at]);
        let mut candidates: Vec<Type> = Vec::new();
        let variable = args().find(|arg| arg.literal().is_none());
        for ty in variable.map_or_else(|| args().map(|it| it.ty).collect(), |it| vec![it.ty]) {
            if !candidates.contains(&ty) {
                candidates.push(ty);
            }
        }
        // Try `int` last: a literal is an `int` by default, but has other types only on purpose.
        candidates.sort_by_key(|&ty| ty == Type::Signed(4));
        candidates.into_iter().find(|&ty| args().all(|arg| arg.ty == ty || is_literal_of(arg, ty)))
    };
    sites.iter().all(|site| site.args.len() == count).then(|| (0..count).map(common).collect())
}

pub(super) fn mixed_types(sites: &[&Site]) -> Option<Finding> {
    let name = sites[0].marker();
    let Some(types) = common_types(sites).and_then(Option::<Vec<_>>::from_iter) else {
        return site_finding(
            sites,
            |site| Some(format!(": {}", signature(site))),
            |_| {
                Finding::new(
                    Code::MixedTypes,
                    format!("the types of {name} differ between its sites"),
                )
                .help("cast the arguments to one type at every site")
            },
        );
    };
    let odd_literal = |site: &Site| {
        let (arg, ty) =
            site.args.iter().zip(&types).find(|(arg, ty)| differs_in_sign(arg, **ty))?;
        Some(format!(": {} as {}, where other sites pass {ty}", arg.literal()?, arg.ty))
    };
    site_finding(sites, odd_literal, |sites| {
        let message = format!("{name} passes a negative literal as unsigned at {sites}");
        Finding::new(Code::LiteralSign, message).help("remove the cast, or cast at every site")
    })
}
