//! The flags that choose where events come from. Every analysis shares them.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::ready::{self, Announcing};
use super::saving::{self, Saving};
use super::time_range::{self, Clipped, Moment};
use super::{command_files, exit, pipe, values};
use crate::capture::{Backend, Capture, Extras, Launch};
use crate::cli::destination::Output;
use crate::error::{During, Error, Result};
use crate::event::{Context, Provenance, Sink};
use crate::files::FileUses;
use crate::read;
use crate::spec::Spec;
use crate::sys::inherited;
use crate::text;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Source", group = clap::ArgGroup::new("origin").required(true))]
pub(super) struct Source {
    /// Read a recording, perf.data or JSON Lines; - is standard input
    #[arg(short, long, value_name = "FILE", group = "origin", conflicts_with_all = ["files", "backend", "buffer", "duration"])]
    input: Option<PathBuf>,
    /// Trace this process, with its threads and descendants
    #[arg(short, long, group = "origin", value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: Option<u32>,
    /// Look for markers in this file too, such as a dlopen'ed library
    #[arg(short = 'x', long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How to capture
    #[arg(long, value_enum, default_value_t)]
    backend: Backend,
    /// Buffer for each thread (jump) or CPU (perf): pages, or a size with B, K, M or G
    #[arg(short = 'm', long, value_name = "SIZE", value_parser = values::buffer_size)]
    buffer: Option<u64>,
    /// Stop tracing after this long, such as 10s
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,
    /// Keep the events in this recording too, to be analysed again with -i
    #[arg(long, value_name = "FILE", conflicts_with = "input")]
    save: Option<PathBuf>,
    /// Write a line to this descriptor and close it, once everything is armed
    #[arg(long, value_name = "N", value_parser = ready::descriptor, conflicts_with = "input")]
    ready_fd: Option<RawFd>,
    /// Leave out earlier hits: a time since the first hit, such as 2s, or a timestamp
    #[arg(long, value_name = "TIME", value_parser = time_range::moment)]
    from: Option<Moment>,
    /// Leave out the hits from this time on
    #[arg(long, value_name = "TIME", value_parser = time_range::moment)]
    to: Option<Moment>,
    /// Show every row and column in a terminal too
    #[arg(long, help_heading = None::<&str>)]
    wide: bool,
    /// After --: a command to run, and trace with all its descendants
    #[arg(last = true, value_name = "CMD", group = "origin")]
    command: Vec<OsString>,
}

impl Source {
    pub(super) fn is_live(&self) -> bool {
        self.input.is_none()
    }

    /// The `-i` file, unless `--from` or `--to` selects only part of it.
    pub(super) fn whole_input(&self) -> Option<&Path> {
        if self.from.is_some() || self.to.is_some() { None } else { self.input.as_deref() }
    }

    /// The `-i` input file if `--from` or `--to` selects only a part of it, and otherwise `None`.
    pub(super) fn clipped_input(&self) -> Option<&Path> {
        if self.whole_input().is_some() { None } else { self.input.as_deref() }
    }

    pub(super) fn provenance(&self) -> Option<Provenance> {
        if !self.is_live() {
            return None;
        }
        let Some(pid) = self.pid else {
            return Some(Provenance::here_and_now(command_line(&self.command)));
        };
        // Do not shell-quote the words: a server may have overwritten them with a process title.
        let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let words = String::from_utf8_lossy(&words).replace('\0', " ");
        Some(Provenance::here_and_now(format!("process {pid}: {}", words.trim_end())))
    }

    /// The files that the source reads and writes. No output may overwrite them.
    pub(super) fn files(&self) -> Result<FileUses> {
        let mut files = FileUses::default();
        if let Some(path) = &self.input {
            files.reads(if path == "-" { Path::new("/dev/stdin") } else { path }, "the input")?;
        }
        for path in &self.files {
            files.reads(path, "searched for markers")?;
        }
        command_files::add(&mut files, &self.command)?;
        if let Some(path) = &self.save {
            if path == "-" {
                return Err(Error::new("--save cannot share standard output with the report")
                    .with_remedy("name a file"));
            }
            saving::add_files(&mut files, path, "the recording of --save")?;
        }
        Ok(files)
    }

    /// The width that tables in `out` must fit, if any.
    pub(super) fn width(&self, out: &Output) -> Option<usize> {
        if self.wide { None } else { out.terminal_width() }
    }

