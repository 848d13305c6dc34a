//! The files that tracees map, and where each wants breakpoints.

use std::path::PathBuf;
use std::rc::Rc;

use foldhash::HashMap;

use crate::capture::plan::Plan;
use crate::elf::ElfFile;
use crate::event::MappedFile;
use crate::spec::Class;
use crate::sys::file::{Identity, identity};
use crate::sys::procfs::Region;
use crate::sys::ptrace::Tracee;
use crate::units::{Address, FileOffset};

/// What a breakpoint is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// The probe with this index in the plan.
    Probe(usize),
    /// The function that a loader calls, for debuggers, around each change to the libraries.
    Loader,
    /// `longjmp`. With the next two, it tells which calls will never return.
    Longjmp,
    Throw,
    Catch,
}

impl Role {
    /// For messages.
    pub(super) fn name(self, plan: &Plan) -> &str {
        match self {
            Self::Probe(index) => &plan.probes[index].kind.name,
            Self::Loader => "the breakpoint that follows libraries",
            _ => "a breakpoint that follows exceptions and longjmp",
        }
    }
}

/// A place in a file that gets a breakpoint wherever it is mapped.
pub(super) struct Point {
    pub(super) role: Role,
    pub(super) address: Address,
    pub(super) offset: FileOffset,
    pub(super) semaphore: Option<Address>,
}

/// A mapped file.
pub(super) struct Object {
    pub(super) name: MappedFile,
    /// `None` unless it is x86-64 code that we can open.
    pub(super) file: Option<Rc<ElfFile>>,
    pub(super) points: Vec<Point>,
}

pub(super) struct Objects<'a> {
    pub(super) plan: &'a Plan,
    planned: Vec<(Identity, &'a Rc<ElfFile>)>,
    follows_returns: bool,
    known: HashMap<(u64, PathBuf), Rc<Object>>,
}

impl<'a> Objects<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        let files = plan.probes.chunk_by(|a, b| Rc::ptr_eq(&a.file, &b.file)).map(|of| &of[0].file);
        Self {
            plan,
            planned: files.filter_map(|file| Some((identity(file.path())?, file))).collect(),
            follows_returns: plan.probes.iter().any(|probe| probe.class == Class::Return),
            known: HashMap::default(),
        }
    }

    /// The file that `tracee` has mapped in `region`.
    pub(super) fn get(&mut self, tracee: Tracee, region: &Region) -> Rc<Object> {
        let key = (region.inode, region.path.clone());
        if let Some(object) = self.known.get(&key) {
            return Rc::clone(object);
        }
        let object = Rc::new(self.open(tracee, region));
        // A failure may only mean that this tracee is dying, so it must not hold for the next.
        if object.file.is_some() {
            self.known.insert(key, Rc::clone(&object));
        }
        object
    }

    fn open(&self, tracee: Tracee, region: &Region) -> Object {
        let path = region.open_path(tracee.0);
        // For a file that was deleted, or hidden by a chroot, the inode is all that we have.
        let is_it = |planned: Identity| match path.as_deref().and_then(identity) {
            Some(found) => found == planned,
            None => region.inode == planned.1,
        };
        let planned = self.planned.iter().find(|(planned, _)| is_it(*planned));
        let file = planned
            .map(|&(_, file)| Rc::clone(file))
            .or_else(|| ElfFile::open(path.as_ref()?).ok().map(Rc::new));
        let name = MappedFile {
            path: path.unwrap_or_else(|| region.path.clone()),
            build_id: file.as_ref().map(|file| file.build_id().to_vec()).unwrap_or_default(),
        };
        let file = file.filter(|file| file.is_x86_64());
        let points = file.as_ref().map(|file| self.points(file)).unwrap_or_default();
        Object { name, file, points }
    }

    fn points(&self, file: &Rc<ElfFile>) -> Vec<Point> {
        let probes = self.plan.probes.iter().enumerate();
        let mut probes: Vec<_> =
            probes.filter(|(_, probe)| Rc::ptr_eq(&probe.file, file)).collect();
        // A function is entered before a marker on its first instruction fires.
        probes.sort_by_key(|(_, probe)| probe.class == Class::Marker);
        let probes = probes.into_iter().map(|(index, probe)| Point {
            role: Role::Probe(index),
            address: probe.address,
            offset: probe.offset,
            semaphore: probe.semaphore.map(|semaphore| semaphore.address),
        });
        let functions = match self.follows_returns || file.stands_alone() {
            true => file.functions(),
            false => Vec::new(),
        };
        let hooks = functions.iter().filter_map(|function| {
            let role = match function.name {
                "_dl_debug_state" => Role::Loader,
                _ if !self.follows_returns => return None,
                "longjmp" | "_longjmp" | "siglongjmp" | "__longjmp_chk" => Role::Longjmp,
                "_Unwind_RaiseException" => Role::Throw,
                "__cxa_begin_catch" => Role::Catch,
                _ => return None,
            };
            let offset = file.file_offset(function.address)?;
            Some(Point { role, address: function.address, offset, semaphore: None })
        });
        probes.chain(hooks).collect()
    }
}
