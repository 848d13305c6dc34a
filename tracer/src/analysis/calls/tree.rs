//! The call tree, with call counts and times for each function.

use foldhash::HashMap;
use wildmatch::WildMatch;

use crate::pairing::Distribution;
use crate::symbols::Place;
use crate::units::Nanos;

/// Limits the call paths in the tree, since recursion can multiply them. Past this limit, new paths
/// share one node per function.
pub(super) const MAX_NODES: usize = 100_000;

/// Identifies a function. A name is not enough, since two files may each define the same name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Identity {
    Code(Place, String),
    Named(String),
    Marker(String),
    /// Stands for unknown callers. Holds the direct caller's name, if the call site reveals it.
    Gap(Option<String>),
    /// Stands for all call paths that did not fit within [`MAX_NODES`].
    Overflow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct FunctionId(u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct NodeId(u32);

impl NodeId {
    /// The parent of the outermost calls.
    pub(super) const ROOT: Self = Self(0);
    /// The node shared by all calls that a filter leaves out, and by everything that they call.
    pub(super) const HIDDEN: Self = Self(1);

    #[inline]
    pub(super) fn is_shown(self) -> bool {
        self.0 > Self::HIDDEN.0
    }
}

#[derive(Debug, Default)]
pub(crate) struct Filter {
    pub(crate) depth: Option<usize>,
    /// If not empty, show only these functions and what they call.
    pub(crate) only: Vec<WildMatch>,
    /// Leave out these functions and what they call.
    pub(crate) hide: Vec<WildMatch>,
}

/// The measurements for one row of the call tree or the flat table.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    /// The number of calls, including the unfinished ones.
    pub(crate) calls: u64,
    /// Calls whose exit never came. They add nothing to any of the times.
    pub(crate) unfinished: u64,
    /// Self time: the time not spent in the callees that the tree shows.
    pub(crate) own: Nanos,
    pub(crate) times: Distribution,
    /// The tracing overhead (hits and stops) of all the calls. `own_overhead` is the part of that
    /// overhead that falls in self time.
    pub(crate) overhead: Nanos,
    pub(crate) own_overhead: Nanos,
}

