//! Creates and sets up the sandbox's namespaces, which make process ids the same on every run.

use std::ffi::{c_int, c_short, c_void};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::{fs, mem, ptr};

use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid, sethostname};
use sdt_tracer::internal::{Capability, During, missing_capabilities};
use sdt_tracer::{Error, Result};

/// In the sandbox, the first thread or process that a command starts gets this id.
const FIRST_CHILD: c_int = 50;

/// Moves this process into new namespaces. The next child that it forks becomes pid 1 there.
pub(super) fn enter(changes_user: bool) -> Result<()> {
    let flags = CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS;
    let uid = geteuid();
    let gid = getegid();
    // Inside a user namespace, root can neither define uprobes nor become another user. So root
    // creates a user namespace only if plain `unshare` is denied, as in a container.
    if uid.is_root() {
        let made = unshare(flags);
        if made.is_ok() || changes_user {
            return made.during(|| "cannot make namespaces").map_err(name_missing_capabilities);
        }
    }
    unshare(flags | CloneFlags::CLONE_NEWUSER)
        .during(|| "cannot make a user namespace")
        .map_err(name_missing_capabilities)?;
    // Map our ids to themselves and not to root, since some programs refuse to run as root.
    let maps = [
        ("setgroups", "deny".to_owned()),
        ("uid_map", format!("{uid} {uid} 1")),
        ("gid_map", format!("{gid} {gid} 1")),
    ];
    maps.iter().try_for_each(|(file, text)| {
        fs::write(format!("/proc/self/{file}"), text).during(|| format!("cannot write {file}"))
    })
}

/// Sets up the mounts, host name and loopback interface. This runs as the sandbox's pid 1.
/// `private_shm` hides the host's `/dev/shm`.
pub(super) fn set_up(private_shm: bool) -> Result<()> {
    let none: Option<&str> = None;
    let plain = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)
        .during(|| "cannot make the mounts private")?;
    mount(Some("proc"), "/proc", Some("proc"), plain | MsFlags::MS_NOEXEC, none)
        .during(|| "cannot mount /proc")?;
    // Mount a fresh /dev/shm, because an IPC namespace does not cover POSIX shared memory. Ignore
    // failure: it means that there is no /dev/shm to hide.
    if private_shm {
        let _ = mount(Some("tmpfs"), "/dev/shm", Some("tmpfs"), plain, none);
    }
    sethostname("localhost").during(|| "cannot set the host name")?;
    raise_loopback().during(|| "cannot bring loopback up").map_err(name_missing_capabilities)
}

/// Adds every missing capability to `error`, so that the user can grant them all at once.
fn name_missing_capabilities(error: Error) -> Error {
    match missing_capabilities(&[Capability::SysAdmin, Capability::NetAdmin]) {
        Some(missing) => Error::new(format!("{}; this process lacks {missing}", error.cause())),
        None => error,
    }
}

fn raise_loopback() -> Result<()> {
    // The interface ioctls work on any kind of socket.
    let socket = UnixDatagram::unbound()?;
    // SAFETY: `ifreq` is plain data, valid as zeros, and it outlives the call that reads it.
    Errno::result(unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as c_short;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request)
    })?;
    Ok(())
}

/// Uses up pids, so that the command's children get the same pids however many processes the back
/// end started. Writing `ns_last_pid` would be quicker, but it is read-only in containers.
pub(super) fn reserve_pids() -> Result<()> {
    extern "C" fn exit_at_once(_: *mut c_void) -> c_int {
        0
    }
    let mut stack = [0_u128; 1024];
    let top = stack.as_mut_ptr_range().end.cast();
    loop {
        // SAFETY: the child touches only its own stack, and we are suspended until it has ended.
        let pid = Errno::result(unsafe {
            libc::clone(exit_at_once, top, libc::CLONE_VM | libc::CLONE_VFORK, ptr::null_mut())
        })
        .during(|| "cannot start a process")?;
        // SAFETY: `waitpid` accepts a null status pointer. `__WALL` is needed because the child was
        // cloned without SIGCHLD.
        unsafe { libc::waitpid(pid, ptr::null_mut(), libc::__WALL) };
        if pid >= FIRST_CHILD - 1 {
            return Ok(());
        }
    }
}
