//! Adds each span to its row, the heatmap and the breakdown, and reports the outliers.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::breakdown::{Collector, SpanId};
use super::history::{History, Pending};
use super::options::{Listing, Options};
use super::rows::{RowStart, Rows};
use super::worst::Worst;
use super::{Finding, Outlier};
use crate::analysis::heatmap::Heatmap;
use crate::analysis::hit::Hit;
use crate::analysis::latency::Thresholds;
use crate::analysis::overhead::{Charge, Meter};
use crate::analysis::stacks::{StackId, Stacks};
use crate::analysis::states::{Clocks, OffCpu, States};
use crate::error::Result;
use crate::event::{Context, Event};
use crate::pairing::Key;
use crate::pairing::chain::{ChainRole, Observer, Why, fill_key};
use crate::spec::Subject;
use crate::units::Nanos;

/// The data that is stored with a span's start until its end arrives.
pub(super) struct Kept {
    row: RowStart,
    pid: u32,
    tid: u32,
    /// The thread's total tracing overhead before this hit.
    charged: Charge,
    /// Extra data about the start, or `None` if the report needs none of it.
    details: Option<Box<OpenStart>>,
}

/// The data about a span's start that outliers, stacks, thread states and `--breakdown` need.
struct OpenStart {
    hit: Rc<Hit>,
    /// The position of this start in the history: the number of hits seen when it arrived.
    number: u64,
    stack: StackId,
    off_cpu: OffCpu,
    in_breakdown: SpanId,
}

pub(super) struct Spans {
    pub(super) rows: Rows,
    pub(super) meter: Meter,
    thresholds: Thresholds,
    listing: Listing,
    /// Whether to keep the details of each open span's start in an [`OpenStart`].
    keeps_starts: bool,
    pub(super) history: Option<History>,
    pub(super) heatmap: Option<Heatmap>,
    pub(super) clocks: Option<Clocks>,
    pub(super) breakdown: Option<Collector>,
    pub(super) stacks: Option<Stacks>,
    /// The spans' count and total time, keyed by step pair and call stack.
    pub(super) stack_times: HashMap<(usize, StackId), (u64, Nanos)>,
    stack: StackId,
    worst: Option<Worst>,
    pub(super) findings: VecDeque<Finding>,
    pub(super) outliers: u64,
    /// How many spans started in one thread and ended in another. Counted only if `keeps_starts`.
    pub(super) crossed_threads: u64,
    pub(super) first_hit: Option<Nanos>,
    pub(super) unfinished: HashSet<u32>,
    /// Indexed by `ChainRole::id`: the fields that make up the event's key, for `--same key`.
    keys: Vec<Vec<Subject>>,
}

impl Observer for Spans {
    type Kept = Kept;

    fn role(&mut self, role: &ChainRole) -> Result<()> {
        self.rows.role(role);
        self.keys.push(role.key.clone().unwrap_or_default());
        if let Some(breakdown) = &mut self.breakdown {
            breakdown.role(role);
        }
        Ok(())
    }

    #[inline(always)]
    fn hit(&mut self, cx: &Context, role: &ChainRole, event: &Event) {
        self.first_hit.get_or_insert(event.time);
        if self.keeps_starts || self.rows.grouped {
            self.observe(cx, role, event);
        }
    }

    #[inline(always)]
    fn open(&mut self, role: &ChainRole, event: &Event) -> Kept {
        let details = self.keeps_starts.then(|| self.keep(role, event));
        let row = self.rows.open(role, event);
        Kept { row, pid: event.pid, tid: event.tid, charged: self.meter.reading(), details }
    }

    #[inline(always)]
    fn paired(&mut self, link: usize, start: Kept, span: Nanos, role: &ChainRole, end: &Event) {
        let overhead = self.meter.since(start.tid, start.charged, end.time.since(span), span);
        let (row, is_outlier) = self.rows.add(link, start.row, span, overhead, role, end);
        self.outliers += u64::from(is_outlier);
        if let Some(heatmap) = &mut self.heatmap {
            heatmap.add(link, end.time, span);
        }
        if self.keeps_starts {
            self.close(link, row, start, span, role, end);
        }
    }

    fn inner(&mut self, start: Kept) {
        if let Some(open) = start.details {
            self.discard(&open);
        }
    }

    fn unpaired_start(&mut self, _link: usize, start: Kept, at_least: Nanos, why: Why) {
        if matches!(why, Why::NoEnd | Why::Exited) {
            self.unfinished.insert(start.pid);
        }
        let Some(open) = start.details else { return };
        let is_slow = self.thresholds.is_slow(at_least) && self.listing != Listing::None;
        self.outliers += u64::from(is_slow);
        let is_listed = match self.listing {
            Listing::Each => is_slow || !self.thresholds.any(),
            // Leave an unpaired start out of `--worst`. Its span would seem to last the rest of the
            // run, and would crowd out the spans that really were slow.
            Listing::Worst(_) | Listing::None => false,
        };
        if is_listed {
            let outlier = Outlier { why: Some(why), ..self.outlier(&open, at_least) };
            self.list(start.row, open.number, outlier);
        }
        self.discard(&open);
    }
}

