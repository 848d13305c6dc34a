//! Reports the cost of a probe hit, and marks rows whose times are largely tracing overhead.

use serde_json::{Value as Json, json};

use super::table::{Cell, Column, Table};
use crate::analysis::overhead::{FACTOR, is_large};
use crate::event::{Context, Costs, Kind, ProbeType};
use crate::pairing::chain::Steps;
use crate::units::Nanos;

/// The classes of probes in reports. Each has a JSON key, a phrase for text, and its probe types.
const CLASSES: [(&str, &str, &[ProbeType]); 4] = [
    ("marker", "a marker", &[ProbeType::Marker, ProbeType::LongMarker]),
    ("entry", "a function's entry", &[ProbeType::Entry, ProbeType::EmulatedEntry]),
    ("return", "a return", &[ProbeType::Return, ProbeType::EmulatedReturn]),
    ("tracepoint", "a system call or tracepoint", &[ProbeType::Tracepoint]),
];

#[derive(Clone)]
struct ClassCost {
    key: &'static str,
    place: &'static str,
    least: Nanos,
    most: Nanos,
    with_stack: Option<Nanos>,
}

impl ClassCost {
    fn amount(&self) -> String {
        let Self { least, most, .. } = *self;
        let is_wide = most.0 / 2 > least.0;
        let mut text = if is_wide { format!("{least} to {most}") } else { most.to_string() };
        if let Some(cost) = self.with_stack {
            text += &format!(" ({cost} with a stack)");
        }
        text
    }
}

/// The measured costs of the probes that a report is about.
#[derive(Clone)]
pub(crate) struct HitCosts {
    backend: String,
    classes: Vec<ClassCost>,
    /// The cost of stopping a thread. `None` unless some hits fell back to a trap that stops it.
    stop: Option<Nanos>,
}

impl HitCosts {
    /// The hit costs of the event kinds that `is_used` accepts. `None` if they were not measured.
    pub(crate) fn of(cx: &Context, is_used: impl Fn(&Kind) -> bool) -> Option<Self> {
        let quality = cx.quality();
        let costs = quality.costs.as_ref()?;
        let mut used = Vec::new();
        for kind in cx.kinds() {
            if let Some(probe) = kind.probe_type()
                && !used.contains(&probe)
                && is_used(kind)
            {
                used.push(probe);
            }
        }
        let mut found = Self::of_types(quality.backend.as_deref()?, costs, &used)?;
        if !quality.trapped.is_empty() {
            found.stop = Some(costs.stop);
        }
        Some(found)
    }

    pub(crate) fn of_steps(cx: &Context, steps: &Steps) -> Option<Self> {
        Self::of(cx, |kind| steps.steps.iter().flatten().any(|spec| spec.selects(kind)))
    }

    pub(crate) fn of_tracepoints(cx: &Context) -> Option<Self> {
        Self::of(cx, |kind| kind.probe_type() == Some(ProbeType::Tracepoint))
    }

    pub(crate) fn of_types(backend: &str, costs: &Costs, used: &[ProbeType]) -> Option<Self> {
        let class = |(key, place, types): (&'static str, &'static str, &[ProbeType])| {
            let times = |has_stack: bool| {
                let types = types.iter().filter(|probe| used.contains(probe));
                types.filter_map(move |&probe| Some(costs.hit(probe, has_stack)?.time))
            };
            let (least, most) = times(false).min().zip(times(false).max())?;
            Some(ClassCost { key, place, least, most, with_stack: times(true).max() })
        };
        let classes: Vec<ClassCost> = CLASSES.into_iter().filter_map(class).collect();
        if classes.is_empty() {
            return None;
        }
        Some(Self { backend: backend.to_owned(), classes, stop: None })
    }

    fn highest(&self, has_stack: bool) -> Nanos {
        let cost = |class: &ClassCost| match class.with_stack {
            Some(cost) if has_stack => cost,
            _ => class.most,
        };
        self.classes.iter().map(cost).max().unwrap_or_default()
    }

    /// Formats the costs, like `30 ns` or `13.000 us at a function's entry, 900 ns at a return`.
    pub(crate) fn amounts(&self) -> String {
        if let [only] = &self.classes[..] {
            return only.amount();
        }
        let at_place = |class: &ClassCost| format!("{} at {}", class.amount(), class.place);
        self.classes.iter().map(at_place).collect::<Vec<_>>().join(", ")
    }

    /// Formats the table's footnote, like `a hit costs about 30 ns under jump`.
    fn sentence(&self) -> String {
        let backend = crate::text::safe(&self.backend);
        let comma = if self.classes.len() > 1 { "," } else { "" };
        let mut text = format!("a hit costs about {}{comma} under {backend}", self.amounts());
        if let Some(stop) = self.stop {
            text += &format!(", or {stop} if it stops its thread");
        }
        text
    }

    /// The highest cost of a hit for each class of probe, as a JSON object.
    pub(crate) fn by_class(&self) -> Json {
        let mut object = json!({});
        for class in &self.classes {
            object[format!("{}_ns", class.key)] = json!(class.most);
            if let Some(cost) = class.with_stack {
                object[format!("{}_with_stack_ns", class.key)] = json!(cost);
            }
        }
        if let Some(stop) = self.stop {
            object["stop_ns"] = json!(stop);
        }
        object
    }
}

/// A row's typical time, such as its p50, and mean overhead per span. `None` if it has no spans.
pub(super) type Share = Option<(Nanos, Nanos)>;

/// Adds an overhead column, and marks with `!` each row whose time is largely overhead. `column`
/// names the statistic that the overhead is compared with, such as `p50`.
pub(super) fn flag_rows(table: &mut Table, column: &str, rows: &[Share]) {
    let cell = |row: &Share| row.map_or(Cell::Empty, |(_, overhead)| Cell::Time(overhead));
    table.append(Column::data("overhead_ns"), rows.iter().map(cell));
    let is_near = |row: &Share| row.is_some_and(|(span, overhead)| is_large(overhead, span));
    let near: Vec<bool> = rows.iter().map(is_near).collect();
    if table.flag_rows("near_hit_cost", "!", &near) {
        let percent = 100 / FACTOR;
        table.add_footnote(format!(
            "! the hits and stops in its spans cost over {percent}% of its {column}"
        ));
    }
}

/// Calls [`flag_rows`] and [`add_footnote`], taking each span's overhead to be one probe hit.
pub(super) fn flag_single_hits(
    table: &mut Table,
    column: &str,
    spans: impl Iterator<Item = Option<Nanos>>,
    costs: Option<&HitCosts>,
    has_stack: bool,
) {
    let Some(cost) = costs.map(|costs| costs.highest(has_stack)) else { return };
    let rows: Vec<Share> = spans.map(|span| span.map(|span| (span, cost.min(span)))).collect();
    add_footnote(table, costs);
    flag_rows(table, column, &rows);
}

pub(super) fn add_footnote(table: &mut Table, costs: Option<&HitCosts>) {
    if let Some(costs) = costs {
        table.add_footnote(costs.sentence());
    }
}

pub(super) fn json(costs: Option<&HitCosts>) -> Vec<(&'static str, Json)> {
    let Some(costs) = costs else { return Vec::new() };
    vec![("hit_cost_ns", json!(costs.highest(false))), ("hit_costs", costs.by_class())]
}
