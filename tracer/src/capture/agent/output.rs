use crate::event::{Event, Remark, Stream, What};
use crate::units::Nanos;
use crate::unwind::Unwinder;

/// The agent's event sink. It never fails, as tracees must resume even if the caller is gone.
pub(crate) struct Output<'a> {
    pub(super) stream: Stream<'a>,
    pub(super) unwinder: Unwinder,
    /// The event being built. All events of one stop share its time, thread and CPU.
    pub(super) event: Event,
    /// Whether to send events. It is false until arming ends, and after a crash or a failed send.
    open: bool,
    /// The start of the current stop, and how long the tracer waited for a CPU before it. While
    /// this is set, the next hit is preceded by a `Stop` event for the time up to that hit.
    pub(super) stop_before_hit: Option<(Nanos, Nanos)>,
    /// The time of the `Stop` event that was sent ahead of a hit in the current stop, if one was.
    pub(super) stop_split_at: Option<Nanos>,
}

impl<'a> Output<'a> {
    pub(super) fn new(stream: Stream<'a>) -> Self {
        Self {
            stream,
            unwinder: Unwinder::default(),
            event: Event::new(Nanos(0), 0, 0, What::Exit),
            open: false,
            stop_before_hit: None,
            stop_split_at: None,
        }
    }

    pub(super) fn open(&mut self) {
        self.open = self.stream.ready().is_ok();
    }

    /// Drops all further events. Gaps and notes still get through.
    pub(super) fn close(&mut self) {
        self.open = false;
    }

    pub(super) fn is_open(&self) -> bool {
        self.open
    }

    /// Sets the thread for the events that follow, and stamps them with the current time.
    pub(super) fn set_thread(&mut self, pid: u32, tid: u32) {
        self.event.time = Nanos::now();
        self.event.pid = pid;
        self.event.tid = tid;
        self.event.cpu = None;
    }

    pub(super) fn emit(&mut self, what: What) {
        if let What::Hit(_) = what
            && let Some((since, queued)) = self.stop_before_hit.take()
        {
            let Event { time, pid, tid, cpu, .. } = self.event;
            let stop = What::Stop { length: time.since(since), queued, max_queued: Nanos(0) };
            let stop = Event { cpu, ..Event::new(time, pid, tid, stop) };
            self.open = self.open && self.stream.emit(&stop).is_ok();
            self.stop_split_at = Some(time);
        }
        self.event.what = what;
        self.unwinder.other(&self.event);
        self.open = self.open && self.stream.emit(&self.event).is_ok();
        self.event.args.clear();
        self.event.stack.clear();
        self.event.stack_cut = false;
    }

    pub(super) fn flush(&mut self, now: Nanos) {
        self.open = self.open && self.stream.advance(now).is_ok();
    }

    pub(super) fn gap(&mut self, why: impl Into<Remark>) {
        self.stream.quality().gap(why);
    }

    pub(super) fn note(&mut self, note: &str) {
        self.stream.quality().note(note);
    }
}
