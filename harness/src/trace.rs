//! Traces a command from a test, and gives its hits as typed values or as stable text.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use sdt_tracer::internal::{safe, text_table};
use sdt_tracer::{Backend, ElfFile, Error, Event, Kind, Nanos, Result, Status, Value};

use crate::contract::{DEFAULT_TIMEOUT, suggest};
use crate::hit_lines::HitLines;
use crate::lint::signatures;
use crate::sandbox::{self, Execution, Job, Observed, Probe, Scratch, Tracing};
use crate::strict::is_strict;

/// A command to trace in fresh namespaces and an empty directory.
///
/// The namespaces keep tests apart. They are no security boundary.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sandbox {
    job: Job,
    events: Vec<String>,
    files: Vec<PathBuf>,
    backend: Backend,
}

impl Sandbox {
    /// Prepares to run `program`, which is a path from the current directory or a name on `PATH`.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let argv = vec![program.as_ref().to_owned()];
        let job = Job { argv, timeout: DEFAULT_TIMEOUT, ..Job::default() };
        Self { job, events: Vec::new(), files: Vec::new(), backend: Backend::Auto }
    }

    /// Appends arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.job.argv.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets an environment variable. The others are inherited.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.job.env.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Sets standard input, which is otherwise empty.
    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.job.stdin = input.into();
        self
    }

    /// Adds an event in `sdt-trace -e` syntax, such as `app:start(id, path: str)` or `app:*`. If no
    /// event is added, every marker is traced.
    pub fn event(mut self, event: impl Into<String>) -> Self {
        self.events.push(event.into());
        self
    }

    /// Looks for markers in this file too, such as a library that is loaded with `dlopen`.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.files.push(path.into());
        self
    }

    /// Picks the back end.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Sets how long the command may run. The default is a minute.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.job.timeout = timeout;
        self
    }

    /// Runs the command until it ends.
    ///
    /// A [`Trace`] is always complete: lost events and a time-out are errors. With `SDT_STRICT=1`,
    /// it is also an error if the command could not be isolated in namespaces.
    pub fn run(&self) -> Result<Trace> {
        let mut job = self.job.clone();
        if job.argv[0].as_bytes().contains(&b'/') {
            job.argv[0] = path::absolute(&job.argv[0])?.into();
        }
        let events = if self.events.is_empty() { &["*:*".to_owned()][..] } else { &self.events };
        let files = self.files.iter().map(|file| path::absolute(file).map(OsString::from));
        let files: Vec<OsString> = files.collect::<Result<_, _>>()?;
        let Execution { run, .. } = sandbox::on_backend(self.backend, |backend| {
            let probes = events.iter().cloned().map(Probe::Written).collect();
            let backend = backend.to_string();
            let tracing = Tracing { probes, files: files.clone(), backend, ..Tracing::default() };
            let scratch = Scratch::new(None)?;
            let run = sandbox::run(&scratch, &Job { tracing: Some(tracing), ..job.clone() })?;
            Ok(Execution { run, scratch })
        })?;
        if let Some(gap) = run.gaps.first() {
            return Err(Error::new(format!("events are missing: {gap}"))
                .with_remedy("trace fewer markers, or use the ptrace back end"));
        }
        if run.stdout.cut || run.stderr.cut {
            return Err(Error::new("the command wrote more output than can be kept"));
        }
        if is_strict()?
            && let Some(why) = &run.unisolated
        {
            return Err(Error::unavailable(format!(
                "{why}, and SDT_STRICT=1 forbids doing without"
            )));
        }
        let Some(status) = run.status() else {
            let limit = humantime::format_duration(job.timeout);
            return Err(Error::new(format!("the command was still running after {limit}"))
                .with_remedy("if it is only slow, raise the time-out"));
        };
        Ok(Trace { run, status })
    }
}

/// Everything that a command did in a [`Sandbox`].
#[derive(Debug)]
pub struct Trace {
    run: Observed,
    status: Status,
}

impl Trace {
    /// How the command ended.
    pub fn status(&self) -> Status {
        self.status
    }

    /// The command's standard output.
    pub fn stdout(&self) -> &[u8] {
        &self.run.stdout.bytes
    }

    /// The command's standard error.
    pub fn stderr(&self) -> &[u8] {
        &self.run.stderr.bytes
    }

    /// Whether the command ran in namespaces. Without them, process ids differ from run to run.
    pub fn is_isolated(&self) -> bool {
        self.run.unisolated.is_none()
    }

