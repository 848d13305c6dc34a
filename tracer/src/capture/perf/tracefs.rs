//! Reads the kernel's tracepoints and their formats from tracefs.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use crate::error::{During, Error, Result};
use crate::read::perfdata::Format;
use crate::spec::Spec;
use crate::sys::capabilities::{self, Capability};
use crate::sys::procfs;
use crate::text;

pub(super) const GROUP_PREFIX: &str = "sdttrace_";

pub(super) const NEEDS_PRIVILEGES: &str = "run as root (in a container: with CAP_SYS_ADMIN, or \
    with CAP_PERFMON and a writable tracefs), or use --backend ptrace";

pub(super) fn with_missing_capabilities(cause: String) -> String {
    // CAP_SYS_ADMIN includes CAP_PERFMON.
    let needed: &[Capability] = if Capability::SysAdmin.is_held() {
        &[]
    } else {
        &[Capability::SysAdmin, Capability::Perfmon]
    };
    match capabilities::missing(needed) {
        Some(missing) => format!("{cause}; this process lacks {missing}"),
        None => cause,
    }
}

/// Builds the error, with a remedy, for a failure to use tracefs or open a perf event.
pub(super) fn lack(what: &str, error: &io::Error) -> Error {
    if error.kind() == io::ErrorKind::PermissionDenied {
        let cause = format!("perf needs root privileges to {what}: {error}");
        return Error::unavailable(with_missing_capabilities(cause)).with_remedy(NEEDS_PRIVILEGES);
    }
    let remedy = match error.raw_os_error() {
        Some(libc::ENOENT | libc::ENODEV) => {
            "use --backend ptrace, or a kernel with CONFIG_UPROBE_EVENTS and /sys mounted"
        }
        _ => "use --backend ptrace",
    };
    Error::unavailable(format!("perf cannot {what}: {error}")).with_remedy(remedy)
}

pub(super) struct Tracefs(File);

pub(super) struct Tracepoint {
    pub(super) name: String,
    pub(super) format: Format,
    /// Whether this event holds uprobes of ours whose samples need a copy of the stack.
    pub(super) copies_stack: bool,
}

impl Tracepoint {
    pub(super) fn is_raw_call(&self) -> bool {
        self.name.starts_with("raw_syscalls:")
    }
}

impl Tracefs {
    pub(super) fn open() -> Result<Self> {
        procfs::check_is_ours()?;
        crate::sys::tracefs::open()
            .map(Self)
            .map_err(|error| lack("mount and read tracefs", &error))
    }

    pub(super) fn path(&self, inside: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{inside}", self.0.as_raw_fd()).into()
    }

    pub(super) fn tracepoint(&self, name: &str) -> Result<Tracepoint> {
        let path = self.path(&format!("events/{}/format", name.replacen(':', "/", 1)));
        let text = fs::read(path).during(|| format!("cannot read the format of {name}"))?;
        let format = Format::parse(&String::from_utf8_lossy(&text))
            .ok_or_else(|| Error::new(format!("the format of {name} makes no sense")))?;
        Ok(Tracepoint { name: name.to_owned(), format, copies_stack: false })
    }

    fn names(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(directory)).into_iter().flatten().flatten();
        let directories = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
        directories.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    /// Returns every tracepoint that matches one of `specs`. Fails if a spec matches none.
    pub(super) fn matching(&self, specs: &[Spec]) -> Result<Vec<Tracepoint>> {
        let mut found = Vec::new();
        for spec in specs {
            let group = spec.bare_pattern().split(':').next().unwrap_or_default();
            let mut names = self.all(|it| it == group || group.contains(['*', '?']));
            names.retain(|name| spec.matches(name));
            if names.is_empty() {
                let all = self.all(|_| true);
                let near = text::nearest(&spec.pattern, all.iter().map(String::as_str));
                let remedy = near.map(|near| format!("did you mean `{near}`?"));
                return Err(Error::new(format!(
                    "there is no tracepoint `{}`",
                    spec.bare_pattern()
                ))
                .with_remedy(remedy.as_deref().unwrap_or("`perf list tracepoint` shows them")));
            }
            found.append(&mut names);
        }
        found.sort();
        found.dedup();
        found.iter().map(|name| self.tracepoint(&name["tp:".len()..])).collect()
    }

    /// Lists tracepoints as `tp:group:name`, leaving out ftrace's events and sdt-trace's probes.
    fn all(&self, wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let mut groups = self.names("events");
        groups.retain(|it| wanted(it) && it != "ftrace" && !it.starts_with(GROUP_PREFIX));
        let of = |group: &String| {
            let names = self.names(&format!("events/{group}"));
            names.iter().map(|name| format!("tp:{group}:{name}")).collect::<Vec<_>>()
        };
        groups.iter().flat_map(of).collect()
    }
}
