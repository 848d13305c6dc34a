//! What a chain is made of, and what each kind of hit means in it.

use std::rc::Rc;

use crate::error::{Error, Result};
use crate::event::Event;
use crate::pairing::Key;
use crate::spec::{Binding, Spec, Subject};

/// One part of a key: a name that every step has, or a name for each step.
#[derive(Clone, Debug)]
pub(crate) struct KeyField(pub(crate) Vec<String>);

impl KeyField {
    fn name(&self, step: usize) -> &str {
        self.0.get(step).unwrap_or(&self.0[0])
    }

    /// What to call it in a table.
    pub(crate) fn title(&self) -> String {
        if self.is(&self.0[0]) { self.0[0].clone() } else { self.0.join("/") }
    }

    /// Whether it is `name` in every step.
    pub(crate) fn is(&self, name: &str) -> bool {
        self.0.iter().all(|own| own == name)
    }
}

/// Steps, each of which pairs with the next. A link is named by the number of its first step.
#[derive(Clone, Debug)]
pub(crate) struct Steps {
    /// The alternatives of each step.
    pub(crate) steps: Vec<Vec<Spec>>,
    /// Whether the last step pairs with the first.
    pub(crate) cycle: bool,
    pub(crate) key: Vec<KeyField>,
    /// The limit on the open starts of each link.
    pub(crate) max_open: usize,
}

impl Steps {
    pub(crate) fn links(&self) -> usize {
        self.steps.len() - usize::from(!self.cycle)
    }

    /// The names of the two steps of `link`, as the user gave them.
    pub(crate) fn names(&self, link: usize) -> [String; 2] {
        [link, (link + 1) % self.steps.len()].map(|step| {
            let names = self.steps[step].iter().map(|s| s.alias.as_deref().unwrap_or(&s.pattern));
            names.collect::<Vec<&str>>().join(",")
        })
    }

    /// A warning, if the steps pair scheduler tracepoints as if the whole machine were traced. It
    /// is true of our own captures, and not of a system-wide perf.data.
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

    /// Fails where the steps and the key do not fit together.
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

    /// The part that `binding` plays. Specs are numbered through the steps; those past the last
    /// step only give context.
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

/// What one spec makes of one kind of hit.
#[derive(Debug)]
pub(crate) struct ChainRole {
    /// Roles are numbered from 0, in the order in which they are made.
    pub(crate) id: usize,
    /// The name of its kind, which an alias does not change.
    pub(crate) event: String,
    pub(crate) binding: Rc<Binding>,
    /// `None` for an event that only gives context.
    pub(crate) step: Option<usize>,
    /// The link that it starts.
    pub(crate) opens: Option<usize>,
    /// The link that it ends.
    pub(crate) closes: Option<usize>,
    /// `None` for a context event that lacks the key's arguments.
    pub(crate) key: Option<Vec<Subject>>,
}

impl ChainRole {
    /// Refills `key` from `event` and returns it, or `None` if a part of it cannot be read.
    pub(crate) fn read_key<'a>(&self, event: &Event, key: &'a mut Key) -> Option<&'a Key> {
        fill_key(self.key.as_deref()?, event, key).then_some(key)
    }
}

/// Refills `key`, and returns whether every part could be read.
pub(crate) fn fill_key(parts: &[Subject], event: &Event, key: &mut Key) -> bool {
    key.clear();
    parts.iter().all(|part| key.push(part.value(event)))
}
