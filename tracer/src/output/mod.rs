//! Tables and JSON, shared with the harness. The reports of `sdt-trace` are in `render`.

pub(crate) mod fit;
pub(crate) mod json;
pub(crate) mod table;
