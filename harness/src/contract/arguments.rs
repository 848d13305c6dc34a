//! Parses a marker's `args`, and merges them with its declaration in a DTrace provider file.

use sdt_tracer::Type;
use sdt_tracer::internal::{Param, ParamType, Params};

use super::node::{Fault, Node, Parsed};
use super::span::{At, Span};
use crate::provider::{CType, Probe};

pub(super) fn parse(node: &Node<'_>) -> Parsed<At<Vec<At<Param>>>> {
    let mut params = Vec::new();
    for item in node.items()? {
        let text = item.string()?;
        let name = text.split([':', ' ']).find(|word| !word.is_empty()).unwrap_or_default();
        // Refuse a bare type such as `"i32"`: it would be taken as a name, and go unchecked.
        let is_type = !text.contains(':') && name != "ptr" && name.parse::<Type>().is_ok();
        let is_word = name.chars().all(|c| c.is_alphanumeric() || c == '_');
        if is_type || !is_word || name.is_empty() || text.trim_start().starts_with(':') {
            return Err(item
                .fault(format!("`{text}` does not start with the argument's name"))
                .help("write \"name: type\", such as \"fd: i32\""));
        }
        params.push(item.at(text.parse().map_err(|error| Fault::of(&item.span, &error))?));
    }
    Ok(node.at(params))
}

fn declared(probe: &Probe) -> Vec<Param> {
    let param = |name: &String, ty: &CType| Param {
        name: Some(name.clone()),
        ty: if let CType::Known(ty) = ty { Some(ty.clone()) } else { None },
        member: None,
    };
    probe.args.iter().flatten().map(|arg| param(&arg.name, &arg.ty)).collect()
}

/// Whether `stated` lists only struct fields, which then add to the provider file's arguments.
pub(super) fn has_only_fields(stated: &[At<Param>]) -> bool {
    stated.first().is_some_and(|first| first.value.member.is_some())
}

/// Merges the contract's `args` (`stated`) with the provider file's declaration (`probe`). The
/// contract wins, and the declaration fills in missing names and types.
pub(super) fn merge(
    stated: Option<&[At<Param>]>,
    probe: Option<&Probe>,
    fallback: &Span,
) -> Parsed<Params> {
    let declared = probe.map(declared).unwrap_or_default();
    let is_inherited = stated.is_none_or(has_only_fields);
    let stated = stated.unwrap_or_default();
    let mut params = if is_inherited { declared.clone() } else { Vec::new() };
    let inherited = params.len();
    params.extend(stated.iter().map(|param| param.value.clone()));
    let positional = params.iter().take_while(|param| param.member.is_none()).count();
    let declared = if positional == declared.len() { declared } else { Vec::new() };
    for (param, declared) in params.iter_mut().zip(&declared) {
        param.name = param.name.take().or_else(|| declared.name.clone());
    }
    for (at, declared) in declared.iter().enumerate() {
        let ty = match &declared.ty {
            // The next argument is the length. The contract may rename it, so look in `params`.
            Some(ParamType::Counted { is_text, .. }) => {
                params[at + 1].name.as_ref().map(|length| ParamType::counted(*is_text, length))
            }
            other => other.clone(),
        };
        params[at].ty = params[at].ty.take().or(ty);
    }
    Params::new(params).map_err(|(at, error)| {
        let span = at.checked_sub(inherited).map_or(fallback, |at| &stated[at].span);
        Fault::of(span, &error)
    })
}
