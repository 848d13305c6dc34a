//! Finds marker pairs by name and times them, for `--breakdown`.

use foldhash::HashMap;

use crate::error::Result;
use crate::event::{Event, Value, What};
use crate::pairing::{AtExec, Key, Lifetimes, Owner, Pairer, Scope};
use crate::spec::{Class, Spec};
use crate::units::Nanos;

/// The last word of a marker's name tells whether it starts a span or ends one.
const START_WORDS: [&str; 4] = ["start", "begin", "enter", "entry"];
const END_WORDS: [&str; 7] = ["done", "end", "exit", "return", "finish", "leave", "stop"];

/// Builds optional specs for markers named like `*_start` or `*_done` in each step's provider.
pub(crate) fn specs_beside(steps: &[Spec]) -> Result<Vec<Spec>> {
    let markers = steps.iter().filter(|spec| spec.class == Class::Marker);
    let mut providers: Vec<&str> =
        markers.filter_map(|spec| Some(spec.pattern.split_once(':')?.0)).collect();
    providers.sort_unstable();
    providers.dedup();
    let mut specs = Vec::new();
    for provider in providers {
        for word in START_WORDS.iter().chain(&END_WORDS) {
            specs.push(format!("%{provider}:*_{word}").parse::<Spec>()?.optional());
        }
    }
    Ok(specs)
}

/// The name of the start/end pair that `label` belongs to, and whether `label` is its start.
pub(super) fn side_of(label: &str) -> Option<(&str, bool)> {
    match label.split_once(':') {
        Some(("fn", function)) => return Some((function, true)),
        Some(("ret", function)) => return Some((function, false)),
        Some(("tp", rest)) if rest.starts_with("raw_syscalls:") => return None,
        _ => {}
    }
    let (stem, word) = label.rsplit_once(['_', '-', ':'])?;
    let is_start = START_WORDS.contains(&word);
    (is_start || END_WORDS.contains(&word)).then(|| (stem.trim_end_matches('_'), is_start))
}

struct Open {
    owner: Owner,
    /// The total time of the nested pairs that have the same name as this one.
    recursive: Nanos,
    /// The thread's total self time (see `Pairs::self_times`) when this pair began.
    self_time_before: Nanos,
}

pub(super) struct Timed {
    pub(super) start: Nanos,
    /// The duration minus that of nested pairs with the same name, so recursion is counted once.
    pub(super) total: Nanos,
    /// The pair's duration, minus that of all the pairs inside it.
    pub(super) self_time: Nanos,
}

/// Matches starts with ends by thread and name, and times each pair.
pub(super) struct Pairs {
    open: Pairer<Open>,
    lifetimes: Lifetimes,
    /// Each thread's total self time so far.
    self_times: HashMap<u32, Nanos>,
    key: Key,
}

impl Default for Pairs {
    fn default() -> Self {
        Self {
            open: Pairer::default(),
            lifetimes: Lifetimes::new(Scope::Thread, AtExec::Survive),
            self_times: HashMap::default(),
            key: Key::default(),
        }
    }
}

impl Pairs {
    pub(super) fn start(&mut self, name: usize, hit: &Event) {
        self.set_key(name, hit);
        let self_time_before = self.self_times.get(&hit.tid).copied().unwrap_or_default();
        let open = Open { owner: Owner::of(hit), recursive: Nanos(0), self_time_before };
        self.open.start(&self.key, hit.time, open, |_, _, _| {});
    }

    pub(super) fn end(&mut self, name: usize, hit: &Event) -> Option<Timed> {
        self.set_key(name, hit);
        let start = self.open.end(&self.key)?;
        let length = hit.time.since(start.time);
        if let Some(outer) = self.open.open(&self.key).last_mut() {
            outer.data.recursive = outer.data.recursive.plus(length);
        }
        let so_far = self.self_times.entry(hit.tid).or_default();
        let self_time = length.since(so_far.since(start.data.self_time_before));
        *so_far = so_far.plus(self_time);
        Some(Timed { start: start.time, total: length.since(start.data.recursive), self_time })
    }

    pub(super) fn other(&mut self, event: &Event) {
        if let What::Unwound { entered, .. } = event.what {
            let owner = Owner::of(event);
            self.open.abandon_if(|it| it.time == entered && it.data.owner == owner, |_, _, _| {});
        }
        self.lifetimes.event(event, |cutoff, _| {
            cutoff.apply(&mut self.open, |open| open.owner, |_, _, _| {});
        });
    }

    fn set_key(&mut self, name: usize, hit: &Event) {
        self.key = Key::number(hit.tid.into());
        let fits = self.key.push(Value::Unsigned(name as u64));
        debug_assert!(fits);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_word_of_a_name_gives_its_side() {
        assert_eq!(side_of("postgresql:lock__wait__start"), Some(("postgresql:lock__wait", true)));
        assert_eq!(side_of("libev:epoll_wait_return"), Some(("libev:epoll_wait", false)));
        assert_eq!(side_of("ret:parse_start"), Some(("parse_start", false)));
        assert_eq!(side_of("app:send"), None);
        assert_eq!(side_of("tp:raw_syscalls:sys_enter"), None);
    }
}
