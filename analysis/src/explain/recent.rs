//! Explanations for a page, whose spans pass by only once.

use std::collections::VecDeque;
use std::sync::Arc;

use kernspan_model::{Resource, Span};
use rustc_hash::{FxHashMap, FxHashSet};

use super::explanation::Explanation;
use super::node::Node;
use super::requests::explain_all;
use super::source::Source;
use super::survey::Survey;
use crate::Choice;
use kernspan_model::{ProcessKey, Processes};

/// About 40 MB.
const MAX_RECENT: usize = 1 << 18;
/// Spans are shared between clones, and forgotten, so many at a time.
const CHUNK: usize = 1 << 10;
/// So many of the latest requests of a name say what is typical, since a page is made in a hurry.
const MAX_OTHERS: usize = 2_000;

/// By their traces and the ids of their roots.
pub type Explanations = FxHashMap<([u64; 2], u64), Explanation>;

/// Remembers the latest spans, which tell what is typical and what else a device did. A clone
/// shares them.
#[derive(Clone, Default)]
pub struct RecentSpans {
    chunks: VecDeque<Arc<Vec<Node>>>,
    /// The last end of those that have been forgotten.
    known_since: u64,
    numbering: Processes,
    processes: FxHashMap<u32, Arc<ProcessKey>>,
}

impl RecentSpans {
    /// Takes spans of one process: the same, in the same order, as the [`Choice`] is made from.
    pub fn add<'a>(&mut self, resource: &Arc<Resource>, spans: impl IntoIterator<Item = &'a Span>) {
        let process = self.numbering.of(resource);
        for node in spans.into_iter().filter_map(|span| Node::of(&process, span, None)) {
            match self.chunks.back_mut().filter(|chunk| chunk.len() < CHUNK) {
                Some(chunk) => Arc::make_mut(chunk).push(node),
                None => self.begin_chunk(node),
            }
        }
        self.processes.insert(process.number, process);
    }

    fn begin_chunk(&mut self, first: Node) {
        if self.chunks.len() * CHUNK >= MAX_RECENT {
            let forgotten = self.chunks.pop_front().unwrap_or_default();
            self.known_since = forgotten.iter().map(|it| it.end).fold(self.known_since, u64::max);
        }
        let mut chunk = Vec::with_capacity(CHUNK);
        chunk.push(first);
        self.chunks.push_back(Arc::new(chunk));
    }

    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.chunks.iter().flat_map(|chunk| chunk.iter())
    }

    /// The explanations of the chosen requests that have any others to be compared with.
    pub fn explain(mut self, choice: &Choice) -> Explanations {
        let requests = || choice.groups.iter().flat_map(|group| &group.requests);
        if self.known_since > 0 {
            let known: FxHashSet<_> = self.nodes().map(Node::key).collect();
            let members = requests().flat_map(|it| it.members.iter().chain([&it.root]));
            let nodes = members.filter_map(|it| Node::of(&it.process, &it.span, None));
            let forgotten: Vec<_> = nodes.filter(|node| !known.contains(&node.key())).collect();
            self.chunks.push_back(Arc::new(forgotten));
        }
        let mut survey = Survey::of(&mut self, None).unwrap_or_default();
        let chosen: FxHashSet<_> =
            requests().map(|it| (it.root.span.context.trace, it.root.span.context.span)).collect();
        let roots: Vec<_> =
            survey.requests.iter().filter(|it| chosen.contains(&it.key())).cloned().collect();
        // The early ones that are left are the slowest, and would make a slow request seem typical.
        let known_since = self.known_since;
        let mut counts: FxHashMap<_, usize> = roots.iter().map(|it| (&it.name, 0)).collect();
        survey.requests.reverse();
        survey.requests.retain(|request| {
            let Some(count) = counts.get_mut(&request.name) else { return false };
            *count += 1;
            *count <= MAX_OTHERS && request.start >= known_since
        });
        survey.requests.reverse();
        let has_all = known_since == 0 && counts.values().all(|count| *count <= MAX_OTHERS);
        survey.lacks_first = !has_all;
        let explanations = explain_all(&mut self, &survey, &Vec::from_iter(&roots), known_since);
        let all = roots.iter().map(Node::key).zip(explanations.unwrap_or_default());
        all.filter(|(_, explanation)| explanation.compared_with > 0).collect()
    }
}

impl Source for RecentSpans {
    fn scan(&mut self, visit: &mut dyn FnMut(&Node)) -> Result<(), String> {
        self.nodes().for_each(visit);
        Ok(())
    }

    fn processes(&self) -> &FxHashMap<u32, Arc<ProcessKey>> {
        &self.processes
    }
}
