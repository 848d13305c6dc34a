//! The request to the sandbox and its answer. Both are passed as files in the scratch directory.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use sdt_tracer::internal::{During, Params};
use sdt_tracer::{Error, ErrorKind, Result, Spec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Job {
    /// The command to run, or empty if only a server runs.
    pub(crate) argv: Vec<OsString>,
    pub(crate) env: Vec<(OsString, OsString)>,
    /// Standard input, which is passed in a file of its own.
    #[serde(skip)]
    pub(crate) stdin: Vec<u8>,
    pub(crate) timeout: Duration,
    pub(crate) tracing: Option<Tracing>,
    pub(crate) server: Option<ServerJob>,
}

impl Job {
    /// The time limit for the whole job, including the time for any server to start and stop.
    pub(super) fn total_time(&self) -> Duration {
        let steps = |server: &ServerJob| {
            server.timeout.saturating_mul(2).saturating_add(Duration::from_secs(10))
        };
        self.timeout.saturating_add(self.server.as_ref().map(steps).unwrap_or_default())
    }

    pub(super) fn words(&self) -> impl Iterator<Item = &OsString> {
        self.server.iter().flat_map(|server| &server.argv).chain(&self.argv)
    }
}

/// A server that is started before the command, and stopped after it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ServerJob {
    pub(crate) argv: Vec<OsString>,
    pub(crate) ready: ReadySign,
    pub(crate) stop: i32,
    pub(crate) timeout: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum ReadySign {
    Path(OsString),
    Port(u16),
    /// A regular expression to wait for on standard output. `Stderr` waits on standard error.
    Stdout(String),
    Stderr(String),
    Marker(String),
}

/// The report from the driver, the process that runs the server and the command. `command` and
/// `server` are `waitpid` statuses, or `None` if that program timed out or never ran.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct DriverReport {
    /// When the server was first seen ready, in CLOCK_MONOTONIC nanoseconds. `None` if never.
    pub(super) ready_at: Option<u64>,
    /// When the server was last seen not to be ready.
    pub(super) unready_at: u64,
    pub(super) command: Option<i32>,
    pub(super) server: Option<i32>,
    pub(super) was_signalled: bool,
    pub(super) error: Option<String>,
}

pub(super) mod file {
    pub(in crate::sandbox) const STDIN: &str = "stdin";
    pub(in crate::sandbox) const REQUEST: &str = "request";
    pub(in crate::sandbox) const OUTCOME: &str = "outcome";
    pub(in crate::sandbox) const DRIVER: &str = "driver";
    pub(in crate::sandbox) const SERVER_STDOUT: &str = "server.stdout";
    pub(in crate::sandbox) const SERVER_STDERR: &str = "server.stderr";
    /// The tracer creates this file at the first hit of the server's `ready` marker.
    pub(in crate::sandbox) const READY: &str = "ready";
    /// `lockstep` writes to this file the time of the first hit at which the server was ready.
    pub(in crate::sandbox) const FIRST_HIT: &str = "first-hit";
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tracing {
    pub(crate) probes: Vec<Probe>,
    /// Absolute paths of files to search for markers, besides the command's own program.
    pub(crate) files: Vec<OsString>,
    /// The back end's name, as `--backend` takes it.
    pub(crate) backend: String,
    pub(crate) buffer: Option<u64>,
    /// Whether to check the server's readiness at each hit, while ptrace has the thread stopped.
    pub(crate) lockstep: bool,
}

/// A [`Spec`] in a form that can be serialized.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Probe {
    /// An event as `sdt-trace -e` takes it.
    Written(String),
    /// A marker's exact name, and its arguments as `-e` takes them.
    Marker(String, Vec<String>),
}

impl Probe {
    pub(super) fn spec(&self) -> Result<Spec> {
        match self {
            Self::Written(text) => text.parse(),
            Self::Marker(marker, args) => {
                let params = args.iter().map(|arg| arg.parse()).collect::<Result<_>>()?;
                Ok(Spec::marker(marker, Params::new(params).map_err(|(_, error)| error)?))
            }
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) isolate: bool,
    pub(super) user: Option<(u32, u32)>,
    pub(super) job: Job,
}

impl Request {
    pub(super) fn write(&self, root: &Path) -> Result<()> {
        fs::write(root.join(file::STDIN), &self.job.stdin).during(|| "cannot write the input")?;
        write(&root.join(file::REQUEST), self)
    }

    pub(super) fn read(root: &Path) -> Result<Self> {
        serde_json::from_slice(&fs::read(root.join(file::REQUEST))?).map_err(Error::new)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Outcome {
    Ran {
        /// The time, in nanoseconds, at which the command's leftover descendants were killed.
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
    pub(super) fn into_error(self) -> Error {
        let Self::Failed { unavailable, cause, remedy } = self else {
            return Error::new(format!("the sandbox gave an answer that does not fit: {self:?}"));
        };
        let error = if unavailable { Error::unavailable(cause) } else { Error::new(cause) };
        match remedy {
            Some(remedy) => error.with_remedy(remedy),
            None => error,
        }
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

/// Writes a reply to the file `name`. Errors are ignored, as the reader reports a missing reply.
pub(super) fn answer(root: &Path, name: &str, message: &impl Serialize) {
    let _ = write(&root.join(name), message);
}

pub(super) fn take<T: DeserializeOwned>(root: &Path, name: &str) -> Option<T> {
    let path = root.join(name);
    let bytes = fs::read(&path).ok()?;
    fs::remove_file(path).ok()?;
    serde_json::from_slice(&bytes).ok()
}

fn write(path: &Path, message: &impl Serialize) -> Result<()> {
    let bytes = serde_json::to_vec(message).map_err(Error::new)?;
    // Only the owner may read the file, because a command's environment may hold secrets.
    (File::options().write(true).create(true).truncate(true).mode(0o600).open(path))
        .and_then(|mut file| file.write_all(&bytes))
        .during(|| format!("cannot write {}", path.display()))
}

/// The arguments and variable that make our executable run as the supervisor or the driver.
pub(super) mod role {
    /// The environment variable that gives the scratch directory.
    pub(in crate::sandbox) const VARIABLE: &str = "SDT_HARNESS_SANDBOX";
    pub(in crate::sandbox) const EXECUTABLE: &str = "/proc/self/exe";
    /// The flag that selects the supervisor. If our start-up hook fails to run, a test binary will
    /// reject the flag as unknown, instead of running all its tests again.
    pub(in crate::sandbox) const SUPERVISOR: &str = "--sdt-sandbox";
    pub(in crate::sandbox) const DRIVER: &str = "--sdt-server";
}
