//! Checks that each string argument is a pointer. An SDT note cannot tell a pointer from a `long`,
//! so only the hits show it.

use sdt_tracer::internal::ParamType;
use sdt_tracer::{Type, Value};

use crate::facts::Facts;
use crate::marker_id::MarkerId;
use crate::report::{Aspect, Check};

/// Each string argument that had bad pointers and no text, as its marker and its position.
pub(crate) fn never_read(facts: &Facts<'_>) -> Vec<(MarkerId, usize)> {
    let mut found = Vec::new();
    for (marker, hits) in facts.hits.iter() {
        for (at, param) in facts.rules[marker].params.positional().iter().enumerate() {
            let is_string = matches!(
                param.ty,
                Some(ParamType::Exact(Type::Str) | ParamType::Counted { is_text: true, .. })
            );
            let values = || hits.iter().map(|hit| hit.event.args.get(at));
            if is_string
                && values().all(|value| matches!(value, Value::Unreadable(_)))
                && !values().all(Value::is_null)
            {
                found.push((marker, at));
            }
        }
    }
    found
}

/// Gives a failed check for each such argument. It gives none under perf, which cannot read
/// even a valid string if its page is not in memory.
pub(crate) fn check(facts: &Facts<'_>) -> Vec<Check> {
    if !facts.reads_all {
        return Vec::new();
    }
    let check = |(marker, at): (MarkerId, usize)| {
        let rule = &facts.rules[marker];
        let name = rule.params[at].name.as_deref().unwrap_or("_");
        let finding = facts.unreadable(&format!("`{name}`"), &facts.hits[marker]);
        let finding = finding.map(|it| {
            it.at(rule.span_of(at)).help("if it is no string, give it another type in `args`")
        });
        Check::new(format!("{}: `{name}` is a string", rule.name), finding)
            .about(Aspect::Types, &[marker])
    };
    never_read(facts).into_iter().map(check).collect()
}
