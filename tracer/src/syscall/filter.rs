//! Selects system calls by name.

use foldhash::HashMap;
use wildmatch::WildMatch;

use super::Number;
use crate::error::{Error, Result};
use crate::text;

#[derive(Clone, Debug)]
pub(crate) struct Pattern(WildMatch);

impl Pattern {
    /// Parses a pattern. Fails if it matches no system call, so that a typo is reported.
    pub(crate) fn parse(name: &str) -> Result<Self> {
        let name = name.trim();
        let pattern = Self(WildMatch::new(name));
        let is_numbered = name.rsplit(':').next().is_some_and(|name| name.starts_with("syscall_"));
        if is_numbered || Number::all_named().any(|number| pattern.matches(number)) {
            return Ok(pattern);
        }
        let near = text::nearest(name, Number::all_named().filter_map(Number::bare_name));
        Err(Error::new(format!("no system call is named `{name}`")).with_remedy(match near {
            Some(near) => format!("did you mean `{near}`?"),
            None => "`sdt-trace syscalls -- CMD` shows the calls that a command makes".to_owned(),
        }))
    }

    fn matches(&self, number: Number) -> bool {
        self.0.matches(&number.name())
            || number.bare_name().is_some_and(|name| self.0.matches(name))
    }
}

/// Accepts the calls that are wanted and not excluded. The answer is cached for each call number.
#[derive(Debug)]
pub(crate) struct Filter {
    wanted: Vec<Pattern>,
    excluded: Vec<Pattern>,
    answers: HashMap<Number, bool>,
}

impl Filter {
    /// If `wanted` is empty, the filter accepts every call that is not in `excluded`.
    pub(crate) fn new(wanted: Vec<Pattern>, excluded: Vec<Pattern>) -> Self {
        Self { wanted, excluded, answers: HashMap::default() }
    }

    /// Whether the user named the calls to show, rather than only calls to exclude.
    pub(crate) fn is_selective(&self) -> bool {
        !self.wanted.is_empty()
    }

    #[inline]
    pub(crate) fn accepts(&mut self, number: Number) -> bool {
        let names = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(number));
        *self.answers.entry(number).or_insert_with(|| {
            (self.wanted.is_empty() || names(&self.wanted)) && !names(&self.excluded)
        })
    }
}
