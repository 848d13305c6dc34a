//! What goes into and comes out of `sdt-trace` without tracing: recordings, JSON Lines, the event
//! grammar, and the conventions of a command.

mod conventions;
mod grammar;
mod jsonl;
mod outputs;
mod recording;
mod released;

use std::process::{Command, ExitCode};

use sdt_test_support::{Ran, Run, Scratch};

const SDT_TRACE: &str = env!("CARGO_BIN_EXE_sdt-trace");

/// `sdt-trace ARGS…`, run in `scratch`.
fn sdt_trace(scratch: &Scratch, args: &[&str]) -> Ran {
    Command::new(SDT_TRACE).args(args).current_dir(scratch.dir()).run()
}

/// `script --format jsonl ARGS…` on a file that holds `input`.
fn script(input: impl AsRef<[u8]>, args: &[&str]) -> Ran {
    let scratch = Scratch::default();
    scratch.write("input", input);
    sdt_trace(&scratch, &[&["script", "--format", "jsonl", "-i", "input"], args].concat())
}

/// One hit of `demo:hit` for each of `0..count`, as JSON Lines.
fn numbered(count: u64) -> String {
    let line = |n| format!(r#"{{"time":{n},"event":"demo:hit","args":{{"n":{n},"text":"t{n}"}}}}"#);
    (0..count).map(|n| line(n) + "\n").collect()
}

fn times(ran: &Ran) -> Vec<u64> {
    let hits = ran.json_lines().into_iter().filter(|line| line["event"].is_string());
    hits.map(|hit| hit["time"].as_u64().unwrap()).collect()
}

fn main() -> ExitCode {
    let topics = [
        grammar::tests(),
        conventions::tests(),
        jsonl::tests(),
        outputs::tests(),
        recording::tests(),
        released::tests(),
    ];
    sdt_test_support::run(topics.into_iter().flatten())
}
