//! An index that finds the specs that may match an event name, without testing every spec.

use foldhash::HashMap;

use super::Spec;

/// Maps event names to positions in a list of specs. Globs are listed separately.
#[derive(Debug, Default)]
pub(crate) struct SpecIndex {
    exact: HashMap<String, Vec<usize>>,
    globs: Vec<usize>,
}

impl SpecIndex {
    pub(crate) fn new(specs: &[Spec]) -> Self {
        let mut index = Self::default();
        for (at, spec) in specs.iter().enumerate() {
            if spec.is_glob() {
                index.globs.push(at);
            } else {
                index.exact.entry(spec.pattern.clone()).or_default().push(at);
            }
        }
        index
    }

    /// The sorted positions of the specs that may match `name`. The caller must test each.
    pub(crate) fn candidates(&self, name: &str) -> Vec<usize> {
        let prefixed = format!("sdt_{name}");
        let spellings = [Some(name), Some(&*prefixed), name.strip_prefix("tp:")];
        let exact = spellings.into_iter().filter_map(|name| self.exact.get(name?));
        let mut found: Vec<usize> = exact.flatten().chain(&self.globs).copied().collect();
        found.sort_unstable();
        found
    }
}
