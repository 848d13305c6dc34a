//! Writes a recording to the file that the user named.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::destination;
use super::pipe::{self, Interruptible};
use crate::error::{During, Result};
use crate::event::{Context, Event, Provenance, Sink};
use crate::files::{self, FileUses};
use crate::recording::Recorder;
use crate::units::Nanos;

/// Records events and passes them on to another sink. It opens the file only once that sink is
/// ready and tracing works, so that a mistyped command does not replace an older recording.
pub(super) struct Saving<'a> {
    path: &'a Path,
    sink: &'a mut dyn Sink,
    recorder: Option<Recorder<Named<'a>>>,
    /// The command, host and date of a live run. `None` with `-i`, as the input file supplies them.
    provenance: Option<Provenance>,
}

impl<'a> Saving<'a> {
    pub(super) fn new(
        path: &'a Path,
        provenance: Option<Provenance>,
        sink: &'a mut dyn Sink,
    ) -> Self {
        Self { path, sink, recorder: None, provenance }
    }

    pub(super) fn finish(mut self, cx: &Context) -> Result<()> {
        self.recorder()?;
        self.recorder.map_or(Ok(()), |recorder| recorder.finish(cx).map(drop))
    }

    #[inline]
    fn recorder(&mut self) -> Result<&mut Recorder<Named<'a>>> {
        match &mut self.recorder {
            Some(recorder) => Ok(recorder),
            none => Ok(none.insert(start_recording(self.path, self.provenance.as_ref())?)),
        }
    }
}

#[cold]
fn start_recording<'a>(
    path: &'a Path,
    provenance: Option<&Provenance>,
) -> Result<Recorder<Named<'a>>> {
    let file = create(path).during(|| format!("cannot write {}", path.display()))?;
    let mut recorder = Recorder::new(Named(Interruptible::new(file), path))?;
    if let Some(provenance) = provenance {
        recorder.describe_run(provenance);
    }
    Ok(recorder)
}

impl Sink for Saving<'_> {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.sink.event(cx, event)?;
        self.recorder()?.event(cx, event)
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.sink.ready(cx)?;
        self.recorder()?.ready(cx)
    }

    fn advance(&mut self, cx: &Context, time: Nanos) -> Result<()> {
        self.sink.advance(cx, time)?;
        self.recorder()?.advance(cx, time)
    }
}

/// Registers `path` as an output, and `path.old` too if an existing file will be moved there.
pub(super) fn add_files(files: &mut FileUses, path: &Path, what: &str) -> Result<()> {
    files.writes_output(Some(path), what)?;
    if path != "-" && !destination::is_stream(path) && path.exists() {
        files.writes(backup_of(&files::resolve(path)?), "the backup of the older recording")?;
    }
    Ok(())
}

fn backup_of(path: &Path) -> PathBuf {
    path.with_added_extension("old")
}

fn create(path: &Path) -> io::Result<File> {
    if path == Path::new("-") {
        return io::stdout().as_fd().try_clone_to_owned().map(File::from);
    }
    if destination::is_stream(path) {
        return File::options().append(true).open(path);
    }
    let path = files::resolve(path)?;
    if path.exists() {
        fs::rename(&path, backup_of(&path))?;
    }
    // Use mode 0600, as perf.data does, since a recording may hold another process's strings.
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// A writer for the recording. Its errors name the file, and say that the file is partly readable.
struct Named<'a>(Interruptible, &'a Path);

impl Write for Named<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(|error| {
            let is_stdout = self.1 == "-" || self.1 == "/dev/stdout";
            let text = format!("{}: {error}; it can be read up to the cut", self.1.display());
            io::Error::new(pipe::kind_for(&error, is_stdout), text)
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
