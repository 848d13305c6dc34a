//! `Capture` as a call from a program that has threads and children of its own.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use sdt_test_support::Run;
use sdt_tracer::{Capture, Context, Error, Event, Launch, Status, What};

use crate::common::*;

pub(crate) fn capture(backend: &str) -> Capture {
    let backend = sdt_tracer::internal::backend_named(backend).unwrap();
    Capture::new(["cap:hit".parse().unwrap()]).backend(backend)
}

fn silent(program: &str, args: &[&str]) -> Launch {
    let null = || File::options().read(true).write(true).open("/dev/null").unwrap();
    Launch::new(program).args(args).stdio(null(), null(), null())
}

pub(crate) fn births_execs_and_exits_are_events(backend: &str) {
    let [family, first, second] = &*FAMILY;
    let mut events: Vec<Event> = Vec::new();
    let mut keep = |_: &Context, event: &Event| {
        events.push(event.clone());
        Ok(())
    };
    let cx = capture(backend).stack(true).run(silent(family, &[first, second]), &mut keep).unwrap();
    assert_eq!(cx.quality().status, Some(Status::Exited(0)));
    let count = |is_it: fn(&Event) -> bool| events.iter().filter(|event| is_it(event)).count();
    // As family.c has them: three children, seven threads, and three programs after the first.
    assert_eq!(count(|it| matches!(it.what, What::Fork { .. }) && it.pid == it.tid), 3);
    assert_eq!(count(|it| matches!(it.what, What::Fork { .. }) && it.pid != it.tid), 7);
    assert_eq!(count(|it| it.what == What::Exec("family".into())), 4);
    assert_eq!(count(|it| it.what == What::Exit), 11);

    let notes = Command::new("readelf").args(["-n", second]).env("LC_ALL", "C").run().stdout;
    let build_ids = events.iter().filter_map(|event| match &event.what {
        What::Map(mapping) if mapping.file.path == Path::new(second) => {
            Some(&mapping.file.build_id)
        }
        _ => None,
    });
    let hex = |id: &Vec<u8>| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let logged = notes.lines().filter_map(|line| line.trim().strip_prefix("Build ID: "));
    assert_eq!(build_ids.map(hex).collect::<BTreeSet<_>>(), logged.map(str::to_owned).collect());
}

pub(crate) fn the_callers_other_children_are_left_alone(backend: &str) {
    let mut other = Command::new("sh").args(["-c", "exit 7"]).spawn().unwrap();
    let stat = format!("/proc/{}/stat", other.id());
    wait_until("it is a zombie", || fs::read_to_string(&stat).unwrap().contains(") Z "));
    let mut ignore = |_: &Context, _: &Event| Ok(());
    let cx = capture(backend).run(silent(&SUBJECT, &["exit"]), &mut ignore).unwrap();
    assert_eq!(cx.quality().status, Some(Status::Exited(3)));
    assert_eq!(other.wait().unwrap().code(), Some(7));
}

pub(crate) fn an_error_of_the_sink_ends_the_run(backend: &str) {
    let mut pid: u32 = 0;
    let mut refuse = |_: &Context, event: &Event| {
        pid = event.pid;
        event.kind().map_or(Ok(()), |_| Err(Error::new("enough")))
    };
    let error = capture(backend).run(silent(&SUBJECT, &["hang"]), &mut refuse).unwrap_err();
    assert_eq!(error.cause(), "enough");
    assert!(!Path::new(&format!("/proc/{pid}")).exists());
}
