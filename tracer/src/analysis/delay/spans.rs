//! Adds each span to its row and to the heatmap, and reports the outliers.

use std::collections::VecDeque;
use std::rc::Rc;

use super::history::{History, Pending};
use super::rows::{Half, Rows};
use super::{Finding, Outlier, Window};
use crate::analysis::heatmap::Heatmap;
use crate::analysis::hit::{Hit, Spares};
use crate::analysis::latency::Thresholds;
use crate::error::Result;
use crate::event::Event;
use crate::pairing::Key;
use crate::pairing::chain::{Observer, Role, Why, fill_key};
use crate::spec::Subject;
use crate::units::Nanos;

/// What is kept with an open start. It has only plain numbers, so that it moves in registers.
#[derive(Clone, Copy)]
pub(super) struct Kept {
    half: Half,
    /// Its place in `Spans::starts`, where outliers are listed.
    slot: u32,
}

pub(super) struct Spans {
    pub(super) rows: Rows,
    /// Those whose outliers are listed.
    listed: Thresholds,
    pub(super) history: Option<History>,
    pub(super) heatmap: Option<Heatmap>,
    /// The open starts, each with its number in the history.
    starts: Vec<Option<(Rc<Hit>, u64)>>,
    vacant: Vec<u32>,
    spares: Spares,
    pub(super) findings: VecDeque<Finding>,
    pub(super) outliers: u64,
    pub(super) first_hit: Option<Nanos>,
    /// The key's subjects for each role, to compare with those of remembered hits.
    keys: Vec<Vec<Subject>>,
}

impl Observer for Spans {
    type Kept = Kept;

    fn role(&mut self, role: &Role) -> Result<()> {
        self.rows.role(role);
        self.keys.push(role.key.clone().unwrap_or_default());
        Ok(())
    }

    #[inline(always)]
    fn hit(&mut self, role: &Role, event: &Event) {
        self.first_hit.get_or_insert(event.time);
        if let Some(history) = &mut self.history {
            history.hit(role, event);
        }
    }

    #[inline(always)]
    fn open(&mut self, role: &Role, event: &Event) -> Kept {
        let slot = if self.listed.any() { self.keep(role, event) } else { 0 };
        Kept { half: self.rows.open(role, event), slot }
    }

    #[inline(always)]
    fn paired(&mut self, link: usize, start: Kept, span: Nanos, role: &Role, end: &Event) {
        let is_outlier = self.rows.add(link, start.half, span, role, end);
        if let Some(heatmap) = &mut self.heatmap {
            heatmap.add(link, end.time, span);
        }
        if is_outlier {
            self.outlier(start.half, start.slot, span, Ok((role, end)));
        } else if self.listed.any() {
            self.discard(start.slot);
        }
    }

    fn unpaired_start(&mut self, _link: usize, start: Kept, at_least: Nanos, why: Why) {
        if self.listed.is_slow(at_least) {
            self.outlier(start.half, start.slot, at_least, Err(why));
        } else if self.listed.any() {
            self.discard(start.slot);
        }
    }
}

impl Spans {
    pub(super) fn new(
        rows: Rows,
        listed: Thresholds,
        window: Option<Window>,
        heatmap: bool,
    ) -> Self {
        Self {
            rows,
            listed,
            history: window.map(History::new),
            heatmap: heatmap.then(Heatmap::default),
            starts: Vec::new(),
            vacant: Vec::new(),
            spares: Spares::default(),
            findings: VecDeque::new(),
            outliers: 0,
            first_hit: None,
            keys: Vec::new(),
        }
    }

    #[inline(never)]
    fn keep(&mut self, role: &Role, event: &Event) -> u32 {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.starts.push(None);
            self.starts.len() as u32 - 1
        });
        let number = self.history.as_ref().map_or(0, |history| history.seen);
        self.starts[slot as usize] = Some((self.spares.keep(&role.binding, event), number));
        slot
    }

    fn take(&mut self, slot: u32) -> Option<(Rc<Hit>, u64)> {
        self.starts.get_mut(slot as usize)?.take().inspect(|_| self.vacant.push(slot))
    }

    #[inline(never)]
    fn discard(&mut self, slot: u32) {
        if let Some((hit, _)) = self.take(slot) {
            self.spares.give_back(hit);
        }
    }

    #[cold]
    fn outlier(&mut self, half: Half, slot: u32, span: Nanos, end: Result<(&Role, &Event), Why>) {
        self.outliers += 1;
        let Some((hit, number)) = self.take(slot) else { return };
        let why = end.err();
        let end = end.ok().map(|(role, end)| self.spares.keep(&role.binding, end));
        let outlier = Outlier { start: hit, end, why, span, detail: None };
        let Some(history) = &mut self.history else {
            return self.findings.push_back(Finding::Outlier(Box::new(outlier)));
        };
        let mut key = Key::default();
        let whole = fill_key(&self.keys[half.role()], &outlier.start.event, &mut key);
        debug_assert!(whole);
        history.wait(Pending { outlier, start: number, end: history.seen, key });
    }

    /// Explains the outliers whose windows have passed by `now`, or all of them.
    pub(super) fn explain(&mut self, now: Option<Nanos>) {
        while let Some(outlier) = self.history.as_mut().and_then(|history| history.due(now)) {
            self.findings.push_back(Finding::Outlier(Box::new(outlier)));
        }
    }
}
