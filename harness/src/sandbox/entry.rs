//! Starts our own executable again, and takes it over before its `main`.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs, hint, io};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use sdt_tracer::internal::{LOG_VARIABLE, start_log};

use super::job::{Request, role};
use super::{driver, scratch, supervisor};

const NAME: &str = "sdt-sandbox";
/// Holds the number of the supervisor's copy of our standard error, for the log. Its own standard
/// error is the command's, and is captured.
const LOG_FD_VARIABLE: &str = "SDT_SANDBOX_LOG_FD";

/// The main function of a sandbox process. It gets the scratch directory and the request.
type Role = fn(&Path, &Request);

#[used]
#[unsafe(link_section = ".init_array")]
static HOOK: extern "C" fn() = hook;

/// The job to run, if the sandbox started this process. The arguments are checked too, because a
/// stray variable must not make the supervisor write in a directory or remove it.
fn requested_job() -> Option<(Role, PathBuf, Request)> {
    let root = PathBuf::from(env::var_os(role::VARIABLE)?);
    // SAFETY: the call takes a plain number.
    let is_set_user_id = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    // `env::args` can be empty before `main`, as it is with musl.
    let argv = fs::read("/proc/self/cmdline").ok()?;
    let starts = |name: &str, flag: &str| argv.starts_with(format!("{name}\0{flag}\0").as_bytes());
    let run: Role = match (starts(NAME, role::SUPERVISOR), starts(role::EXECUTABLE, role::DRIVER)) {
        (true, _) => supervisor::run,
        (_, true) => driver::run,
        _ => return None,
    };
    let request =
        (scratch::is_root(&root) && !is_set_user_id).then(|| Request::read(&root))?.ok()?;
    Some((run, root, request))
}

extern "C" fn hook() {
    let Some((run, root, request)) = requested_job() else { return };
    let log: Option<RawFd> = env::var(LOG_FD_VARIABLE).ok().and_then(|it| it.parse().ok());
    // SAFETY: `main` has not begun, so ours is the only thread, and nothing owns a descriptor.
    unsafe {
        env::remove_var(role::VARIABLE);
        // Ignore SIGPIPE as Rust's start-up would, so that writing to a dead caller gives EPIPE.
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        let mut first_unused = 3;
        if log.is_some_and(|log| libc::dup2(log, 3) == 3) {
            libc::fcntl(3, libc::F_SETFD, libc::FD_CLOEXEC);
            first_unused = 4;
            // A bad level only leaves the log off. `sdt-check` has refused it already.
            let _ = start_log(Some(OwnedFd::from_raw_fd(3)));
        }
        // Hide the log settings from the command: if it uses the tracer too, it would log into its
        // captured output.
        env::remove_var(LOG_VARIABLE);
        env::remove_var(LOG_FD_VARIABLE);
        // Close inherited descriptors, such as make's, which would change the command's fd numbers.
        libc::syscall(libc::SYS_close_range, first_unused, libc::c_int::MAX, 0);
    }
    run(&root, &request);
    supervisor::exit()
}

/// Starts the supervisor, with `socket` as its standard input and pipes for the command's output.
pub(super) fn spawn(root: &Path, socket: OwnedFd) -> io::Result<Child> {
    // A reference from live code, so that no linker leaves the hook out.
    hint::black_box(&HOOK);
    let mut command = Command::new(role::EXECUTABLE);
    if env::var_os(LOG_VARIABLE).is_some() {
        let log = io::stderr().as_fd().try_clone_to_owned()?;
        command.env(LOG_FD_VARIABLE, log.as_raw_fd().to_string());
        let inherit = move || Ok(fcntl(&log, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?);
        // SAFETY: `inherit` makes one system call, and does not allocate.
        unsafe { command.pre_exec(inherit) };
    }
    command
        .arg0(NAME)
        .arg(role::SUPERVISOR)
        .env(role::VARIABLE, root)
        .env("TMPDIR", root)
        .stdin(socket)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        // Its own process group keeps Ctrl-C from killing the supervisor, which must live to clean
        // up. It learns of the caller's death when the socket closes.
        .process_group(0)
        .spawn()
}
