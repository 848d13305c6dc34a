//! Yama, the security module that limits who may use ptrace.

use std::fs;

use super::capabilities::Capability;

/// Tells Yama to let our descendants trace us, or withdraws that permission.
pub(crate) fn allow_descendants(is_allowed: bool) {
    let tracer = if is_allowed { std::process::id() } else { 0 };
    // SAFETY: PR_SET_PTRACER takes only a pid, and touches none of our memory.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(tracer)) };
}

/// If Yama forbids this use of ptrace, returns the value of `ptrace_scope` and a remedy.
pub(crate) fn obstacle(is_launched: bool) -> Option<(u8, &'static str)> {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok()?;
    let scope: u8 = scope.trim().parse().ok()?;
    let is_privileged = Capability::SysPtrace.is_held();
    let remedy = match scope {
        1 if !is_privileged && !is_launched => {
            "launch the program instead of attaching; or have it call prctl(PR_SET_PTRACER, \
             PR_SET_PTRACER_ANY); or run with CAP_SYS_PTRACE; or set that sysctl to 0"
        }
        2 if !is_privileged => "run with CAP_SYS_PTRACE, or set that sysctl to 0 or 1",
        3 => "that forbids all ptrace until the next boot; use the perf back end, as root",
        _ => return None,
    };
    Some((scope, remedy))
}
