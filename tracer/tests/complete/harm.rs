//! The target survives whatever runs out, and our limits hold whatever blocks.

use std::io::{Read, Write};

use nix::sys::signal::{SIGTERM, kill};
use nix::unistd::Pid;
use sdt_test_support::{IS_X86_64, Need, Run, Scratch, Tests, on_backends, on_ptrace_engine, test};

use crate::{AS_NOBODY, Running, app, assert_exact, programs, script, seen, shell, wait_until};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(more_processes_than_descriptors_give_every_hit),
        test!(more_attached_processes_than_descriptors_all_survive),
        on_backends!(an_attached_target_is_freed_on_time_though_nobody_reads),
        on_backends!(a_command_is_stopped_on_time_though_nobody_reads),
        on_backends!(sigterm_is_heeded_though_nobody_reads),
        test!(auto_keeps_return_probes_of_perf_away_from_coroutines_and_exceptions)
            .needs(Need::Perf),
        test!(a_set_user_id_program_that_loses_its_privileges_gets_a_note).needs(Need::Root),
        test!(an_undumpable_child_can_fire_and_exec),
        test!(hooks_that_are_called_by_hand_do_no_harm),
        test!(a_coarse_clock_gets_a_note).needs(Need::Perf),
        test!(a_later_uprobe_on_our_breakpoint_is_a_gap).needs(Need::Perf).needs(Need::X86_64),
        test!(auto_keeps_jumps_from_a_program_that_uses_their_register).needs(Need::Jump),
        on_ptrace_engine!(an_exec_that_we_could_not_check_before_gets_a_note),
        test!(under_hooks_alone_a_crash_is_seen_however_it_is_waited_for),
        test!(a_call_is_not_copied_under_a_shadow_stack)
            .needs(Need::Root)
            .needs(Need::Namespaces)
            .needs(Need::X86_64),
        on_backends!(only_standard_output_may_close_quietly),
    ]
}

const FEW_DESCRIPTORS: &str =
    "prlimit --nofile=64 sdt-trace script --backend ptrace --format jsonl";

fn more_processes_than_descriptors_give_every_hit() {
    assert_exact(
        shell(&programs(), &format!("{FEW_DESCRIPTORS} -e app:hit -- ./app kk")).run(),
        200,
    );
}

fn more_attached_processes_than_descriptors_all_survive() {
    let scratch = programs();
    let mut target = Running::ready(&scratch, "./app hwk");
    let line = format!("{FEW_DESCRIPTORS} -e app:hit --save saved -p {}", target.pid());
    let mut tracer = Running::start(&scratch, &line);
    wait_until("the tracer is ready", || scratch.path("saved").exists());
    target.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    let output = std::io::read_to_string(target.0.stdout.as_mut().unwrap()).unwrap();
    assert_eq!(output, "hit 101\n".repeat(100));
    let hits = std::io::read_to_string(tracer.0.stdout.as_mut().unwrap()).unwrap();
    assert_eq!((hits.lines().count(), tracer.0.wait().unwrap().code()), (100, Some(0)));
}

/// Whether the site of `app` holds its nop, in a process that has loaded it.
fn is_disarmed(scratch: &Scratch, pid: u32) -> bool {
    use std::os::unix::fs::FileExt;

    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let base = u64::from_str_radix(maps.split('-').next().unwrap(), 16).unwrap();
    let site = sdt_tracer::ElfFile::open(scratch.path("app")).unwrap().sites()[0].address;
    let nop: &[u8] = if IS_X86_64 { &[0x90] } else { &[0x1f, 0x20, 0x03, 0xd5] };
    let mut code = vec![0; nop.len()];
    std::fs::File::open(format!("/proc/{pid}/mem"))
        .unwrap()
        .read_exact_at(&mut code, base + site.0)
        .unwrap();
    code == nop
}

/// Fills the tracer's output pipe with NULs. On a busy machine, the hits of a short run may not.
fn block_output(tracer: &Running) {
    use std::os::unix::fs::OpenOptionsExt;

    let mut options = std::fs::File::options();
    options.write(true).custom_flags(libc::O_NONBLOCK);
    let mut pipe = options.open(format!("/proc/{}/fd/1", tracer.pid())).unwrap();
    let error = std::io::copy(&mut std::io::repeat(0), &mut pipe).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::WouldBlock);
}

