//! The armed sites of a live test, with the aliases and argument names that the test gave them.

use std::collections::BTreeSet;

use crate::error::{Error, Result};
use crate::event::{Field, Kind, KindId};
use crate::spec::{Binding, Class, Spec, SpecIndex};
use crate::text;

pub(super) fn parse(events: &[String]) -> Result<Vec<Spec>> {
    let lists: Result<Vec<_>> = events.iter().map(|text| Spec::parse_list(text)).collect();
    Ok(lists?.into_iter().flatten().collect())
}

/// Parses the events to pause at. An alias expands to the `traced` events that have that alias.
pub(super) fn parse_pauses(events: &[String], traced: &[Spec]) -> Result<Vec<Spec>> {
    let mut specs = Vec::new();
    for spec in parse(events)? {
        let aliased: Vec<&Spec> =
            traced.iter().filter(|it| it.alias.as_ref() == Some(&spec.pattern)).collect();
        if aliased.is_empty() {
            specs.push(spec);
        } else if spec.to_string() == spec.pattern {
            specs.extend(aliased.into_iter().cloned());
        } else {
            return Err(Error::new(format!("cannot pause at `{spec}`: an alias must stand alone"))
                .with_remedy(format!("write the event out; it is `{}`", aliased[0])));
        }
    }
    if let Some(spec) = specs.iter().find(|spec| spec.class == Class::Tracepoint) {
        return Err(Error::new(format!("cannot pause at `{spec}`, which is a kernel tracepoint"))
            .with_remedy("pause at a marker or a function"));
    }
    Ok(specs)
}

struct Site {
    /// The site's event kind, as the back end defined it.
    captured: Kind,
    /// A copy of `captured`, with any argument names that the test has supplied through `pause_at`.
    named: Kind,
    /// A binding for each of the test's event specs that matches this site.
    bindings: Vec<Binding>,
}

pub(super) struct Catalog {
    events: Vec<Spec>,
    index: SpecIndex,
    sites: Vec<Site>,
}

impl Catalog {
    pub(super) fn new(events: Vec<Spec>) -> Self {
        Self { index: SpecIndex::new(&events), events, sites: Vec::new() }
    }

    pub(super) fn events(&self) -> &[Spec] {
        &self.events
    }

    /// Adds a site for each of `kinds` that is new since the last call.
    pub(super) fn catch_up(&mut self, kinds: &[Kind]) -> Result<()> {
        for kind in &kinds[self.sites.len()..] {
            let bindings = self.bind(kind)?;
            self.sites.push(Site { captured: kind.clone(), named: kind.clone(), bindings });
        }
        Ok(())
    }

    fn bind(&self, kind: &Kind) -> Result<Vec<Binding>> {
        let candidates = self.index.candidates(&kind.name).into_iter();
        let named = candidates.filter(|&at| self.events[at].selects(kind));
        named.map(|at| Binding::new(at, &self.events[at], kind)).collect()
    }

    pub(super) fn kind(&self, id: KindId) -> &Kind {
        &self.sites[id.index()].named
    }

    pub(super) fn bindings(&self, id: KindId) -> &[Binding] {
        &self.sites[id.index()].bindings
    }

    /// Checks that each of the pause `specs` matches a traced site. The site's unnamed arguments
    /// then take their names from that spec.
    pub(super) fn adopt_pauses(&mut self, specs: &[Spec]) -> Result<()> {
        let mut namings = Vec::new();
        for spec in specs {
            let before = namings.len();
            for (at, site) in self.sites.iter().enumerate() {
                if spec.selects(&site.captured) {
                    namings.push((at, Binding::new(0, spec, &site.captured)?.fields));
                }
            }
            if namings.len() == before {
                return Err(self.not_traced(spec));
            }
        }
        for (at, given) in namings {
            let mut named = self.sites[at].named.clone();
            for (position, (field, given)) in named.fields.iter_mut().zip(given).enumerate() {
                if field.name == Field::default_name(position) {
                    field.name = given.name;
                }
            }
            self.sites[at].bindings = self.bind(&named)?;
            self.sites[at].named = named;
        }
        Ok(())
    }

    fn not_traced(&self, spec: &Spec) -> Error {
        let names: BTreeSet<&str> = self.sites.iter().map(|site| &*site.named.name).collect();
        let remedy = match text::nearest(&spec.pattern, names) {
            Some(near) => format!("did you mean `{near}`? If not, add it to the events"),
            None => "add it to the events".to_owned(),
        };
        Error::new(format!("`{}` is not traced", spec.pattern)).with_remedy(remedy)
    }
}

/// What `wait_for` looks for. It is a spec, which may refer to an event by its alias.
pub(super) struct Query {
    spec: Spec,
    is_alias: bool,
    /// The spec's binding to each site, or `None` for a site that the spec does not select.
    bindings: Vec<Option<Binding>>,
}

impl Query {
    pub(super) fn new(spec: Spec, catalog: &Catalog) -> Result<Self> {
        let is_alias = catalog.events.iter().any(|it| it.alias.as_ref() == Some(&spec.pattern));
        let mut query = Self { spec, is_alias, bindings: Vec::new() };
        query.catch_up(catalog)?;
        if query.bindings.iter().all(Option::is_none) {
            return Err(catalog.not_traced(&query.spec));
        }
        Ok(query)
    }

    pub(super) fn catch_up(&mut self, catalog: &Catalog) -> Result<()> {
        for site in &catalog.sites[self.bindings.len()..] {
            let is_named = if self.is_alias {
                site.bindings.iter().any(|it| it.label == self.spec.pattern)
            } else {
                self.spec.selects(&site.named)
            };
            let binding = is_named.then(|| Binding::new(0, &self.spec, &site.named));
            self.bindings.push(binding.transpose()?);
        }
        Ok(())
    }

    /// The binding for a hit with this `kind` and `label`. `None` if the query does not select it.
    pub(super) fn binding(&self, kind: KindId, label: &str) -> Option<&Binding> {
        if self.is_alias && label != self.spec.pattern {
            return None;
        }
        self.bindings[kind.index()].as_ref()
    }
}
