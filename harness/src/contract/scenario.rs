//! A `[[scenario]]` table: a command, and the rules for what it does.

use std::collections::BTreeSet;
use std::time::Duration;

use sdt_tracer::internal::{backend_name, backends};
use sdt_tracer::{Backend, Status, Type};
use wildmatch::WildMatch;

use super::markers::Markers;
use super::matcher::{Condition, Matcher};
use super::node::{Fault, Node, Parsed, Table};
use super::rule::{self, Rule};
use super::server::{Invocation, Server};
use super::snapshot::SnapshotRule;
use super::span::{At, Span};
use super::status;
use super::when::When;
use super::window::Window;
use super::xfail::Xfail;
use crate::code::Code;
use crate::marker_id::{MarkerId, canonical};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The keys of a scenario, apart from those in `rule::KINDS`.
const KEYS: [&str; 22] = [
    "name",
    "when",
    "args",
    "command",
    "server",
    "setup",
    "env",
    "stdin",
    "user",
    "backend",
    "timeout",
    "exit",
    "skip_exit",
    "stdout",
    "same_untraced",
    "trace",
    "from",
    "until",
    "alone",
    "xfail",
    "snapshot",
    "verify",
];

#[derive(Debug)]
pub(crate) struct Scenario {
    pub(crate) name: At<String>,
    pub(super) when: When,
    /// The scenario's command. If it is `None`, only the server runs or, if there is no server, the
    /// binary runs with no arguments.
    pub(crate) invocation: Option<Invocation>,
    pub(crate) server: Option<Server>,
    /// A command that runs untraced before the scenario, in the same working directory.
    pub(crate) setup: Option<Vec<String>>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) stdin: String,
    pub(crate) user: Option<String>,
    pub(crate) backend: Option<At<Backend>>,
    pub(crate) timeout: At<Duration>,
    pub(crate) exit: At<Status>,
    pub(crate) skip_exit: Option<At<Status>>,
    pub(crate) stdout: Option<At<Matcher>>,
    pub(crate) same_untraced: Option<Span>,
    pub(crate) traced: BTreeSet<MarkerId>,
    pub(crate) window: Window,
    pub(crate) rules: Vec<Rule>,
    pub(crate) snapshot: Option<SnapshotRule>,
    pub(crate) verify: Option<At<Vec<String>>>,
    pub(crate) xfail: Option<At<Xfail>>,
    /// Variables that the scenario needs and that have no value.
    pub(crate) unset: Vec<At<String>>,
    /// Variables in `stdin` that have no value. They stay unexpanded, and the report notes them.
    pub(crate) unset_in_stdin: Vec<String>,
}

/// The markers that the `trace` key names (by default all), if this build is required to have them.
fn traced(table: &Table<'_>, rules: &Markers) -> Parsed<BTreeSet<MarkerId>> {
    if table.get("trace").is_none() {
        return Ok(rules.present().collect());
    }
    let named = table.list("trace", |node| {
        let text = node.string()?;
        let glob = WildMatch::new(&canonical(&text));
        let listed = rules.iter().take_while(|_| text.contains(['*', '?']));
        let matching =
            listed.filter(|(_, rule)| !rule.absent && glob.matches(&canonical(&rule.name)));
        match Vec::from_iter(matching.map(|(id, _)| id)) {
            none if none.is_empty() => rules.find(node).map(|at| vec![at]),
            some => Ok(some),
        }
    })?;
    Ok(named.into_iter().flatten().filter(|&id| rules[id].is_required()).collect())
}

