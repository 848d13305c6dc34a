//! The programs under test, and a way to run the tracer that checks what it leaves behind.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use sdt_test_support::{Ran, Run, Scratch, fixture};
use serde_json::Value as Json;

static PROGRAMS: OnceLock<PathBuf> = OnceLock::new();

pub(crate) fn build_in(directory: &Path) {
    PROGRAMS.get_or_init(|| directory.to_owned());
}

fn build(source: &str, flags: &[&str], name: &str) -> String {
    let output = PROGRAMS.wait().join(name);
    if output.exists() {
        return output.to_str().unwrap().to_owned();
    }
    let mut command = Command::new(if source.ends_with(".cc") { "g++" } else { "gcc" });
    command.arg(fixture("c/capture").join(source)).args(flags).arg("-pthread");
    command.arg("-o").arg(&output).run().exits(0);
    output.to_str().unwrap().to_owned()
}

fn library(id: u32) -> String {
    build("library.c", &["-shared", "-fPIC", &format!("-DID={id}")], &format!("lib{id}.so"))
}

pub(crate) static SUBJECT: LazyLock<String> = LazyLock::new(|| build("subject.c", &[], "subject"));
pub(crate) static SERVER: LazyLock<String> = LazyLock::new(|| build("server.c", &[], "server"));
pub(crate) static ARGUMENTS: LazyLock<String> =
    LazyLock::new(|| build("arguments.c", &[], "arguments"));
pub(crate) static FIELDS: LazyLock<String> = LazyLock::new(|| build("fields.c", &["-g"], "fields"));
pub(crate) static KERNEL: LazyLock<String> =
    LazyLock::new(|| build("kernel.c", &["-O2"], "kernel"));
pub(crate) static JUMPS: LazyLock<String> =
    LazyLock::new(|| build("jumps.c", &["-O2", "-ldl"], "jumps"));
pub(crate) static MEMORY: LazyLock<String> =
    LazyLock::new(|| build("memory.c", &["-O2"], "memory"));
pub(crate) static MEMORY_HOOKED: LazyLock<String> =
    LazyLock::new(|| build("memory.c", &["-O2", "-finstrument-functions"], "memory-hooked"));
pub(crate) static EVENTFUL: LazyLock<String> =
    LazyLock::new(|| build("eventful.c", &[], "eventful"));
pub(crate) static HARM: LazyLock<String> = LazyLock::new(|| build("harm.c", &["-O2"], "harm"));
pub(crate) static FUNCTIONS: LazyLock<String> =
    LazyLock::new(|| build("functions.cc", &["-O2"], "functions"));
pub(crate) static UNWINDING: LazyLock<String> =
    LazyLock::new(|| build("unwinding.cc", &["-O2"], "unwinding"));
pub(crate) static RETURNS: LazyLock<String> =
    LazyLock::new(|| build("returns.c", &["-O2", "-ldl"], "returns"));
pub(crate) static RETURNS_LIBRARY: LazyLock<String> = LazyLock::new(|| {
    build("returns.c", &["-O2", "-shared", "-fPIC", "-DLIBRARY"], "libreturns.so")
});

/// The program, and the two plugins that it takes as arguments.
pub(crate) static FAMILY: LazyLock<[String; 3]> = LazyLock::new(|| {
    [build("family.c", &[&library(10), "-ldl"], "family"), library(20), library(30)]
});

