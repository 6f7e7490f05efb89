//! The later readings: the spans of some requests and of their batch steps, and the device work
//! that ran meanwhile.

use rustc_hash::{FxHashMap, FxHashSet};

use super::breakdown::{Breakdown, Timeline};
use super::node::{Node, Part, TraceId};
use super::path::follow;
use super::source::Source;
use super::survey::Owners;
use crate::coverage::{Coverage, Interval};

/// About 250 MB.
pub(super) const MAX_NODES: usize = 1_500_000;

/// Times, in order and apart.
pub(super) struct Windows(Vec<Interval>);

impl Windows {
    pub fn new(times: impl IntoIterator<Item = Interval>) -> Self {
        let mut coverage = Coverage::default();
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
        let steps = with_steps.flat_map(|(root, _)| gathered.steps(root));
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
        })
    }

    fn nodes(&self, trace: TraceId) -> impl Iterator<Item = &Node> {
        self.traces.get(&trace).into_iter().flatten()
    }

    fn steps(&self, root: &Node) -> FxHashSet<TraceId> {
        let step = |node: &Node| match node.part {
            Part::StandIn(Some((trace, _))) if trace != root.trace => Some(trace),
            _ => None,
        };
        self.nodes(root.trace).filter_map(step).collect()
    }

    pub fn follow(&self, root: &Node, has_steps: bool, owners: &Owners) -> (Breakdown, Timeline) {
        let steps = if has_steps { self.steps(root) } else { FxHashSet::default() };
        let nodes = [root.trace].into_iter().chain(steps).flat_map(|trace| self.nodes(trace));
        let first = self.work.partition_point(|(_, latest)| *latest < root.start);
        let work = self.work[first..].iter().map(|(node, _)| node);
        let work = work.take_while(|it| it.start <= root.end).filter(|it| it.end >= root.start);
        follow(root, &Vec::from_iter(nodes), work, owners)
    }
}
