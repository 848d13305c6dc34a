//! A symbolized stack frame.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::text;

/// One stack frame. It prints as `name at file:line (inlined)`, escaped for a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub(crate) function: Option<String>,
    pub(crate) source: Option<(String, u32)>,
    /// Whether this function was inlined into the function of the next frame.
    pub(crate) inlined: bool,
    pub(crate) binary: Option<PathBuf>,
    /// The offset in `binary`, or the address if there is no binary.
    pub(super) position: u64,
}

impl Frame {
    pub(super) fn unknown(binary: Option<&Path>, position: u64) -> Self {
        let binary = binary.map(Path::to_owned);
        Self { function: None, source: None, inlined: false, binary, position }
    }

    pub(crate) fn named(name: &str) -> Self {
        Self { function: Some(name.to_owned()), ..Self::unknown(None, 0) }
    }

    /// The frame's name, followed by its source line if known. It is not escaped.
    pub(crate) fn label(&self) -> String {
        match &self.source {
            Some((file, line)) => format!("{} at {file}:{line}", self.name()),
            None => self.name(),
        }
    }

    /// The function's name, falling back to `file+0xOFFSET` and then the address. It is unescaped.
    pub(crate) fn name(&self) -> String {
        match (&self.function, self.binary.as_deref().and_then(Path::file_name)) {
            (Some(function), _) => function.clone(),
            (None, Some(binary)) => format!("{}+{:#x}", binary.display(), self.position),
            (None, None) => format!("{:#x}", self.position),
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::safe(&self.name()))?;
        if let Some((file, line)) = &self.source {
            write!(f, " at {}:{line}", text::safe(file))?;
        }
        f.write_str(if self.inlined { " (inlined)" } else { "" })
    }
}
