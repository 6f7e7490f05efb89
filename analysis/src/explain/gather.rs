//! The later passes: the spans of some requests and of their batch steps, and the device work that
//! ran meanwhile.

use kernspan_model::intervals::{Interval, IntervalSet};
use kernspan_model::{SpanKey, TraceId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::breakdown::{Breakdown, Timeline};
use super::mates::find_mates;
use super::node::{Node, Part};
use super::others::{Owners, note_owner};
use super::path::{fit_root, follow};
use super::source::Source;
use super::windows::{Detail, has_all_kernels};

/// About 300 MB.
pub(super) const MAX_NODES: usize = 1_500_000;

/// A request to gather.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub root: SpanKey,
    pub time: Interval,
    pub with_steps: bool,
}

#[derive(Default)]
pub(super) struct Gathered {
    /// Each in the order of the parents' ids.
    traces: FxHashMap<TraceId, Vec<Node>>,
    /// The roots, each with any wait that makes it last until its device work ends.
    roots: FxHashMap<SpanKey, (Node, Option<Node>)>,
    /// By their starts, each with the latest end so far.
    work: Vec<(Node, u64)>,
    owners: Owners,
    held: usize,
    has_windows: bool,
}

impl Gathered {
    /// `None` if that is too much to hold.
    pub fn of(source: &mut dyn Source, requests: &[Wanted]) -> Result<Option<Self>, String> {
        let mut gathered = Self::default();
        let during = IntervalSet::new(requests.iter().map(|request| request.time));
        let traces: FxHashSet<_> = requests.iter().map(|request| request.root.0).collect();
        let times: FxHashMap<_, _> = requests.iter().map(|it| (it.root, it.time)).collect();
        source.scan(
            &|trace, time| during.touches(time) || traces.contains(&trace),
            &mut |node| {
                if let Some(time) = times.get(&node.key()) {
                    let mut root = node.clone();
                    let wait = fit_root(&mut root, *time);
                    gathered.roots.insert(node.key(), (root, wait));
                }
                if gathered.held <= MAX_NODES
                    && node.work().is_some()
                    && during.touches(node.time())
                {
                    gathered.work.push((node.clone(), 0));
                    gathered.held += 1;
                }
                // A step may have launched its work before its turn.
                if times.contains_key(&(node.trace, node.parent)) && !during.touches(node.reach()) {
                    gathered
                        .traces
                        .entry(node.trace)
                        .or_default()
                        .extend(node.is_marker().then_some(node));
                } else {
                    gathered.take(node, &traces, &during);
                }
            },
        )?;
        gathered.sort();

        let roots = requests
            .iter()
            .filter(|it| it.with_steps)
            .filter_map(|it| gathered.roots.get(&it.root));
        let steps = roots.flat_map(|(root, _)| steps(&gathered.beneath(root)));
        let steps: FxHashSet<_> = steps.filter(|step| !traces.contains(step)).collect();
        // A marker that does not wait for its work may have ended long before that ran.
        let noted = gathered.traces.values().flatten().filter_map(Node::notes);
        let work =
            gathered.work.iter().map(|(node, _)| node).chain(noted.flat_map(|it| &it.others));
        let unowned = work.map(|node| node.trace);
        let unowned: FxHashSet<_> =
            unowned.filter(|it| !gathered.owners.contains_key(it)).collect();
        if !steps.is_empty() || !unowned.is_empty() {
            let is_wanted = |trace, _| steps.contains(&trace) || unowned.contains(&trace);
            source.scan(&is_wanted, &mut |node| gathered.take(node, &steps, &during))?;
            gathered.sort();
            requests.iter().for_each(|it| find_mates(&mut gathered.traces, it.root.0));
        }
        gathered.work.sort_by_key(|(node, _)| node.start);
        let mut latest = 0;
        for (node, end) in &mut gathered.work {
            latest = node.end.max(latest);
            *end = latest;
        }
        Ok((gathered.held <= MAX_NODES).then_some(gathered))
    }

    fn take(&mut self, node: Node, traces: &FxHashSet<TraceId>, during: &IntervalSet) {
        if self.owners.len() <= MAX_NODES {
            note_owner(&mut self.owners, &node);
        }
        if self.held <= MAX_NODES && traces.contains(&node.trace) && during.touches(node.reach()) {
            self.has_windows |= node.is_in_window;
            self.traces.entry(node.trace).or_default().push(node);
            self.held += 1;
        }
    }

    fn sort(&mut self) {
        self.traces.values_mut().for_each(|nodes| nodes.sort_by_cached_key(|node| node.parent));
    }

    fn trace(&self, trace: TraceId) -> &[Node] {
        self.traces.get(&trace).map_or(&[], |nodes| nodes)
    }

    /// What lies beneath `root`. Its trace may hold any number of other requests.
    fn beneath(&self, root: &Node) -> Vec<&Node> {
        let trace = self.trace(root.trace);
        let (mut nodes, mut entered) = (Vec::<&Node>::new(), FxHashSet::default());
        let (mut parent, mut next) = (Some(root.id), 0);
        while let Some(id) = parent {
            let first = trace.partition_point(|node| node.parent < id);
            let mut children = trace[first..].iter().take_while(|it| it.parent == id).peekable();
            if children.peek().is_some() && entered.insert(id) {
                nodes.extend(children);
            }
            (parent, next) = (nodes.get(next).map(|node| node.id), next + 1);
        }
        nodes
    }

    /// The root of a request and all beneath it, with its steps' spans.
    fn nodes(&self, request: &Wanted) -> Option<(&Node, Vec<&Node>)> {
        let (root, wait) = self.roots.get(&request.root)?;
        let mut nodes = self.beneath(root);
        let mut steps = steps(&nodes);
        if steps.remove(&root.trace) {
            nodes = self.trace(root.trace).iter().collect();
        }
        let steps = steps.into_iter().filter(|_| request.with_steps);
        nodes.extend(steps.flat_map(|step| self.trace(step)).chain(wait));
        Some((root, nodes))
    }

    pub fn has_all_kernels(&self, request: &Wanted) -> bool {
        self.has_windows && self.nodes(request).is_some_and(|(_, nodes)| has_all_kernels(&nodes))
    }

    /// `None` if its root was not found.
    pub fn follow(&self, request: &Wanted, detail: Detail) -> Option<(Breakdown, Timeline<'_>)> {
        let (root, nodes) = self.nodes(request)?;
        let first = self.work.partition_point(|(_, latest)| *latest < root.start);
        let work = self.work[first..].iter().map(|(node, _)| node);
        let work = work.take_while(|it| it.start <= root.end).filter(|it| it.end >= root.start);
        Some(follow(root, &nodes, work, &self.owners, detail, None))
    }
}

/// The traces of the steps that the stand-ins among `nodes` stand for.
fn steps(nodes: &[&Node]) -> FxHashSet<TraceId> {
    let step = |node: &&Node| match node.part {
        Part::StandIn(Some((trace, _)), _) => Some(trace),
        _ => None,
    };
    nodes.iter().filter_map(step).collect()
}
