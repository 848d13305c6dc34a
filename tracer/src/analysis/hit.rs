//! A hit that is kept to be shown later.

use std::rc::Rc;

use crate::event::Event;
use crate::spec::Binding;

/// An event, with the binding that supplies its name and its argument names.
#[derive(Debug)]
pub(crate) struct Hit {
    pub(crate) binding: Rc<Binding>,
    pub(crate) event: Event,
}

impl Hit {
    pub(super) fn keep(binding: &Rc<Binding>, event: &Event) -> Rc<Self> {
        Rc::new(Self { binding: Rc::clone(binding), event: event.clone() })
    }
}
