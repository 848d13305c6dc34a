//! The hits that a live test receives.

use std::fmt;
use std::sync::Arc;

use super::shared::{Queued, Shared, State};
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Args, Value};
use crate::spec::Binding;
use crate::text;
use crate::units::Nanos;

/// One firing of an event, in a live test.
#[derive(Clone)]
pub struct LiveHit {
    shared: Arc<Shared>,
    pub(crate) number: u64,
    has_paused: bool,
    event: String,
    names: Vec<String>,
    values: Args,
    pid: u32,
    tid: u32,
    time: Nanos,
}

impl LiveHit {
    /// Copies a queued hit. Its arguments take their names and types from `binding` if given, and
    /// otherwise from the spec that matched the hit.
    pub(super) fn new(
        shared: &Arc<Shared>,
        state: &State,
        hit: &Queued,
        binding: Option<&Binding>,
    ) -> Self {
        let own = hit.binding.map(|at| &state.catalog.bindings(hit.kind)[at]);
        let (fields, values) = match binding.or(own) {
            Some(binding) => {
                let mut values = Args::default();
                for (_, value) in binding.args(&hit.event) {
                    values.push(value);
                }
                (&binding.fields, values)
            }
            None => (&state.catalog.kind(hit.kind).fields, hit.event.args.clone()),
        };
        Self {
            shared: Arc::clone(shared),
            number: hit.number,
            has_paused: hit.has_paused,
            event: state.label(hit).to_owned(),
            names: fields.iter().map(|field| field.name.clone()).collect(),
            values,
            pid: hit.event.pid,
            tid: hit.event.tid,
            time: hit.event.time,
        }
    }

    /// The event's name: its alias if it has one, and otherwise `provider:marker`.
    pub fn event(&self) -> &str {
        &self.event
    }

    /// The argument called `name`. Unnamed arguments are called `arg1`, `arg2` and so on.
    ///
    /// An unreadable or truncated value is an error of kind [`ErrorKind::Incomplete`]. A value
    /// behind a null pointer is not an error: see [`Value::is_null`].
    pub fn arg(&self, name: &str) -> Result<Value<'_>> {
        let event = &self.event;
        let Some((_, value)) = self.args().find(|(own, _)| *own == name) else {
            let names = text::some_of(self.names.iter().map(String::as_str));
            return Err(Error::new(format!("{event} has no argument `{name}`"))
                .with_remedy(format!("it has {names}")));
        };
        let why = match value {
            Value::Unreadable(why) if !value.is_null() => why,
            Value::CutStr(_) => "only its start could be read",
            _ => return Ok(value),
        };
        let cause = format!("`{name}` of {event} is unreadable: {why}");
        Err(Error::of_kind(ErrorKind::Incomplete, cause))
    }

    /// Every argument with its name, readable or not.
    pub fn args(&self) -> impl Iterator<Item = (&str, Value<'_>)> {
        self.names.iter().map(String::as_str).zip(self.values.iter())
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The thread id.
    pub fn tid(&self) -> u32 {
        self.tid
    }

    /// The time of the hit, on `CLOCK_MONOTONIC`.
    pub fn time(&self) -> Nanos {
        self.time
    }

    /// Whether the thread is still paused at this hit.
    pub fn is_paused(&self) -> bool {
        self.has_paused && self.shared.lock().pauses.contains_key(&self.number)
    }

    /// Resumes the thread that paused at this hit. Fails if this hit did not pause its thread.
    pub fn resume(&self) -> Result<()> {
        if !self.has_paused {
            return Err(Error::new(format!("this hit of {} did not pause", self.event))
                .with_remedy("name the event in `pause_at` before it fires"));
        }
        self.shared.resume(self.number)
    }
}

impl fmt::Display for LiveHit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::safe(&self.event))?;
        self.args().try_for_each(|(name, value)| write!(f, " {}={value}", text::safe(name)))
    }
}

impl fmt::Debug for LiveHit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {self}", self.tid)
    }
}
