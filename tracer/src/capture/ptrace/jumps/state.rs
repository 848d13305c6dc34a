//! What the agent keeps for jumps, apart from any one address space.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashSet;

use crate::capture::jump::sites::JumpSites;
use crate::capture::plan::Plan;
use crate::capture::shm::arena::Rings;
use crate::elf::ElfFile;

pub(in crate::capture::ptrace) struct JumpState {
    pub(super) rings: Arc<Rings>,
    files: Vec<(Rc<ElfFile>, Rc<JumpSites>)>,
    /// Each probe that has been hit through a trap, with the reason.
    pub(super) reported: HashSet<(usize, &'static str)>,
    /// How many hits found no room in their ring.
    pub(super) waits: u64,
}

impl JumpState {
    /// Analyses the plan's files now, so that the target need not wait for that.
    pub(in crate::capture::ptrace) fn new(rings: &Arc<Rings>, plan: &Plan) -> Self {
        let mut state = Self {
            rings: Arc::clone(rings),
            files: Vec::new(),
            reported: HashSet::default(),
            waits: 0,
        };
        for file in plan.armed_files() {
            state.sites(file);
        }
        state
    }

    pub(super) fn sites(&mut self, file: &Rc<ElfFile>) -> Rc<JumpSites> {
        if let Some((_, sites)) = self.files.iter().find(|(known, _)| Rc::ptr_eq(known, file)) {
            return Rc::clone(sites);
        }
        let sites = Rc::new(JumpSites::of(file));
        self.files.push((Rc::clone(file), Rc::clone(&sites)));
        sites
    }
}
