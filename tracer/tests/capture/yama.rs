//! Live tests without CAP_SYS_PTRACE. The guests of `ci/kernels` run them under Yama.

use std::env;
use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Duration;

use sdt_test_support::Run;
use sdt_tracer::internal::{Live, LiveOptions, LiveTarget};
use sdt_tracer::{ErrorKind, Launch, Status};

use crate::common::SERVER;

/// Names the case that this executable is to run, in place of the tests.
pub(crate) const CASE: &str = "SDT_YAMA_CASE";
const PROGRAM: &str = "SDT_YAMA_PROGRAM";
const TIMEOUT: Duration = Duration::from_secs(60);

fn without_capability(case: &str, program: &str) {
    let mut command = Command::new("env");
    if nix::unistd::geteuid().is_root() {
        command.args(["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"]);
    }
    command.arg(env::current_exe().unwrap()).env(CASE, case).env(PROGRAM, program).run().exits(0);
}

pub(crate) fn a_live_test_can_launch() {
    without_capability("launch", env!("CARGO_BIN_EXE_sdt-trace"));
}

pub(crate) fn a_live_test_can_attach_to_itself() {
    without_capability("self", "");
}

pub(crate) fn a_refused_attach_names_the_cause_and_the_ways_round() {
    without_capability("attach", &SERVER);
}

pub(crate) fn run_case(case: &str) {
    let program = env::var(PROGRAM).unwrap();
    match case {
        "launch" => launch(&program),
        "self" => attach_to_self(),
        _ => attach(&program),
    }
}

fn tracing(event: &str) -> LiveOptions {
    LiveOptions { events: vec![event.to_owned()], ..LiveOptions::default() }
}

fn launch(program: &str) {
    let pause_at = vec!["sdt_trace:doctor(n) if n == 2".to_owned()];
    let options = LiveOptions { pause_at, ..tracing("sdt_trace:doctor") };
    let command = Launch::new(program).args(["doctor", "--fire", "4"]);
    let live = Live::start(LiveTarget::Launch(command), &options).unwrap();
    let hit = live.wait_for("sdt_trace:doctor if n == 2", TIMEOUT).unwrap();
    assert_eq!(live.drain().unwrap().len(), 2);
    hit.resume().unwrap();
    assert_eq!(live.wait(TIMEOUT).unwrap(), Some(Status::Exited(0)));
    assert_eq!(live.drain().unwrap().len(), 1);
}

fn attach_to_self() {
    let live = Live::start(LiveTarget::CurrentThread, &tracing("yama:own(n)")).unwrap();
    sdt_marker::marker!(yama, own, 7_u32);
    assert_eq!(format!("{}", live.drain().unwrap()[0]), "yama:own n=7");
    live.close().unwrap();
}

fn attach(program: &str) {
    let mut command = Command::new(program);
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    server.stdout.as_mut().unwrap().read_exact(&mut [0; 2]).unwrap();
    let error = Live::start(LiveTarget::Attach(server.id()), &tracing("cap:*")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.cause().contains("kernel.yama.ptrace_scope is 1"), "{error}");
    for way in ["launch", "PR_SET_PTRACER", "CAP_SYS_PTRACE", "sysctl"] {
        assert!(error.remedy().unwrap().contains(way), "{error}");
    }
    assert!(server.wait().unwrap().success());
}
