//! Parses the `[markers]` table, and looks up the marker and argument names that scenarios use.

use std::collections::HashMap;
use std::ops::Deref;

use sdt_tracer::internal::{Param, ParamType, Params, nearest};
use sdt_tracer::{Event, Type, Value};

use super::arguments;
use super::bounds::Bounds;
use super::fields::FieldTypes;
use super::node::{Fault, Node, Parsed, suggest};
use super::span::{At, Span};
use super::when::When;
use super::xfail::Xfail;
use crate::code::Code;
use crate::marker_id::{ByMarker, MarkerId, canonical};
use crate::provider::Probe;

#[derive(Debug, Default)]
pub(crate) struct MarkerRule {
    pub(crate) name: String,
    /// Each spelling of the marker's name in the ELF files, such as `a-b` and `a__b`.
    pub(crate) spellings: Vec<String>,
    pub(crate) span: Span,
    /// The positional arguments in the contract's `args`. `None` if the marker has no `args`, or if
    /// `args` lists only struct fields.
    pub(crate) stated: Option<At<Vec<At<Param>>>>,
    /// The marker's declaration in a provider file, if any.
    pub(crate) declared: Option<At<Probe>>,
    /// The marker's arguments and struct fields: the contract's `args` merged with `declared`.
    pub(crate) params: Params,
    /// The source position of each entry of `args`. These entries are the last ones in `params`.
    arg_spans: Vec<Span>,
    /// The type of each of `params` according to DWARF. It is filled in after the DWARF is read.
    field_types: Vec<Option<ParamType>>,
    pub(crate) description: Option<String>,
    pub(crate) when: When,
    pub(crate) xfail: Option<At<Xfail>>,
    pub(crate) absent: bool,
    pub(crate) sites: Option<At<Bounds<u64>>>,
    pub(crate) semaphore: Option<At<bool>>,
    /// The codes of lint findings that the contract accepts for this marker.
    pub(crate) allow: Vec<Code>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Arg(usize),
    Pid,
    Tid,
}

impl Subject {
    pub(crate) fn of(self, hit: &Event) -> Value<'_> {
        match self {
            Self::Arg(at) => hit.args.get(at),
            Self::Pid => Value::Unsigned(hit.pid.into()),
            Self::Tid => Value::Unsigned(hit.tid.into()),
        }
    }
}

impl MarkerRule {
    fn of_probe(probe: At<Probe>) -> Parsed<Self> {
        Ok(Self {
            name: probe.value.name.clone(),
            span: probe.span.clone(),
            params: arguments::merge(None, Some(&probe.value), &probe.span)?,
            description: probe.value.description.clone(),
            declared: Some(probe),
            ..Self::default()
        })
    }

    fn parse(node: &Node<'_>, declared: Option<At<Probe>>) -> Parsed<Self> {
        if !node.key.contains(':') {
            let message = format!("the marker `{}` has no provider", node.key);
            return Err(Fault::new(node.key_span.clone(), message)
                .help("write [markers.\"provider:name\"]"));
        }
        let of_sites = ["args", "sites", "semaphore", "allow"];
        let table =
            node.table(&[&of_sites[..], &["absent", "description", "when", "xfail"]].concat())?;
        let absent = table.switch("absent")?;
        if let Some((span, key)) = absent.clone().zip(of_sites.iter().find_map(|it| table.get(it)))
        {
            return Err(Fault::new(
                span,
                format!("a marker that is absent takes no `{}`", key.key),
            ));
        }
        let probe = declared.as_ref().map(|probe| &probe.value);
        let stated = table.read("args", arguments::parse)?;
        let params = arguments::merge(stated.as_ref().map(|it| &*it.value), probe, &node.span)?;
        let arg_spans = stated.iter().flat_map(|it| &it.value).map(|it| it.span.clone()).collect();
        let mut stated = stated.filter(|stated| !arguments::has_only_fields(&stated.value));
        if let Some(stated) = &mut stated {
            stated.value.retain(|param| param.value.member.is_none());
        }
        let description = table.read("description", Node::string)?;
        Ok(Self {
            name: probe.map_or(node.key, |probe| &probe.name).to_owned(),
            span: node.key_span.clone(),
            stated,
            params,
            arg_spans,
            description: description.or_else(|| probe?.description.clone()),
            when: When::parse(&table, "marker")?,
            xfail: Xfail::parse(&table, &Code::OF_MARKER)?,
            absent: absent.is_some(),
            sites: table.read("sites", Bounds::count)?,
            semaphore: table.read("semaphore", |node| node.flag().map(|flag| node.at(flag)))?,
            allow: table.list("allow", |node| {
                node.choice(&Code::ALLOWABLE.map(|code| (code.name(), code)))
            })?,
            declared,
            ..Self::default()
        })
    }

    /// Whether the build must have the marker: its `when` holds, and it is not listed as absent.
    pub(crate) fn is_required(&self) -> bool {
        self.when.holds && !self.absent
    }

    pub(crate) fn has_arguments(&self) -> bool {
        self.stated.is_some() || self.declared.as_ref().is_some_and(|it| it.value.args.is_some())
    }

    /// The type of argument `at` according to the contract, ignoring the provider file.
    pub(crate) fn stated_type(&self, at: usize) -> Option<&ParamType> {
        self.stated.as_ref()?.value.get(at)?.value.ty.as_ref()
    }

