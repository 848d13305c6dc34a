//! The files in which to look for markers and functions.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use foldhash::HashSet;

use crate::elf::ElfFile;
use crate::error::{Error, Result};
use crate::sys::launch::Launch;
use crate::sys::procfs::{self, Region};

/// A list of ELF files. A file with several paths appears only once.
#[derive(Debug, Default)]
pub(crate) struct Files {
    pub(crate) files: Vec<Rc<ElfFile>>,
    pub(crate) missing: Vec<Error>,
    seen: HashSet<(u64, u64)>,
}

impl Files {
    pub(crate) fn insert(&mut self, file: Result<ElfFile>) {
        match file.and_then(|file| Ok((fs::metadata(file.path())?, file))) {
            Ok((identity, file)) if self.seen.insert((identity.dev(), identity.ino())) => {
                self.files.push(Rc::new(file))
            }
            Ok(_) => {}
            Err(error) => self.missing.push(error),
        }
    }

    pub(super) fn add(&mut self, path: &Path, library_path: Option<&OsStr>) -> Result<()> {
        let file = ElfFile::open(std::path::absolute(path)?)?;
        let libraries = file.libraries(library_path);
        self.insert(Ok(file));
        for library in libraries {
            self.insert(library);
        }
        Ok(())
    }

    /// Adds the command's program or, for a script, its interpreter.
    pub(super) fn add_program(&mut self, launch: &Launch) -> Result<()> {
        let program = launch.program()?;
        let interpreter = shebang(&program).first().map(PathBuf::from);
        if let Err(error) =
            self.add(&interpreter.unwrap_or(program), launch.variable("LD_LIBRARY_PATH"))
        {
            self.missing.push(error);
        }
        Ok(())
    }

    /// Adds each program that the command line names, as in `env X=1 ./app` or `sh -c './app'`.
    pub(super) fn add_wrapped(&mut self, launch: &Launch) {
        let script = launch.program().map(|program| shebang(&program)).unwrap_or_default();
        let args = || script.iter().map(OsStr::new).chain(launch.argv[1..].iter().map(OsStr::new));
        let split = || {
            args().flat_map(|arg| {
                arg.as_bytes()
                    .split(|byte| b" \t\n;&|()<>'\"".contains(byte))
                    .map(OsStr::from_bytes)
            })
        };
        let all_words = || args().chain(split());
        let mut tried: HashSet<&OsStr> = HashSet::default();
        let words: Vec<&OsStr> = all_words().filter(|&word| tried.insert(word)).collect();
        // Honour `env LD_LIBRARY_PATH=new ./app` and `ld.so --library-path new ./app` too. Arming
        // an unused library is harmless.
        let arguments: Vec<&OsStr> = all_words().filter(|word| !word.is_empty()).collect();
        let values = |name: &str, option: &str| -> Vec<Option<&OsStr>> {
            let given = arguments.windows(2).filter(|pair| pair[0] == option);
            let assigned = words.iter().filter_map(|word| {
                word.as_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")
            });
            assigned
                .map(|value| Some(OsStr::from_bytes(value)))
                .chain(given.map(|pair| Some(pair[1])))
                .chain([launch.variable(name)])
                .collect()
        };
        let preloads =
            values("LD_PRELOAD", "--preload").into_iter().flatten().flat_map(std::env::split_paths);
        // Skip programs for other processors: they can only be an emulator's input.
        let runs_here = |path: &PathBuf| ElfFile::open(path).is_ok_and(|file| file.is_native());
        let programs = words.iter().filter_map(|word| launch.find(word).ok());
        for file in programs.chain(preloads).filter(runs_here) {
            for library_path in values("LD_LIBRARY_PATH", "--library-path") {
                // Ignore errors, since we only guessed that this word names a program.
                let _ = self.add(&file, library_path);
            }
        }
    }

    /// Adds every file that `pid` or one of its descendants has mapped as code.
    pub(crate) fn add_process(&mut self, pid: u32) -> Result<()> {
        if procfs::threads(pid).is_empty() {
            return Err(Error::new(format!("there is no process {pid}"))
                .with_remedy("check the id with `ps`"));
        }
        let mut opened: HashSet<(u64, PathBuf)> = HashSet::default();
        for member in procfs::family(pid) {
            let thread = procfs::live_thread(member);
            let regions = match procfs::regions(thread) {
                Err(error) if member == pid => {
                    return Err(error.with_remedy("run as that process's user, or as root"));
                }
                Ok(regions) if regions.is_empty() && procfs::threads(pid) == [member] => {
                    return Err(Error::new(format!("process {pid} has no program to trace"))
                        .with_remedy("it has ended, or is a kernel thread; check with `ps`"));
                }
                regions => regions.unwrap_or_default(),
            };
            // A mapping that is followed by anonymous code counts too, as the program may have
            // moved the file's code there.
            let has_code = |region: &&Region| {
                let next = procfs::region_at(&regions, region.end.0);
                region.executable || next.is_some_and(|next| next.executable && next.inode == 0)
            };
            for region in regions.iter().filter(|region| region.inode != 0).filter(has_code) {
                if !opened.insert((region.inode, region.path.clone())) {
                    continue;
                }
                match region.open_path(thread).map(ElfFile::open) {
                    Some(Ok(file)) => self.insert(Ok(file)),
                    // Ignore the error: JIT code is often mapped from non-ELF files.
                    Some(Err(_)) => {}
                    None => self.missing.push(Error::new(format!(
                        "cannot open {}, which process {member} has mapped",
                        region.path.display()
                    ))),
                }
            }
        }
        Ok(())
    }
}

fn shebang(path: &Path) -> Vec<String> {
    let mut head = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(256).read_to_end(&mut head));
    let head = String::from_utf8_lossy(head.strip_prefix(b"#!").unwrap_or_default());
    head.lines().next().unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}
