//! Prints the report of `sdt-trace doctor`.

use std::io::{self, Write};

use serde_json::{Value as Json, json};

use super::json::write_json;
use super::overhead::HitCosts;
use crate::error::{Error, Result};
use crate::text;
use crate::units::Nanos;

pub(crate) struct Health {
    /// The time that one marker hit costs.
    pub(crate) hit: Nanos,
    pub(crate) costs: HitCosts,
    pub(crate) remarks: Vec<String>,
}

pub(crate) struct Diagnosis {
    pub(crate) kernel: String,
    pub(crate) uid: u32,
    pub(crate) backends: Vec<(String, Result<Health>)>,
    pub(crate) auto: Option<String>,
}

impl Diagnosis {
    pub(crate) fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "Linux {}, user {}", text::safe(&self.kernel), self.uid)?;
        for (backend, finding) in &self.backends {
            match finding {
                Ok(Health { costs, remarks, .. }) => {
                    writeln!(out, "{backend}: works; a hit costs {}", costs.amounts())?;
                    remarks.iter().try_for_each(|remark| writeln!(out, "  {remark}"))?;
                }
                Err(error) => writeln!(out, "{backend}: does not work: {error}")?,
            }
        }
        let auto = self.auto.as_deref().unwrap_or("nothing");
        write!(out, "auto: picks {auto} for a command")?;
        if auto != "perf" && self.backends.iter().any(|(name, it)| name == "perf" && it.is_ok()) {
            write!(out, ", and perf for -p, contracts and what cannot jump")?;
        }
        writeln!(out)
    }

    pub(crate) fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let backends: Vec<Json> = self.backends.iter().map(to_json).collect();
        let Self { kernel, uid, auto, .. } = self;
        write_json(
            out,
            &json!({ "kernel": kernel, "uid": uid, "auto": auto, "backends": backends }),
        )
    }
}

fn to_json((backend, finding): &(String, Result<Health>)) -> Json {
    let health = finding.as_ref().ok();
    let error = finding.as_ref().err();
    json!({
        "name": backend,
        "works": health.is_some(),
        "hit_ns": health.map(|health| health.hit),
        "hit_costs": health.map(|health| health.costs.by_class()),
        "remarks": health.map_or(&[][..], |health| &health.remarks),
        "cause": error.map(Error::cause),
        "remedy": error.and_then(Error::remedy),
    })
}
