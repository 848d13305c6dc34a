//! Queues a capture's hits for the test. A full queue drops hits, so the capture never blocks.

use std::time::Duration;

use super::options::LiveOptions;
use super::shared::{Pause, Queued, Shared, State};
use crate::error::Result;
use crate::event::{Context, Event, KindId, Quality, Sink, What};
use crate::spec::Spec;
use crate::text;
use crate::units::Nanos;

/// The limit on the total size of the string and byte arguments in the queue.
const MAX_BYTES: usize = 256 << 20;

pub(super) struct Queueing<'a> {
    shared: &'a Shared,
    options: &'a LiveOptions,
    first_pauses: &'a [Spec],
    count: u64,
    /// Whether the next hit that we receive comes from a thread that is paused at it.
    is_next_paused: bool,
}

impl<'a> Queueing<'a> {
    pub(super) fn new(
        shared: &'a Shared,
        options: &'a LiveOptions,
        first_pauses: &'a [Spec],
    ) -> Self {
        Self { shared, options, first_pauses, count: 0, is_next_paused: false }
    }

    fn on_hit(&mut self, cx: &Context, kind: KindId, event: &Event) -> Result<()> {
        let has_paused = std::mem::take(&mut self.is_next_paused);
        let mut state = self.shared.lock();
        state.catalog.catch_up(cx.kinds())?;
        let bindings = state.catalog.bindings(kind);
        let binding = bindings.iter().position(|it| it.judge(event) == Some(true));
        if binding.is_none() && !has_paused {
            if bindings.iter().any(|it| it.judge(event).is_none()) {
                state.add_gap("a filter left out a hit whose value was unreadable or cut");
            }
            return Ok(());
        }
        self.count += 1;
        let number = self.count;
        if has_paused {
            let Event { pid, tid, time, .. } = *event;
            state.pauses.insert(number, Pause { pid, tid, time, kind });
            if state.is_killed {
                state.kill_paused();
            }
        }
        // Drop hits once `close` has been called, because nobody will read them.
        let is_kept = !state.is_closing && self.has_room(&mut state);
        if is_kept {
            let hit = Queued { number, kind, binding, has_paused, event: event.clone() };
            state.queued_bytes += hit.bytes();
            state.queue.push_back(hit);
        } else if has_paused {
            drop(state);
            self.shared.resume(number)?;
        }
        Ok(())
    }

    fn has_room(&self, state: &mut State) -> bool {
        if state.gap.is_some() {
            return false;
        }
        if state.queue.len() >= self.options.max_hits {
            let hits = text::count(self.options.max_hits as u64, "hit");
            state.add_gap(format!(
                "more than {hits} were waiting; drain more often, or raise max_hits"
            ));
        } else if state.queued_bytes >= MAX_BYTES {
            let limit = MAX_BYTES >> 20;
            state.add_gap(format!("over {limit} MiB of arguments were waiting; drain more often"));
        }
        state.gap.is_none()
    }

    /// If the oldest pause exceeds `max_pause`, resumes its thread, records a gap and returns true.
    fn end_overdue_pause(&self, now: Nanos) -> Result<bool> {
        let mut state = self.shared.lock();
        let Some((&number, pause)) = state.pauses.first_key_value() else { return Ok(false) };
        if Duration::from_nanos(now.since(pause.time).0) < self.options.max_pause {
            return Ok(false);
        }
        let why = format!(
            "thread {} stood at {} for {}, and was let go; resume it sooner, or raise max_pause",
            pause.tid,
            state.catalog.kind(pause.kind).name,
            humantime::format_duration(self.options.max_pause)
        );
        state.add_gap(why);
        drop(state);
        self.shared.resume(number).map(|()| true)
    }
}

pub(super) fn copy_gap(quality: &Quality, state: &mut State) {
    if quality.lost > 0 {
        state.add_gap(format!("lost {}", text::count(quality.lost, "event")));
    } else if let Some(gap) = quality.gaps.first() {
        state.add_gap(gap);
    }
}

impl Sink for Queueing<'_> {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        match event.what {
            What::Hit(kind) => return self.on_hit(cx, kind, event),
            // The back end sends a switch event just before a hit that paused its thread.
            What::Switch(_) => self.is_next_paused = true,
            What::Exit => self.shared.lock().pauses.retain(|_, pause| pause.tid != event.tid),
            _ => {}
        }
        Ok(())
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        let mut state = self.shared.lock();
        state.catalog.catch_up(cx.kinds())?;
        copy_gap(cx.quality(), &mut state);
        state.catalog.adopt_pauses(self.first_pauses)?;
        state.is_ready = true;
        self.shared.notify();
        Ok(())
    }

    fn advance(&mut self, cx: &Context, time: Nanos) -> Result<()> {
        while self.end_overdue_pause(time)? {}
        let mut state = self.shared.lock();
        state.catalog.catch_up(cx.kinds())?;
        copy_gap(cx.quality(), &mut state);
        state.reached = state.reached.max(time);
        drop(state);
        self.shared.notify();
        Ok(())
    }
}
