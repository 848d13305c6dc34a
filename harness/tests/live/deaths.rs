//! A test that is killed, in whose own process the tracer runs. Python's suite has its own case.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sdt_harness::{Launch, Traced};
use sdt_test_support::{Scratch, rounds};

use crate::TIMEOUT;
use crate::kv::{Client, Server};

/// Makes this executable the test that is killed. It holds the server's id and directory.
pub(crate) const VICTIM: &str = "SDT_LIVE_VICTIM";

pub(crate) fn be_victim(words: &str) -> ! {
    let (pid, directory) = words.split_once(' ').unwrap();
    let directory = Path::new(directory);
    println!("starting");
    let builder = Traced::builder().event("kv:*").pause_at("kv:read");
    let attached = builder.attach(pid.parse().unwrap()).unwrap();
    // In a session of its own, where a signal to our process group does not reach it.
    let daemon = Launch::new("setsid").args(["--wait", "../kv", "."]);
    let _launched = builder.launch(daemon.current_dir(directory.join("launched"))).unwrap();
    let mut client = Client::connect(directory);
    println!("pausing");
    loop {
        client.send("add victim");
        let hit = attached.wait_for("kv:read", TIMEOUT).unwrap();
        attached.drain().unwrap();
        hit.resume().unwrap();
        client.reply();
    }
}

/// The victim and all that it starts have this variable.
fn survivors(words: &str) -> usize {
    let variable = format!("{VICTIM}={words}");
    let environments = fs::read_dir("/proc").unwrap().flatten();
    let environments = environments.filter_map(|entry| fs::read(entry.path().join("environ")).ok());
    environments
        .filter(|it| it.split(|&byte| byte == 0).any(|it| it == variable.as_bytes()))
        .count()
}

pub(crate) fn sigkill_of_the_test_leaves_nothing_paused_armed_or_running() {
    let scratch = Scratch::default();
    let server = Server::start(&scratch);
    fs::create_dir(scratch.path("launched")).unwrap();
    let words = format!("{} {}", server.0.id(), scratch.dir().display());
    let mut client = Client::connect(scratch.dir());
    let mut random = fastrand::Rng::with_seed(1);
    let mut start_up = Duration::ZERO;
    for round in 0..rounds(8, 200) {
        let mut command = Command::new(env::current_exe().unwrap());
        command.env(VICTIM, &words).process_group(0).stdout(Stdio::piped());
        let mut victim = command.spawn().unwrap();
        let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "starting");
        // Every second victim dies during its start, for which the one before gives the time.
        if round % 2 == 0 {
            let start = Instant::now();
            assert!(lines.any(|line| line.unwrap() == "pausing"));
            start_up = start.elapsed();
            thread::sleep(Duration::from_micros(random.u64(..20_000)));
        } else {
            thread::sleep(start_up.mul_f64(random.f64()));
        }
        let pid = victim.id().cast_signed();
        kill(Pid::from_raw(if random.bool() { pid } else { -pid }), Signal::SIGKILL).unwrap();
        victim.wait().unwrap();
        let start = Instant::now();
        // A process can fork and end during a look. Its child then shows in the next.
        while (0..2).any(|_| survivors(&words) > 0) {
            assert!(start.elapsed() < TIMEOUT, "round {round} left processes behind");
            thread::sleep(Duration::from_millis(5));
        }
        // With no tracer left, a breakpoint would kill it here.
        client.ask("add a");
        assert_eq!(client.ask("get a"), round as i128 + 1);
    }
}
