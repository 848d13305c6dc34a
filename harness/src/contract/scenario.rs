//! `[[scenario]]`, with its `expect`, `pair` and `order` tables.
//!
//! A marker is named by its position in the contract's list.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal;
use sdt_tracer::internal::{backend_name, backends};
use sdt_tracer::{Backend, Key, Nanos, Status, Summary, Type};
use wildmatch::WildMatch;

use super::node::{Node, Parsed, Table};
use super::{At, Bounds, Condition, MarkerRule, Matcher, Span, Subject};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Scenario {
    pub(crate) name: At<String>,
    pub(crate) args: Vec<String>,
    /// What to run in place of the binary.
    pub(crate) command: Option<Vec<String>>,
    /// What to run first, untraced, in the same directory.
    pub(crate) setup: Option<Vec<String>>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) stdin: String,
    pub(crate) user: Option<String>,
    pub(crate) backend: Option<At<Backend>>,
    pub(crate) timeout: At<Duration>,
    pub(crate) exit: At<Status>,
    pub(crate) stdout: Option<At<Matcher>>,
    pub(crate) same_untraced: Option<Span>,
    /// The markers to arm.
    pub(crate) traced: BTreeSet<usize>,
    pub(crate) expects: Vec<Expect>,
    pub(crate) pairs: Vec<Pair>,
    pub(crate) orders: Vec<Order>,
}

#[derive(Debug)]
pub(crate) struct Expect {
    pub(crate) marker: At<usize>,
    /// Only hits that meet these are looked at.
    pub(crate) filter: Vec<Condition>,
    pub(crate) count: At<Bounds<u64>>,
    pub(crate) every: Vec<Condition>,
    pub(crate) some: Option<At<Vec<Condition>>>,
}

/// A name that several markers share, and what it means to each.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) name: At<String>,
    subjects: Vec<(usize, Subject)>,
}

impl Shared {
    fn new(name: At<String>, markers: &[usize], rules: &[MarkerRule]) -> Parsed<Self> {
        let subject = |&at: &usize| Ok((at, rules[at].subject(&name.value, &name.span)?.0));
        Ok(Self { subjects: markers.iter().map(subject).collect::<Parsed<_>>()?, name })
    }

    fn parse(node: &Node<'_>, markers: &[usize], rules: &[MarkerRule]) -> Parsed<Self> {
        Self::new(node.at(node.string()?), markers, rules)
    }

    /// Its meaning for one of the markers that it was made for.
    pub(crate) fn subject(&self, marker: usize) -> Subject {
        let found = self.subjects.iter().find(|&&(at, _)| at == marker);
        found.expect("a rule looks only at its own markers").1
    }
}

