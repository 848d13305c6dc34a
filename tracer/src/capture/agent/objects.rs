//! The files that tracees map, and the places in each file that need breakpoints.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::output::Output;
use crate::arch::code::{Emulated, nop_length};
use crate::arch::{Exit, landing_pads};
use crate::capture::jump::file_sites::{FileSites, SiteCache};
use crate::capture::jump::matcher::Waiter;
use crate::capture::mapped;
use crate::capture::plan::{Plan, Probe};
use crate::elf::{ElfFile, SetjmpUsers};
use crate::event::{KindId, MappedFile, Topic};
use crate::spec::Class;
use crate::sys::file::Version;
use crate::sys::procfs::Region;
use crate::sys::ptrace::Tracee;
use crate::sys::thread_stat;
use crate::units::{Address, FileOffset};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The probe with this index in [`Objects::probes`].
    Probe(usize),
    /// A `ret` of a traced function. The index is that of the function's `ret:` probe.
    Exit(usize),
    /// A place past which we cannot find the function's `ret`, so a hit here puts a breakpoint on
    /// the return address. The index is that of the `ret:` probe. Under the ptrace back end, every
    /// function's entry is such a place.
    Escape(usize),
    /// `_dl_debug_state`, which the loader calls before and after it loads or unloads libraries.
    Loader,
    /// `execve`: the last chance to verify an address space that is about to be replaced.
    Exec,
    /// The C library's `clone`, where we clear CLONE_UNTRACED. A child with that flag would inherit
    /// our traps and jumps with no tracer, and die at its first hit.
    Clone,
    /// The entry of `longjmp`, which shows which calls will never return.
    Longjmp,
    /// `_Unwind_SetIP`, whose argument is the landing pad where an exception or a panic resumes.
    SetLandingPad,
}

impl Purpose {
    pub(super) fn name<'a>(self, objects: &'a Objects<'_>) -> &'a str {
        match self {
            Self::Probe(index) | Self::Exit(index) | Self::Escape(index) => {
                &objects.probes[index].kind.name
            }
            Self::Loader => "the breakpoint that follows libraries",
            Self::Exec => "the breakpoint on execve",
            Self::Clone => "the breakpoint on clone",
            _ => "a breakpoint that follows exceptions and longjmp",
        }
    }
}

/// A location in a file that gets a breakpoint in every mapping of that file.
pub(crate) struct Point {
    pub(super) purpose: Purpose,
    pub(super) address: Address,
    pub(super) offset: FileOffset,
    pub(super) semaphore: Option<Address>,
}

impl Point {
    pub(super) fn address_in(&self, region: &Region) -> Option<u64> {
        let address = region.start.0.wrapping_sub(region.offset.0).wrapping_add(self.offset.0);
        region.contains(address).then_some(address)
    }
}

pub(crate) struct Object {
    pub(super) name: MappedFile,
    /// The parsed file. It is `None` if we cannot open the file, or it is not native ELF code.
    pub(super) file: Option<Rc<ElfFile>>,
    pub(super) points: Vec<Point>,
    /// The link-time address of `_r_debug`. It is `None` unless the file is a dynamic loader.
    pub(super) loader_state: Option<Address>,
    /// Which probe sites can take a jump. It is `None` under ptrace, or if the file has no probes.
    pub(super) sites: Option<Rc<FileSites>>,
    /// The file offsets of the file's exception landing pads. They are parsed on first use.
    pub(super) landing_pads: OnceCell<HashSet<FileOffset>>,
    /// The cached result of [`Self::imports_clone`].
    pub(super) imports_clone: OnceCell<bool>,
    pub(super) setjmp_users: OnceCell<SetjmpUsers>,
}

impl Object {
    pub(super) fn point(&self, purpose: Purpose) -> Option<&Point> {
        self.points.iter().rfind(|point| point.purpose == purpose)
    }

