//! Finds, or builds, the files under test, and gathers their sites by marker.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::env;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use sdt_tracer::internal::{During, FileUses, is_same_file};
use sdt_tracer::{ElfFile, Error, Launch, Result, Site};
use serde_json::Value as Json;

use crate::contract::CargoBin;
use crate::marker_id::canonical;

/// The files under test, in order: the binary, the libraries that the contract names, and the
/// libraries that any of these link.
#[derive(Debug)]
pub(crate) struct Files {
    pub(crate) all: Vec<ElfFile>,
    /// How many files at the start of `all` the user named. The rest are libraries that they link.
    pub(crate) named: usize,
    pub(crate) missing: Vec<Error>,
}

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

    pub(crate) fn add_to(&self, uses: &mut FileUses) -> Result<()> {
        self.all.iter().try_for_each(|file| uses.reads(file.path(), "a file under test"))
    }

    pub(crate) fn binary(&self) -> &ElfFile {
        &self.all[0]
    }

    /// The files that the user named, and the project's own linked libraries that have markers.
    ///
    /// A system library is included only if it is named after the binary (like `libruby`), if it
    /// shares a provider with a named file, or if no other file has markers. The C and C++ runtimes
    /// are included only if nothing else has markers.
    pub(crate) fn own(&self) -> Vec<&ElfFile> {
        let (named, linked) = self.all.split_at(self.named);
        let providers: BTreeSet<&str> =
            named.iter().flat_map(ElfFile::sites).map(|site| &*site.provider).collect();
        let project = stem(self.binary().path());
        let marked =
            || linked.iter().filter(|file| !file.sites().is_empty() && !is_runtime(file.path()));
        let is_own = |file: &&ElfFile| {
            !is_installed(file.path())
                || stem(file.path()) == project
                || file.sites().iter().any(|site| providers.contains(&*site.provider))
        };
        let mut libraries: Vec<&ElfFile> = marked().filter(is_own).collect();
        if libraries.is_empty() && providers.is_empty() {
            libraries.extend(marked());
        }
        if libraries.is_empty() && providers.is_empty() {
            libraries.extend(linked.iter().filter(|file| !file.sites().is_empty()));
        }
        named.iter().chain(libraries).collect()
    }

    /// The name of every marker, in each spelling that the files use, such as `a-b` and `a__b`.
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        self.all.iter().flat_map(ElfFile::markers).map(|marker| marker.sites[0].marker())
    }

    /// The file under test that `path` leads to, through any symlink or hard link.
    pub(crate) fn find(&self, path: &Path) -> Option<&ElfFile> {
        self.all.iter().find(|file| is_same_file(file.path(), path))
    }

    /// The sites of each marker, by name. `a-b` and `a__b` are the same marker, which is listed
    /// under the spelling that was seen first.
    pub(crate) fn by_marker(&self) -> BTreeMap<String, Vec<Sites<'_>>> {
        let mut spellings: HashMap<String, String> = HashMap::new();
        let mut markers: BTreeMap<String, Vec<Sites<'_>>> = BTreeMap::new();
        for file in &self.all {
            for marker in file.markers() {
                let name = marker.sites[0].marker();
                let name = spellings.entry(canonical(&name)).or_insert(name);
                markers.entry(name.clone()).or_default().push((file, marker.sites));
            }
        }
        markers
    }
}

/// A file's name without `lib` or a version: `ruby` for both `ruby3.1` and `libruby-3.1.so`.
fn stem(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.strip_prefix("lib").unwrap_or(&name);
    name.chars().take_while(|c| !c.is_ascii_digit() && !".-".contains(*c)).collect()
}

/// Whether `path` is a library of the C or C++ runtime, several of which have markers.
pub(crate) fn is_runtime(path: &Path) -> bool {
    ["c", "m", "ld", "dl", "rt", "pthread", "stdc++", "c++", "gcc_s"].contains(&&*stem(path))
}

pub(crate) fn is_installed(path: &Path) -> bool {
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].iter().any(|directory| path.starts_with(directory))
}

/// Opens a file to check. A separate debug file is refused, since all its sites would seem to lie
/// outside the code.
pub(crate) fn open(path: &Path) -> Result<ElfFile> {
    let file = ElfFile::open(path)?;
    if file.is_debug_file() {
        return Err(Error::new(format!("{} is a debug file, which has no code", path.display()))
            .with_remedy("name the executable or library that it belongs to"));
    }
    Ok(file)
}

pub(crate) fn locate(name: &Path, directory: &Path) -> Result<PathBuf> {
    let beside = directory.join(name);
    let has_no_slash = name.parent() == Some(Path::new(""));
    if beside.is_file() || (beside.exists() && !has_no_slash) {
        return Ok(beside);
    }
    if has_no_slash && let Ok(program) = Launch::new(name).program() {
        return Ok(program);
    }
    let on_path = if has_no_slash { ", and no such program on PATH" } else { "" };
    Err(Error::new(format!("there is no file {}{on_path}", beside.display()))
        .with_remedy("build it first, or correct the path"))
}

pub(crate) fn cargo_build(bin: &CargoBin, directory: &Path) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(["build", "--quiet", "--message-format=json-render-diagnostics"]);
    cargo.arg(format!("--bin={}", bin.name));
    cargo.args(bin.package.iter().map(|package| format!("--package={package}")));
    cargo.args(bin.features.iter().map(|feature| format!("--features={feature}")));
    cargo.args(bin.profile.iter().map(|profile| format!("--profile={profile}")));
    // Make CARGO_TARGET_DIR absolute, because cargo will run in a different directory.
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
    match built {
        Some(path) if output.status.success() => Ok(path),
        _ => Err(Error::new(format!("cargo could not build `{}`", bin.name)).with_remedy(remedy)),
    }
}
