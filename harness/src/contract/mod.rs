//! A parsed contract. Values keep their position in the file, so that findings can point at them.

mod arguments;
mod binary;
mod bounds;
mod coverage;
mod duration;
mod expect;
mod fields;
mod hit_rule;
mod limit;
mod markers;
mod matcher;
mod node;
mod number;
mod order;
mod pair;
mod pattern;
mod providers;
mod rule;
mod scenario;
mod server;
mod settings;
mod shared;
mod snapshot;
mod source;
mod span;
mod status;
pub(crate) mod variables;
mod when;
mod window;
mod xfail;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use sdt_tracer::internal::count;
use sdt_tracer::{Error, Result, Site, Type};

pub(crate) use binary::{Binary, CargoBin};
pub(crate) use bounds::Bounds;
pub(crate) use coverage::Coverage;
pub(crate) use duration::DurationRule;
pub(crate) use expect::Expect;
pub(crate) use fields::FieldTypes;
pub(crate) use hit_rule::HitRule;
pub(crate) use limit::Limit;
pub(crate) use markers::{MarkerRule, Markers, Subject};
pub(crate) use matcher::{Condition, Matcher};
pub(crate) use node::suggest;
use node::{Fault, Node, Parsed, Table};
pub(crate) use order::Order;
pub(crate) use pair::Pair;
pub(crate) use pattern::{Pattern, Where};
use providers::ProviderFiles;
pub(crate) use rule::{Body, Rule};
pub(crate) use scenario::{DEFAULT_TIMEOUT, Scenario};
pub(crate) use server::{Invocation, Ready, Server};
use settings::Scope;
pub(crate) use settings::Settings;
pub(crate) use shared::Shared;
pub(crate) use snapshot::SnapshotRule;
pub(crate) use source::Source;
pub(crate) use span::{At, Span};
pub(crate) use window::Window;
pub(crate) use xfail::Xfail;

pub(crate) const VERSION: u64 = 1;

#[derive(Debug)]
pub(crate) struct Contract {
    pub(crate) binary: Option<Binary>,
    pub(crate) libraries: Vec<String>,
    /// The position of `exhaustive = true`, if it is set. That setting forbids unlisted markers.
    pub(crate) exhaustive: Option<Span>,
    pub(crate) coverage: Option<At<Coverage>>,
    pub(crate) markers: Markers,
    pub(crate) providers: ProviderFiles,
    /// Whether to trust what the ELF notes say about an argument being signed or a float. If false,
    /// only the arguments' widths are compared with the contract.
    pub(crate) trust_signs: bool,
    /// The scenarios whose `when`, if any, holds for the build under test.
    pub(crate) scenarios: Vec<Scenario>,
    /// The scenarios whose `when` does not hold for the build under test.
    pub(crate) other_scenarios: Vec<Scenario>,
    /// Every build flavour, such as `tls`, that a `when` key names.
    pub(crate) flavors: BTreeSet<String>,
    pub(crate) variables: BTreeSet<String>,
    /// Variables that have no value but are used outside the scenarios, for example in `binary`.
    pub(crate) unset: Vec<At<String>>,
    /// Notes for the report that count the markers, scenarios and rules whose `when` is false.
    pub(crate) notes: Vec<String>,
}

impl Contract {
    /// Parses `source`. `field_types` holds the DWARF types of struct fields. It is indexed by
    /// marker id, so it must come from an earlier parse of the same source.
    pub(crate) fn parse(
        source: &Source,
        settings: &Settings,
        field_types: Option<&FieldTypes>,
    ) -> Result<Self> {
        let directory = source.directory().to_owned();
        let scope = Scope { settings: settings.clone(), directory, ..Scope::default() };
        parse(&source.text, &scope, field_types).map_err(|fault| locate(fault, source))
    }

    /// Fails if an expected value does not fit the type in the ELF note. Arguments that have a type
    /// in the contract are skipped. `sites` looks up a marker's sites by name.
    pub(crate) fn require_possible<'a>(
        &self,
        source: &Source,
        sites: impl Fn(&str) -> Vec<&'a Site>,
    ) -> Result<()> {
        for (marker, condition) in self.scenarios.iter().flat_map(Scenario::conditions) {
            let rule = &self.markers[marker];
            if let Subject::Arg(at) = condition.subject
                && rule.params[at].ty.is_none()
                && rule.params[at].member.is_none()
            {
                if !self.trust_signs {
                    let message =
                        format!("with `trust_signs = false`, `{}` needs a type", condition.name);
                    let fault = Fault::new(condition.span.clone(), message)
                        .help(format!("give it one in `args` under [markers.\"{}\"]", rule.name));
                    return Err(locate(fault, source));
                }
                let sites = sites(&rule.name);
                let types: Vec<Type> =
                    sites.iter().filter_map(|site| Some(site.args.get(at)?.ty)).collect();
                condition.require_possible(&types, false).map_err(|fault| locate(fault, source))?;
            }
        }
        Ok(())
    }
}