    pub(super) fn has_landing_pad(&self, address: u64, region: &Region) -> bool {
        let Some(file) = &self.file else { return false };
        let offset = |pad: u64| file.file_offset(Address(pad));
        let read = || landing_pads(file.data()).into_iter().filter_map(offset).collect();
        let wanted = FileOffset(address - region.start.0 + region.offset.0);
        self.landing_pads.get_or_init(read).contains(&wanted)
    }

    /// Whether the file may call a shared C library's `clone`. False for the C library itself.
    pub(super) fn imports_clone(&self) -> bool {
        let Some(file) = &self.file else { return false };
        *self.imports_clone.get_or_init(|| {
            !file.is_c_runtime() && !file.stands_alone() && file.uses(&["clone"]).is_some()
        })
    }

    /// Whether the function at `address`, which lies in `region`, uses `__builtin_setjmp`.
    pub(super) fn has_builtin_setjmp(&self, address: u64, region: &Region) -> bool {
        let Some(file) = &self.file else { return false };
        let offset = FileOffset(address - region.start.0 + region.offset.0);
        self.setjmp_users.get_or_init(|| SetjmpUsers::new(file)).contains(file, offset)
    }

    pub(super) fn has_probe_in(&self, region: &Region) -> bool {
        let offsets = region.offset.0..region.offset.0 + (region.end.0 - region.start.0);
        self.points
            .iter()
            .any(|it| matches!(it.purpose, Purpose::Probe(_)) && offsets.contains(&it.offset.0))
    }
}

pub(crate) struct Objects<'a> {
    pub(super) plan: &'a Plan,
    /// The plan's probes, followed by those of files that were found later.
    pub(super) probes: Vec<Probe>,
    pub(super) kinds: Vec<KindId>,
    /// The indexes of the `ret:` probes that read return values. If several probes would read the
    /// same values, only the first is listed, and the rest share its result: see `jump/matcher.rs`.
    pub(super) readers: Vec<usize>,
    pub(super) has_jumps: bool,
    analysed: SiteCache,
    /// Every file whose probes are in `probes`.
    files: Vec<Rc<ElfFile>>,
    known: HashMap<(u64, PathBuf), Rc<Object>>,
}

impl<'a> Objects<'a> {
    /// If `has_jumps` is set, analyses the plan's files now, so the target need not wait later.
    pub(super) fn new(plan: &'a Plan, has_jumps: bool, mut analysed: SiteCache) -> Self {
        if has_jumps {
            for file in plan.armed_files() {
                analysed.get(file, &plan.probes);
            }
        }
        Self {
            plan,
            probes: Vec::new(),
            kinds: Vec::new(),
            readers: Vec::new(),
            has_jumps,
            analysed,
            files: plan.files.clone(),
            known: HashMap::default(),
        }
    }

    pub(super) fn add_probes(&mut self, probes: Vec<Probe>, out: &mut Output<'_>) {
        for probe in probes {
            let index = self.probes.len();
            let is_return = probe.class == Class::Return;
            self.kinds.push(out.stream.define(probe.kind.clone()));
            self.probes.push(probe);
            if is_return && self.reader_of(index) == index {
                self.readers.push(index);
            }
        }
    }

    /// Returns the first `ret:` probe that has the same fetches and stack setting as `probe`.
    pub(super) fn reader_of(&self, probe: usize) -> usize {
        let reads = |index: usize| {
            let Probe { fetches, kind, .. } = &self.probes[index];
            (fetches, self.plan.wants_stack(kind))
        };
        let is_alike = |&other: &usize| reads(other) == reads(probe);
        self.readers.iter().copied().find(is_alike).unwrap_or(probe)
    }

    pub(super) fn waiter(&self, probe: usize) -> Waiter {
        Waiter {
            kind: self.kinds[probe],
            reader: self.kinds[self.reader_of(probe)],
            is_in_cycle: self.probes[probe].is_in_cycle,
        }
    }

