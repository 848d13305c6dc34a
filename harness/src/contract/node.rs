//! Reads typed values from TOML, keeping keys and positions for error messages. serde's derives
//! would lose the position of a value with several forms, and cannot suggest a key for a typo.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use sdt_tracer::Error;
use sdt_tracer::internal::{nearest, some_of};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::settings::Scope;
use super::span::{At, Span};
use super::variables::{BINARY, names_in};

#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) span: Span,
    pub(crate) message: String,
    pub(crate) help: Option<String>,
}

impl Fault {
    pub(crate) fn new(span: Span, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: None }
    }

    pub(crate) fn of(span: &Span, error: &Error) -> Self {
        let help = error.remedy().map(str::to_owned);
        Self { span: span.clone(), message: error.cause().to_owned(), help }
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

pub(crate) type Parsed<T> = Result<T, Fault>;

pub(crate) fn document(text: &str) -> Parsed<DeValue<'_>> {
    DeTable::parse(text).map(|table| DeValue::Table(table.into_inner())).map_err(|error| {
        Fault::new(error.span().unwrap_or_default(), format!("bad TOML: {}", error.message()))
            .help("text, and a key with a colon, go in straight quotes: [markers.\"app:start\"]")
    })
}

#[derive(Clone)]
pub(crate) struct Node<'a> {
    pub(crate) key: &'a str,
    pub(crate) key_span: Span,
    pub(crate) value: &'a DeValue<'a>,
    pub(crate) span: Span,
    pub(super) scope: &'a Scope,
}

impl<'a> Node<'a> {
    pub(crate) fn root(value: &'a DeValue<'a>, scope: &'a Scope) -> Self {
        Self { key: "the contract", key_span: 0..0, value, span: 0..0, scope }
    }

    pub(crate) fn at<T>(&self, value: T) -> At<T> {
        At { value, span: self.span.clone() }
    }

