//! What the devices have done lately, and for whom. A slow request's neighbours are mostly ordinary,
//! and have been folded by the time that it is known to be slow.

use std::sync::Arc;

use kernspan_model::intervals::Interval;
use kernspan_model::kernel::{row_title, work_row};
use kernspan_model::{BoundedMap, Processes, Resource, Span, Text, TraceId, Value, keys};

use super::node::Node;
use super::others::{Owner, Owners};

/// About 6 MB.
const MAX_RUNS: usize = 1 << 15;
/// At least so many of the latest names are remembered. That just fills a hash table.
const MAX_OWNERS: usize = 28_000;
const MAX_AGE_NS: u64 = 60_000_000_000;
/// Work of one trace and stream that follows so closely is one run.
const MAX_GAP_NS: u64 = 20_000;
/// Longer work is a run by itself, so that it keeps its name.
const SHORT_NS: u64 = 1_000_000;
/// So many streams can take turns and still have runs.
const OPEN_RUNS: usize = 4;

struct Run {
    /// It has the name of its longest part.
    node: Node,
    longest: u64,
    /// Its resource's address, its `gpu.stream.id`, and whether it is kernels.
    lane: (usize, Option<u64>, bool),
}

pub(super) struct Neighbours {
    pub processes: Processes,
    runs: Vec<Run>,
    /// Those of the runs, which are quicker to search.
    times: Vec<Interval>,
    owners: BoundedMap<TraceId, Text>,
}

impl Default for Neighbours {
    fn default() -> Self {
        let (processes, runs, times) = Default::default();
        Self { processes, runs, times, owners: BoundedMap::new(MAX_OWNERS) }
    }
}

impl Neighbours {
    #[inline]
    pub fn see_work(&mut self, resource: &Arc<Resource>, work: &Span) {
        let op = work.attribute(keys::GPU_OP).and_then(Value::as_text);
        let is_kernel = op.is_some_and(|op| op == "kernel" || op == "graph");
        let lane = (Arc::as_ptr(resource).addr(), work.count(keys::GPU_STREAM_ID), is_kernel);
        let length = work.duration();
        let goes_on = |(run, time): &(&mut Run, &mut Interval)| {
            (run.lane, run.node.trace) == (lane, work.context.trace)
                && work.start.abs_diff(time.1) <= MAX_GAP_NS
                && length.max(run.longest) < SHORT_NS
        };
        let latest = self.runs.iter_mut().zip(&mut self.times).rev().take(OPEN_RUNS).find(goes_on);
        let Some((run, time)) = latest else { return self.begin_run(resource, work, lane) };
        time.1 = time.1.max(work.end);
        run.node.end = time.1;
        if length > run.longest {
            (run.longest, run.node.name) = (length, row_title(work_row(work)));
        }
    }

    fn begin_run(
        &mut self,
        resource: &Arc<Resource>,
        work: &Span,
        lane: (usize, Option<u64>, bool),
    ) {
        let Some(node) = Node::of(&self.processes.of(resource), work) else { return };
        if self.runs.len() == MAX_RUNS {
            self.make_room(work.end);
        }
        self.times.push(node.time());
        self.runs.push(Run { longest: node.duration(), node, lane });
    }

    /// Of the older half, only the longer half stays.
    #[cold]
    fn make_room(&mut self, now: u64) {
        let weight = |run: &Run| {
            (now.saturating_sub(run.node.end) < MAX_AGE_NS).then(|| run.node.duration())
        };
        let mut weights: Vec<_> = self.runs[..MAX_RUNS / 2].iter().map(weight).collect();
        let middle = *weights.select_nth_unstable(MAX_RUNS / 4).1;
        let mut places = 0..;
        self.runs.retain(|run| places.next() >= Some(MAX_RUNS / 2) || weight(run) > middle);
        self.times.clear();
        self.times.extend(self.runs.iter().map(|run| run.node.time()));
    }

    pub fn see_root(&mut self, root: &Span) {
        self.owners.insert(root.context.trace, root.name.clone());
    }

    /// The work of other traces during `request`, and the names of those whose roots have ended.
    pub fn of(&self, request: &Node) -> (Vec<&Node>, Owners) {
        let during = self.times.iter().zip(&self.runs);
        let during =
            during.filter(|((start, end), _)| *start < request.end && request.start < *end);
        let work: Vec<_> =
            during.map(|(_, run)| &run.node).filter(|it| it.trace != request.trace).collect();
        let owner = |it: &&Node| {
            let name = self.owners.get(&it.trace)?.clone();
            Some((it.trace, Owner { name, process: it.process, duration: 0 }))
        };
        let owners = work.iter().filter_map(owner).collect();
        (work, owners)
    }
}
