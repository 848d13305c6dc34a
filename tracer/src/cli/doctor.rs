//! `sdt-trace doctor`.

use super::exit::Outcome;
use super::output::{OutputFlag, TextOrJson as Format};
use crate::capture::{Backend, Capture, Launch, backends, measure_costs};
use crate::error::{During, Error, Result};
use crate::event::{Context, Event, ProbeType};
use crate::files::FileUses;
use crate::render::doctor::{Diagnosis, Health};
use crate::render::overhead::HitCosts;
use crate::spec::Spec;

/// A marker in `sdt-trace`'s own binary. It has one `u64` argument.
const MARKER: &str = "sdt_trace:doctor";

/// Show what works on this machine, why not, and what a hit costs
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sdt-trace doctor
  sudo sdt-trace doctor --format json

Each back end traces a copy of sdt-trace that fires a marker from a new thread.
Exit status: 0 if at least one back end works; 2 if none does.")]
pub(super) struct Args {
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    output: OutputFlag,
    /// Be the traced copy, and fire this many hits
    #[arg(long, hide = true)]
    fire: Option<u64>,
}

/// Runs `doctor`. `fire` must hit [`MARKER`] with the argument that it is given.
pub(super) fn run(args: &Args, fire: fn(u64)) -> Result<Outcome> {
    if let Some(hits) = args.fire {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for hit in 0..hits {
                    fire(hit);
                }
            });
        });
        return Ok(Outcome::Complete);
    }
    let mut out = args.output.open(&mut FileUses::default())?;
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let diagnosis = Diagnosis {
        kernel: kernel.trim().to_owned(),
        uid: nix::unistd::geteuid().as_raw(),
        backends: backends().map(|backend| (backend.to_string(), examine(backend))).collect(),
        auto: Backend::Auto.resolve().ok().map(|(backend, _)| backend.to_string()),
    };
    match args.format {
        Format::Text => diagnosis.write_text(&mut out)?,
        Format::Json => diagnosis.write_json(&mut out)?,
    }
    out.commit()?;
    if diagnosis.backends.iter().all(|(_, finding)| finding.is_err()) {
        return Err(Error::unavailable("no back end works here")
            .with_remedy("`list`, and every analysis of a file (-i), still do"));
    }
    Ok(Outcome::Complete)
}

/// Traces a copy of this program with `backend`, and checks that every hit has the right value.
/// Then measures what a hit costs, in the same way as `delay` does before a live run.
fn examine(backend: Backend) -> Result<Health> {
    let hits: u64 = if backend.has_sound_times() { 20_000 } else { 1_000 };
    backend.resolve()?;
    let program = std::env::current_exe().during(|| "cannot find this program's own file")?;
    let launch = Launch::new(program).args(["doctor", "--fire", &hits.to_string()]);
    let mut right = 0_u64;
    let mut sink = |_: &Context, event: &Event| {
        if event.kind().is_some() {
            right += u64::from(event.args.get(0).as_int() == Some(right.into()));
        }
        Ok(())
    };
    let cx = Capture::new([MARKER.parse::<Spec>()?]).backend(backend).run(launch, &mut sink)?;
    let remarks = cx.quality().remarks();
    if right != hits {
        let cause = format!("only the first {right} of {hits} hits came through");
        return Err(Error::new([vec![cause], remarks].concat().join("; "))
            .with_remedy("use another back end"));
    }
    let measured = measure_costs(backend).during(|| "cannot measure the cost of a hit")?;
    let hit = measured.hit(ProbeType::Marker, false);
    let costs = HitCosts::of_types(&backend.to_string(), &measured, &ProbeType::ALL);
    let (hit, costs) = hit.zip(costs).ok_or_else(|| Error::new("no marker's cost was measured"))?;
    Ok(Health { hit: hit.time, costs, remarks })
}
