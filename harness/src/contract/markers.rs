//! The `[markers]` table, and the names that scenarios take from it.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;

use sdt_tracer::internal::nearest;
use sdt_tracer::{Event, Type, Value};

use super::bounds::Bounds;
use super::node::{At, Fault, Node, Parsed, Span, suggest};
use crate::code::Code;
use crate::marker_id::{ByMarker, MarkerId};

/// What must be true of one marker in the files.
#[derive(Debug)]
pub(crate) struct MarkerRule {
    pub(crate) name: String,
    pub(crate) span: Span,
    /// `None` leaves the arguments unchecked.
    pub(crate) args: Option<At<Vec<Param>>>,
    pub(crate) absent: bool,
    pub(crate) sites: Option<At<Bounds<u64>>>,
    pub(crate) semaphore: Option<At<bool>>,
    /// Faults of the file that are known and accepted.
    pub(crate) allow: Vec<Code>,
}

/// `name: type`, or a name alone for an argument of any type.
#[derive(Clone, Debug)]
pub(crate) struct Param {
    pub(crate) name: String,
    pub(crate) ty: Option<Type>,
    pub(crate) span: Span,
}

impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.ty.map_or(Ok(()), |ty| write!(f, ": {ty}"))
    }
}

/// What a condition looks at in a hit: an argument, the pid or the tid.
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

fn params(node: &Node<'_>) -> Parsed<At<Vec<Param>>> {
    let mut params: Vec<Param> = Vec::new();
    for item in node.items()? {
        let text = item.string()?;
        let (name, ty) = text.split_once(':').map_or((&*text, None), |(name, ty)| (name, Some(ty)));
        let name = name.trim();
        let ty = ty.map(|ty| ty.trim().parse::<Type>()).transpose().map_err(|error| {
            error.remedy().into_iter().fold(item.fault(error.cause()), Fault::help)
        })?;
        // `"i32"` alone would be a name, and the type that was meant would go unchecked.
        let is_word = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        if !is_word || (ty.is_none() && name != "ptr" && name.parse::<Type>().is_ok()) {
            return Err(item
                .fault(format!("`{text}` does not start with the argument's name"))
                .help("write \"name: type\", such as \"fd: i32\""));
        }
        if name != "_" && params.iter().any(|param| param.name == name) {
            return Err(item.fault(format!("two arguments are called `{name}`")));
        }
        params.push(Param { name: name.to_owned(), ty, span: item.span });
    }
    Ok(node.at(params))
}

impl MarkerRule {
    fn parse(node: &Node<'_>) -> Parsed<Self> {
        if !node.key.contains(':') {
            let message = format!("the marker `{}` has no provider", node.key);
            return Err(Fault::new(node.key_span.clone(), message)
                .help("write [markers.\"provider:name\"]"));
        }
        let table = node.table(&["args", "absent", "sites", "semaphore", "allow"])?;
        let absent = table.switch("absent")?;
        if let Some(span) = absent.clone().filter(|_| node.entries().is_ok_and(|all| all.len() > 1))
        {
            return Err(Fault::new(span, "a marker that is absent takes no other keys"));
        }
        Ok(Self {
            name: node.key.to_owned(),
            span: node.key_span.clone(),
            args: table.read("args", params)?,
            absent: absent.is_some(),
            sites: table.read("sites", Bounds::count)?,
            semaphore: table.read("semaphore", |node| node.flag().map(|flag| node.at(flag)))?,
            allow: table.list("allow", |node| {
                node.choice(&Code::ALLOWABLE.map(|code| (code.name(), code)))
            })?,
        })
    }

    pub(crate) fn params(&self) -> &[Param] {
        self.args.as_ref().map_or(&[], |args| &args.value)
    }

    /// Looks up an argument's name, `@pid` or `@tid`, and gives its type where that is stated.
    pub(super) fn subject(&self, name: &str, span: &Span) -> Parsed<(Subject, Option<Type>)> {
        let params = self.params();
        match (name, params.iter().position(|param| param.name == name && name != "_")) {
            ("@pid", _) => Ok((Subject::Pid, Some(Type::Unsigned(4)))),
            ("@tid", _) => Ok((Subject::Tid, Some(Type::Unsigned(4)))),
            (_, Some(at)) => Ok((Subject::Arg(at), params[at].ty)),
            (_, None) => {
                let names = params.iter().map(|param| &*param.name).chain(["@pid", "@tid"]);
                let help = match self.args {
                    Some(_) => suggest(name, names),
                    None => {
                        format!("name its arguments with `args` under [markers.\"{}\"]", self.name)
                    }
                };
                let message = format!("{} has no argument `{name}`", self.name);
                Err(Fault::new(span.clone(), message).help(help))
            }
        }
    }
}

/// All markers that a contract lists.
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
    pub(super) fn parse(entries: &[Node<'_>]) -> Parsed<Self> {
        let rules = ByMarker::new(entries.iter().map(MarkerRule::parse).collect::<Parsed<_>>()?);
        let ids = rules.iter().map(|(id, rule)| (rule.name.clone(), id)).collect();
        Ok(Self { rules, ids })
    }

    pub(crate) fn id(&self, name: &str) -> Option<MarkerId> {
        self.ids.get(name).copied()
    }

    /// Those that are not listed as absent.
    pub(crate) fn present(&self) -> impl Iterator<Item = MarkerId> {
        self.iter().filter(|(_, rule)| !rule.absent).map(|(id, _)| id)
    }

    /// The marker that `node` names.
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

    /// The markers that `node` names, as one name or a list.
    pub(crate) fn find_all(&self, node: &Node<'_>) -> Parsed<At<Vec<MarkerId>>> {
        let found = node.one_or_more()?.into_iter().map(|item| self.find(&item));
        Ok(node.at(found.collect::<Parsed<_>>()?))
    }
}
