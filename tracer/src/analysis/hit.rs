//! A hit that is kept to be shown later.

use std::rc::Rc;

use crate::event::Event;
use crate::spec::Binding;

/// An event, with the binding that names it and its arguments.
#[derive(Debug)]
pub(crate) struct Hit {
    pub(crate) binding: Rc<Binding>,
    pub(crate) event: Event,
}

/// A pool of hits that are no longer needed, whose storage is reused.
#[derive(Debug, Default)]
pub(super) struct Spares(Vec<Rc<Hit>>);

impl Spares {
    /// A copy of `event`, which allocates only while there is no spare.
    pub(super) fn keep(&mut self, binding: &Rc<Binding>, event: &Event) -> Rc<Hit> {
        if let Some(mut spare) = self.0.pop()
            && let Some(Hit { binding: old, event: kept }) = Rc::get_mut(&mut spare)
        {
            *old = Rc::clone(binding);
            kept.time = event.time;
            kept.cpu = event.cpu;
            kept.pid = event.pid;
            kept.tid = event.tid;
            kept.what.clone_from(&event.what);
            kept.args.copy_from(&event.args);
            kept.stack.clone_from(&event.stack);
            kept.stack_cut = event.stack_cut;
            return spare;
        }
        Rc::new(Hit { binding: Rc::clone(binding), event: event.clone() })
    }

    pub(super) fn give_back(&mut self, hit: Rc<Hit>) {
        // One that an outlier still holds cannot be refilled.
        if Rc::strong_count(&hit) == 1 {
            self.0.push(hit);
        }
    }
}
