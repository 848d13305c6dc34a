//! Finds the capabilities that this process lacks, so messages can say what a container needs.

use super::procfs;

/// A Linux capability, by its number in `linux/capability.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    /// Needed to bring loopback up in a new network namespace.
    NetAdmin = 12,
    /// Needed to lock more memory for perf's buffers than `ulimit -l` allows.
    IpcLock = 14,
    /// Allows tracing any process, unless Yama forbids ptrace altogether.
    SysPtrace = 19,
    /// Needed to mount and to make namespaces. It also allows all that `Perfmon` does.
    SysAdmin = 21,
    /// Needed to open perf events on tracepoints.
    Perfmon = 38,
}

impl Capability {
    fn name(self) -> &'static str {
        match self {
            Self::NetAdmin => "CAP_NET_ADMIN",
            Self::IpcLock => "CAP_IPC_LOCK",
            Self::SysPtrace => "CAP_SYS_PTRACE",
            Self::SysAdmin => "CAP_SYS_ADMIN",
            Self::Perfmon => "CAP_PERFMON",
        }
    }

    pub(crate) fn is_held(self) -> bool {
        let [mask] = procfs::status("self", ["CapEff:"]);
        let mask = mask.and_then(|digits| u64::from_str_radix(&digits, 16).ok()).unwrap_or(0);
        mask >> self as u8 & 1 == 1
    }
}

/// Names the capabilities in `needed` that this process lacks. Returns None if it has them all.
pub fn missing(needed: &[Capability]) -> Option<String> {
    let lacking = needed.iter().filter(|capability| !capability.is_held());
    let names: Vec<&str> = lacking.map(|capability| capability.name()).collect();
    (!names.is_empty()).then(|| names.join(" and "))
}