    /// Feeds events to `sink`. A live run captures `specs` and `extras`. A file gives every event
    /// that it holds, so the sink must filter them with a `Selector`.
    pub(super) fn run(
        &self,
        specs: &[Spec],
        extras: Extras,
        sink: &mut dyn Sink,
    ) -> Result<Context> {
        if self.from.is_none() && self.to.is_none() {
            return self.feed(specs, extras, sink);
        }
        let mut clipped = Clipped::new(self.from, self.to, sink)?;
        let mut cx = self.feed(specs, extras, &mut clipped)?;
        clipped.finish(&mut cx);
        Ok(cx)
    }

    fn feed(&self, specs: &[Spec], extras: Extras, sink: &mut dyn Sink) -> Result<Context> {
        if let Some(path) = &self.input {
            return read_input(path, sink);
        }
        // Always measure probe costs with `--save`, since a later report on the file may need them.
        let measures_costs = extras.measures_costs || self.save.is_some();
        let extras = Extras { measures_costs, ..extras };
        let mut capture = Capture::new(specs.iter().cloned())
            .backend(self.backend)
            .extras(extras)
            .on_warning(|it| exit::warn(format_args!("sdt-trace: warning: {}", text::safe(it))))
            .stop_when(stop_flag()?);
        capture = self.files.iter().fold(capture, Capture::file);
        if let Some(bytes) = self.buffer {
            capture = capture.buffer(bytes);
        }
        if let Some(duration) = self.duration {
            capture = capture.duration(duration);
        }
        let start = |sink: &mut dyn Sink| {
            if let Some(pid) = self.pid {
                return capture.attach(pid, sink);
            }
            let launch = Launch::new(&self.command[0]).args(&self.command[1..]);
            capture.run(launch.inheriting(inherited::at_start()), sink)
        };
        let line = match self.pid {
            Some(pid) if io::stderr().is_terminal() => {
                Some(ready::attached_line(pid, specs, self.duration))
            }
            _ => None,
        };
        let trace = |sink: &mut dyn Sink| {
            if self.ready_fd.is_none() && line.is_none() {
                return start(sink);
            }
            start(&mut Announcing::new(self.ready_fd, line.as_deref(), sink)?)
        };
        let provenance = self.provenance();
        let mut cx = match &self.save {
            None => trace(sink)?,
            Some(path) => {
                let mut saving = Saving::new(path, provenance.clone(), sink);
                let cx = trace(&mut saving)?;
                saving.finish(&cx)?;
                cx
            }
        };
        cx.provenance = provenance;
        Ok(cx)
    }
}

pub(super) fn command_line(words: &[OsString]) -> String {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    // Quoting fails only on a NUL byte, which a command-line argument cannot contain.
    shlex::try_join(words.iter().map(|word| &**word)).unwrap_or_default()
}

const STOP_SIGNALS: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];

/// Returns a flag that a stop signal sets, so that we can disarm and report before exiting.
pub(super) fn stop_flag() -> Result<Arc<AtomicBool>> {
    let ignored = inherited::at_start().ignored;
    let flag = Arc::new(AtomicBool::new(false));
    // Leave SIGHUP ignored if we inherited it so, as under `nohup`. Always catch SIGINT: a script's
    // background jobs start with it ignored, but the script may still send it to stop us.
    for signal in STOP_SIGNALS.into_iter().filter(|it| *it != SIGHUP || !ignored.contains(it)) {
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
        if signal != SIGINT {
            signal_hook::flag::register(signal, Arc::clone(&pipe::TERMINATED))?;
        }
    }
    Ok(flag)
}

fn read_input(path: &Path, sink: &mut dyn Sink) -> Result<Context> {
    /// Smaller files get no progress bar, since they are read too quickly for it to be seen.
    const LONG_READ: u64 = 256 << 20;
    let (file, name) = if path == "-" {
        (io::stdin().as_fd().try_clone_to_owned().map(File::from), Path::new("standard input"))
    } else {
        (File::open(path), path)
    };
    let file = file.during(|| format!("cannot open {}", name.display()))?;
    let length = file.metadata()?.len();
    // `ProgressBar` draws nothing unless standard error is a terminal.
    let bar = if length >= LONG_READ { ProgressBar::new(length) } else { ProgressBar::hidden() };
    if let Ok(style) = ProgressStyle::with_template("reading {wide_bar} {percent}% {eta}") {
        bar.set_style(style);
    }
    let result = read::read_file(&file, name, &mut bar.wrap_read(&file), sink);
    bar.finish_and_clear();
    result
}
