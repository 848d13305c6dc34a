//! Struct fields that a contract gives by name. Their types come from the binary's debug info, so
//! the contract is parsed once without the types, and again with them.

use sdt_tracer::Type;
use sdt_tracer::internal::ParamType;
use toml::de::DeValue;

use crate::marker_id::ByMarker;

/// For each marker, the type of each of its arguments in the files. It is empty for a marker that
/// names no struct, and for one whose fields cannot be read.
pub(crate) type FieldTypes = ByMarker<Vec<Option<ParamType>>>;

/// The type to assume when parsing a condition on a field of unknown type. A wrong guess is
/// harmless: such a marker cannot be armed, so the condition never sees a hit.
pub(super) fn assumed_type(test: &DeValue<'_>) -> Option<Type> {
    has_text(test).then_some(Type::Str)
}

fn has_text(value: &DeValue<'_>) -> bool {
    match value {
        DeValue::String(_) => true,
        DeValue::Array(items) => items.iter().any(|item| has_text(item.get_ref())),
        DeValue::Table(table) => table.values().any(|item| has_text(item.get_ref())),
        _ => false,
    }
}
