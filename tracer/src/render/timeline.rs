//! Renders hits on a timeline. Each hit is a mark, and each call is a bar from entry to return.

use std::io::{self, Write};

use super::chrome::{Chrome, Track};
use super::script::ArgsJson;
use crate::event::{Context, Event, Value, What};
use crate::pairing::{Key, Pairer};
use crate::spec::Binding;

#[derive(Default)]
pub(crate) struct Timeline {
    pub(crate) chrome: Chrome,
    /// Open calls, keyed by thread and function.
    calls: Pairer<Track>,
    key: Key,
}

impl Timeline {
    pub(crate) fn hit(
        &mut self,
        out: &mut dyn Write,
        cx: &Context,
        binding: &Binding,
        hit: &Event,
    ) -> io::Result<()> {
        let track = Track { pid: hit.pid, tid: hit.tid };
        self.chrome.instant(out, track, &binding.label, hit.time, &ArgsJson(binding, hit))?;
        let name = hit.kind().and_then(|kind| cx.kind(kind).name.split_once(':'));
        let Some((class @ ("fn" | "ret"), function)) = name else { return Ok(()) };
        self.set_key(hit.tid, function);
        if class == "fn" {
            self.calls.start(&self.key, hit.time, track, |_, _, _| {});
        } else if let Some(entry) = self.calls.end(&self.key) {
            let times = (entry.time, hit.time);
            self.chrome.span(out, entry.data, function, times, &ArgsJson(binding, hit))?;
        }
        Ok(())
    }

    /// Handles an event that is not a hit. Only losses are drawn.
    pub(crate) fn other(&mut self, out: &mut dyn Write, event: &Event) -> io::Result<()> {
        if let What::Unwound { name, entered } = &event.what {
            self.set_key(event.tid, name.strip_prefix("ret:").unwrap_or(name));
            self.calls.unwind(&self.key, *entered, |_| true);
        }
        let What::Lost { count, until } = event.what else { return Ok(()) };
        self.calls.lose(until, |_, _, _| {});
        self.chrome.lost(out, event.time, count)
    }

    fn set_key(&mut self, tid: u32, function: &str) {
        self.key.clear();
        let parts = [Value::Unsigned(tid.into()), Value::Str(function.as_bytes())];
        let fits = parts.into_iter().all(|part| self.key.push(part));
        debug_assert!(fits);
    }
}
