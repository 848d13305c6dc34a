//! Finds, or builds, the files under test, and gathers their sites by marker.

use std::collections::BTreeMap;
use std::env;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use sdt_tracer::internal::{During, is_same_file};
use sdt_tracer::{ElfFile, Error, Launch, Result, Site};
use serde_json::Value as Json;

use crate::contract::CargoBin;

/// The binary, the libraries that the contract names, and then whatever those link.
#[derive(Debug)]
pub(crate) struct Files {
    pub(crate) all: Vec<ElfFile>,
    /// How many of `all` the contract names itself.
    pub(crate) named: usize,
    /// Why some linked library is not in `all`.
    pub(crate) missing: Vec<Error>,
}

/// The sites of one marker in one file.
pub(crate) type Sites<'a> = (&'a ElfFile, Vec<&'a Site>);

impl Files {
    pub(crate) fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut files = Self { all: Vec::new(), named: 0, missing: Vec::new() };
        for path in paths {
            files.insert(open(&path::absolute(path)?)?);
        }
        files.named = files.all.len();
        let search = env::var_os("LD_LIBRARY_PATH");
        let linked = files.all.iter().flat_map(|file| file.libraries(search.as_deref()));
        for library in linked.collect::<Vec<_>>() {
            match library {
                Ok(library) => files.insert(library),
                Err(error) => files.missing.push(error),
            }
        }
        Ok(files)
    }

    fn insert(&mut self, file: ElfFile) {
        if self.find(file.path()).is_none() {
            self.all.push(file);
        }
    }

    pub(crate) fn binary(&self) -> &ElfFile {
        &self.all[0]
    }

    /// The file that `path` is a name for.
    pub(crate) fn find(&self, path: &Path) -> Option<&ElfFile> {
        self.all.iter().find(|file| is_same_file(file.path(), path))
    }

    pub(crate) fn by_marker(&self) -> BTreeMap<String, Vec<Sites<'_>>> {
        let mut markers: BTreeMap<String, Vec<Sites<'_>>> = BTreeMap::new();
        for file in &self.all {
            for marker in file.markers() {
                markers.entry(marker.sites[0].marker()).or_default().push((file, marker.sites));
            }
        }
        markers
    }
}

/// Opens a file to check. Every site of a debug file would seem to lie outside the code.
pub(crate) fn open(path: &Path) -> Result<ElfFile> {
    let file = ElfFile::open(path)?;
    if file.is_debug_file() {
        return Err(Error::new(format!("{} is a debug file, which has no code", path.display()))
            .with_remedy("name the executable or library that it belongs to"));
    }
    Ok(file)
}

/// `name` as a path from `directory` or, failing that and without a slash, on `PATH`.
pub(crate) fn locate(name: &Path, directory: &Path) -> Result<PathBuf> {
    let beside = directory.join(name);
    let has_no_slash = name.parent() == Some(Path::new(""));
    if beside.is_file() || (beside.exists() && !has_no_slash) {
        return Ok(beside);
    }
    has_no_slash.then(|| Launch::new(name).program().ok()).flatten().ok_or_else(|| {
        let on_path = if has_no_slash { ", and no such program on PATH" } else { "" };
        Error::new(format!("there is no file {}{on_path}", beside.display()))
            .with_remedy("build it first, or correct the path")
    })
}

/// Builds a binary of the Cargo project that `directory` lies in.
pub(crate) fn cargo_build(bin: &CargoBin, directory: &Path) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(["build", "--quiet", "--message-format=json-render-diagnostics"]);
    cargo.arg(format!("--bin={}", bin.name));
    cargo.args(bin.package.iter().map(|package| format!("--package={package}")));
    cargo.args(bin.features.iter().map(|feature| format!("--features={feature}")));
    cargo.args(bin.profile.iter().map(|profile| format!("--profile={profile}")));
    // A relative CARGO_TARGET_DIR counts from our directory, and cargo is about to run in another.
    if let Some(target) = env::var_os("CARGO_TARGET_DIR").filter(|target| !target.is_empty()) {
        cargo.env("CARGO_TARGET_DIR", path::absolute(target)?);
    }
    let remedy = "see cargo's message above, or name a built file with --binary";
    let output = (cargo.current_dir(directory).stderr(Stdio::inherit()).output())
        .during(|| "cannot run cargo")
        .map_err(|error| error.with_remedy("install Rust, or name a built file with --binary"))?;
    let messages = output.stdout.split(|&byte| byte == b'\n');
    let built = messages
        .filter_map(|line| serde_json::from_slice::<Json>(line).ok())
        .filter(|message| message["target"]["name"] == *bin.name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from));
    built.filter(|_| output.status.success()).ok_or_else(|| {
        Error::new(format!("cargo could not build `{}`", bin.name)).with_remedy(remedy)
    })
}
