//! Finds the starts and ends that do not pair, with the reason for each.

use std::collections::VecDeque;
use std::rc::Rc;

use super::hit::Hit;
use crate::event::Event;
use crate::pairing::chain::{ChainRole, Observer, Why};
use crate::units::Nanos;

/// A start or an end with no partner.
#[derive(Debug)]
pub(crate) struct Orphan {
    pub(crate) link: usize,
    pub(crate) is_start: bool,
    pub(crate) hit: Rc<Hit>,
    pub(crate) why: Why,
}

#[derive(Debug, Default)]
pub(crate) struct Orphans {
    /// The orphans in the order in which they were found. The caller drains this after each event.
    pub(crate) found: VecDeque<Orphan>,
}

impl Observer for Orphans {
    type Kept = Rc<Hit>;

    fn open(&mut self, role: &ChainRole, event: &Event) -> Rc<Hit> {
        Hit::keep(&role.binding, event)
    }

    fn paired(
        &mut self,
        _link: usize,
        _start: Rc<Hit>,
        _span: Nanos,
        _role: &ChainRole,
        _end: &Event,
    ) {
    }

    fn unpaired_start(&mut self, link: usize, hit: Rc<Hit>, _at_least: Nanos, why: Why) {
        self.found.push_back(Orphan { link, is_start: true, hit, why });
    }

    fn unpaired_end(&mut self, link: usize, role: &ChainRole, end: &Event, why: Why) {
        let hit = Hit::keep(&role.binding, end);
        self.found.push_back(Orphan { link, is_start: false, hit, why });
    }
}