impl Scenario {
    pub(super) fn parse(node: &Node<'_>, rules: &Markers) -> Parsed<Self> {
        let table = node.table(&[&KEYS[..], &rule::KINDS.map(|(key, _)| key)].concat())?;
        let invocation = Invocation::parse(&table, "scenario")?;
        let name = table.need("name").and_then(|name| Ok(name.at(name.string()?)))?;
        let variable = |entry: &Node<'_>| Ok((entry.key.to_owned(), entry.template()?));
        let env = table.read("env", Node::entries)?.unwrap_or_default();
        let backends: Vec<(&str, Backend)> = backends().map(|it| (backend_name(it), it)).collect();
        let timeout = |node: &Node<'_>| Ok(node.at(node.duration()?));
        let timeout = table.read_or("timeout", timeout, DEFAULT_TIMEOUT, &name.span)?;
        let when = When::parse(&table, "scenario")?;
        let mut scenario = Self {
            invocation,
            server: table.read("server", |node| Server::parse(node, rules, timeout.value))?,
            setup: table.read("setup", Node::command)?,
            env: env.iter().map(variable).collect::<Parsed<_>>()?,
            stdin: table.read("stdin", Node::string)?.unwrap_or_default(),
            user: table.read("user", Node::string)?,
            backend: table.read("backend", |node| Ok(node.at(node.choice(&backends)?)))?,
            timeout,
            exit: table.read_or("exit", status::code_or_signal, Status::Exited(0), &name.span)?,
            skip_exit: table.read("skip_exit", status::code)?,
            stdout: table
                .read("stdout", |node| Ok(node.at(Matcher::parse(node, Some(Type::Str))?)))?,
            same_untraced: table.switch("same_untraced")?,
            traced: traced(&table, rules)?,
            window: Window::parse(&table, rules)?,
            rules: Rule::parse_all(&table, rules)?,
            snapshot: None,
            verify: table.read("verify", |node| Ok(node.at(node.command()?)))?,
            xfail: Xfail::parse(&table, &[&Code::OF_RULE[..], &Code::OF_SCENARIO].concat())?,
            unset: Vec::new(),
            unset_in_stdin: table.get("stdin").map(Node::unset_variables).unwrap_or_default(),
            name,
            when,
        };
        scenario.traced.extend(scenario.boundary_markers());
        scenario.traced.extend(scenario.rules.iter().flat_map(|rule| &rule.markers.value));
        scenario.require_consistent(rules)?;
        scenario.refuse_idle_keys(&table)?;
        let traced: Vec<MarkerId> = if scenario.when.holds {
            scenario.traced.iter().copied().collect()
        } else {
            rules.iter().map(|(id, _)| id).collect()
        };
        scenario.snapshot = table.read("snapshot", |it| SnapshotRule::parse(it, &traced, rules))?;
        scenario.unset = node.scope.unset.take();
        Ok(scenario)
    }

    fn refuse_idle_keys(&self, table: &Table<'_>) -> Parsed<()> {
        if self.server.is_some() && self.invocation.is_none() {
            let mut keys = vec!["stdin", "stdout"];
            if self.same_untraced.is_some() {
                keys.push("same_untraced");
            }
            if self.exit.value != Status::Exited(0) {
                keys.push("exit");
            }
            let help = "it is about the client: give the scenario a `command` or `args`";
            table.refuse_idle(&keys, "only the server runs", help)?;
        }
        if self.traced.is_empty() && self.when.holds {
            let help = "name a marker of this flavour in `trace`";
            table.refuse_idle(&["snapshot", "verify"], "no marker is traced", help)?;
        }
        Ok(())
    }

    /// The markers named by `from`, `until` and `ready`. They bound the hits that are judged, so
    /// every run must arm them.
    pub(crate) fn boundary_markers(&self) -> Vec<MarkerId> {
        let ready = self.server.as_ref().and_then(Server::ready_marker);
        self.window.ends().map(|end| end.marker.value).chain(ready).collect()
    }

    fn require_consistent(&self, rules: &Markers) -> Parsed<()> {
        if let Some(skip) = self.skip_exit.as_ref().filter(|skip| skip.value == self.exit.value) {
            return Err(Fault::new(
                skip.span.clone(),
                "`skip_exit` is the status that `exit` expects",
            )
            .help("the scenario would never be judged"));
        }
        if let Some(span) = &self.same_untraced
            && self.server.as_ref().and_then(Server::ready_marker).is_some()
        {
            return Err(Fault::new(
                span.clone(),
                "an untraced server cannot get ready by a marker",
            )
            .help("wait for a path, a port or its output"));
        }
        let mut boundaries = self.boundary_markers().into_iter().map(|id| &rules[id]);
        if let Some(marker) = boundaries.find(|marker| self.when.holds && !marker.when.holds) {
            let message = format!("it needs {}, which this flavour lacks", marker.name);
            return Err(Fault::new(self.name.span.clone(), message)
                .help("give the scenario the marker's `when`"));
        }
        Ok(())
    }

    pub(super) fn conditions(&self) -> impl Iterator<Item = (MarkerId, &Condition)> {
        let of_window = self.window.ends().flat_map(|end| end.each_condition());
        let of_snapshot = self.snapshot.iter().flat_map(|it| it.filter.each_condition());
        of_window.chain(of_snapshot).chain(self.rules.iter().flat_map(Rule::conditions))
    }
}
