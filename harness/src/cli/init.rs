//! `sdt-check init`.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sdt_tracer::internal::{During, safe, warn};
use sdt_tracer::{Error, Result};

use crate::generate::{self, Options};

pub(super) fn run(options: &Options) -> Result<u8> {
    let say = |text: &str| warn(format_args!("sdt-check: {}", safe(text)));
    let generate = |directory| generate::contract(options, directory, &say);
    let Some(path) = options.output.as_deref().filter(|&path| path != "-") else {
        io::stdout().write_all(generate(Path::new(""))?.as_bytes())?;
        return Ok(0);
    };
    if path.symlink_metadata().is_ok() {
        return Err(Error::new(format!("{} exists, and `init` never overwrites", path.display()))
            .with_remedy("remove it first, or name another file"));
    }
    let directory = path.parent().unwrap_or(Path::new(""));
    let text = generate(directory)?;
    let write = || -> io::Result<()> {
        let mut staged = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(Path::new(".").join(directory))
            .map_err(|error| error.kind())?;
        staged.as_file_mut().write_all(text.as_bytes())?;
        Ok(staged.persist_noclobber(path).map(drop)?)
    };
    write().during(|| format!("cannot write {}", path.display())).map(|()| 0)
}
