//! The steps of a chain, and whether each kind of hit starts a pair, ends one, or does both.

use std::rc::Rc;

use crate::error::{Error, Result};
use crate::event::Event;
use crate::pairing::Key;
use crate::spec::{Binding, Spec, Subject};

/// The argument name for one part of a key: either shared by all steps, or given per step.
#[derive(Clone, Debug)]
pub(crate) struct KeyField(pub(crate) Vec<String>);

impl KeyField {
    fn name(&self, step: usize) -> &str {
        self.0.get(step).unwrap_or(&self.0[0])
    }

    pub(crate) fn title(&self) -> String {
        if self.is(&self.0[0]) { self.0[0].clone() } else { self.0.join("/") }
    }

    pub(crate) fn is(&self, name: &str) -> bool {
        self.0.iter().all(|own| own == name)
    }
}

/// The steps of a chain. Consecutive steps form a link: link N runs from step N to N + 1.
#[derive(Clone, Debug)]
pub(crate) struct Steps {
    /// For each step, the specs that can match it.
    pub(crate) steps: Vec<Vec<Spec>>,
    /// Whether the last step pairs with the first.
    pub(crate) cycle: bool,
    pub(crate) key: Vec<KeyField>,
    pub(crate) max_open: usize,
}

impl Steps {
    pub(crate) fn links(&self) -> usize {
        self.steps.len() - usize::from(!self.cycle)
    }

    /// The specs of the steps that start a span. The last step is left out unless this is a cycle.
    pub(crate) fn starts(&self) -> Vec<Spec> {
        self.steps[..self.links()].concat()
    }

    /// The names of the two steps of `link`, as the user gave them.
    pub(crate) fn names(&self, link: usize) -> [String; 2] {
        [link, (link + 1) % self.steps.len()].map(|step| {
            let names = self.steps[step].iter().map(|s| s.alias.as_deref().unwrap_or(&s.pattern));
            names.collect::<Vec<&str>>().join(",")
        })
    }

    /// Returns a warning if the steps pair scheduler tracepoints in a way that needs a system-wide
    /// trace, since our own captures trace only the target.
    pub(crate) fn scheduler_warning(&self) -> Option<&'static str> {
        let has = |name: &str| self.steps.iter().flatten().any(|spec| spec.matches(name));
        let has_wakeup = has("tp:sched:sched_wakeup") || has("tp:sched:sched_waking");
        let follows_next =
            self.key.iter().any(|field| field.0.iter().any(|name| name == "next_pid"));
        (has("tp:sched:sched_switch") && (has_wakeup || follows_next)).then_some(
            "only the target is traced, so sched_wakeup fires for the tasks that it wakes, and \
             sched_switch only as it leaves a CPU: these are mostly other tasks' delays; \
             `delay --states` gives the target's own",
        )
    }

    /// Checks that there are enough steps, and that each key part has one name or one per step.
    pub(crate) fn check(&self) -> Result<()> {
        let steps = self.steps.len();
        if steps < 2 && !self.cycle {
            return Err(Error::new("a pair needs a start and an end, and one step was given")
                .with_remedy("give `-e START -e END`, or --cycle for the time between hits"));
        }
        Key::check_parts(self.key.len())?;
        match self.key.iter().find(|field| ![1, steps].contains(&field.0.len())) {
            None => Ok(()),
            Some(KeyField(names)) => Err(Error::new(format!(
                "the key `{}` gives {} names for {steps} steps",
                names.join("/"),
                names.len()
            ))
            .with_remedy("give one name for all steps, or one for each")),
        }
    }

    /// Creates the role for `binding`. `binding.spec` is an index into all steps' specs, laid end
    /// to end. An index beyond those is an event that is only shown as context, and never paired.
    pub(super) fn role(&self, id: usize, event: &str, binding: &Binding) -> Result<ChainRole> {
        let mut numbers =
            self.steps.iter().enumerate().flat_map(|(at, s)| s.iter().map(move |_| at));
        let step = numbers.nth(binding.spec);
        let key = |step: usize| -> Result<Vec<Subject>> {
            self.key.iter().map(|field| binding.subject(field.name(step))).collect()
        };
        let links = self.links();
        Ok(ChainRole {
            id,
            event: event.to_owned(),
            binding: Rc::new(binding.clone()),
            step,
            opens: step.filter(|&step| step < links),
            closes: step.and_then(|step| step.checked_sub(1).or(self.cycle.then(|| links - 1))),
            key: match step {
                Some(step) => Some(key(step).map_err(|error| error.during("cannot make the key"))?),
                None => (0..self.steps.len()).find_map(|step| key(step).ok()),
            },
        })
    }
}

/// The part that a hit plays in a chain. There is one role per event kind and matching spec.
#[derive(Debug)]
pub(crate) struct ChainRole {
    pub(crate) id: usize,
    /// The name of the event kind itself, even if the spec gives it an alias.
    pub(crate) event: String,
    pub(crate) binding: Rc<Binding>,
    /// The step's index, or `None` for an event that is only shown as context and never paired.
    pub(crate) step: Option<usize>,
    /// The link (pair of steps) in which a hit of this role starts a span, if any.
    pub(crate) opens: Option<usize>,
    /// The link (pair of steps) whose spans this role's hits end. `None` if they end nothing.
    pub(crate) closes: Option<usize>,
    /// Where to read each part of the key. `None` if `step` is `None` and the event lacks a part.
    pub(crate) key: Option<Vec<Subject>>,
}

impl ChainRole {
    /// Reads the key from `event` into `key`. Returns `None` if any part cannot be read.
    pub(crate) fn read_key<'a>(&self, event: &Event, key: &'a mut Key) -> Option<&'a Key> {
        fill_key(self.key.as_deref()?, event, key).then_some(key)
    }
}

pub(crate) fn fill_key(parts: &[Subject], event: &Event, key: &mut Key) -> bool {
    key.clear();
    parts.iter().all(|part| key.push(part.value(event)))
}