    pub(crate) fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::new(self.span.clone(), message)
    }

    pub(crate) fn wrong(&self, wanted: &str) -> Fault {
        let found = self.value.type_str();
        let article = if found.starts_with(['a', 'i']) { "an" } else { "a" };
        self.fault(format!("`{}` takes {wanted}, not {article} {found}", self.key))
    }

    pub(crate) fn is_table(&self) -> bool {
        self.value.is_table()
    }

    pub(crate) fn string(&self) -> Parsed<String> {
        self.value.as_str().map(str::to_owned).ok_or_else(|| self.wrong("text in quotes"))
    }

    /// Reads a string, and expands the variables in it.
    pub(crate) fn text(&self) -> Parsed<String> {
        self.substituted(OsStr::to_owned)
    }

    /// A regular expression. The values of variables in it are escaped, so they match literally.
    pub(crate) fn regex(&self) -> Parsed<regex_lite::Regex> {
        let pattern =
            self.substituted(|value| regex_lite::escape(&value.to_string_lossy()).into())?;
        // Escape a `${name}` that has no value yet, so that the pattern still compiles.
        let literal = |pattern: String, name: &str| {
            pattern.replace(&format!("${{{name}}}"), &format!("\\$\\{{{name}\\}}"))
        };
        regex_lite::Regex::new(&names_in(&pattern).into_iter().fold(pattern.clone(), literal))
            .map_err(|why| self.fault(format!("bad regular expression: {why}")))
    }

    fn substituted(&self, quote: impl Fn(&OsStr) -> OsString) -> Parsed<String> {
        let written = self.template()?;
        let expansion = self.scope.settings.variables.substitute(&written, false, quote);
        Ok(expansion.text.display().to_string())
    }

    /// The undefined variables in this string. `SDT_BINARY` is left out, because it is set later.
    pub(super) fn unset_variables(&self) -> Vec<String> {
        let text = self.value.as_str().unwrap_or_default();
        let names =
            self.scope.settings.variables.substitute(text, false, OsStr::to_owned).undefined;
        names.into_iter().filter(|&name| name != BINARY).map(str::to_owned).collect()
    }

    /// Reads a string without expanding its variables. Those that have no value are only recorded
    /// in `scope.unset`, because they are no error unless this part of the contract is used.
    pub(crate) fn template(&self) -> Parsed<String> {
        let unset = self.unset_variables().into_iter().map(|name| self.at(name));
        self.scope.unset.borrow_mut().extend(unset);
        self.string()
    }

    /// The names of the variables in this value, including those in nested arrays and tables.
    pub(super) fn variables(&self) -> Vec<&'a str> {
        match self.value {
            DeValue::String(text) => names_in(text),
            DeValue::Array(_) => self.items().iter().flatten().flat_map(Self::variables).collect(),
            DeValue::Table(_) => {
                self.entries().iter().flatten().flat_map(Self::variables).collect()
            }
            _ => Vec::new(),
        }
    }

    pub(crate) fn path(&self) -> Parsed<PathBuf> {
        let path = self.scope.settings.variables.path(&self.string()?);
        Ok(self.scope.directory.join(path.map_err(|error| Fault::of(&self.span, &error))?))
    }

    pub(crate) fn command(&self) -> Parsed<Vec<String>> {
        let help = "write [\"program\", \"argument\"]; for a shell, [\"sh\", \"-c\", \"...\"]";
        self.items().map_err(|fault| fault.help(help))?;
        self.one_or_more()?;
        self.words()
    }

    /// Reads the words of a command. A word after a flag such as `-c` or `-e` is taken for a
    /// script. A `${name}` in a script needs no value, because it may be a shell variable.
    pub(crate) fn words(&self) -> Parsed<Vec<String>> {
        let takes_script = |word: &String| {
            word.starts_with('-') && !word.starts_with("--") && word.ends_with(['c', 'e'])
        };
        let mut words: Vec<String> = Vec::new();
        for item in self.items()? {
            let is_script = words.last().is_some_and(takes_script);
            words.push(if is_script { item.string()? } else { item.template()? });
        }
        Ok(words)
    }

    pub(crate) fn flag(&self) -> Parsed<bool> {
        self.value.as_bool().ok_or_else(|| self.wrong("true or false"))
    }

    /// An integer. The range is wider than TOML's `i64`, so that every `u64` can be written.
    pub(crate) fn integer(&self) -> Parsed<i128> {
        let digits = self.value.as_integer().ok_or_else(|| self.wrong("a whole number"))?;
        i128::from_str_radix(digits.as_str(), digits.radix())
            .ok()
            .filter(|n| (i64::MIN.into()..=u64::MAX.into()).contains(n))
            .ok_or_else(|| self.fault("this number does not fit 64 bits"))
    }

    pub(crate) fn float(&self) -> Parsed<f64> {
        match self.value {
            DeValue::Float(float) => float.as_str().parse().map_err(|_| self.wrong("a number")),
            DeValue::Integer(_) => self.integer().map(|n| n as f64),
            _ => Err(self.wrong("a number")),
        }
    }

    pub(crate) fn count(&self) -> Parsed<u64> {
        let negative = |_| self.fault(format!("`{}` cannot be negative", self.key));
        self.integer()?.try_into().map_err(negative)
    }

    pub(crate) fn duration(&self) -> Parsed<Duration> {
        let help = "write a number and a unit in quotes, such as \"250us\", \"50ms\" or \"10s\"";
        let text = self.string().map_err(|fault| fault.help(help))?;
        humantime::parse_duration(&text).map_err(|why| {
            self.fault(format!("`{text}` is not a length of time: {why}")).help(help)
        })
    }

    pub(crate) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Parsed<T> {
        let word = self.string()?;
        choices.iter().find(|(name, _)| *name == word).map(|&(_, value)| value).ok_or_else(|| {
            self.fault(format!("`{}` cannot be `{word}`", self.key))
                .help(suggest(&word, choices.iter().map(|&(name, _)| name)))
        })
    }

    pub(crate) fn items(&self) -> Parsed<Vec<Self>> {
        let array = self.value.as_array().ok_or_else(|| {
            if self.is_table() {
                self.wrong("a list").help("a table that can repeat takes [[double brackets]]")
            } else {
                self.wrong("a list in square brackets")
            }
        })?;
        let item = |item: &'a Spanned<DeValue<'a>>| Self {
            value: item.get_ref(),
            span: item.span(),
            ..self.clone()
        };
        Ok(array.iter().map(item).collect())
    }

    pub(crate) fn one_or_more(&self) -> Parsed<Vec<Self>> {
        let items = if self.value.is_array() { self.items()? } else { vec![self.clone()] };
        if items.is_empty() {
            Err(self.fault(format!("`{}` cannot be empty", self.key)))
        } else {
            Ok(items)
        }
    }

    /// The entries of a table whose keys the user chooses.
    pub(crate) fn entries(&self) -> Parsed<Vec<Self>> {
        let table = self.value.as_table().ok_or_else(|| self.wrong("a table"))?;
        let entries = table.iter().map(|(key, value)| Self {
            key: key.get_ref(),
            key_span: key.span(),
            value: value.get_ref(),
            span: value.span(),
            scope: self.scope,
        });
        Ok(entries.collect())
    }

    pub(crate) fn table(&self, known: &[&str]) -> Parsed<Table<'a>> {
        let entries = self.entries()?;
        if let Some(stray) = entries.iter().find(|entry| !known.contains(&entry.key)) {
            let help = match nearest(stray.key, known.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("the keys here are: {}", known.join(", ")),
            };
            let message = format!("unknown key `{}`", stray.key);
            return Err(Fault::new(stray.key_span.clone(), message).help(help));
        }
        Ok(Table { whole: self.clone(), entries })
    }
}