/// A statistic of spans: its key, and how to take it.
type Statistic = (&'static str, fn(&Summary) -> Nanos);

const STATISTICS: [Statistic; 7] = [
    ("min", |summary| summary.min),
    ("avg", |summary| summary.avg),
    ("p50", |summary| summary.p50),
    ("p95", |summary| summary.p95),
    ("p99", |summary| summary.p99),
    ("p999", |summary| summary.p999),
    ("max", |summary| summary.max),
];

#[derive(Debug)]
pub(crate) struct Pair {
    pub(crate) starts: At<Vec<usize>>,
    pub(crate) ends: At<Vec<usize>>,
    pub(crate) key: Vec<Shared>,
    pub(crate) count: At<Bounds<u64>>,
    pub(crate) unpaired_starts: At<Bounds<u64>>,
    pub(crate) unpaired_ends: At<Bounds<u64>>,
    pub(crate) same: Vec<Shared>,
    pub(crate) duration: Option<DurationRule>,
    pub(crate) limits: Vec<(Statistic, At<Bounds<Nanos>>)>,
}

/// An argument of the end that says how long the span was.
#[derive(Debug)]
pub(crate) struct DurationRule {
    pub(crate) arg: Shared,
    pub(crate) unit: Nanos,
    /// How many times larger or smaller than the measured span it may be.
    pub(crate) factor: f64,
    pub(crate) span: Span,
}

#[derive(Debug)]
pub(crate) struct Order {
    pub(crate) markers: At<Vec<usize>>,
    pub(crate) key: Vec<Shared>,
    pub(crate) exact: bool,
}

/// The value, or a default that findings point at through `span`.
fn or_default<T>(given: Option<At<T>>, value: T, span: &Span) -> At<T> {
    given.unwrap_or_else(|| At { value, span: span.clone() })
}

fn command(node: &Node<'_>) -> Parsed<Vec<String>> {
    let help = "write [\"program\", \"argument\"]; for a shell, [\"sh\", \"-c\", \"...\"]";
    node.items().map_err(|fault| fault.help(help))?;
    node.one_or_more()?.iter().map(Node::string).collect()
}

fn exit(node: &Node<'_>) -> Parsed<At<Status>> {
    if node.value.is_str() {
        let signals: Vec<_> = Signal::iterator().map(|signal| (signal.as_str(), signal)).collect();
        return Ok(node.at(Status::Killed(node.choice(&signals)? as i32)));
    }
    let code = u8::try_from(node.integer()?).map_err(|_| node.fault("a status is 0 to 255"))?;
    Ok(node.at(Status::Exited(code.into())))
}

fn markers(node: &Node<'_>, rules: &[MarkerRule]) -> Parsed<At<Vec<usize>>> {
    let found = node.one_or_more()?.into_iter().map(|item| MarkerRule::find(rules, &item));
    Ok(node.at(found.collect::<Parsed<_>>()?))
}

fn key(table: &Table<'_>, markers: &[usize], rules: &[MarkerRule]) -> Parsed<Option<Vec<Shared>>> {
    table.read("key", |node| {
        let parts = node.items().unwrap_or_else(|_| vec![node.clone()]);
        if parts.len() > Key::MAX_PARTS {
            return Err(node.fault(format!("a key has at most {} parts", Key::MAX_PARTS)));
        }
        parts.iter().map(|part| Shared::parse(part, markers, rules)).collect()
    })
}

/// The markers that `trace` names; by default, all.
fn traced(table: &Table<'_>, rules: &[MarkerRule]) -> Parsed<BTreeSet<usize>> {
    let present = || (0..rules.len()).filter(|&at| !rules[at].absent);
    if table.get("trace").is_none() {
        return Ok(present().collect());
    }
    let named = table.list("trace", |node| {
        let glob = WildMatch::new(&node.string()?);
        match Vec::from_iter(present().filter(|&at| glob.matches(&rules[at].name))) {
            none if none.is_empty() => MarkerRule::find(rules, node).map(|at| vec![at]),
            some => Ok(some),
        }
    })?;
    Ok(named.into_iter().flatten().collect())
}

impl Scenario {
    pub(super) fn parse(node: &Node<'_>, rules: &[MarkerRule]) -> Parsed<Self> {
        let table = node.table(&[
            "name",
            "args",
            "command",
            "setup",
            "env",
            "stdin",
            "user",
            "backend",
            "timeout",
            "exit",
            "stdout",
            "same_untraced",
            "trace",
            "expect",
            "pair",
            "order",
        ])?;
        if let Some(args) = table.get("args").filter(|_| table.get("command").is_some()) {
            return Err(args
                .fault("a scenario takes `args` or `command`, not both")
                .help("put the arguments at the end of `command`"));
        }
        let name = table.need("name").and_then(|name| Ok(name.at(name.string()?)))?;
        let variable = |entry: &Node<'_>| Ok((entry.key.to_owned(), entry.string()?));
        let env = table.read("env", Node::entries)?.unwrap_or_default();
        let backends: Vec<(&str, Backend)> = backends().map(|it| (backend_name(it), it)).collect();
        let timeout = table.read("timeout", |node| Ok(node.at(node.duration()?)))?;
        let mut scenario = Self {
            args: table.list("args", Node::string)?,
            command: table.read("command", command)?,
            setup: table.read("setup", command)?,
            env: env.iter().map(variable).collect::<Parsed<_>>()?,
            stdin: table.read("stdin", Node::string)?.unwrap_or_default(),
            user: table.read("user", Node::string)?,
            backend: table.read("backend", |node| Ok(node.at(node.choice(&backends)?)))?,
            timeout: or_default(timeout, DEFAULT_TIMEOUT, &name.span),
            exit: or_default(table.read("exit", exit)?, Status::Exited(0), &name.span),
            stdout: table
                .read("stdout", |node| Ok(node.at(Matcher::parse(node, Some(Type::Str))?)))?,
            same_untraced: table.switch("same_untraced")?,
            traced: traced(&table, rules)?,
            expects: table.list("expect", |node| Expect::parse(node, rules))?,
            pairs: table.list("pair", |node| Pair::parse(node, rules))?,
            orders: table.list("order", |node| Order::parse(node, rules))?,
            name,
        };
        scenario.traced.extend(scenario.expects.iter().map(|expect| expect.marker.value));
        scenario.traced.extend(scenario.pairs.iter().flat_map(Pair::markers));
        scenario.traced.extend(scenario.orders.iter().flat_map(|order| &order.markers.value));
        Ok(scenario)
    }
}

impl Expect {
    fn parse(node: &Node<'_>, rules: &[MarkerRule]) -> Parsed<Self> {
        let table = node.table(&["marker", "count", "args", "some", "where"])?;
        let named = table.need("marker")?;
        let marker = named.at(MarkerRule::find(rules, named)?);
        let conditions = |node: &Node<'_>| Condition::parse_all(node, &rules[marker.value]);
        Ok(Self {
            filter: table.read("where", conditions)?.unwrap_or_default(),
            count: or_default(
                table.read("count", Bounds::count)?,
                Bounds::at_least(1),
                &marker.span,
            ),
            every: table.read("args", conditions)?.unwrap_or_default(),
            some: table.read("some", |node| Ok(node.at(conditions(node)?)))?,
            marker,
        })
    }
}

impl Pair {
    fn parse(node: &Node<'_>, rules: &[MarkerRule]) -> Parsed<Self> {
        let own = [
            "start",
            "end",
            "key",
            "count",
            "unpaired_starts",
            "unpaired_ends",
            "same",
            "duration",
        ];
        let table = node.table(&[&own[..], &STATISTICS.map(|(name, _)| name)].concat())?;
        let (starts, ends) =
            (markers(table.need("start")?, rules)?, markers(table.need("end")?, rules)?);
        if starts.value.iter().any(|start| ends.value.contains(start)) {
            return Err(table.need("end")?.fault("a marker cannot be both the start and the end"));
        }
        let both = [&starts.value[..], &ends.value].concat();
        let key = match key(&table, &both, rules)? {
            Some(key) => key,
            None => vec![Shared::new(node.at("@tid".to_owned()), &both, rules)?],
        };
        let mut limits = Vec::new();
        for statistic in STATISTICS {
            limits.extend(table.read(statistic.0, Bounds::time)?.map(|limit| (statistic, limit)));
        }
        let count = |key: &str, default: Bounds<u64>, span: &Span| {
            Ok(or_default(table.read(key, Bounds::count)?, default, span))
        };
        let same = table.read("same", Node::one_or_more)?.unwrap_or_default();
        Ok(Self {
            key,
            count: count("count", Bounds::at_least(1), &starts.span)?,
            unpaired_starts: count("unpaired_starts", Bounds::exactly(0), &ends.span)?,
            unpaired_ends: count("unpaired_ends", Bounds::exactly(0), &starts.span)?,
            same: same
                .iter()
                .map(|name| Shared::parse(name, &both, rules))
                .collect::<Parsed<_>>()?,
            duration: table
                .read("duration", |node| DurationRule::parse(node, &ends.value, rules))?,
            limits,
            starts,
            ends,
        })
    }

    /// Its starts, then its ends.
    pub(crate) fn markers(&self) -> Vec<usize> {
        [&self.starts.value[..], &self.ends.value].concat()
    }
}

impl DurationRule {
    fn parse(node: &Node<'_>, ends: &[usize], rules: &[MarkerRule]) -> Parsed<Self> {
        let table = node.table(&["arg", "unit", "factor"])?;
        let units = [("ns", 1), ("us", 1_000), ("ms", 1_000_000), ("s", 1_000_000_000)];
        let factor = table.read("factor", |node| match node.float()? {
            factor if factor > 1.0 && factor.is_finite() => Ok(factor),
            _ => Err(node.fault("`factor` must be above 1")),
        })?;
        Ok(Self {
            arg: Shared::parse(table.need("arg")?, ends, rules)?,
            unit: Nanos(table.need("unit")?.choice(&units)?),
            factor: factor.unwrap_or(3.0),
            span: node.span.clone(),
        })
    }
}

impl Order {
    fn parse(node: &Node<'_>, rules: &[MarkerRule]) -> Parsed<Self> {
        let table = node.table(&["markers", "key", "exact"])?;
        let listed = table.need("markers")?;
        let markers = markers(listed, rules)?;
        if markers.value.len() < 2 {
            return Err(listed.fault("an order needs at least two markers"));
        }
        Ok(Self {
            key: key(&table, &markers.value, rules)?.unwrap_or_default(),
            exact: table.switch("exact")?.is_some(),
            markers,
        })
    }
}