fn an_attached_target_is_freed_on_time_though_nobody_reads(backend: &str) {
    let scratch = programs();
    let target = Running::ready(&scratch, "./app hBT");
    let line = format!(
        "sdt-trace script --backend {backend} -e app:hit --duration 2s -p {}",
        target.pid()
    );
    let mut tracer = Running::ready(&scratch, &line);
    block_output(&tracer);
    wait_until("it is free", || {
        is_disarmed(&scratch, target.pid()) && !target.status("State:").starts_with('t')
    });
    // The output is kept for whoever comes back to read it.
    assert!(tracer.is_alive());
    let output = std::io::read_to_string(tracer.0.stdout.as_mut().unwrap()).unwrap();
    assert!(output.rsplit('\0').next().unwrap().contains("app:hit"));
    assert!(matches!(tracer.0.wait().unwrap().code(), Some(0 | 1)));
}

fn a_command_is_stopped_on_time_though_nobody_reads(backend: &str) {
    let scratch = programs();
    let command = "sh -c 'echo $$ >pid; exec ./app BBBBT'";
    let line =
        format!("sdt-trace script --backend {backend} -e app:hit --duration 2s -- {command}");
    let tracer = Running::ready(&scratch, &line);
    block_output(&tracer);
    let pid = std::fs::read_to_string(scratch.path("pid")).unwrap();
    wait_until("it has ended", || std::fs::read_link(format!("/proc/{}/exe", pid.trim())).is_err());
}

fn sigterm_is_heeded_though_nobody_reads(backend: &str) {
    let scratch = programs();
    let mut target = Running::ready(&scratch, "./app hBT");
    let line = format!("sdt-trace script --backend {backend} -e app:hit -p {}", target.pid());
    let mut tracer = Running::ready(&scratch, &line);
    let writer =
        std::fs::File::options().write(true).open(format!("/proc/{}/fd/1", tracer.pid())).unwrap();
    wait_until("the pipe is full", || {
        let fd = nix::poll::PollFd::new(
            std::os::fd::AsFd::as_fd(&writer),
            nix::poll::PollFlags::POLLOUT,
        );
        nix::poll::poll(&mut [fd], 0_u8) == Ok(0)
    });
    kill(Pid::from_raw(tracer.pid().cast_signed()), SIGTERM).unwrap();
    wait_until("the tracer has ended", || !tracer.is_alive());
    let mut stderr = String::new();
    tracer.0.stderr.as_mut().unwrap().read_to_string(&mut stderr).unwrap();
    assert!(stderr.contains("nobody is reading"), "{stderr}");
    assert!(target.is_alive() && is_disarmed(&scratch, target.pid()));
}

fn auto_keeps_return_probes_of_perf_away_from_coroutines_and_exceptions() {
    let scratch = Scratch::default();
    scratch.compile("gcc", "c/complete/coroutines.c", &[], "coroutines");
    let safe = script(&scratch, "auto", "-e ret:step -- ./coroutines").exits(0).says("done 20");
    assert_eq!(seen(&safe), Vec::from_iter(1..=20));
    let forced = script(&scratch, "perf", "-e ret:step --duration 5s -- ./coroutines");
    assert!(
        forced.stderr.starts_with("sdt-trace: warning: under perf, ret:step can crash"),
        "{forced:?}"
    );
    // On aarch64 the wrong return address sends it into a loop, which `--duration` ends.
    if IS_X86_64 {
        assert_eq!(forced.code == Some(0), forced.stdout.contains("done 20"), "{forced:?}");
    }

    let throws =
        "extern \"C\" void step() { throw 1; } int main() { try { step(); } catch (int) {} }";
    scratch.compile("g++", scratch.write("throws.cc", throws), &[], "throws");
    let ran = script(&scratch, "auto", "-e ret:step -- ./throws").exits(0);
    assert!(!ran.stderr.contains("killed"), "{ran:?}");
    // With system calls, `auto` tries perf first.
    let words = "-e ret:malloc -e tp:raw_syscalls:sys_exit -- ./throws";
    script(&scratch, "auto", words).exits(0).says("used ptrace, because perf changes return");
}

