//! A scenario's `server`: how it starts, when it is ready, and how it is stopped.

use std::time::Duration;

use sdt_tracer::Status;

use super::markers::Markers;
use super::node::{Node, Parsed, Table};
use super::span::{At, Span};
use super::status;
use crate::marker_id::MarkerId;

#[derive(Debug)]
pub(crate) enum Invocation {
    /// The binary, with these arguments.
    Args(Vec<String>),
    Command(Vec<String>),
}

impl Invocation {
    /// Reads the key `args` or `command`. `noun`, such as "server", names the table in errors.
    pub(super) fn parse(table: &Table<'_>, noun: &str) -> Parsed<Option<Self>> {
        match (table.get("args"), table.read("command", Node::command)?) {
            (Some(args), Some(_)) => Err(args
                .fault(format!("a {noun} takes `args` or `command`, not both"))
                .help("put the arguments at the end of `command`")),
            (Some(args), None) => Ok(Some(Self::Args(args.words()?))),
            (None, command) => Ok(command.map(Self::Command)),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Ready {
    Path(String),
    Port(u16),
    /// A regular expression to wait for on standard output. `Stderr` is the same for stderr.
    Stdout(String),
    Stderr(String),
    Marker(MarkerId),
}

#[derive(Debug)]
pub(crate) struct Server {
    pub(crate) span: Span,
    pub(crate) invocation: Invocation,
    pub(crate) ready: At<Ready>,
    pub(crate) stop: i32,
    pub(crate) exit: Option<At<Status>>,
    /// How long the server may take to get ready. It gets the same time to stop.
    pub(crate) timeout: Duration,
}

fn output_pattern(node: &Node<'_>) -> Parsed<String> {
    if node.is_table() {
        Ok(node.table(&["matches"])?.need("matches")?.regex()?.to_string())
    } else {
        Ok(regex_lite::escape(&node.text()?))
    }
}

fn port(node: &Node<'_>) -> Parsed<u16> {
    let digits = if node.value.is_str() { node.text()? } else { node.integer()?.to_string() };
    digits.parse().ok().filter(|&port| port > 0).ok_or_else(|| node.fault("a port is 1 to 65535"))
}

fn ready(node: &Node<'_>, rules: &Markers) -> Parsed<At<Ready>> {
    node.table(&["path", "port", "stdout", "stderr", "marker"])?;
    let [sign] = &node.entries()?[..] else {
        return Err(node.fault("give one of `path`, `port`, `stdout`, `stderr` and `marker`"));
    };
    Ok(node.at(match sign.key {
        "path" => Ready::Path(sign.template()?),
        "port" => Ready::Port(port(sign)?),
        "stdout" => Ready::Stdout(output_pattern(sign)?),
        "stderr" => Ready::Stderr(output_pattern(sign)?),
        _ => Ready::Marker(rules.find(sign)?),
    }))
}

impl Server {
    /// Parses `server`. `timeout` is the scenario's time limit, used if the server sets none.
    pub(super) fn parse(node: &Node<'_>, rules: &Markers, timeout: Duration) -> Parsed<Self> {
        let table = node.table(&["args", "command", "ready", "stop", "exit", "timeout"])?;
        let help = "say how to tell that it is ready, such as ready = { port = 8080 }";
        Ok(Self {
            span: node.key_span.clone(),
            invocation: Invocation::parse(&table, "server")?
                .unwrap_or(Invocation::Args(Vec::new())),
            ready: ready(table.need("ready").map_err(|fault| fault.help(help))?, rules)?,
            stop: table.read("stop", status::signal)?.unwrap_or(libc::SIGTERM),
            exit: table.read("exit", status::code_or_signal)?,
            timeout: table.read("timeout", Node::duration)?.unwrap_or(timeout),
        })
    }

    pub(crate) fn ready_marker(&self) -> Option<MarkerId> {
        if let Ready::Marker(marker) = self.ready.value { Some(marker) } else { None }
    }
}