pub(crate) fn build_all() {
    for program in [&SUBJECT, &SERVER, &ARGUMENTS, &FIELDS, &KERNEL, &JUMPS, &EVENTFUL, &FUNCTIONS]
    {
        LazyLock::force(program);
    }
    LazyLock::force(&MEMORY);
    LazyLock::force(&MEMORY_HOOKED);
    LazyLock::force(&HARM);
    LazyLock::force(&FAMILY);
    LazyLock::force(&UNWINDING);
    LazyLock::force(&RETURNS);
    LazyLock::force(&RETURNS_LIBRARY);
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A directory that is the working and temporary directory of one tracer and all that it starts.
#[derive(Default)]
pub(crate) struct WorkDir(Scratch);

impl WorkDir {
    /// `sdt-trace ARGS…`, run by the words of `wrapper`.
    pub(crate) fn wrapped(&self, wrapper: &[&str], args: &[&str]) -> Command {
        let words = [wrapper, &[env!("CARGO_BIN_EXE_sdt-trace")], args].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.0.dir()).env("TMPDIR", self.0.dir());
        command
    }

    pub(crate) fn tracer(&self, args: &[&str]) -> Command {
        self.wrapped(&[], args)
    }

    pub(crate) fn processes(&self) -> Vec<PathBuf> {
        let here = fs::canonicalize(self.0.dir()).unwrap();
        let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        all.filter(|process| fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd == here))
            .collect()
    }

    #[track_caller]
    pub(crate) fn assert_empty(&self) {
        assert_eq!(self.processes(), [] as [PathBuf; 0], "processes were left running");
        let files: Vec<_> = fs::read_dir(self.0.dir()).unwrap().collect();
        assert!(files.is_empty(), "files were left: {files:?}");
    }
}

/// Runs `sdt-trace ARGS…`, which must leave no process and no file.
#[track_caller]
pub(crate) fn tracer(args: &[&str]) -> Ran {
    let dir = WorkDir::default();
    let ran = dir.tracer(args).run();
    dir.assert_empty();
    ran
}

/// Runs `script`, and returns the hits too. Standard output is the program's alone.
#[track_caller]
pub(crate) fn script_under(wrapper: &[&str], backend: &str, args: &[&str]) -> (Ran, Vec<Json>) {
    let dir = WorkDir::default();
    let scratch = Scratch::default();
    let output = scratch.path("hits");
    let own = ["script", "--backend", backend, "--format=jsonl", "-o", output.to_str().unwrap()];
    let ran = dir.wrapped(wrapper, &[&own, args].concat()).run();
    dir.assert_empty();
    let lines = fs::read_to_string(output).unwrap_or_default();
    let lines = lines.lines().map(|line| serde_json::from_str::<Json>(line).unwrap());
    (ran, lines.filter(|line| line["event"].is_string()).collect())
}

/// A wrapper without which a root tracer would suspend seccomp filters for its injected calls.
pub(crate) fn without_sys_admin() -> &'static [&'static str] {
    if nix::unistd::geteuid().is_root() { &["setpriv", "--bounding-set=-sys_admin"] } else { &[] }
}

#[track_caller]
pub(crate) fn script(backend: &str, args: &[&str]) -> (Ran, Vec<Json>) {
    script_under(&[], backend, args)
}

/// Asserts that the run was complete, and that the program was content.
#[track_caller]
pub(crate) fn clean((ran, hits): (Ran, Vec<Json>)) -> (Ran, Vec<Json>) {
    assert!(!ran.stderr.contains("the command"), "{}", ran.stderr);
    (ran.exits(0), hits)
}

/// The id, process and thread of each `cap:hit`, sorted.
pub(crate) type Fired = Vec<[u64; 3]>;

/// What the program says that it fired.
pub(crate) fn printed(output: &str) -> Fired {
    let lines = output.lines().filter_map(|line| line.strip_prefix("fired "));
    let numbers =
        |line: &str| line.split(' ').map(|word| word.parse().unwrap()).collect::<Vec<_>>();
    let mut fired: Fired = lines.map(|line| numbers(line).try_into().unwrap()).collect();
    fired.sort_unstable();
    fired
}

/// Asserts that the hits are those that the program printed, and that there are `count`.
#[track_caller]
pub(crate) fn assert_all_seen(ran: &Ran, hits: &[Json], count: usize) {
    let numbers = |hit: &Json| {
        [&hit["args"]["arg1"], &hit["pid"], &hit["tid"]].map(|number| number.as_u64().unwrap())
    };
    let mut seen: Fired = hits.iter().map(numbers).collect();
    seen.sort_unstable();
    assert_eq!(seen, printed(&ran.stdout), "{}", ran.stderr);
    assert_eq!(seen.len(), count);
}

/// One argument of each hit of `event`, in order.
pub(crate) fn column(hits: &[Json], event: &str, argument: &str) -> Json {
    let named = hits.iter().filter(|hit| hit["event"] == event);
    named.map(|hit| hit["args"][argument].clone()).collect()
}