    fn sites(&mut self, file: &Rc<ElfFile>) -> Option<Rc<FileSites>> {
        let has_probes = self.probes.iter().any(|probe| Rc::ptr_eq(&probe.file, file));
        (self.has_jumps && has_probes).then(|| self.analysed.get(file, &self.probes))
    }

    /// Whether a new program, which has mapped `code` so far, may yet load a library with probes.
    pub(super) fn awaits_library(&self, code: &[(Region, Rc<Object>)]) -> bool {
        let mapped = || code.iter().filter_map(|(_, object)| object.file.as_ref());
        let is_unplanned =
            |file: &Rc<ElfFile>| !self.plan.files.iter().any(|it| Rc::ptr_eq(it, file));
        let is_unmapped = |file: &Rc<ElfFile>| !mapped().any(|it| Rc::ptr_eq(it, file));
        mapped().any(is_unplanned) || self.plan.armed_files().any(is_unmapped)
    }

    pub(super) fn get(
        &mut self,
        tracee: Tracee,
        region: &Region,
        out: &mut Output<'_>,
    ) -> Rc<Object> {
        let key = (region.inode, region.path.clone());
        // Check the version too, since a file that is overwritten in place keeps its inode.
        let is_current =
            |object: &&Rc<Object>| object.file.as_ref().is_some_and(|it| !it.has_changed());
        if let Some(object) = self.known.get(&key).filter(is_current) {
            return Rc::clone(object);
        }
        let path = region.open_path(tracee.0);
        let file = self.file(region, path.as_deref(), out).unwrap_or_else(|why| {
            if self.plan.wants_code() && !thread_stat::is_dead(tracee.0) {
                out.gap(Topic::UnarmedFile.says(why));
            }
            None
        });
        // Prefer the file's original path, since one under /proc vanishes with the process.
        let lasting =
            file.as_ref().filter(|file| !file.has_changed()).map(|file| file.path().to_owned());
        let name = MappedFile {
            path: path
                .filter(|path| *path == region.path)
                .or(lasting)
                .unwrap_or_else(|| region.path.clone()),
            build_id: file.as_ref().map(|file| file.build_id().to_vec()).unwrap_or_default(),
        };
        let file = file.filter(|file| file.is_native());
        let sites = file.as_ref().and_then(|file| self.sites(file));
        let points =
            file.as_ref().map(|file| self.points(file, sites.as_deref())).unwrap_or_default();
        let is_loader = points.iter().any(|point| point.purpose == Purpose::Loader);
        let loader_state = match &file {
            Some(file) if is_loader => file.symbol("_r_debug"),
            _ => None,
        };
        let object = Rc::new(Object {
            name,
            file,
            points,
            loader_state,
            sites,
            landing_pads: OnceCell::new(),
            imports_clone: OnceCell::new(),
            setjmp_users: OnceCell::new(),
        });
        self.known.insert(key, Rc::clone(&object));
        object
    }

    /// Returns the ELF file that `region` maps. When a file is first seen, its probes are added.
    fn file(
        &mut self,
        region: &Region,
        path: Option<&Path>,
        out: &mut Output<'_>,
    ) -> Result<Option<Rc<ElfFile>>, String> {
        let version = path.and_then(Version::at);
        let is_it = |file: &&Rc<ElfFile>| match version {
            Some(now) => file.version().has_same_content(now),
            // If the file was deleted or is hidden by a chroot, we can compare only the inode.
            None => region.has_inode(file.version().identity.1),
        };
        if let Some(file) = self.files.iter().rfind(is_it) {
            return Ok(Some(Rc::clone(file)));
        }
        let Some(file) = mapped::open(region, path)?.map(Rc::new) else { return Ok(None) };
        // A memfd has no path on disk, so compare its content with the plan's files.
        let is_memfd = region.path.to_string_lossy().starts_with("/memfd:");
        let is_original =
            |planned: &&Rc<ElfFile>| !planned.has_changed() && planned.data() == file.data();
        if is_memfd && let Some(original) = self.plan.files.iter().find(is_original) {
            return Ok(Some(Rc::clone(original)));
        }
        match self.plan.probes_in(&file, out.stream.quality()) {
            Ok(probes) => self.add_probes(probes, out),
            Err(error) => out.gap(Topic::UnarmedFile.says(format!(
                "{} was not armed: {}",
                region.path.display(),
                error.cause()
            ))),
        }
        self.files.push(Rc::clone(&file));
        Ok(Some(file))
    }

