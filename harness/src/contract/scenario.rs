//! A `[[scenario]]` table: a command, and the rules for what it does.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal;
use sdt_tracer::internal::{backend_name, backends};
use sdt_tracer::{Backend, Status, Type};
use wildmatch::WildMatch;

use super::markers::Markers;
use super::matcher::Matcher;
use super::node::{At, Node, Parsed, Span, Table};
use crate::facts::Facts;
use crate::marker_id::MarkerId;
use crate::report::Check;
use crate::rules::{Expect, Order, Pair};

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
    pub(crate) traced: BTreeSet<MarkerId>,
    pub(crate) expects: Vec<Expect>,
    pub(crate) pairs: Vec<Pair>,
    pub(crate) orders: Vec<Order>,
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

/// The markers that `trace` names; by default, all.
fn traced(table: &Table<'_>, rules: &Markers) -> Parsed<BTreeSet<MarkerId>> {
    if table.get("trace").is_none() {
        return Ok(rules.present().collect());
    }
    let named = table.list("trace", |node| {
        let glob = WildMatch::new(&node.string()?);
        match Vec::from_iter(rules.present().filter(|&at| glob.matches(&rules[at].name))) {
            none if none.is_empty() => rules.find(node).map(|at| vec![at]),
            some => Ok(some),
        }
    })?;
    Ok(named.into_iter().flatten().collect())
}

impl Scenario {
    pub(super) fn parse(node: &Node<'_>, rules: &Markers) -> Parsed<Self> {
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
        let timeout = |node: &Node<'_>| Ok(node.at(node.duration()?));
        let mut scenario = Self {
            args: table.list("args", Node::string)?,
            command: table.read("command", command)?,
            setup: table.read("setup", command)?,
            env: env.iter().map(variable).collect::<Parsed<_>>()?,
            stdin: table.read("stdin", Node::string)?.unwrap_or_default(),
            user: table.read("user", Node::string)?,
            backend: table.read("backend", |node| Ok(node.at(node.choice(&backends)?)))?,
            timeout: table.read_or("timeout", timeout, DEFAULT_TIMEOUT, &name.span)?,
            exit: table.read_or("exit", exit, Status::Exited(0), &name.span)?,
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

    /// Checks each of its rules against the hits of one run.
    pub(crate) fn check_hits(&self, facts: &Facts<'_>) -> Vec<Check> {
        let expects = self.expects.iter().flat_map(|rule| {
            facts.unless_doubted(&rule.marker.map(|&id| vec![id]), rule.check(facts))
        });
        let pairs = self.pairs.iter().flat_map(|rule| {
            facts.unless_doubted(&rule.starts.map(|_| rule.markers()), rule.check(facts))
        });
        let orders = self
            .orders
            .iter()
            .flat_map(|rule| facts.unless_doubted(&rule.markers, vec![rule.check(facts)]));
        expects.chain(pairs).chain(orders).collect()
    }
}