pub(crate) struct Table<'a> {
    whole: Node<'a>,
    entries: Vec<Node<'a>>,
}

impl<'a> Table<'a> {
    /// Fails if the table has one of `keys`. `because` says why that key would have no effect.
    pub(crate) fn refuse_idle(&self, keys: &[&str], because: &str, help: &str) -> Parsed<()> {
        let Some(idle) = keys.iter().find_map(|key| self.get(key)) else { return Ok(()) };
        let message = format!("`{}` would do nothing, because {because}", idle.key);
        Err(Fault::new(idle.key_span.clone(), message).help(help))
    }

    pub(crate) fn at<T>(&self, value: T) -> At<T> {
        self.whole.at(value)
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Node<'a>> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    pub(crate) fn need(&self, key: &str) -> Parsed<&Node<'a>> {
        self.get(key).ok_or_else(|| self.whole.fault(format!("the key `{key}` is missing")))
    }

    pub(crate) fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Node<'a>) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// Reads `key`. If it is absent, returns `default`, with `span` as its source position.
    pub(crate) fn read_or<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Node<'a>) -> Parsed<At<T>>,
        default: T,
        span: &Span,
    ) -> Parsed<At<T>> {
        Ok(self.read(key, read)?.unwrap_or_else(|| At { value: default, span: span.clone() }))
    }

    pub(crate) fn list<T>(
        &self,
        key: &str,
        read: impl FnMut(&Node<'a>) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        self.read(key, Node::items)?.unwrap_or_default().iter().map(read).collect()
    }

    /// The position of `key = true` in the contract, or `None` if the key is false or absent.
    pub(crate) fn switch(&self, key: &str) -> Parsed<Option<Span>> {
        let on = |node: &Node<'_>| Ok(node.flag()?.then_some(node.key_span.start..node.span.end));
        self.read(key, on).map(Option::flatten)
    }
}

/// The help for an unknown name: the nearest of `known`, or else a list of them.
pub(crate) fn suggest<'a>(
    wanted: &str,
    known: impl IntoIterator<Item = &'a str> + Clone,
) -> String {
    match nearest(wanted, known.clone()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("the choices are: {}", some_of(known)),
    }
}
