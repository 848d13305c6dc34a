//! Re-executes our own executable as a sandbox process, and takes control before its `main`.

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
/// The environment variable that names the supervisor's log descriptor, a copy of our standard
/// error. The supervisor cannot log to its own standard error, which is captured as the command's.
const LOG_FD_VARIABLE: &str = "SDT_SANDBOX_LOG_FD";

/// The main function of a sandbox process. It gets the scratch directory and the request.
type Role = fn(&Path, &Request);

#[used]
#[unsafe(link_section = ".init_array")]
static HOOK: extern "C" fn() = hook;

/// The job to run, or `None` if the sandbox did not start this process. Both argv and the
/// environment must match, so that a stray variable cannot make us write to or remove a directory.
fn requested_job() -> Option<(Role, PathBuf, Request)> {
    let root = PathBuf::from(env::var_os(role::VARIABLE)?);
    // SAFETY: `getauxval` takes no pointer, and only reads the auxiliary vector.
    let is_set_user_id = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    // Read argv from /proc, because `env::args` can be empty before `main`, as it is with musl.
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
    // SAFETY: `main` has not begun, so no other thread can be reading the environment, and no Rust
    // object owns the descriptors that we replace or close.
    unsafe {
        env::remove_var(role::VARIABLE);
        // Ignore SIGPIPE, as Rust's runtime would, so that writing to a closed socket gives EPIPE.
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        let mut first_unused = 3;
        if log.is_some_and(|log| libc::dup2(log, 3) == 3) {
            libc::fcntl(3, libc::F_SETFD, libc::FD_CLOEXEC);
            first_unused = 4;
            // Ignore an invalid log level. Logging stays off, and `sdt-check` reports the error.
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
    // Refer to the hook here, so that the linker does not discard it as unused.
    hint::black_box(&HOOK);
    let mut command = Command::new(role::EXECUTABLE);
    if env::var_os(LOG_VARIABLE).is_some() {
        let log = io::stderr().as_fd().try_clone_to_owned()?;
        command.env(LOG_FD_VARIABLE, log.as_raw_fd().to_string());
        let inherit = move || Ok(fcntl(&log, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?);
        // SAFETY: `inherit` only calls `fcntl`, which is async-signal-safe, and does not allocate.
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
        // Give the supervisor its own process group, so that it survives Ctrl-C and can clean up.
        // It learns of the caller's death when the socket closes.
        .process_group(0)
        .spawn()
}