    /// Whether argument `at` is a string whose length may be in the next argument. Always false if
    /// the contract's `args` states the string's type, since there is then nothing to guess.
    pub(crate) fn may_be_counted(&self, at: usize) -> bool {
        let declared = self.declared.as_ref().and_then(|probe| probe.value.args.as_ref()?.get(at));
        declared.is_some_and(|arg| arg.may_be_counted) && self.stated_type(at).is_none()
    }

    /// Where the contract describes argument `at`, or failing that, where it names the marker.
    pub(crate) fn span_of(&self, at: usize) -> &Span {
        let inherited = self.params.len() - self.arg_spans.len();
        at.checked_sub(inherited).map_or(&self.span, |at| &self.arg_spans[at])
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.params.iter().position(|param| param.name.as_deref() == Some(name))
    }

    /// Resolves `name` to an argument, `@pid` or `@tid`. Also returns its type, if that is known.
    pub(super) fn subject(&self, name: &str, span: &Span) -> Parsed<(Subject, Option<ParamType>)> {
        let id = Some(ParamType::Exact(Type::Unsigned(4)));
        match (name, self.position(name)) {
            ("@pid", _) => Ok((Subject::Pid, id)),
            ("@tid", _) => Ok((Subject::Tid, id)),
            (_, Some(at)) => {
                let in_files = self.field_types.get(at).and_then(Option::as_ref);
                Ok((Subject::Arg(at), self.params[at].ty.as_ref().or(in_files).cloned()))
            }
            (_, None) => {
                let names = self.params.iter().filter_map(|param| param.name.as_deref());
                let help = if self.has_arguments() {
                    suggest(name, names.chain(["@pid", "@tid"]))
                } else {
                    format!("name its arguments with `args` under [markers.\"{}\"]", self.name)
                };
                let message = format!("{} has no argument `{name}`", self.name);
                Err(Fault::new(span.clone(), message).help(help))
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct Markers {
    rules: ByMarker<MarkerRule>,
    ids: HashMap<String, MarkerId>,
}

impl Deref for Markers {
    type Target = ByMarker<MarkerRule>;

    fn deref(&self) -> &Self::Target {
        &self.rules
    }
}

impl Markers {
    /// Builds the marker list. The provider files' `probes` come first, each merged with its entry
    /// in the contract's `[markers]` table. The remaining `entries` follow.
    pub(super) fn parse(entries: &[Node<'_>], probes: Vec<At<Probe>>) -> Parsed<Self> {
        let mut unused: HashMap<String, &Node<'_>> = HashMap::new();
        for entry in entries {
            if let Some(first) = unused.insert(canonical(entry.key), entry) {
                let message = format!("`{}` and `{}` are one marker", first.key, entry.key);
                return Err(Fault::new(entry.key_span.clone(), message).help("keep one entry"));
            }
        }
        let mut rules = Vec::new();
        for probe in probes {
            rules.push(match unused.remove(&probe.value.name) {
                Some(entry) => MarkerRule::parse(entry, Some(probe))?,
                None => MarkerRule::of_probe(probe)?,
            });
        }
        for entry in entries.iter().filter(|entry| unused.contains_key(&canonical(entry.key))) {
            rules.push(MarkerRule::parse(entry, None)?);
        }
        let rules = ByMarker::new(rules);
        let ids = rules.iter().map(|(id, rule)| (canonical(&rule.name), id)).collect();
        Ok(Self { rules, ids })
    }

    /// Records how the ELF files spell each marker (`a-b` or `a__b`). The first spelling becomes
    /// the marker's name.
    pub(crate) fn adopt_spellings(&mut self, names: impl Iterator<Item = String>) {
        for name in names {
            let Some(id) = self.id(&name) else { continue };
            let rule = &mut self.rules[id];
            if !rule.spellings.contains(&name) {
                rule.spellings.push(name);
                rule.name = rule.spellings[0].clone();
            }
        }
    }

    pub(super) fn adopt_field_types(&mut self, types: &FieldTypes) {
        for (id, types) in types.iter() {
            self.rules[id].field_types.clone_from(types);
        }
    }

    pub(crate) fn id(&self, name: &str) -> Option<MarkerId> {
        self.ids.get(&canonical(name)).copied()
    }

    /// The markers that the build under test must have.
    pub(crate) fn present(&self) -> impl Iterator<Item = MarkerId> {
        self.iter().filter(|(_, rule)| rule.is_required()).map(|(id, _)| id)
    }

    pub(crate) fn find(&self, node: &Node<'_>) -> Parsed<MarkerId> {
        let name = node.string()?;
        match self.id(&name) {
            Some(id) if self[id].absent => {
                Err(node.fault(format!("`{name}` is listed as absent, so it cannot be traced")))
            }
            Some(id) => Ok(id),
            None => Err(node.fault(format!("`{name}` is not listed under [markers]")).help(
                match nearest(&name, self.values().map(|rule| &*rule.name)) {
                    Some(near) => {
                        format!("did you mean `{near}`? If not, add [markers.\"{name}\"]")
                    }
                    None => format!("add [markers.\"{name}\"]"),
                },
            )),
        }
    }

    pub(crate) fn find_all(&self, node: &Node<'_>) -> Parsed<At<Vec<MarkerId>>> {
        let found = node.one_or_more()?.into_iter().map(|item| self.find(&item));
        Ok(node.at(found.collect::<Parsed<_>>()?))
    }
}
