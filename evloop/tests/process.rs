//! Behaviour that involves the whole process: signals, descriptor numbers, children.
//! Each test runs in a process of its own, on its main thread.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{ErrorKind, Write, pipe};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::process::{Command, ExitCode};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use evloop::{Backend, EventLoop, Interest};
use libc::{SIGUSR1, SIGUSR2};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use sdt_test_support::{Need, Run, Tests, run};

const CHILD: &str = "EVLOOP_TEST_CHILD";

macro_rules! named {
    ($($test:ident),* $(,)?) => { [$((stringify!($test), $test as fn(EventLoop))),*] };
}

fn main() -> ExitCode {
    let tests = named![
        a_signal_reaches_the_loop_when_threads_already_run,
        a_child_starts_with_a_clean_mask_and_no_descriptor,
        a_blocked_signal_is_still_delivered,
        a_forked_childs_signal_is_not_ours,
        a_forked_child_can_watch_the_signal_anew,
        every_real_time_signal_of_a_flood_is_delivered,
        sigchld_names_the_child,
        removing_a_signal_restores_its_disposition,
        a_signal_can_be_replaced_in_its_own_callback,
        signals_that_cannot_be_watched_are_refused,
        a_flood_of_one_signal_hides_no_other,
        a_signal_every_millisecond_keeps_the_deadline,
        stop_and_continue_keeps_the_deadline,
        timers_take_no_descriptor,
        high_descriptors_work,
    ];
    let mut trials = Vec::new();
    for (name, test) in tests {
        for backend in [Backend::Epoll, Backend::Select] {
            let full_name = format!("{name}::{backend}");
            if std::env::var(CHILD).is_ok_and(|wanted| wanted == full_name) {
                // Ends a test that hangs.
                nix::unistd::alarm::set(120);
                test(EventLoop::with_backend(backend).unwrap());
                return ExitCode::SUCCESS;
            }
            let trial = Tests::one(full_name.clone(), move || {
                Command::new(std::env::current_exe().unwrap()).env(CHILD, full_name).run().exits(0);
            });
            trials.push(match name {
                "high_descriptors_work" => trial.needs(Need::Descriptors(2001)),
                _ => trial,
            });
        }
    }
    run(trials)
}

/// Watches `signo`, and returns the list that gets each delivery's number and sender.
fn watch(ev: &mut EventLoop, signo: i32) -> Rc<RefCell<Vec<(i32, i32)>>> {
    let seen = Rc::new(RefCell::new(Vec::new()));
    let shared = Rc::clone(&seen);
    ev.add_signal(signo, move |_, event| shared.borrow_mut().push((event.signo, event.pid)))
        .unwrap();
    seen
}

/// Runs `work` in a child. Only for a test that has started no thread.
fn forked(work: impl FnOnce()) -> Pid {
    // SAFETY: the process has one thread, so the child may call anything.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        work();
        std::process::exit(0);
    };
    child
}

fn assert_succeeds(child: Pid) {
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
}

fn status_line(status: &str, field: &str) -> u64 {
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    u64::from_str_radix(line.trim(), 16).unwrap()
}

fn own_status(field: &str) -> u64 {
    status_line(&std::fs::read_to_string("/proc/self/status").unwrap(), field)
}

fn a_signal_reaches_the_loop_when_threads_already_run(mut ev: EventLoop) {
    std::thread::spawn(|| sleep(Duration::MAX));
    let seen = watch(&mut ev, SIGUSR1);
    // Leaves the other thread as the only one that can take it.
    SigSet::from(Signal::SIGUSR1).thread_block().unwrap();
    let mut sender = Command::new("sh").args(["-c", "kill -USR1 $PPID"]).spawn().unwrap();
    assert_eq!(ev.run_once(None).unwrap(), 1);
    assert_eq!(*seen.borrow(), [(SIGUSR1, sender.id() as i32)]);
    sender.wait().unwrap();
}

fn a_child_starts_with_a_clean_mask_and_no_descriptor(ev: EventLoop) {
    let backend = ev.backend();
    drop(ev);
    let child_sees = |args: &[&str]| {
        String::from_utf8(Command::new(args[0]).args(&args[1..]).output().unwrap().stdout).unwrap()
    };
    let inherited = || {
        let status = child_sees(&["cat", "/proc/self/status"]);
        let masks = ["SigBlk:", "SigIgn:"].map(|field| status_line(&status, field));
        // The standard library may clear a child's mask itself, so look at ours too.
        (masks, own_status("SigBlk:"), child_sees(&["ls", "/proc/self/fd"]))
    };
    let before = inherited();
    let mut ev = EventLoop::with_backend(backend).unwrap();
    watch(&mut ev, SIGUSR1);
    ev.add_waker(|_, _| {}).unwrap();
    assert_eq!(inherited(), before);
}

