//! The report of `doctor`.

use std::io::{self, Write};

use serde_json::{Value as Json, json};

use super::json::write_json;
use crate::capture::Backend;
use crate::error::{Error, Result};
use crate::text;
use crate::units::Nanos;

/// A back end that works.
pub(crate) struct Health {
    /// The median time from one hit to the next.
    pub(crate) hit: Nanos,
    pub(crate) remarks: Vec<String>,
}

pub(crate) struct Diagnosis {
    /// The kernel's release.
    pub(crate) kernel: String,
    pub(crate) uid: u32,
    pub(crate) backends: Vec<(Backend, Result<Health>)>,
    /// What `auto` picks.
    pub(crate) auto: Option<Backend>,
}

impl Diagnosis {
    pub(crate) fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "Linux {}, user {}", text::safe(&self.kernel), self.uid)?;
        for (backend, finding) in &self.backends {
            writeln!(out, "{backend}: {}", describe(finding))?;
        }
        writeln!(out, "auto: picks {}", self.auto.map_or("nothing".to_owned(), |it| it.to_string()))
    }

    pub(crate) fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let backends: Vec<Json> = self.backends.iter().map(to_json).collect();
        let auto = self.auto.map(|backend| backend.to_string());
        write_json(
            out,
            &json!({ "kernel": self.kernel, "uid": self.uid, "auto": auto, "backends": backends }),
        )
    }
}

fn describe(finding: &Result<Health>) -> String {
    match finding {
        Ok(Health { hit, remarks }) => {
            let first = format!("works; a hit costs {hit}");
            remarks.iter().fold(first, |all, remark| format!("{all}\n  {remark}"))
        }
        Err(error) => format!("does not work: {error}"),
    }
}

fn to_json((backend, finding): &(Backend, Result<Health>)) -> Json {
    let health = finding.as_ref().ok();
    let error = finding.as_ref().err();
    json!({
        "name": backend.to_string(),
        "works": health.is_some(),
        "hit_ns": health.map(|health| health.hit),
        "remarks": health.map_or(&[][..], |health| &health.remarks),
        "cause": error.map(Error::cause),
        "remedy": error.and_then(Error::remedy),
    })
}
