//! Adds the ABI and the path strings to each system call entry.
//!
//! `raw_syscalls:sys_enter` has only numbers. Newer kernels copy paths in per-call tracepoints such
//! as `sys_enter_openat`, which fire just before or after it, depending on which was enabled first.
//! Each tracepoint is slow to close, so we enable the per-call ones only for common calls.

use foldhash::HashMap;

use super::tracefs::{Tracefs, Tracepoint};
use crate::arch::syscall::{AbiDetector, COMPAT_ABI, NATIVE_ABI, WITH_PATHS};
use crate::error::Result;
use crate::event::{Args, Event, Field, Stream, Topic, Type, Value};
use crate::read::perfdata::{Column, Format, number_at};
use crate::units::Nanos;

const NO_TEXT: Value<'_> = Value::Unreadable("perf does not copy it");

/// For each argument of a system call, the tracepoint field that holds its text, if any.
pub(super) type Texts = [Option<Column>; 6];

/// The tracepoints that record path arguments on this kernel, each with its system call number.
pub(super) fn path_tracepoints(tracefs: &Tracefs) -> Vec<(i64, Tracepoint)> {
    let found = WITH_PATHS.iter().filter_map(|&(id, name)| {
        Some((id, tracefs.tracepoint(&format!("syscalls:sys_enter_{name}")).ok()?))
    });
    found.filter(|(_, it)| texts(&it.format).iter().any(Option::is_some)).collect()
}

/// Finds each argument's string field, `__NAME_val`. Column 0 is skipped: it is the call's number.
pub(super) fn texts(format: &Format) -> Texts {
    std::array::from_fn(|at| {
        let name = format!("__{}_val", format.columns.get(at + 1)?.field.name);
        format.columns.iter().find(|column| column.field.name == name).cloned()
    })
}

pub(super) struct Entries {
    with_paths: Vec<i64>,
    /// For each thread, the `sys_enter` event that is waiting for its path strings.
    waiting: HashMap<u32, Event>,
    /// For each thread, the system call number and path strings that arrived before `sys_enter`.
    early: HashMap<u32, (i64, Args)>,
    abi: AbiDetector,
    has_warned: bool,
}

impl Entries {
    pub(super) fn new(with_paths: Vec<i64>) -> Self {
        Self {
            with_paths,
            waiting: HashMap::default(),
            early: HashMap::default(),
            abi: AbiDetector::new(),
            has_warned: false,
        }
    }

    /// The fields that we append to the tracepoint's fields: the ABI, and any path strings.
    pub(super) fn fields(&self) -> Vec<Field> {
        let texts = if self.with_paths.is_empty() { 0..0 } else { 0..6 };
        let texts = texts.map(|at| Field::new(format!("str{at}"), Type::Str));
        [Field::new("arch", Type::Unsigned(4))].into_iter().chain(texts).collect()
    }

    /// Adds the ABI and paths to a `sys_enter` event. `registers` has its sample's user registers.
    #[inline]
    pub(super) fn enter(
        &mut self,
        event: &mut Event,
        registers: &[u8],
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        let is_native = self.abi.is_native([0, 8, 16].map(|at| number_at(registers, at, 8)));
        event.args.push(Value::Unsigned(if is_native { NATIVE_ABI } else { COMPAT_ABI }.into()));
        if self.with_paths.is_empty() {
            return stream.emit(event);
        }
        let has_path = |id: &i64| is_native && self.with_paths.contains(id);
        let Some(id) = event.args.get(0).bits().map(u64::cast_signed).filter(has_path) else {
            return emit_without_text(event, stream);
        };
        if let Some((_, texts)) = self.early.remove(&event.tid).filter(|early| early.0 == id) {
            return self.emit_with(event, &texts, stream);
        }
        self.waiting.insert(event.tid, event.clone());
        Ok(())
    }

    /// Handles a sample from a system call's own tracepoint, which has its paths as text.
    pub(super) fn text(
        &mut self,
        sample: &Event,
        columns: &Texts,
        raw: &[u8],
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        const NUMBER: usize = 8;
        let mut texts = Args::default();
        for column in columns {
            texts.push(match column.as_ref().map_or(NO_TEXT, |column| column.value(raw)) {
                Value::Str(all) => all.strip_suffix(b"...").map_or(Value::Str(all), Value::CutStr),
                other => other,
            });
        }
        let Some(mut event) = self.waiting.remove(&sample.tid) else {
            let id = number_at(raw, NUMBER, 4).unwrap_or(u64::MAX).cast_signed();
            self.early.insert(sample.tid, (id, texts));
            return Ok(());
        };
        // Use this sample's time, since other threads' events may have been emitted meanwhile.
        event.time = sample.time;
        self.emit_with(&mut event, &texts, stream)
    }

    fn emit_with(
        &mut self,
        event: &mut Event,
        texts: &Args,
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        if !std::mem::replace(&mut self.has_warned, true) {
            let text = "under perf, a control character in a path shows as `.`";
            stream.quality().note(Topic::SyscallPaths.says(text));
        }
        for text in texts.iter() {
            event.args.push(text);
        }
        stream.emit(event)
    }

    /// Emits the system call entry that is pending for `tid`, if any, without its path strings.
    #[inline]
    pub(super) fn give_up(&mut self, tid: u32, time: Nanos, stream: &mut Stream<'_>) -> Result<()> {
        let Some(event) = self.waiting.remove(&tid) else { return Ok(()) };
        emit_without_text(&mut Event { time, ..event }, stream)
    }

    /// Emits each waiting system call entry without its paths. Call it after a loss and at the end.
    pub(super) fn flush(&mut self, time: Nanos, stream: &mut Stream<'_>) -> Result<()> {
        self.early.clear();
        let mut threads: Vec<u32> = self.waiting.keys().copied().collect();
        threads.sort_unstable();
        threads.into_iter().try_for_each(|tid| self.give_up(tid, time, stream))
    }
}

fn emit_without_text(event: &mut Event, stream: &mut Stream<'_>) -> Result<()> {
    for _ in 0..6 {
        event.args.push(NO_TEXT);
    }
    stream.emit(event)
}