fn a_blocked_signal_is_still_delivered(mut ev: EventLoop) {
    SigSet::from(Signal::SIGUSR1).thread_block().unwrap();
    raise(Signal::SIGUSR1).unwrap();
    let seen = watch(&mut ev, SIGUSR1);
    ev.run_once(None).unwrap();
    assert_eq!(*seen.borrow(), [(SIGUSR1, Pid::this().as_raw())]);
}

fn a_forked_childs_signal_is_not_ours(mut ev: EventLoop) {
    watch(&mut ev, SIGUSR1);
    let child = forked(|| raise(Signal::SIGUSR1).unwrap());
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Signaled(child, Signal::SIGUSR1, false)));
    assert_eq!(ev.run_once(Some(Duration::ZERO)).unwrap(), 0);
}

fn a_forked_child_can_watch_the_signal_anew(mut ev: EventLoop) {
    watch(&mut ev, SIGUSR1);
    assert_succeeds(forked(|| {
        let mut own = EventLoop::with_backend(ev.backend()).unwrap();
        let seen = watch(&mut own, SIGUSR1);
        drop(ev);
        raise(Signal::SIGUSR1).unwrap();
        own.run_once(None).unwrap();
        assert_eq!(*seen.borrow(), [(SIGUSR1, Pid::this().as_raw())]);
        drop(own);
        assert_eq!(own_status("SigCgt:") >> (SIGUSR1 - 1) & 1, 0);
    }));
}

fn every_real_time_signal_of_a_flood_is_delivered(mut ev: EventLoop) {
    let seen = watch(&mut ev, libc::SIGRTMIN());
    for _ in 0..40_000 {
        // SAFETY: the signal has a handler.
        assert_eq!(unsafe { libc::raise(libc::SIGRTMIN()) }, 0);
    }
    while ev.run_once(Some(Duration::ZERO)).unwrap() > 0 {}
    assert_eq!(seen.borrow().len(), 40_000);
}

fn sigchld_names_the_child(mut ev: EventLoop) {
    let seen = watch(&mut ev, libc::SIGCHLD);
    let child = forked(|| {});
    ev.run_once(None).unwrap();
    assert_eq!(*seen.borrow(), [(libc::SIGCHLD, child.as_raw())]);
    assert_succeeds(child);
}

fn removing_a_signal_restores_its_disposition(mut ev: EventLoop) {
    let dispositions = || [own_status("SigCgt:"), own_status("SigIgn:")];
    let before = dispositions();
    // Rust programs start with SIGPIPE ignored.
    let handle = ev.add_signal(libc::SIGPIPE, |_, _| {}).unwrap();
    assert_ne!(dispositions(), before);
    ev.remove(handle);
    assert_eq!(dispositions(), before);
    watch(&mut ev, SIGUSR1);
    drop(ev);
    assert_eq!(dispositions(), before);
}

fn a_signal_can_be_replaced_in_its_own_callback(mut ev: EventLoop) {
    ev.add_signal(SIGUSR1, |ev, event| {
        assert!(ev.remove(event.handle), "called after its removal");
        ev.add_signal(SIGUSR1, |ev, event| assert!(ev.remove(event.handle))).unwrap();
    })
    .unwrap();
    for entries_left in [1, 0] {
        raise(Signal::SIGUSR1).unwrap();
        raise(Signal::SIGUSR1).unwrap();
        assert_eq!((ev.run_once(None).unwrap(), ev.len()), (1, entries_left));
    }
}

fn signals_that_cannot_be_watched_are_refused(mut ev: EventLoop) {
    for signo in [0, -1, 100, i32::MAX, libc::SIGKILL, libc::SIGKILL, libc::SIGSTOP, libc::SIGSEGV]
    {
        let error = ev.add_signal(signo, |_, _| {}).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{signo}: {error}");
    }
    watch(&mut ev, SIGUSR1);
    let error = EventLoop::new().unwrap().add_signal(SIGUSR1, |_, _| {}).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AlreadyExists);
    raise(Signal::SIGUSR1).unwrap();
    assert_eq!((ev.len(), ev.run_once(None).unwrap()), (1, 1));
}

