//! Reads events from our recordings, perf.data or JSON Lines. It detects the format by content.

mod jsonl;
mod order;
pub(crate) mod perfdata;

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

pub(crate) use jsonl::push_json_value;

use crate::error::{During, Result};
use crate::event::{Context, Sink, Stream};
use crate::recording;

/// Feeds the events of a recording, a perf.data file or JSON Lines to `sink`, in time order.
///
/// A file that was cut short is read up to the cut, and its [`Quality`](crate::Quality) says so.
pub fn read(path: impl AsRef<Path>, sink: &mut dyn Sink) -> Result<Context> {
    let path = path.as_ref();
    let file = File::open(path).during(|| format!("cannot open {}", path.display()))?;
    read_file(&file, path, &mut &file, sink)
}

/// Like [`read`], for an open file or pipe. `bytes` must yield `file`'s contents from the start.
pub fn read_file(
    file: &File,
    name: &Path,
    bytes: &mut (dyn Read + Send),
    sink: &mut dyn Sink,
) -> Result<Context> {
    let mut stream = Stream::new(sink);
    match dispatch(file, bytes, &mut stream) {
        Ok(()) => Ok(stream.finish()),
        Err(error) if stream.sink_failed() => Err(error),
        Err(error) => Err(error.during(format!("cannot read {}", name.display()))),
    }
}

fn dispatch(file: &File, bytes: &mut (dyn Read + Send), stream: &mut Stream<'_>) -> Result<()> {
    let mut magic = Vec::new();
    (&mut *bytes).take(8).read_to_end(&mut magic)?;
    let whole = &mut Cursor::new(&magic).chain(bytes);
    match &magic[..] {
        b"PERFILE2" | b"2ELIFREP" => perfdata::read(file, whole, stream),
        magic if magic == recording::MAGIC => recording::read(whole, stream),
        _ => jsonl::read(whole, stream),
    }
}
