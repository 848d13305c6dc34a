//! Starts our own executable again, and takes it over before its `main`.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs, hint, io};

use super::job::Request;
use super::{scratch, supervisor};

/// The environment variable that gives the supervisor its scratch directory.
const VARIABLE: &str = "SDT_HARNESS_SANDBOX";
const NAME: &str = "sdt-sandbox";
const FLAG: &str = "--sdt-sandbox";

#[used]
#[unsafe(link_section = ".init_array")]
static HOOK: extern "C" fn() = hook;

/// What we were started to do, if [`spawn`] started us. A stray variable must not be enough: the
/// supervisor writes in that directory, and may remove it.
fn requested_job() -> Option<(PathBuf, Request)> {
    let root = PathBuf::from(env::var_os(VARIABLE)?);
    // SAFETY: the call takes a plain number.
    let is_set_user_id = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    // `env::args` can be empty before `main`, as it is with musl.
    let argv = fs::read("/proc/self/cmdline").ok()?;
    let is_ours = argv == format!("{NAME}\0{FLAG}\0").as_bytes() && scratch::is_root(&root);
    let request = (is_ours && !is_set_user_id).then(|| Request::read(&root))?.ok()?;
    Some((root, request))
}

extern "C" fn hook() {
    let Some((root, request)) = requested_job() else { return };
    // SAFETY: `main` has not begun, so ours is the only thread; the calls take plain numbers.
    unsafe {
        env::remove_var(VARIABLE);
        // As Rust's own start-up would have done: writing to a dead caller must give EPIPE.
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        // A descriptor that leaked in, such as make's, would shift the command's own numbers.
        libc::syscall(libc::SYS_close_range, 3, libc::c_int::MAX, 0);
    }
    supervisor::run(&root, &request);
    supervisor::exit()
}

/// Starts the supervisor, with `socket` as its standard input and pipes for the command's output.
pub(super) fn spawn(root: &Path, socket: OwnedFd) -> io::Result<Child> {
    // A reference from live code, so that no linker leaves the hook out.
    hint::black_box(&HOOK);
    Command::new("/proc/self/exe")
        .arg0(NAME)
        // If the hook did not run, a test runner refuses this flag and does not run its tests
        // again.
        .arg(FLAG)
        .env(VARIABLE, root)
        .env("TMPDIR", root)
        .stdin(socket)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        // Ctrl-C is for the caller. We learn of it from the socket, and stop in good order.
        .process_group(0)
        .spawn()
}