impl Tally {
    /// A function's sort key: its self time minus 1.5 times the overhead, in case the overhead was
    /// underestimated. The ratio of self time to overhead breaks ties, such as several keys of 0.
    fn rank(&self) -> (Nanos, u128) {
        let Nanos(overhead) = self.own_overhead;
        let ratio = (u128::from(self.own.0) << 16) / u128::from(overhead.max(1));
        (self.own.since(self.own_overhead).since(Nanos(overhead / 2)), ratio)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sort {
    Call,
    Marker,
    Gap,
}

#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) name: String,
    pub(crate) sort: Sort,
    /// The total time in this function, with recursive calls counted only once.
    pub(crate) total: Nanos,
    pub(crate) tally: Tally,
    is_wanted: bool,
    is_hidden: bool,
    /// How many calls to this function are open. At 0, we can skip the search for recursion.
    pub(super) open: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Node {
    pub(super) function: FunctionId,
    parent: NodeId,
    pub(crate) depth: u32,
    /// How many levels up the nearest call of the same function is, or 0 if there is none.
    pub(crate) recursion: u32,
    /// Whether this node merges the call paths beyond [`MAX_NODES`]. If so, its `depth` and
    /// `recursion` are meaningless.
    pub(super) is_overflow: bool,
    pub(crate) tally: Tally,
}

#[derive(Debug, Default)]
pub(crate) struct Tree {
    filter: Filter,
    functions: Vec<Function>,
    identities: HashMap<Identity, FunctionId>,
    nodes: Vec<Node>,
    children: HashMap<(NodeId, FunctionId), NodeId>,
    /// Whether there were more paths than [`MAX_NODES`].
    pub(super) is_full: bool,
}

impl Tree {
    pub(super) fn new(filter: Filter) -> Self {
        let special = |_| Node { function: FunctionId(u32::MAX), ..Node::default() };
        let nodes = [NodeId::ROOT, NodeId::HIDDEN].map(special).into();
        Self { filter, nodes, ..Self::default() }
    }

    pub(super) fn intern(&mut self, identity: Identity) -> FunctionId {
        *self.identities.entry(identity).or_insert_with_key(|identity| {
            let (name, sort) = match identity {
                Identity::Code(_, name) | Identity::Named(name) => (name.clone(), Sort::Call),
                Identity::Marker(name) => (name.clone(), Sort::Marker),
                Identity::Overflow => ("[further paths]".to_owned(), Sort::Gap),
                Identity::Gap(None) => ("[gap]".to_owned(), Sort::Gap),
                Identity::Gap(Some(caller)) => (format!("[gap, ending in {caller}]"), Sort::Gap),
            };
            let named = |globs: &[WildMatch]| {
                sort != Sort::Gap && globs.iter().any(|glob| glob.matches(&name))
            };
            self.functions.push(Function {
                is_wanted: named(&self.filter.only),
                is_hidden: named(&self.filter.hide),
                name,
                sort,
                total: Nanos(0),
                tally: Tally::default(),
                open: 0,
            });
            FunctionId(self.functions.len() as u32 - 1)
        })
    }

    /// Returns the node for a call from `parent` to function `id`. With `--only`, a call made
    /// outside the selected functions gets no node, and the root is returned instead.
    pub(super) fn child(&mut self, parent: NodeId, id: FunctionId) -> NodeId {
        if let Some(&known) = self.children.get(&(parent, id)) {
            return known;
        }
        let function = &self.functions[id.0 as usize];
        let depth = if parent.is_shown() { self.nodes[parent.0 as usize].depth + 1 } else { 0 };
        if parent == NodeId::HIDDEN
            || function.is_hidden
            || self.filter.depth.is_some_and(|most| depth as usize >= most)
        {
            return NodeId::HIDDEN;
        }
        if parent == NodeId::ROOT && !self.filter.only.is_empty() && !function.is_wanted {
            return NodeId::ROOT;
        }
        if self.nodes.len() >= MAX_NODES {
            self.is_full = true;
            if self.drops_overflow() {
                return NodeId::HIDDEN;
            }
            let overflow = self.intern(Identity::Overflow);
            let overflow = self.add(NodeId::ROOT, overflow, 0, 0);
            return self.add(overflow, id, 1, 0);
        }
        let above = self.path(parent).take(if function.open == 0 { 0 } else { usize::MAX });
        let recursion = (1..).zip(above).find(|(_, node)| node.function == id);
        self.add(parent, id, depth, recursion.map_or(0, |(up, _)| up))
    }

    /// Whether calls on new paths are dropped once the tree has [`MAX_NODES`] nodes. With `--depth`
    /// we must drop them, because the shared overflow nodes do not track a call's depth.
    pub(super) fn drops_overflow(&self) -> bool {
        self.filter.depth.is_some()
    }

    fn add(&mut self, parent: NodeId, function: FunctionId, depth: u32, recursion: u32) -> NodeId {
        *self.children.entry((parent, function)).or_insert_with(|| {
            let is_overflow = self.is_full;
            let tally = Tally::default();
            self.nodes.push(Node { function, parent, depth, recursion, is_overflow, tally });
            NodeId(self.nodes.len() as u32 - 1)
        })
    }

    pub(super) fn function(&self, node: NodeId) -> FunctionId {
        self.nodes[node.0 as usize].function
    }

    /// A node and its ancestors, innermost first.
    fn path(&self, node: NodeId) -> impl Iterator<Item = &Node> {
        let shown = |id: NodeId| id.is_shown().then(|| &self.nodes[id.0 as usize]);
        std::iter::successors(shown(node), move |node| shown(node.parent))
    }

    /// Returns a node and its function, or `None` for `ROOT` and `HIDDEN`.
    #[inline]
    pub(super) fn get(&mut self, id: NodeId) -> Option<(&mut Node, &mut Function)> {
        let node = &mut self.nodes[id.0 as usize];
        let function = self.functions.get_mut(node.function.0 as usize)?;
        Some((node, function))
    }

    pub(super) fn unmatched(&self) -> impl Iterator<Item = &WildMatch> {
        let is_unmatched =
            |glob: &&WildMatch| !self.functions.iter().any(|function| glob.matches(&function.name));
        self.filter.only.iter().filter(is_unmatched)
    }

    /// Visits each node depth-first, parents first. Siblings are ordered by their first call.
    pub(crate) fn walk(&mut self, mut visit: impl FnMut(&mut Node, &Function)) {
        let mut children: Vec<Vec<usize>> = vec![Vec::new(); self.nodes.len()];
        for (at, node) in self.nodes.iter().enumerate().skip(2).rev() {
            children[node.parent.0 as usize].push(at);
        }
        let mut pending = std::mem::take(&mut children[0]);
        while let Some(at) = pending.pop() {
            let node = &mut self.nodes[at];
            visit(node, &self.functions[node.function.0 as usize]);
            pending.append(&mut children[at]);
        }
    }

    /// The called functions, sorted by self time minus tracing overhead, largest first.
    pub(crate) fn by_own_time(&mut self) -> Vec<&mut Function> {
        let is_called = |f: &&mut Function| f.sort == Sort::Call && f.tally.calls > 0;
        let mut called: Vec<&mut Function> = self.functions.iter_mut().filter(is_called).collect();
        called
            .sort_by(|a, b| b.tally.rank().cmp(&a.tally.rank()).then_with(|| a.name.cmp(&b.name)));
        called
    }
}
