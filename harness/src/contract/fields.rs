//! Struct fields that a contract refers to by name. Their types come from the binary's debug info,
//! so the contract is parsed once without the types, and again with them.

use sdt_tracer::Type;
use sdt_tracer::internal::ParamType;
use toml::de::DeValue;

use crate::marker_id::ByMarker;

/// For each marker, the argument types found in the DWARF. A marker's list is empty if its `args`
/// name no struct, or if its fields cannot be read.
pub(crate) type FieldTypes = ByMarker<Vec<Option<ParamType>>>;

/// Guesses a field's type from the condition on it, for when the real type is unknown. A wrong
/// guess is harmless: a marker whose fields stay unknown is never armed.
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
