//! Parses how a contract expects a process to end: with an exit status, or by a signal.

use nix::sys::signal::Signal;
use sdt_tracer::Status;

use super::node::{Node, Parsed};
use super::span::At;

pub(super) fn signal(node: &Node<'_>) -> Parsed<i32> {
    let signals: Vec<_> = Signal::iterator().map(|signal| (signal.as_str(), signal)).collect();
    Ok(node.choice(&signals)? as i32)
}

pub(super) fn code(node: &Node<'_>) -> Parsed<At<Status>> {
    let code = u8::try_from(node.integer()?).map_err(|_| node.fault("a status is 0 to 255"))?;
    Ok(node.at(Status::Exited(code.into())))
}

pub(super) fn code_or_signal(node: &Node<'_>) -> Parsed<At<Status>> {
    if node.value.is_str() { Ok(node.at(Status::Killed(signal(node)?))) } else { code(node) }
}
