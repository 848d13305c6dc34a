//! `SDT_STRICT`, which turns every skip into a failure.

use std::env;

use sdt_tracer::{Error, Result};

/// Reads `SDT_STRICT`. An unknown value is an error, because it may have been meant as "yes".
pub(crate) fn is_strict() -> Result<bool> {
    let value = env::var_os("SDT_STRICT").unwrap_or_default();
    match &*value.to_string_lossy().trim().to_lowercase() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(Error::new(format!("SDT_STRICT is `{}`", value.display()))
            .with_remedy("set it to 1 or 0")),
    }
}
