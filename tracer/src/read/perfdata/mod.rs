//! Reads perf.data from a file or a pipe. The perf back end shares this module's `Decoder`.
//!
//! ```text
//! bytes -> records (-> inflated) -> time order -> samples, tasks, loss -> Consumer -> events
//! ```

mod attr;
mod bytes;
mod catalog;
mod compressed;
mod decoder;
mod emitter;
mod file_events;
mod format;
mod header;
mod limits;
mod loss;
mod packed;
mod record;
mod sort_thread;
mod task;
mod user_stack;

use std::fs::File;
use std::io::{self, Read, Seek};

pub(crate) use bytes::{number_at, until_nul};
pub(crate) use catalog::Catalog;
pub(crate) use decoder::Decoder;
pub(crate) use emitter::{Consumer, Emitter, Sample};
pub(crate) use format::{Column, Format, located};
pub(crate) use task::MapDetails;

use crate::error::{During, Error, Result};
use crate::event::Stream;
use file_events::FileEvents;
use limits::PIPE_HEADER;

/// Reads perf.data. `bytes` must be a reader at the start of `file`, which may be a pipe.
pub(super) fn read(
    file: &File,
    bytes: &mut (dyn Read + Send),
    stream: &mut Stream<'_>,
) -> Result<()> {
    let mut start = Vec::new();
    (&mut *bytes).take(PIPE_HEADER).read_to_end(&mut start)?;
    if !start.starts_with(b"PERFILE2") {
        return Err(Error::new("it is perf data from a big-endian machine, which cannot be read")
            .with_remedy("turn its events into JSON Lines"));
    }
    if bytes::u64_at(&start, 8) == Some(PIPE_HEADER) {
        return read_pipe(bytes, stream);
    }
    let whole = &mut start.chain(bytes);
    if file.metadata()?.is_file() {
        return read_seekable(file, whole, stream);
    }
    // Only pipe-mode perf.data can be streamed, so copy this input to a seekable file.
    let mut spool = || -> io::Result<File> {
        let mut copy = tempfile::tempfile()?;
        io::copy(whole, &mut copy)?;
        copy.rewind().map(|()| copy)
    };
    let copy = spool().during(|| "cannot keep a temporary copy, which a piped file needs")?;
    read_seekable(&copy, &mut &copy, stream)
}

fn read_seekable(
    file: &File,
    bytes: &mut (dyn Read + Send),
    stream: &mut Stream<'_>,
) -> Result<()> {
    let header = header::read(file, stream.quality())?;
    let mut emitter = Emitter::new(FileEvents::default());
    sort_thread::run(
        &header.catalog,
        header.start,
        &mut bytes.take(header.end),
        &mut emitter,
        stream,
    )?;
    finish(&header.catalog, emitter, stream)
}

fn read_pipe(bytes: &mut dyn Read, stream: &mut Stream<'_>) -> Result<()> {
    let mut decoder = Decoder::new(Catalog::default(), Emitter::new(FileEvents::default()), 0);
    while decoder.feed(bytes, stream)? > 0 {}
    let (catalog, emitter) = decoder.finish(stream)?;
    finish(&catalog, emitter, stream)
}

fn finish(catalog: &Catalog, emitter: Emitter<FileEvents>, stream: &mut Stream<'_>) -> Result<()> {
    if catalog.attrs.is_empty() {
        return Err(Error::new("the perf data is cut short, before its first event"));
    }
    emitter.finish(stream).define(catalog, stream);
    Ok(())
}