fn hooks_that_are_called_by_hand_do_no_harm() {
    let source = r#"#include <stdio.h>
        void __cyg_profile_func_enter(void *, void *), __cyg_profile_func_exit(void *, void *);
        void work(void) {}
        int main(void) {
            for (long site = 1; site < 1L << 50; site = site * 16 + 3) {
                __cyg_profile_func_enter(work, (void *)site);
                __cyg_profile_func_enter(main, (void *)site + 1);
            }
            __cyg_profile_func_exit(work, (void *)1);
            puts("fine");
        }"#;
    let ran = shell(&app(source, &[]), "sdt-trace calls --instrument fast -- ./app").run();
    assert!(ran.stdout.starts_with("fine") && !ran.stderr.contains("killed"), "{ran:?}");
}

fn only_standard_output_may_close_quietly(backend: &str) {
    let scratch = programs();
    for words in ["script --save fifo -o /dev/null", "record -o fifo", "script -o fifo"] {
        let line = format!(
            "rm -f fifo; mkfifo fifo; head -c1 fifo >/dev/null & sdt-trace {words} --backend {backend} -- ./app T"
        );
        shell(&scratch, &line).run().exits(2).says("fifo: Broken pipe");
    }
    let line = format!(
        "{{ sdt-trace script --backend {backend} -- ./app T; echo status $? >&2; }} | head -c1"
    );
    shell(&scratch, &line).run().says("status 0");
}

fn a_set_user_id_program_that_loses_its_privileges_gets_a_note() {
    let line = format!(
        "cp \"$(command -v sdt-trace)\" . && chmod u+s app && {AS_NOBODY} ./sdt-trace script -- ./app h"
    );
    shell(&programs(), &line).run().says("ran without its privileges");
}

fn an_undumpable_child_can_fire_and_exec() {
    let source = r#"#include <sys/prctl.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int main(void) {
            prctl(PR_SET_DUMPABLE, 0);
            if (fork()) return wait(0) < 0;
            STAP_PROBE1(app, hit, 7);
            execl("/bin/echo", "echo", "fine", NULL);
        }"#;
    let user = if nix::unistd::geteuid().is_root() { AS_NOBODY } else { "" };
    let line = format!(
        "cp \"$(command -v sdt-trace)\" . && {user} ./sdt-trace script --duration 10s -- ./app"
    );
    let ran = shell(&app(source, &[]), &line).run().says("fine").says("app:hit arg1=7");
    assert_eq!(ran.stdout.lines().count(), 2, "{ran:?}");
}

fn a_coarse_clock_gets_a_note() {
    let scratch = programs();
    let source = "#include <time.h>
        int clock_getres(clockid_t clock, struct timespec *tick) {
            *tick = (struct timespec){0, 4000000};
            return 0;
        }";
    scratch.compile("gcc", scratch.write("coarse.c", source), &["-shared", "-fPIC"], "coarse.so");
    let line = "LD_PRELOAD=$PWD/coarse.so sdt-trace script --backend perf -e app:hit -- ./app h";
    shell(&scratch, line).run().exits(0).says("the clock ticks only every 4ms");
}

/// A uprobe that covers the target and its tracer stands in for a system-wide one.
fn a_later_uprobe_on_our_breakpoint_is_a_gap() {
    let source = r#"#include <linux/perf_event.h>
        #include <stdio.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        extern char __executable_start[], site[];
        static void fire(void) { asm volatile("site: " STAP_PROBE_ASM(app, hit, -4@$7)); }
        static int number(const char *path, const char *format) {
            char line[256];
            int found = 0;
            for (FILE *file = fopen(path, "r"); fgets(line, sizeof line, file);)
                sscanf(line, format, &found);
            return found;
        }
        int main(void) {
            struct perf_event_attr attr = {.size = sizeof attr};
            attr.type = number("/sys/bus/event_source/devices/uprobe/type", "%d");
            attr.uprobe_path = (long)"/proc/self/exe";
            attr.probe_offset = site - __executable_start;
            fire();
            int pids[] = {0, number("/proc/self/status", "TracerPid: %d")};
            for (int at = 0; at < 2; at++)
                if (syscall(SYS_perf_event_open, &attr, pids[at], -1, -1, 0) < 0) return 1;
            fire();
        }"#;
    let ran = script(&app(source, &[]), "ptrace", "-e app:hit -- ./app");
    assert_eq!(seen(&ran.exits(1).says("another tracer has set a uprobe on app:hit")), [7]);
}

