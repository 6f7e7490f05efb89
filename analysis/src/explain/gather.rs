//! The later readings: the spans of some requests and of their batch steps, and the device work
//! that ran meanwhile.

use rustc_hash::{FxHashMap, FxHashSet};

use super::breakdown::{Breakdown, Timeline};
use super::node::{Node, Part, TraceId};
use super::path::follow;
use super::source::Source;
use super::survey::Owners;
use kernspan_model::intervals::{Interval, IntervalUnion};

/// About 250 MB.
pub(super) const MAX_NODES: usize = 1_500_000;

/// Times, in order and apart.
pub(super) struct Windows(Vec<Interval>);

impl Windows {
    pub fn new(times: impl IntoIterator<Item = Interval>) -> Self {
        let mut coverage = IntervalUnion::default();
        times.into_iter().for_each(|time| _ = coverage.add(time));
        Self(coverage.merged().to_vec())
    }

    pub fn touch(&self, (start, end): Interval) -> bool {
        let first = self.0.partition_point(|window| window.1 < start);
        self.0.get(first).is_some_and(|window| window.0 <= end)
    }
}

#[derive(Default)]
pub(super) struct Gathered {
    /// Each in the order of the parents' ids.
    traces: FxHashMap<TraceId, Vec<Node>>,
    /// By their starts, each with the latest end so far.
    work: Vec<(Node, u64)>,
    held: usize,
}

impl Gathered {
    /// For each request, whether its steps are wanted. `None` if that is too much to hold.
    pub fn of(source: &mut dyn Source, requests: &[(&Node, bool)]) -> Result<Option<Self>, String> {
        let mut gathered = Self::default();
        let windows = Windows::new(requests.iter().map(|(root, _)| root.time()));
        let traces = requests.iter().map(|(root, _)| root.trace).collect();
        gathered.read(source, &traces, &windows, true)?;
        let with_steps = requests.iter().filter(|(_, has_steps)| *has_steps);
        let steps = with_steps.flat_map(|(root, _)| steps(&gathered.beneath(root)));
        let steps: FxHashSet<_> = steps.filter(|step| !traces.contains(step)).collect();
        if !steps.is_empty() {
            gathered.read(source, &steps, &windows, false)?;
        }
        gathered.work.sort_by_key(|(node, _)| node.start);
        let mut latest = 0;
        for (node, end) in &mut gathered.work {
            latest = node.end.max(latest);
            *end = latest;
        }
        Ok((gathered.held <= MAX_NODES).then_some(gathered))
    }

    fn read(
        &mut self,
        source: &mut dyn Source,
        traces: &FxHashSet<TraceId>,
        windows: &Windows,
        with_work: bool,
    ) -> Result<(), String> {
        source.scan(&mut |node| {
            if self.held > MAX_NODES || !windows.touch(node.reach()) {
                return;
            }
            if traces.contains(&node.trace) {
                self.traces.entry(node.trace).or_default().push(node.clone());
                self.held += 1;
            }
            if with_work && node.work().is_some() {
                self.work.push((node.clone(), 0));
                self.held += 1;
            }
        })?;
        self.traces.values_mut().for_each(|nodes| nodes.sort_by_cached_key(|node| node.parent));
        Ok(())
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

    pub fn follow(&self, root: &Node, has_steps: bool, owners: &Owners) -> (Breakdown, Timeline) {
        let mut nodes = self.beneath(root);
        let mut steps = steps(&nodes);
        if steps.remove(&root.trace) {
            nodes = self.trace(root.trace).iter().collect();
        }
        nodes.extend(steps.into_iter().filter(|_| has_steps).flat_map(|step| self.trace(step)));
        let first = self.work.partition_point(|(_, latest)| *latest < root.start);
        let work = self.work[first..].iter().map(|(node, _)| node);
        let work = work.take_while(|it| it.start <= root.end).filter(|it| it.end >= root.start);
        follow(root, &nodes, work, owners)
    }
}

/// The traces of the steps that the stand-ins among `nodes` stand for.
fn steps(nodes: &[&Node]) -> FxHashSet<TraceId> {
    let step = |node: &&Node| match node.part {
        Part::StandIn(Some((trace, _))) => Some(trace),
        _ => None,
    };
    nodes.iter().filter_map(step).collect()
}
