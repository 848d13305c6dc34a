//! `-p`, on processes that are not as they were at their start.

use std::io::Write;

use sdt_test_support::{Need, Run, Tests, on_backends, test};

use crate::{AS_NOBODY, Running, app, programs, script, seen, shell, wait_until};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(a_process_whose_main_thread_has_left_is_traced),
        on_backends!(code_that_was_moved_before_we_came_is_a_gap),
        on_backends!(code_that_is_moved_while_we_are_attached_is_a_gap),
        test!(a_library_in_a_memfd_is_traced_without_root),
        test!(a_second_tracer_takes_no_hits_from_the_first).needs(Need::Perf),
        test!(a_breakpoint_that_another_tracer_removed_is_a_gap).needs(Need::Perf),
        on_backends!(a_deleted_library_still_names_its_frames).needs(Need::Root),
    ]
}

fn a_process_whose_main_thread_has_left_is_traced(backend: &str) {
    let scratch = programs();
    let target = Running::ready(&scratch, "./app hX");
    wait_until("the main thread has left", || target.status("State:").starts_with('Z'));
    let words = format!("-e app:hit -p {} --duration 500ms", target.pid());
    assert!(!seen(&script(&scratch, backend, &words).exits(0)).is_empty());
}

fn code_that_was_moved_before_we_came_is_a_gap(backend: &str) {
    let scratch = programs();
    let mut target = Running::ready(&scratch, "./app MT");
    let words = format!("-e app:hit -p {} --duration 100ms", target.pid());
    script(&scratch, backend, &words).exits(1).says("to anonymous memory");
    assert!(target.is_alive());
}

/// A tracer of `target`, once it has printed a hit or been given time to arm.
fn tracer_of(scratch: &sdt_test_support::Scratch, backend: &str, target: &Running) -> Running {
    let line =
        format!("sdt-trace script -e app:hit --backend {backend} --save saved -p {}", target.pid());
    let _ = std::fs::remove_file(scratch.path("saved"));
    let tracer = Running::start(scratch, &line);
    // The recording is made when all is armed.
    wait_until("the tracer is ready", || scratch.path("saved").exists());
    tracer
}

/// Ends `tracer` as Ctrl-C would, and gives its status and standard error.
fn interrupt(mut tracer: Running) -> (Option<i32>, String) {
    let pid = nix::unistd::Pid::from_raw(tracer.pid().cast_signed());
    nix::sys::signal::kill(pid, nix::sys::signal::SIGINT).unwrap();
    std::io::copy(tracer.0.stdout.as_mut().unwrap(), &mut std::io::sink()).unwrap();
    let stderr = std::io::read_to_string(tracer.0.stderr.as_mut().unwrap()).unwrap();
    (tracer.0.wait().unwrap().code(), stderr)
}

fn code_that_is_moved_while_we_are_attached_is_a_gap(backend: &str) {
    let scratch = programs();
    let mut target = Running::ready(&scratch, "./app hwFT");
    let tracer = tracer_of(&scratch, backend, &target);
    target.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    std::io::Read::read_exact(target.0.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    let (code, stderr) = interrupt(tracer);
    assert!(code == Some(1) && stderr.contains("to anonymous memory"), "{stderr}");
    assert!(target.is_alive());
}

fn a_library_in_a_memfd_is_traced_without_root() {
    let scratch = programs();
    let user = if nix::unistd::geteuid().is_root() { AS_NOBODY } else { "" };
    let target = Running::ready(&scratch, &format!("{user} ./app L"));
    shell(&scratch, "cp \"$(command -v sdt-trace)\" .").run().exits(0);
    let line = format!(
        "{user} ./sdt-trace script --format jsonl -e app:hit -p {} --duration 500ms",
        target.pid()
    );
    assert!(!seen(&shell(&scratch, &line).run().exits(0)).is_empty());
}

fn a_second_tracer_takes_no_hits_from_the_first() {
    for (first, second, status, said) in [
        ("ptrace", "perf", 2, "has a breakpoint at app:hit"),
        ("jump", "perf", 2, "has a breakpoint at app:hit"),
        ("perf", "jump", 1, "another tracer has armed it"),
        ("perf", "ptrace", 1, "another tracer has armed it"),
    ] {
        let scratch = programs();
        let target = Running::ready(&scratch, "./app hT");
        let tracer = tracer_of(&scratch, first, &target);
        let words = format!("-e app:hit -p {} --duration 100ms", target.pid());
        // Before Linux 6.12, perf's helper follows the forks with ptrace.
        let is_held = first == "perf" && target.status("TracerPid:") != "0";
        let (status, said) = if is_held { (2, "is tracing it already") } else { (status, said) };
        script(&scratch, second, &words).exits(status).says(said);
        assert_eq!(interrupt(tracer).0, Some(0));
        let hits =
            seen(&shell(&scratch, "sdt-trace script -i saved --format jsonl").run().exits(0));
        assert_eq!(hits.last().unwrap() - hits[0] + 1, hits.len() as i64, "hits are missing");
    }
}

fn a_breakpoint_that_another_tracer_removed_is_a_gap() {
    use std::os::unix::fs::FileExt;

    for backend in ["perf", "ptrace", "jump"] {
        let scratch = programs();
        let target = Running::ready(&scratch, "./app hT");
        let tracer = tracer_of(&scratch, backend, &target);
        // As a debugger puts the code back when it leaves.
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", target.pid())).unwrap();
        let first = maps.lines().find(|line| line.ends_with("/app")).unwrap();
        let base = u64::from_str_radix(first.split('-').next().unwrap(), 16).unwrap();
        let site = sdt_tracer::ElfFile::open(scratch.path("app")).unwrap().sites()[0].clone();
        let file = std::fs::read(scratch.path("app")).unwrap();
        let original = &file[site.file_offset.unwrap().0 as usize..][..6];
        let memory =
            std::fs::File::options().write(true).open(format!("/proc/{}/mem", target.pid()));
        memory.unwrap().write_all_at(original, base + site.address.0).unwrap();
        let (code, stderr) = interrupt(tracer);
        assert!(code == Some(1) && stderr.contains("the breakpoint of app:hit was"), "{stderr}");
    }
}

fn a_deleted_library_still_names_its_frames(backend: &str) {
    let scratch = app("void ticks(void); int main(void) { ticks(); }", &["-c"]);
    let library = "#include <sys/sdt.h>\n#include <unistd.h>
        static void tick(void) { STAP_PROBE(app, hit); }
        void ticks(void) { write(1, \"\\n\", 1); for (int i = 0; i < 30000; i++) tick(), usleep(1000); }";
    scratch.compile(
        "gcc",
        scratch.write("l.c", library),
        &["-shared", "-fPIC", "-s"],
        "libgone.so",
    );
    scratch.compile("gcc", scratch.path("app.c"), &["-L.", "-lgone", "-Wl,-rpath,$ORIGIN"], "app");
    let target = Running::ready(&scratch, "./app");
    std::fs::remove_file(scratch.path("libgone.so")).unwrap();
    let line = format!(
        "sdt-trace script --backend {backend} --stack -p {} --duration 300ms",
        target.pid()
    );
    shell(&scratch, &line).run().exits(0).says("libgone.so (deleted)+0x").says("ticks");
}
