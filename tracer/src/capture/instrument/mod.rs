//! `--instrument`: function calls, from hooks that write to shared memory.
//!
//! ```text
//! hooks ─ a ring a thread ─ collector thread ─ batches ─ Decoder ─┐
//!                                      a back end, for any specs ─┴─ Merge ─ Stream
//! ```
//!
//! The hooks' source is in `preload/`, beside `src/`.

mod decode;
mod files;
mod isolated;

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use object::{Object, ObjectSymbol};

use super::instrument_mode::Instrument;
use super::search::Files;
use super::shm::clock::Clock;
use super::shm::collect::Collector;
use super::shm::layout;
use super::shm::merge::Merge;
use crate::elf::ElfFile;
use crate::error::{During, Error, Result};
use crate::event::{Context, Quality, Sink, Stream, add_crash, copy_crashes};
use crate::sys::launch::Launch;
use crate::text;
use crate::units::Nanos;
use decode::Decoder;
use files::Shared;

const REBUILD: &str = "build it with -finstrument-functions, and link it dynamically";

/// Runs `launch` with the hooks preloaded. The `trace` callback starts the program, and may capture
/// other events. `sink` gets those events and the hooks' calls, in time order.
pub(super) fn run(
    mode: Instrument,
    buffer: Option<u64>,
    launch: Launch,
    sink: &mut dyn Sink,
    trace: impl FnOnce(Launch, &mut dyn Sink) -> Result<Context>,
) -> Result<Context> {
    if mode.library().is_empty() {
        return Err(Error::unavailable("--instrument works only with glibc"));
    }
    let program = launch.program()?;
    refuse_static(&program, &launch)?;
    let clock = Clock::pick();
    let shared = Shared::new(mode.library(), buffer.unwrap_or(mode.default_buffer()), clock)
        .during(|| "cannot set up the memory that the hooks write to")?;
    // Our library goes last in LD_PRELOAD, because a sanitizer's runtime insists on being first.
    let mut preload = launch.variable("LD_PRELOAD").map(OsString::from).unwrap_or_default();
    preload.extend((!preload.is_empty()).then(|| OsString::from(":")));
    preload.push(&shared.library_path);

    let library_path = launch.variable("LD_LIBRARY_PATH").map(OsString::from);

    let collector = Collector::start(Arc::clone(&shared.rings), clock)?;
    let mut stream = Stream::new(sink);
    let decoder = Decoder::new(mode, &mut stream);
    let mut merge = Merge::new(collector, decoder, &mut stream);
    let traced = trace(launch.env("LD_PRELOAD", preload), &mut merge)?;
    merge.finish(&traced)?;
    let mut cx = stream.finish();
    explain(&shared, &mut cx.quality);
    copy_crashes(&mut cx, &traced);
    for (signal, victim) in (0..).zip(&shared.rings.arena().killed) {
        match victim.load(Relaxed) {
            0 => {}
            layout::UNKNOWN_PID => add_crash(&mut cx, signal, None),
            pid => add_crash(&mut cx, signal, Some(pid)),
        }
    }
    isolated::explain(shared.rings.arena(), library_path.as_deref(), &mut cx.quality);
    if shared.rings.arena().used.load(Relaxed) == 0 {
        let error = no_calls(&program, &shared, cx.quality());
        if traced.kinds().is_empty() {
            return Err(error);
        }
        cx.quality.gap(error.cause());
    }
    Ok(cx)
}

fn imports_hooks(file: &ElfFile) -> bool {
    let is_hook = |symbol: object::Symbol<'_, '_>| symbol.name() == Ok("__cyg_profile_func_enter");
    object::File::parse(file.data()).is_ok_and(|file| file.dynamic_symbols().any(is_hook))
}

/// Refuses a static program, which ignores `LD_PRELOAD`, unless it wraps an instrumented program.
fn refuse_static(program: &Path, launch: &Launch) -> Result<()> {
    if ElfFile::open(program).map_or(true, |file| file.interpreter().is_some()) {
        return Ok(());
    }
    let mut wrapped = Files::default();
    wrapped.add_wrapped(launch);
    if wrapped.files.iter().any(|file| imports_hooks(file)) {
        return Ok(());
    }
    let cause = format!("{} is statically linked, so no hooks can be preloaded", program.display());
    Err(Error::new(cause).with_remedy(REBUILD))
}

fn no_calls(program: &Path, shared: &Shared, quality: &Quality) -> Error {
    let name = program.display();
    let is_instrumented = ElfFile::open(program).is_ok_and(|file| imports_hooks(&file));
    let error = if let Some(gap) = quality.gaps.first() {
        Error::new(gap)
    } else if shared.rings.arena().serial.load(Relaxed) == 0 {
        Error::new(format!("{name} did not load the hooks"))
            .with_remedy("it must be a 64-bit glibc program that is neither static nor set-user-ID")
    } else if is_instrumented {
        Error::new(format!("{name} is instrumented, but ran none of our hooks"))
            .with_remedy("check that no other library in LD_PRELOAD defines them")
    } else {
        Error::new(format!("{name} is not instrumented, and ran nothing that is"))
            .with_remedy(REBUILD)
    };
    error.during(match quality.status {
        Some(status) => format!("the command {status} with no call recorded"),
        None => "no call was recorded".to_owned(),
    })
}

fn explain(shared: &Shared, quality: &mut Quality) {
    let arena = shared.rings.arena();
    let threads = |counter: &std::sync::atomic::AtomicU64| {
        Some(counter.load(Relaxed)).filter(|&n| n > 0).map(|n| text::count(n, "thread"))
    };
    if let Some(threads) = threads(&arena.without_slot) {
        let most = layout::SLOTS;
        quality.gap(format!("{threads} went untraced, since at most {most} are traced at once"));
    }
    if let Some(threads) = threads(&arena.unmapped) {
        quality.gap(format!(
            "{threads} could not map a buffer; raise `ulimit -v`, or give a smaller -m"
        ));
    }
    if arena.unhooked.load(Relaxed) > 0 {
        quality.gap(
            "a program was started without LD_PRELOAD or as another user, so it had no hooks, and \
             any calls in it are missing",
        );
    }
    if arena.cloned.load(Relaxed) > 0 {
        quality.gap(
            "a bare clone with CLONE_VM made a child with no thread-local storage from the C \
             library, so its calls are missing; -e fn:NAME -e ret:NAME sees them",
        );
    }
    if let Some(threads) = threads(&arena.cloning) {
        quality.note(format!("{threads} made a bare clone, so each later hook made system calls"));
    }
    if let Some(threads) = threads(&arena.slowed) {
        quality.note(format!(
            "{threads} had no restartable sequences, so each hook made two system calls"
        ));
    }
    let waited = Nanos(arena.waited.load(Relaxed));
    if waited > Nanos(0) {
        quality.note(format!(
            "the program waited {waited} for room in its buffers, which its times include; \
             a larger -m or --instrument verbose avoids that"
        ));
    }
}
