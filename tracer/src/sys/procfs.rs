//! What `/proc` says about a process.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::file::identity;
use crate::error::{During, Error, Result};
use crate::units::{Address, FileOffset};

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub(crate) start: Address,
    pub(crate) end: Address,
    pub(crate) offset: FileOffset,
    pub(crate) writable: bool,
    pub(crate) executable: bool,
    pub(crate) shared: bool,
    pub(crate) inode: u64,
    /// The path as the process sees it. It may not be valid in our mount namespace.
    pub(crate) path: PathBuf,
}

impl Region {
    pub(crate) fn parse(line: &[u8]) -> Option<Self> {
        let mut columns = line.splitn(6, |&byte| byte == b' ');
        let mut next = || str::from_utf8(columns.next()?).ok();
        let range = next()?;
        let access = next()?;
        let offset = next()?;
        let _device = next()?;
        let inode = next()?;
        let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
        let (start, end) = range.split_once('-')?;
        Some(Self {
            start: Address(hex(start)?),
            end: Address(hex(end)?),
            offset: FileOffset(hex(offset)?),
            writable: access.contains('w'),
            executable: access.contains('x'),
            shared: access.contains('s'),
            inode: inode.parse().ok()?,
            path: OsStr::from_bytes(columns.next().unwrap_or_default().trim_ascii_start()).into(),
        })
    }

    pub(crate) fn contains(&self, address: u64) -> bool {
        (self.start.0..self.end.0).contains(&address)
    }

    /// Whether the region maps this inode. Only 32 bits are compared, as overlayfs alters the rest.
    pub(crate) fn has_inode(&self, inode: u64) -> bool {
        self.inode != 0 && self.inode as u32 == inode as u32
    }

    /// A path that opens the exact file that thread `tid` mapped here, even if the file is in
    /// another mount namespace, was deleted, or is a memfd. `tid` may already have exited.
    pub(crate) fn open_path(&self, tid: u32) -> Option<PathBuf> {
        let inside =
            Path::new(&format!("/proc/{tid}/root")).join(self.path.strip_prefix("/").ok()?);
        // `map_files` covers every mapping, but only root may follow it, so try other paths too.
        let by_range =
            PathBuf::from(format!("/proc/{tid}/map_files/{:x}-{:x}", self.start.0, self.end.0));
        let program = PathBuf::from(format!("/proc/{tid}/exe"));
        let descriptors = std::iter::once_with(|| numbered(&format!("/proc/{tid}/fd")))
            .flatten()
            .map(|fd| PathBuf::from(format!("/proc/{tid}/fd/{fd}")))
            .filter(|link| fs::read_link(link).is_ok_and(|name| name == self.path));
        let mut paths =
            [inside, by_range, program, self.path.clone()].into_iter().chain(descriptors);
        let (path, found) = paths.find_map(|path| {
            let found = identity(&path).filter(|&(_, inode)| self.has_inode(inode))?;
            Some((path, found))
        })?;
        // Prefer the ordinary path, which stays valid after the process exits.
        Some(if identity(&self.path) == Some(found) { self.path.clone() } else { path })
    }
}

/// The region that holds `address`. `regions` must be sorted.
pub(crate) fn region_at(regions: &[Region], address: u64) -> Option<&Region> {
    let first_above = regions.partition_point(|region| region.end.0 <= address);
    regions.get(first_above).filter(|region| region.contains(address))
}

pub(crate) fn regions(tid: u32) -> Result<Vec<Region>> {
    let maps = fs::read(format!("/proc/{tid}/maps"))
        .during(|| format!("cannot read the mappings of process {tid}"))?;
    Ok(maps.split(|&byte| byte == b'\n').filter_map(Region::parse).collect())
}

/// Picks a thread of `pid` whose `/proc` entry shows the process's memory. `/proc/PID` itself shows
/// none once the main thread has called `pthread_exit`.
pub(crate) fn live_thread(pid: u32) -> u32 {
    let has_memory = |tid: &u32| status(tid, ["VmSize:"])[0].is_some();
    if has_memory(&pid) { pid } else { threads(pid).into_iter().find(has_memory).unwrap_or(pid) }
}