    fn points(&self, file: &Rc<ElfFile>, sites: Option<&FileSites>) -> Vec<Point> {
        let follows_returns = self.plan.wants_returns();
        let probes = self.probes.iter().enumerate();
        let mut probes: Vec<_> =
            probes.filter(|(_, probe)| Rc::ptr_eq(&probe.file, file)).collect();
        // Sort markers last: at a shared address, the function's entry must be reported first.
        probes.sort_by_key(|(_, probe)| probe.class == Class::Marker);
        let returns = probes.iter().filter(|(_, probe)| probe.class == Class::Return);
        let exits = returns.flat_map(|&(index, probe)| exit_points(index, probe, sites));
        let probes = probes.iter().map(|&(index, probe)| Point {
            purpose: Purpose::Probe(index),
            address: probe.address,
            offset: probe.offset,
            semaphore: probe.semaphore.map(|semaphore| semaphore.address),
        });
        let has_hooks = follows_returns || file.stands_alone();
        let functions = if has_hooks { file.functions() } else { Vec::new() };
        let hooks = functions.iter().filter_map(|function| {
            let purpose = match function.name {
                "_dl_debug_state" => Purpose::Loader,
                _ if !follows_returns => return None,
                "longjmp" | "_longjmp" | "siglongjmp" | "__longjmp_chk" => Purpose::Longjmp,
                "_Unwind_SetIP" => Purpose::SetLandingPad,
                _ => return None,
            };
            let offset = file.file_offset(function.address)?;
            Some(Point { purpose, address: function.address, offset, semaphore: None })
        });
        let in_libc = [self.exec_point(file), self.clone_point(file)].into_iter().flatten();
        probes.chain(exits).chain(hooks).chain(in_libc).collect()
    }

    fn clone_point(&self, file: &ElfFile) -> Option<Point> {
        if !self.plan.wants_code() || !file.is_c_runtime() {
            return None;
        }
        let address = file.symbol("clone")?;
        let offset = file.file_offset(address)?;
        Some(Point { purpose: Purpose::Clone, address, offset, semaphore: None })
    }

    /// The breakpoint for `execve`, if we can skip or emulate that function's first instruction.
    fn exec_point(&self, file: &ElfFile) -> Option<Point> {
        let may_define_it = file.is_c_runtime() || file.stands_alone();
        if !self.plan.wants_code() || !may_define_it {
            return None;
        }
        let address = file.symbol("execve")?;
        let offset = file.file_offset(address)?;
        let code = file.data().get(offset.0 as usize..)?;
        let is_simple = nop_length(code).is_some() || Emulated::of(code).is_some();
        is_simple.then_some(Point { purpose: Purpose::Exec, address, offset, semaphore: None })
    }
}

/// The points to arm so that the `ret:` probe at `index` sees each exit of its function.
fn exit_points(index: usize, probe: &Probe, sites: Option<&FileSites>) -> Vec<Point> {
    let point = |exit: &Exit| {
        let (purpose, address) = match *exit {
            Exit::Return(address) => (Purpose::Exit(index), Address(address)),
            Exit::Escape(address) => (Purpose::Escape(index), Address(address)),
        };
        Some(Point { purpose, address, offset: probe.file.file_offset(address)?, semaphore: None })
    };
    let exits = sites.and_then(|sites| sites.functions.exits(probe.address.0).ok());
    exits.and_then(|exits| exits.iter().map(point).collect()).unwrap_or_else(|| {
        let purpose = Purpose::Escape(index);
        vec![Point { purpose, address: probe.address, offset: probe.offset, semaphore: None }]
    })
}