fn a_flood_of_one_signal_hides_no_other(mut ev: EventLoop) {
    let flood = watch(&mut ev, SIGUSR1);
    let other = watch(&mut ev, SIGUSR2);
    // More than a pipe holds. A full pipe makes the handler's write fail, which must not show.
    for _ in 0..10_000 {
        nix::errno::Errno::clear();
        raise(Signal::SIGUSR1).unwrap();
        assert_eq!(nix::errno::Errno::last_raw(), 0);
    }
    raise(Signal::SIGUSR2).unwrap();
    ev.run_once(None).unwrap();
    assert_eq!(other.borrow().len(), 1);
    assert!(!flood.borrow().is_empty());
}

/// A wait that started its timeout afresh at each signal would never end.
fn a_signal_every_millisecond_keeps_the_deadline(mut ev: EventLoop) {
    const DELAY: Duration = Duration::from_millis(200);
    let seen = watch(&mut ev, SIGUSR1);
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                kill(Pid::this(), Signal::SIGUSR1).unwrap();
                sleep(Duration::from_millis(1));
            }
        });
        ev.run_once(None).unwrap();
        let start = Instant::now();
        ev.add_timer(DELAY, |_| {});
        while ev.len() == 2 {
            assert_ne!(ev.run_once(None).unwrap(), 0);
        }
        done.store(true, Ordering::Relaxed);
        assert!(start.elapsed() >= DELAY && !seen.borrow().is_empty());
    });
}

/// The deadline passes while the process is stopped, so the timer is due as soon as it continues.
/// A wait that resumed with the time it had left would let the later message come first.
fn stop_and_continue_keeps_the_deadline(ev: EventLoop) {
    const DELAY: Duration = Duration::from_millis(300);
    let (mut started, mut starting) = pipe().unwrap();
    let (reader, mut writer) = pipe().unwrap();
    let child = forked(|| {
        let mut ev = EventLoop::with_backend(ev.backend()).unwrap();
        let start = Instant::now();
        ev.add_io(reader, Interest::READ, |ev, _, _| ev.stop()).unwrap();
        ev.add_timer(DELAY, move |_| assert!(start.elapsed() >= DELAY));
        starting.write_all(b"x").unwrap();
        ev.run().unwrap();
        assert_eq!(ev.len(), 1, "the timer has not fired");
    });
    std::io::Read::read_exact(&mut started, &mut [0]).unwrap();
    sleep(Duration::from_millis(20));
    kill(child, Signal::SIGSTOP).unwrap();
    assert_eq!(
        waitpid(child, Some(WaitPidFlag::WUNTRACED)),
        Ok(WaitStatus::Stopped(child, Signal::SIGSTOP))
    );
    sleep(DELAY);
    kill(child, Signal::SIGCONT).unwrap();
    sleep(DELAY / 3);
    writer.write_all(b"x").unwrap();
    assert_succeeds(child);
}

fn timers_take_no_descriptor(mut ev: EventLoop) {
    let open = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let before = open();
    for seconds in 1000..2000 {
        ev.add_timer(Duration::from_secs(seconds), |_| {});
        ev.add_periodic(Duration::from_secs(seconds), |_, _| {}).unwrap();
    }
    ev.run_once(Some(Duration::from_micros(100))).unwrap();
    assert_eq!(open(), before);
}

fn high_descriptors_work(mut ev: EventLoop) {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let seen = Rc::new(RefCell::new(BTreeSet::new()));
    let mut writers = [1023, 1024, 2000].map(|number| {
        let (reader, writer) = pipe().unwrap();
        // SAFETY: the duplicate is new, and has no other owner.
        let fd = unsafe {
            OwnedFd::from_raw_fd(fcntl(&reader, FcntlArg::F_DUPFD_CLOEXEC(number)).unwrap())
        };
        let seen = Rc::clone(&seen);
        ev.add_io(fd, Interest::READ, move |ev, fd, event| {
            seen.borrow_mut().insert(fd.as_raw_fd());
            ev.remove(event.handle);
        })
        .unwrap();
        (number, writer)
    });
    for (number, writer) in writers.iter_mut().rev() {
        writer.write_all(b"x").unwrap();
        ev.run_once(None).unwrap();
        assert_eq!(seen.take(), BTreeSet::from([*number]));
    }
}