fn numbered(directory: &str) -> Vec<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub(crate) fn threads(pid: u32) -> Vec<u32> {
    numbered(&format!("/proc/{pid}/task"))
}

pub(crate) fn status<const N: usize>(tid: impl Display, keys: [&str; N]) -> [Option<String>; N] {
    let text = fs::read(format!("/proc/{tid}/status")).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    keys.map(|key| Some(text.lines().find_map(|line| line.strip_prefix(key))?.trim().to_owned()))
}

/// Looks up `key` in the auxiliary vector of a 64-bit process.
pub(crate) fn auxiliary_value(tid: u32, key: u64) -> Option<u64> {
    let vector = fs::read(format!("/proc/{tid}/auxv")).ok()?;
    let entries = vector.as_chunks::<8>().0.as_chunks::<2>().0.iter();
    entries
        .map(|it| it.map(u64::from_ne_bytes))
        .find_map(|[it, value]| (it == key).then_some(value))
}

/// The address where the process's heap starts (`start_brk`). It is valid even for an empty heap.
pub(crate) fn heap_start(tid: u32) -> Option<u64> {
    stat_field(tid, 47)
}

/// The program's initial stack pointer (`startstack`).
pub(crate) fn stack_start(tid: u32) -> Option<u64> {
    stat_field(tid, 28)
}

/// Reads field `number` of `/proc/TID/stat`, as numbered in proc(5).
fn stat_field(tid: u32, number: usize) -> Option<u64> {
    let stat = fs::read(format!("/proc/{tid}/stat")).ok()?;
    // The name (field 2) may contain spaces, so count from the last `)`, where field 3 starts.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    fields.split_whitespace().nth(number - 3)?.parse().ok()
}

/// The soft RLIMIT_AS of a thread's process in bytes, if it has one.
pub(crate) fn address_space_limit(tid: u32) -> Option<u64> {
    let limits = fs::read_to_string(format!("/proc/{tid}/limits")).ok()?;
    let line = limits.lines().find_map(|line| line.strip_prefix("Max address space"))?;
    line.split_whitespace().next()?.parse().ok()
}

pub(crate) fn process(tid: u32) -> Option<u32> {
    let [process] = status(tid, ["Tgid:"]);
    process?.parse().ok()
}

fn parent(pid: u32) -> Option<u32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // Skip the command name, which may itself contain spaces and parentheses.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()
}

/// `root` and its descendants, parents first. Our own process and its descendants are left out,
/// unless `root` is our process or one of those descendants.
pub(crate) fn family(root: u32) -> Vec<u32> {
    let mut others: Vec<(u32, u32)> =
        numbered("/proc").into_iter().filter_map(|pid| Some((pid, parent(pid)?))).collect();
    // Tracing ourselves or our helpers would create a feedback loop of events.
    others.retain(|&(pid, _)| pid != root && pid != std::process::id());
    let mut family = vec![root];
    let mut next: usize = 0;
    while let Some(&above) = family.get(next) {
        family
            .extend(others.extract_if(.., |&mut (_, parent)| parent == above).map(|(pid, _)| pid));
        next += 1;
    }
    family
}

/// Like [`family`], but for use in a helper process whose parent is `caller`. If `caller` descends
/// from `root`, it is left out with its descendants, as it could not read events while stopped.
pub(crate) fn family_without(root: u32, caller: u32) -> Vec<u32> {
    let own = family(caller);
    let mut members = family(root);
    if !own.contains(&root) {
        members.retain(|pid| !own.contains(pid));
    }
    members
}

/// Fails if `/proc` is not from our PID namespace, because its ids would name the wrong processes.
pub(crate) fn check_is_ours() -> Result<()> {
    let own = std::process::id().to_string();
    if fs::read_link("/proc/self").is_ok_and(|link| link == Path::new(&own)) {
        return Ok(());
    }
    Err(Error::unavailable("/proc is missing, or belongs to another PID namespace")
        .with_remedy("mount it afresh, as `unshare --mount-proc` does"))
}
