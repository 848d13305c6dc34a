//! `coverage`: the scenarios together reach every marker, or every site.

use sdt_tracer::internal::count;

use crate::contract::{At, Node, Parsed};
use crate::marker_id::ByMarker;
use crate::report::{Check, Code, Finding, MarkerRow};

/// What the scenarios together must reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coverage {
    Markers,
    Sites,
}

impl Coverage {
    pub(crate) fn parse(node: &Node<'_>) -> Parsed<At<Self>> {
        let choice = node.choice(&[("markers", Self::Markers), ("sites", Self::Sites)])?;
        Ok(node.at(choice))
    }
}

impl At<Coverage> {
    /// Whether the scenarios together reached what the contract asks.
    pub(crate) fn check(&self, markers: &ByMarker<MarkerRow>) -> Check {
        let (noun, missed): (&str, Vec<String>) = match self.value {
            Coverage::Markers => {
                let missed =
                    markers.values().filter(|row| !row.sites.is_empty() && row.hits() == 0);
                ("marker", missed.map(|row| row.name.clone()).collect())
            }
            Coverage::Sites => {
                let missed = markers.values().flat_map(|row| {
                    let unreached = row.sites.iter().filter(|(_, hits)| *hits == 0);
                    unreached.map(|(site, _)| format!("{} at {}", row.name, site.address))
                });
                ("site", missed.collect())
            }
        };
        let finding = (!missed.is_empty()).then(|| {
            let message = format!("no scenario reached {}", count(missed.len() as u64, noun));
            let finding = Finding::new(Code::NotReached, message).at(&self.span).evidence(missed);
            finding.help("add a scenario that does, or remove the dead code")
        });
        Check::new(format!("every {noun} is reached"), finding)
    }
}