impl Spans {
    pub(super) fn new(options: &Options) -> Self {
        let Options { layout, listing, breakdown, .. } = options;
        let has_clocks = layout.states || *breakdown;
        Self {
            rows: Rows::new(layout.clone(), options.steps.key.len(), options.interval.is_some()),
            meter: Meter::new(!options.steps.key.iter().any(|key| key.is("@tid"))),
            thresholds: layout.thresholds,
            listing: *listing,
            keeps_starts: *listing != Listing::None || has_clocks || options.stacks,
            history: options.window.clone().map(History::new),
            heatmap: options.heatmap.then(Heatmap::default),
            clocks: has_clocks.then(Clocks::default),
            breakdown: breakdown.then(Collector::default),
            stacks: options.stacks.then(|| Stacks::new(options.srcline)),
            stack_times: HashMap::default(),
            stack: StackId::NONE,
            worst: match listing {
                Listing::Worst(limit) => Some(Worst::new(*limit)),
                _ => None,
            },
            findings: VecDeque::new(),
            outliers: 0,
            crossed_threads: 0,
            first_hit: None,
            unfinished: HashSet::default(),
            keys: Vec::new(),
        }
    }

    #[inline(never)]
    fn observe(&mut self, cx: &Context, role: &ChainRole, event: &Event) {
        if let Some(history) = &mut self.history {
            history.hit(role, event);
        }
        if let Some(breakdown) = &mut self.breakdown {
            breakdown.hit(role, event);
        }
        if let Some(stacks) = &mut self.stacks
            && role.opens.is_some()
        {
            self.stack = stacks.id(cx, event);
        }
        self.rows.hit(cx, event, self.stack);
    }

    #[inline(never)]
    fn keep(&mut self, role: &ChainRole, event: &Event) -> Box<OpenStart> {
        let off_cpu = self.clocks.as_ref().map(|clocks| clocks.read(event.tid, event.time));
        Box::new(OpenStart {
            hit: Hit::keep(&role.binding, event),
            number: self.history.as_ref().map_or(0, |history| history.seen),
            stack: self.stack,
            off_cpu: off_cpu.unwrap_or_default(),
            in_breakdown: self.breakdown.as_mut().map(|it| it.open(event)).unwrap_or_default(),
        })
    }

    fn discard(&mut self, open: &OpenStart) {
        if let Some(breakdown) = &mut self.breakdown {
            breakdown.close(open.in_breakdown);
        }
    }

    #[inline(never)]
    fn close(
        &mut self,
        link: usize,
        row: usize,
        start: Kept,
        span: Nanos,
        role: &ChainRole,
        end: &Event,
    ) {
        let Some(open) = start.details else { return };
        let tid = open.hit.event.tid;
        self.crossed_threads += u64::from(tid != end.tid);
        let states: Option<States> =
            self.clocks.as_ref().map(|clocks| open.off_cpu.split(clocks.read(tid, end.time), span));
        if let Some(states) = states {
            self.rows.add_states(row, states);
        }
        if self.stacks.is_some() {
            let (calls, total) = self.stack_times.entry((link, open.stack)).or_default();
            *calls += 1;
            *total = total.plus(span);
        }
        let is_picked = !self.thresholds.any()
            || self.thresholds.is_slow(span)
            || self.thresholds.is_fast(span);
        let is_listed = is_picked
            && self.listing != Listing::None
            && self.worst.as_ref().is_none_or(|worst| worst.wants(span));
        // The breakdown sums only the slow spans. With `--worst` and no threshold, we learn which
        // spans those are only at the end, so each candidate keeps its own totals until then.
        let is_decided = self.thresholds.any() || self.worst.is_none();
        let mut inside = None;
        if let Some(breakdown) = &mut self.breakdown {
            if is_decided && is_picked {
                breakdown.add_slow(span, states, &breakdown.inside(open.in_breakdown));
            } else if is_listed {
                inside = Some(breakdown.inside(open.in_breakdown));
            }
        }
        if is_listed {
            let end = Some(Hit::keep(&role.binding, end));
            let outlier = Outlier { end, states, inside, ..self.outlier(&open, span) };
            self.list(start.row, open.number, outlier);
        }
        self.discard(&open);
    }

    fn outlier(&self, open: &OpenStart, span: Nanos) -> Outlier {
        let stacks = if open.stack == StackId::NONE { None } else { self.stacks.as_ref() };
        Outlier {
            start: Rc::clone(&open.hit),
            end: None,
            why: None,
            span,
            detail: None,
            states: None,
            stack: stacks.map(|stacks| stacks.get(open.stack)),
            inside: None,
        }
    }

    /// Reports an outlier, or queues it for `--detail`. `number` is its [`OpenStart::number`].
    fn list(&mut self, start: RowStart, number: u64, outlier: Outlier) {
        let Some(history) = &mut self.history else { return self.report(outlier) };
        let mut key = Key::default();
        // If the start's key is unreadable, clear it, so that `--same key` matches no other hit.
        if !fill_key(&self.keys[start.role as usize], &outlier.start.event, &mut key) {
            key.clear();
        }
        history.wait(Pending { outlier, start: number, end: history.seen, key });
    }

    fn report(&mut self, outlier: Outlier) {
        match &mut self.worst {
            Some(worst) => worst.add(outlier),
            None => self.findings.push_back(Finding::Outlier(Box::new(outlier))),
        }
    }

    /// Reports the outliers whose `--after` time has passed by `now`, or all if `now` is `None`.
    pub(super) fn explain(&mut self, now: Option<Nanos>) {
        while let Some(outlier) = self.history.as_mut().and_then(|history| history.due(now)) {
            self.report(outlier);
        }
    }

    pub(super) fn report_worst(&mut self) {
        for outlier in self.worst.take().into_iter().flat_map(Worst::into_spans) {
            if let Some((breakdown, inside)) = self.breakdown.as_mut().zip(outlier.inside.as_ref())
            {
                breakdown.add_slow(outlier.span, outlier.states, inside);
            }
            self.report(outlier);
        }
    }
}