fn auto_keeps_jumps_from_a_program_that_uses_their_register() {
    let source = r#"int main(void) {
            long value = 0;
            STAP_PROBE1(app, hit, 7);
        #ifdef __x86_64__
            asm volatile(".nops 5; rdgsbase %0" : "=r"(value));
        #else
            asm volatile("msr tpidr_el0, %0" : : "r"(__builtin_thread_pointer()));
        #endif
            return value != 0;
        }"#;
    let why = if IS_X86_64 { "app reads the GS base" } else { "app sets its own thread pointer" };
    let scratch = app(source, &[]);
    let ran = script(&scratch, "auto", "-e app:hit -- ./app").exits(0).says(why);
    assert!(seen(&ran) == [7] && !ran.stderr.contains("the command"), "{ran:?}");
    script(&scratch, "jump", "-e app:hit -- ./app").says(why);
}

fn an_exec_that_we_could_not_check_before_gets_a_note(backend: &str) {
    let source = r#"#include <sys/syscall.h>
        #include <unistd.h>
        int main(int argc, char **argv) {
            char *words[] = {"/bin/true", NULL};
            STAP_PROBE1(app, hit, 7);
            if (argc > 1) syscall(SYS_execve, words[0], words, NULL);
            execve(words[0], words, NULL);
        }"#;
    let scratch = app(source, &[]);
    let note = "without the C library's execve";
    script(&scratch, backend, "-e app:hit -- ./app raw").exits(0).says(note);
    let usual = script(&scratch, backend, "-e app:hit -- ./app").exits(0);
    assert!(!usual.stderr.contains(note), "{usual:?}");
}

fn under_hooks_alone_a_crash_is_seen_however_it_is_waited_for() {
    let source = r#"#include <signal.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        #include <sys/resource.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #define IS(name) (strcmp(argv[1], name) == 0)
        int main(int argc, char **argv) {
            char line[32];
            int status = 0, signal = atoi(argv[2]);
            setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
            sprintf(line, "kill -%d $$", signal);
            if (IS("system")) return system(line) != signal;
            if (IS("pclose")) return pclose(popen(line, "r")) != signal;
            if (fork() == 0) raise(signal);
            if (IS("wait")) return wait(NULL) < 0;
            if (IS("waitid")) return waitid(P_ALL, 0, NULL, WEXITED);
            if (IS("waitpid")) waitpid(-1, &status, 0);
            if (IS("wait3")) wait3(&status, 0, NULL);
            if (IS("wait4")) wait4(-1, &status, 0, NULL);
            return !IS("orphan") && status != signal;
        }"#;
    let scratch = app(source, &["-finstrument-functions"]);
    for way in ["system", "pclose", "wait", "waitid", "waitpid", "wait3", "wait4", "orphan"] {
        let trace = |signal: i32| {
            let line = format!("sdt-trace calls --instrument fast -- ./app {way} {signal}");
            let ran = shell(&scratch, &line).run();
            assert!(!ran.stderr.contains("the command exited"), "{way}: {ran:?}");
            ran
        };
        trace(libc::SIGSEGV).exits(1).says("was killed by SIGSEGV, with the hooks");
        trace(libc::SIGTERM).exits(0);
    }
}

/// Few machines have shadow stacks, so the program mounts a `status` file that claims one.
fn a_call_is_not_copied_under_a_shadow_stack() {
    let source = r#"#include <stdlib.h>
        void starts_with_call(void);
        asm(".text; .type starts_with_call, @function; starts_with_call: call 1f; 1: ret;"
            ".size starts_with_call, . - starts_with_call");
        int main(int argc, char **argv) {
            if (argc > 1 && system(argv[1])) return 1;
            starts_with_call();
        }"#;
    let scratch = app(source, &[]);
    let claim = r"{ printf 'x86_Thread_features:\tshstk \n'; cat /proc/$1/status; } >status
        mount --bind status /proc/$1/status";
    scratch.write("claim", claim);
    let trace = "unshare --mount sdt-trace script --backend ptrace -e fn:starts_with_call -- ./app";
    shell(&scratch, trace).run().exits(0).says("fn:starts_with_call");
    let ran = shell(&scratch, &format!("{trace} 'sh claim $PPID'")).run();
    assert!(!ran.exits(1).says("was given up").stderr.contains("the command"));
}
