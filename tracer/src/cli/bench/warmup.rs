//! The warm-up rounds, which are not counted. The first also picks one back end for all commands:
//! every span includes the cost of a hit, so different back ends would not be comparable.

use super::args::Args;
use super::progress::Progress;
use super::runner::{Run, Runner};
use crate::capture::{Backend, backend_named};
use crate::error::Result;

/// Returns the back end for the rounds that count.
pub(super) fn run(args: &Args, runner: &mut Runner<'_>, progress: &Progress) -> Result<Backend> {
    let mut backend = args.backend;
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

/// Takes what `auto` picks. If that differs between the commands, or hits turn out to stop their
/// thread, takes perf where it serves them all.
fn choose(runner: &mut Runner<'_>) -> Result<Backend> {
    let runs = runner.round(Backend::Auto)?.unwrap_or_default();
    if all_sound_under(Backend::Jump, &runs) {
        return Ok(Backend::Jump);
    }
    if runs.iter().all(|run| used(run) == Some(Backend::Perf)) {
        return Ok(Backend::Perf);
    }
    if Backend::Perf.resolve().is_ok() {
        // Ask for `auto`, not perf, because `auto` avoids perf where it could harm the program.
        runner.is_perf_first = true;
        if all_sound_under(Backend::Perf, &runner.round(Backend::Auto)?.unwrap_or_default()) {
            return Ok(Backend::Perf);
        }
    }
    // If the picks still differ, the report says so, and leaves the choice to the user.
    let all_jump = runs.iter().all(|run| used(run) == Some(Backend::Jump));
    Ok(if all_jump { Backend::Jump } else { Backend::Auto })
}

fn used(run: &Run) -> Option<Backend> {
    run.quality.backend.as_deref().and_then(backend_named)
}

fn all_sound_under(backend: Backend, runs: &[Run]) -> bool {
    runs.iter().all(|run| run.is_sound() && used(run) == Some(backend))
}
