//! A result is exact or says that it is not, and the target comes to no harm.

mod attached;
mod clocks;
mod harm;
mod loading;
mod random;
mod remarks;
mod values;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use sdt_test_support::{Need, Ran, Run, Scratch};

const SDT_TRACE: &str = env!("CARGO_BIN_EXE_sdt-trace");
const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

fn main() -> ExitCode {
    let topics = [
        attached::tests,
        clocks::tests,
        harm::tests,
        loading::tests,
        random::tests,
        remarks::tests,
        values::tests,
    ];
    let tests = topics.into_iter().flat_map(|tests| tests());
    let code = sdt_test_support::run(tests.map(|test| test.needs(Need::SdtHeader)));
    // A static is never dropped.
    if let Some(built) = BUILT.get() {
        std::fs::remove_dir_all(built.dir()).unwrap();
    }
    code
}

static BUILT: OnceLock<Scratch> = OnceLock::new();

/// A directory with the builds of `steps.c`: `app`, its `copy`, `padded` and `plugin.so`.
fn programs() -> Scratch {
    let built = BUILT.get_or_init(|| {
        let built = Scratch::default();
        let builds: [(&str, &[&str]); 3] = [
            ("app", &[]),
            ("padded", &["-DPADDED"]),
            ("plugin.so", &["-DPLUGIN", "-shared", "-fPIC"]),
        ];
        for (name, flags) in builds {
            built.compile(
                "gcc",
                "c/complete/steps.c",
                &[flags, &["-O1", "-pthread"]].concat(),
                name,
            );
        }
        built
    });
    let scratch = Scratch::default();
    let mut copy = shell(&scratch, r#"cp "$0"/* . && cp app copy"#);
    copy.arg(built.dir()).run().exits(0);
    scratch
}

/// A directory with `app`, built from this C text.
fn app(source: &str, flags: &[&str]) -> Scratch {
    let scratch = Scratch::default();
    scratch.compile(
        "gcc",
        scratch.write("app.c", format!("#include <sys/sdt.h>\n{source}")),
        flags,
        "app",
    );
    scratch
}

/// `sh -c line` in `scratch`, with `sdt-trace` on its path.
fn shell(scratch: &Scratch, line: &str) -> Command {
    let directory = Path::new(SDT_TRACE).parent().unwrap().display();
    let mut command = Command::new("sh");
    command.args(["-c", line]).current_dir(scratch.dir());
    command.env("PATH", format!("{directory}:{}", std::env::var("PATH").unwrap()));
    command
}

/// `sdt-trace script` with these further words, in JSON Lines.
fn script(scratch: &Scratch, backend: &str, words: &str) -> Ran {
    shell(scratch, &format!("sdt-trace script --format jsonl --backend {backend} {words}")).run()
}

/// The first argument of each hit, sorted.
fn seen(ran: &Ran) -> Vec<i64> {
    let mut ids: Vec<i64> =
        ran.json_lines().iter().filter_map(|hit| hit["args"]["arg1"].as_i64()).collect();
    ids.sort_unstable();
    ids
}

/// The hits that `steps.c` says that it fired, sorted.
fn fired(ran: &Ran) -> Vec<i64> {
    let lines = ran.stdout.lines().filter_map(|line| line.strip_prefix("hit "));
    let mut ids: Vec<i64> = lines.map(|id| id.parse().unwrap()).collect();
    ids.sort_unstable();
    ids
}

#[track_caller]
fn assert_exact(ran: Ran, hits: usize) {
    let ran = ran.exits(0);
    assert_eq!(seen(&ran), fired(&ran), "{}", ran.stderr);
    assert_eq!(seen(&ran).len(), hits, "{ran:?}");
    assert!(!ran.stdout.contains("a child ended"), "{ran:?}");
}

/// A process that is killed when this is dropped.
struct Running(Child);

impl Running {
    /// Runs `line` in place of a shell, with pipes for all its streams.
    fn start(scratch: &Scratch, line: &str) -> Self {
        let mut command = shell(scratch, &format!("exec {line}"));
        Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    /// As [`Self::start`], and waits for its first line.
    fn ready(scratch: &Scratch, line: &str) -> Self {
        let mut running = Self::start(scratch, line);
        let mut first = String::new();
        BufReader::with_capacity(1, running.0.stdout.as_mut().unwrap())
            .read_line(&mut first)
            .unwrap();
        assert!(!first.is_empty(), "`{line}` printed nothing");
        running
    }

    fn pid(&self) -> u32 {
        self.0.id()
    }

    fn is_alive(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    /// A field of its `status` file.
    fn status(&self, key: &str) -> String {
        let text = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        text.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim().to_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(20), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
