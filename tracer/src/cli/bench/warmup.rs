//! The warm-up rounds, which are not counted. The first also picks one back end for all commands:
//! every span includes the cost of a hit, so different back ends would not be comparable.

use super::args::Args;
use super::progress::Progress;
use super::runner::{Run, Runner};
use crate::capture::{Backend, backend_named};
use crate::error::{ErrorKind, Result};

/// Returns the back end for the rounds that count.
pub(super) fn run(args: &Args, runner: &mut Runner<'_>, progress: &Progress) -> Result<Backend> {
    let mut backend = args.backend;
    if backend == Backend::Auto && args.warmup == 0 && Backend::Jump.resolve().is_ok() {
        backend = Backend::Jump;
    }
    for done in 0..args.warmup {
        progress.show("warm-up", done, args.warmup);
        if done == 0 && backend == Backend::Auto {
            backend = choose(runner)?;
        } else if runner.round(backend)?.is_none() {
            break;
        }
    }
    Ok(backend)
}

/// Tries the jump back end first, even for root: it starts fastest and its hits cost least. If its
/// runs are distorted or incomplete, tries perf.
fn choose(runner: &mut Runner<'_>) -> Result<Backend> {
    let fallback = match runner.round(Backend::Jump) {
        Ok(runs) if runs.iter().flatten().all(Run::is_sound) => return Ok(Backend::Jump),
        Ok(_) if Backend::Perf.resolve().is_err() => return Ok(Backend::Jump),
        Ok(_) => Backend::Jump,
        Err(error) if error.kind() == ErrorKind::Unavailable => Backend::Auto,
        Err(error) => return Err(error),
    };
    // Ask for `auto`, not perf, because `auto` avoids perf where it could harm the program.
    let runs = runner.round(Backend::Auto)?.unwrap_or_default();
    let used = |run: &Run| run.quality.backend.as_deref().and_then(backend_named);
    let suits_perf = runs.iter().all(|run| run.is_sound() && used(run) == Some(Backend::Perf));
    Ok(if suits_perf { Backend::Perf } else { fallback })
}
