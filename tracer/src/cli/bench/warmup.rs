//! Runs the warm-up rounds, which are not measured. The first round also picks one back end for all
//! commands, because times from back ends with different overheads cannot be compared.

use super::args::Args;
use super::progress::Progress;
use super::runner::{Run, Runner};
use crate::capture::{Backend, backend_named};
use crate::error::Result;

/// Runs the warm-up rounds, and returns the back end to use for the measured rounds.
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

/// Picks one back end for all the commands, by running each once with `auto`. Tries perf for all of
/// them if they got different back ends, or if the jump back end's times were unreliable.
fn choose(runner: &mut Runner<'_>) -> Result<Backend> {
    let runs = runner.round(Backend::Auto)?.unwrap_or_default();
    if all_sound_under(Backend::Jump, &runs) {
        return Ok(Backend::Jump);
    }
    if runs.iter().all(|run| used(run) == Some(Backend::Perf)) {
        return Ok(Backend::Perf);
    }
    if Backend::Perf.resolve().is_ok() {
        // Use `auto` with perf first, since `auto` skips perf where it could harm the program.
        runner.is_perf_first = true;
        if all_sound_under(Backend::Perf, &runner.round(Backend::Auto)?.unwrap_or_default()) {
            return Ok(Backend::Perf);
        }
    }
    // perf did not suit them all. Use jump if every command got it. Otherwise keep `auto`, and the
    // report will say if the back ends differ.
    let all_jump = runs.iter().all(|run| used(run) == Some(Backend::Jump));
    Ok(if all_jump { Backend::Jump } else { Backend::Auto })
}

fn used(run: &Run) -> Option<Backend> {
    run.quality.backend.as_deref().and_then(backend_named)
}

fn all_sound_under(backend: Backend, runs: &[Run]) -> bool {
    runs.iter().all(|run| run.is_sound() && used(run) == Some(backend))
}