    /// Whether the back end slowed the program so much that its times mean little.
    pub fn is_distorted(&self) -> bool {
        self.run.is_distorted()
    }

    /// Every hit, in time order.
    pub fn hits(&self) -> impl Iterator<Item = Hit<'_>> {
        self.run
            .events
            .iter()
            .filter_map(|event| Some(Hit { kind: self.run.cx.kind(event.kind()?), event }))
    }

    /// The hits of `provider:name`, in time order.
    ///
    /// # Panics
    /// If that marker was not traced. Otherwise a typo would look like a marker that never fired.
    #[track_caller]
    pub fn hits_of(&self, marker: &str) -> Vec<Hit<'_>> {
        let mut traced: Vec<&str> = self.run.cx.kinds().iter().map(|kind| &*kind.name).collect();
        traced.sort_unstable();
        traced.dedup();
        assert!(
            traced.contains(&marker),
            "`{marker}` was not traced; {}",
            safe(&suggest(marker, traced))
        );
        self.hits().filter(|hit| hit.marker() == marker).collect()
    }

    /// Returns a view of the hits for snapshot tests. Its text is stable across runs and back ends.
    pub fn snapshot(&self) -> Snapshot<'_> {
        Snapshot { trace: self, hidden: Vec::new(), by_thread: false }
    }
}

/// One firing of a marker.
#[derive(Clone, Copy, Debug)]
pub struct Hit<'a> {
    kind: &'a Kind,
    event: &'a Event,
}

impl<'a> Hit<'a> {
    /// The marker's name, as `provider:name`.
    pub fn marker(&self) -> &'a str {
        &self.kind.name
    }

    /// The process id, as the program itself sees it.
    pub fn pid(&self) -> u32 {
        self.event.pid
    }

    /// The thread id, as the program itself sees it.
    pub fn tid(&self) -> u32 {
        self.event.tid
    }

    /// When the marker fired, on `CLOCK_MONOTONIC`.
    pub fn time(&self) -> Nanos {
        self.event.time
    }

    /// The argument that [`Sandbox::event`] named `name`. Default names are `arg1`, `arg2`, etc.
    ///
    /// # Panics
    /// If the marker has no such argument.
    #[track_caller]
    pub fn arg(&self, name: &str) -> Value<'a> {
        let Some(at) = self.kind.field(name) else {
            let names = self.kind.fields.iter().map(|field| &*field.name);
            panic!("{} has no argument `{name}`; {}", safe(self.marker()), suggest(name, names));
        };
        self.event.args.get(at)
    }
}

/// The hits as text, one line each, without times. Threads and `ptr` values are numbered in order
/// of first appearance.
#[derive(Clone, Debug)]
#[must_use]
pub struct Snapshot<'a> {
    trace: &'a Trace,
    hidden: Vec<String>,
    by_thread: bool,
}

impl Snapshot<'_> {
    /// Shows `_` for the arguments with this name, such as a duration that varies.
    pub fn hide(mut self, argument: impl Into<String>) -> Self {
        self.hidden.push(argument.into());
        self
    }

    /// Groups the hits by thread id, so that a race between threads does not change the text.
    pub fn by_thread(self) -> Self {
        Self { by_thread: true, ..self }
    }
}

impl fmt::Display for Snapshot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut hits: Vec<Hit<'_>> = self.trace.hits().collect();
        if self.by_thread {
            hits.sort_by_key(Hit::tid);
        }
        let mut lines = HitLines::new(&self.hidden, HitLines::UNREADABLE);
        for hit in hits {
            let names = hit.kind.fields.iter().map(|field| &field.name);
            f.write_str(&lines.line(hit.tid(), hit.marker(), names.zip(hit.event.args.iter())))?;
        }
        writeln!(f, "{}", self.trace.status)
    }
}

/// A file's markers and their types, as text for a snapshot. It leaves out addresses and the
/// number of sites, which change with the compiler.
pub fn marker_list(path: impl AsRef<Path>) -> Result<String> {
    let file = ElfFile::open(path)?;
    let rows = file.markers().into_iter().map(|marker| {
        let has_semaphore = marker.sites.iter().any(|site| site.semaphore.is_some());
        let semaphore = if has_semaphore { "yes" } else { "no" };
        vec![marker.sites[0].marker(), signatures(&marker.sites), semaphore.to_owned()]
    });
    Ok(text_table(&["marker", "arguments", "semaphore"], rows))
}
