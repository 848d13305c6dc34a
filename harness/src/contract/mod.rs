//! A contract as plain data. Whatever a finding may point at keeps its place in the file.

mod binary;
mod bounds;
mod markers;
mod matcher;
mod node;
mod number;
mod scenario;
mod shared;
mod source;

use sdt_tracer::{Error, Result, Site};

pub(crate) use binary::{Binary, CargoBin};
pub(crate) use bounds::Bounds;
pub(crate) use markers::{MarkerRule, Markers, Param, Subject};
pub(crate) use matcher::{Condition, Matcher};
pub(crate) use node::{At, Fault, Node, Parsed, Span, suggest};
pub(crate) use scenario::{DEFAULT_TIMEOUT, Scenario};
pub(crate) use shared::Shared;
pub(crate) use source::Source;

use crate::rules::Coverage;

/// The newest version of the format.
pub(crate) const VERSION: u64 = 1;

#[derive(Debug)]
pub(crate) struct Contract {
    pub(crate) binary: Option<Binary>,
    pub(crate) libraries: Vec<String>,
    /// Where the contract forbids markers that it does not list.
    pub(crate) exhaustive: Option<Span>,
    pub(crate) coverage: Option<At<Coverage>>,
    pub(crate) markers: Markers,
    pub(crate) scenarios: Vec<Scenario>,
}

impl Contract {
    pub(crate) fn parse(source: &Source) -> Result<Self> {
        parse(&source.text).map_err(|fault| locate(fault, source))
    }

    /// Refuses values that an argument with no stated type cannot hold. `sites` gives a marker's.
    pub(crate) fn require_possible<'a>(
        &self,
        source: &Source,
        sites: impl Fn(&str) -> Vec<&'a Site>,
    ) -> Result<()> {
        for expect in self.scenarios.iter().flat_map(|scenario| &scenario.expects) {
            let rule = &self.markers[expect.marker.value];
            expect
                .require_possible(rule, &sites(&rule.name))
                .map_err(|fault| locate(fault, source))?;
        }
        Ok(())
    }
}

fn locate(Fault { span, message, help }: Fault, source: &Source) -> Error {
    let (line, column) = source.position(span.start);
    let error = Error::new(format!("{}:{line}:{column}: {message}", source.path.display()));
    help.into_iter().fold(error, Error::with_remedy)
}

fn parse(text: &str) -> Parsed<Contract> {
    let document = node::document(text)?;
    let root = Node::root(&document);
    // Check the version first, because a later version may have keys that we would refuse.
    if let Some(version) = root.entries()?.into_iter().find(|entry| entry.key == "version")
        && version.count()? != VERSION
    {
        let fault = version.fault(format!("this sdt-check reads contracts of version {VERSION}"));
        return Err(fault.help("correct the number, or upgrade sdt-check"));
    }
    let root = root.table(&[
        "version",
        "binary",
        "libraries",
        "exhaustive",
        "coverage",
        "markers",
        "scenario",
    ])?;
    root.need("version").map_err(|fault| fault.help("start the file with `version = 1`"))?;
    let entries = root.read("markers", Node::entries)?.unwrap_or_default();
    let markers = Markers::parse(&entries)?;
    if entries.is_empty() {
        return Err(Fault::new(0..0, "the contract lists no markers, so it would check nothing")
            .help("add [markers.\"provider:name\"]; `sdt-check init BINARY` lists them all"));
    }
    let mut scenarios: Vec<Scenario> = Vec::new();
    for node in root.list("scenario", |node| Ok(node.clone()))? {
        let scenario = Scenario::parse(&node, &markers)?;
        if scenarios.iter().any(|other| other.name.value == scenario.name.value) {
            let At { value, span } = scenario.name;
            return Err(Fault::new(span, format!("two scenarios are called `{value}`"))
                .help("give each a name of its own"));
        }
        scenarios.push(scenario);
    }
    Ok(Contract {
        binary: root.read("binary", binary::parse)?,
        libraries: root.list("libraries", Node::string)?,
        exhaustive: root.switch("exhaustive")?,
        coverage: root.read("coverage", Coverage::parse)?,
        markers,
        scenarios,
    })
}
