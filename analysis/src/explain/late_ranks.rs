//! Follows a wait for a rank into that rank's process.
//!
//! Ranks run the same program, and were level at the end of their previous collective. So the late rank's
//! path from there to its arrival is compared with the waiting rank's, and needs no other peers.

use kernspan_model::intervals::IntervalSet;
use kernspan_model::{SpanKey, TraceId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::breakdown::{Breakdown, LateRank, Timeline};
use super::card;
use super::causes::unaccounted::UNACCOUNTED;
use super::explanation::{Cause, Explanation};
use super::gather::MAX_NODES;
use super::node::{Node, Part};
use super::others::{Owners, note_owner};
use super::path::follow;
use super::present::Subject;
use super::source::Source;
use super::typical::Typical;
use super::windows::Detail;
use crate::survey::Survey;
use crate::text::duration;

/// What the time is called in which none of a rank's spans was open.
const OUTSIDE: &str = "outside its spans";

#[derive(Default)]
struct Spans {
    traces: FxHashMap<TraceId, Vec<Node>>,
    work: Vec<Node>,
    owners: Owners,
}

/// Adds to each cause of the kind `rank` why that rank was late.
pub(super) fn follow_late_ranks<'a>(
    explanations: impl Iterator<Item = &'a mut Explanation>,
    source: &mut dyn Source,
    survey: &Survey,
) -> Result<(), String> {
    let causes = explanations.flat_map(|it| &mut it.causes);
    let causes = Vec::from_iter(causes.filter_map(|cause| Some((cause.late?, cause))));
    if causes.is_empty() {
        return Ok(());
    }
    let during = IntervalSet::new(causes.iter().map(|(late, _)| late.time));
    let traces =
        causes.iter().flat_map(|(late, _)| late.spans.map(|(trace, _)| (trace, Vec::new())));
    let (mut spans, mut held) = (Spans { traces: traces.collect(), ..Spans::default() }, 0);
    let traces = FxHashSet::from_iter(spans.traces.keys().copied());
    source.scan(&|trace, time| traces.contains(&trace) || during.touches(time), &mut |node| {
        held += 1;
        if held <= MAX_NODES {
            note_owner(&mut spans.owners, &node);
            spans.work.extend(node.work().map(|_| node.clone()));
            spans.traces.entry(node.trace).and_modify(|nodes| nodes.push(node));
        }
    })?;
    spans.traces.values_mut().for_each(|nodes| free_early_stalls(nodes));
    for (late, cause) in causes {
        let own_cause = if held <= MAX_NODES { spans.cause(late, source, survey) } else { None };
        let mut evidence =
            format!("{} was {} late", cause.name, duration(late.time.1 - late.time.0));
        if let Some(own) = own_cause {
            evidence += &format!(": {}, {} ({})", own.kind.name(), own.name, own.evidence);
            cause.stack = own.stack;
            cause.kind.hint = if own.kind == UNACCOUNTED { cause.kind.hint } else { own.kind.hint };
            cause.because = Some((own.kind, own.name));
        }
        let process = spans.find(late.spans[1]).and_then(|it| source.process(it.process));
        let place = process.map_or(String::new(), |it| format!(", in {}", it.title()));
        let trace = cause.trace_id.as_deref().unwrap_or_default();
        cause.evidence = format!("{evidence}; see trace {trace}{place}; {}", cause.evidence);
    }
    Ok(())
}

/// A stall that kept its parent from beginning lies outside it, and so under the root of a lead-up.
fn free_early_stalls(nodes: &mut [Node]) {
    let starts =
        FxHashMap::from_iter(nodes.iter().filter(|it| it.is_marker()).map(|it| (it.id, it.start)));
    for stall in nodes.iter_mut().filter(|it| it.stall().is_some()) {
        if starts.get(&stall.parent).is_some_and(|start| stall.end <= *start) {
            stall.parent = 0;
        }
    }
}

impl Spans {
    fn find(&self, key: SpanKey) -> Option<&Node> {
        self.traces.get(&key.0)?.iter().find(|node| node.key() == key)
    }

    /// The spans of its trace that are in its process.
    fn beside<'a>(&'a self, collective: &'a Node) -> impl Iterator<Item = &'a Node> {
        self.traces[&collective.trace].iter().filter(|it| it.process == collective.process)
    }

    fn cause(&self, late: LateRank, source: &dyn Source, survey: &Survey) -> Option<Cause> {
        let [waiting, late] = [self.find(late.spans[0])?, self.find(late.spans[1])?];
        let earlier =
            self.beside(waiting).filter(|it| it.collective.is_some() && it.end <= waiting.start);
        let first_marker =
            || self.beside(waiting).chain(self.beside(late)).map(|it| it.start).min();
        let level = earlier.map(|it| it.end).max().or_else(first_marker)?;
        let roots = [waiting, late].map(|it| Node {
            start: level.min(it.start),
            end: it.start,
            name: OUTSIDE.into(),
            process: it.process,
            part: Part::Marker(None),
            ..Node::default()
        });
        let (usual, _) = self.lead_up(&roots[0], waiting, survey);
        let (breakdown, timeline) = self.lead_up(&roots[1], late, survey);
        let typical = Typical::of(&[&usual], &usual.sizes, usual.duration as f64);
        let slow_kernels = &survey.slow_kernels;
        let subject = Subject { breakdown, timeline, peers: &[], source, slow_kernels };
        subject.first_cause(&typical, late.start.checked_sub(waiting.start)? as f64)
    }

    /// The critical path through `root`, which ends as `collective` begins.
    fn lead_up<'a>(
        &'a self,
        root: &'a Node,
        collective: &'a Node,
        survey: &Survey,
    ) -> (Breakdown, Timeline<'a>) {
        let is_within = |it: &&Node| it.end >= root.start && it.reach().0 <= root.end;
        let nodes = Vec::from_iter(self.beside(collective).filter(is_within));
        // On a shared device, the waiting rank's kernel is there because this one is late.
        let work = self.work.iter().filter(|it| it.collective.is_none()).filter(is_within);
        let detail = if collective.is_step() { Detail::Steps } else { Detail::Kernels };
        let (breakdown, timeline) =
            follow(root, &nodes, work, &self.owners, detail, Some(collective.key()));
        (Breakdown { card: card::state(&survey.cards, &timeline), ..breakdown }, timeline)
    }
}