pub(crate) fn require_values(unset: &[At<String>], source: &Source) -> Result<()> {
    let Some(At { value: name, span }) = unset.first() else { return Ok(()) };
    let remedy = if variables::is_name(name) {
        format!("pass -D {name}=VALUE")
    } else {
        "a variable is just ${NAME}, with no default".to_owned()
    };
    let fault = Fault::new(span.clone(), format!("${{{name}}} has no value"))
        .help(format!("{remedy}; for that very text, write $${{{name}}}"));
    Err(locate(fault, source))
}

fn locate(Fault { span, message, help }: Fault, source: &Source) -> Error {
    let (line, column) = source.position(span.start);
    let error = Error::new(format!("{}:{line}:{column}: {message}", source.path.display()));
    match help {
        Some(help) => error.with_remedy(help),
        None => error,
    }
}

fn parse(text: &str, scope: &Scope, field_types: Option<&FieldTypes>) -> Parsed<Contract> {
    let document = node::document(text)?;
    let root = Node::root(&document, scope);
    // Check the version first, because a later version may have keys that we would refuse.
    if let Some(version) = root.entries()?.into_iter().find(|entry| entry.key == "version")
        && version.count()? != VERSION
    {
        let fault = version.fault(format!("this sdt-check reads contracts of version {VERSION}"));
        return Err(fault.help("correct the number, or upgrade sdt-check"));
    }
    let mut variables: BTreeSet<String> = root.variables().into_iter().map(str::to_owned).collect();
    let root = root.table(&[
        "version",
        "binary",
        "libraries",
        "provider",
        "exhaustive",
        "coverage",
        "trust_signs",
        "markers",
        "scenario",
    ])?;
    root.need("version").map_err(|fault| fault.help("start the file with `version = 1`"))?;
    let entries = root.read("markers", Node::entries)?.unwrap_or_default();
    let (probes, providers) = root.read("provider", providers::read)?.unwrap_or_default();
    variables.extend(providers.used_macros.iter().cloned());
    let mut markers = Markers::parse(&entries, probes)?;
    if let Some(types) = field_types {
        markers.adopt_field_types(types);
    }
    if markers.values().len() == 0 {
        return Err(Fault::new(0..0, "the contract lists no markers, so it would check nothing")
            .help("add [markers.\"provider:name\"]; `sdt-check init BINARY` lists them all"));
    }
    let (scenarios, other_scenarios) = scenarios(&root, &markers)?;
    Ok(Contract {
        binary: root.read("binary", binary::parse)?,
        libraries: root.list("libraries", Node::string)?,
        exhaustive: root.switch("exhaustive")?,
        coverage: root.read("coverage", Coverage::parse)?,
        markers,
        providers,
        trust_signs: root.read("trust_signs", Node::flag)?.unwrap_or(true),
        variables,
        unset: scope.unset.take(),
        scenarios,
        other_scenarios,
        flavors: scope.flavors.take(),
        notes: notes(scope),
    })
}

/// Parses the scenarios into two lists: those whose `when` holds, and the rest.
fn scenarios(root: &Table<'_>, markers: &Markers) -> Parsed<(Vec<Scenario>, Vec<Scenario>)> {
    let mut scenarios = Vec::new();
    let mut names = HashSet::new();
    for node in root.list("scenario", |node| Ok(node.clone()))? {
        let scenario = Scenario::parse(&node, markers)?;
        let At { value: name, span } = scenario.name.clone();
        if !names.insert(name.clone()) {
            return Err(Fault::new(span, format!("two scenarios are called `{name}`"))
                .help("give each a name of its own"));
        }
        scenarios.push(scenario);
    }
    Ok(scenarios.into_iter().partition(|scenario| scenario.when.holds))
}

fn notes(scope: &Scope) -> Vec<String> {
    let mut left_out: BTreeMap<String, BTreeMap<&str, u64>> = BTreeMap::new();
    for (noun, when) in scope.left_out.take() {
        *left_out.entry(when).or_default().entry(noun).or_default() += 1;
    }
    let notes = left_out.into_iter().map(|(when, counts)| {
        let counts: Vec<String> = counts.into_iter().map(|(noun, n)| count(n, noun)).collect();
        format!("left out for `when` {when}: {}; see --flavor", counts.join(", "))
    });
    notes.collect()
}
