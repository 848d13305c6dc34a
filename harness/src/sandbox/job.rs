//! What the caller asks of the sandbox and what it answers, as files in the scratch directory.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use sdt_tracer::internal::During;
use sdt_tracer::{Error, ErrorKind, Result, Spec};
use serde::{Deserialize, Serialize};

/// A command to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) argv: Vec<OsString>,
    pub(crate) env: Vec<(OsString, OsString)>,
    pub(crate) stdin: Vec<u8>,
    pub(crate) timeout: Duration,
    /// `None` runs it with nothing attached.
    pub(crate) tracing: Option<Tracing>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tracing {
    pub(crate) probes: Vec<Probe>,
    /// Absolute paths to search, besides the command's own program.
    pub(crate) files: Vec<OsString>,
    /// As `--backend` takes it.
    pub(crate) backend: String,
    pub(crate) buffer: Option<u64>,
}

/// A [`Spec`], in a form that can be written down.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Probe {
    /// In the event grammar.
    Written(String),
    /// An exact name, with the type of each leading argument.
    Marker(String, Vec<Option<String>>),
}

impl Probe {
    pub(super) fn spec(&self) -> Result<Spec> {
        match self {
            Self::Written(text) => text.parse(),
            Self::Marker(marker, args) => {
                let typed =
                    args.iter().map(|ty| Ok((None, ty.as_deref().map(str::parse).transpose()?)));
                Ok(Spec::marker(marker, typed.collect::<Result<Vec<_>>>()?))
            }
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) isolate: bool,
    /// The user and group to run as.
    pub(super) user: Option<(u32, u32)>,
    pub(super) job: Job,
}

impl Request {
    const FILE: &str = "request";

    pub(super) fn write(&self, root: &Path) -> Result<()> {
        write(&root.join(Self::FILE), self)
    }

    pub(super) fn read(root: &Path) -> Result<Self> {
        serde_json::from_slice(&fs::read(root.join(Self::FILE))?).map_err(Error::new)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Outcome {
    Ran {
        /// When descendants that the command left running were killed, in nanoseconds.
        cut_off_at: Option<u64>,
    },
    /// Namespaces could not be set up, and nothing was run.
    Forbidden(String),
    Failed {
        unavailable: bool,
        cause: String,
        remedy: Option<String>,
    },
}

impl Outcome {
    const FILE: &str = "outcome";

    /// If this fails, the caller finds no answer and says so.
    pub(super) fn write(&self, root: &Path) {
        let _ = write(&root.join(Self::FILE), self);
    }

    pub(super) fn take(root: &Path) -> Option<Self> {
        let bytes = fs::read(root.join(Self::FILE)).ok()?;
        fs::remove_file(root.join(Self::FILE)).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    pub(super) fn into_error(self) -> Error {
        let Self::Failed { unavailable, cause, remedy } = self else {
            return Error::new(format!("the sandbox gave an answer that does not fit: {self:?}"));
        };
        let error = if unavailable { Error::unavailable(cause) } else { Error::new(cause) };
        remedy.into_iter().fold(error, Error::with_remedy)
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self::Failed {
            unavailable: error.kind() == ErrorKind::Unavailable,
            cause: error.cause().to_owned(),
            remedy: error.remedy().map(str::to_owned),
        }
    }
}

fn write(path: &Path, message: &impl Serialize) -> Result<()> {
    let bytes = serde_json::to_vec(message).map_err(Error::new)?;
    // Private, because a command's environment may hold secrets.
    (File::options().write(true).create(true).truncate(true).mode(0o600).open(path))
        .and_then(|mut file| file.write_all(&bytes))
        .during(|| format!("cannot write {}", path.display()))
}
