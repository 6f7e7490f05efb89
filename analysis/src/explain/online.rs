//! Explains slow requests while the program runs, for the tail sampler.
//!
//! It follows the same critical path as `kernspan explain`, and makes the same comparison. But it sees
//! each request only once, so it samples a few ordinary ones ahead of need, and works within a budget.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use kernspan_model::request::{Request, Sizes};
use kernspan_model::{BoundedMap, Resource, Span, TokenBucket, Value, keys, set_attribute};
use rustc_hash::FxHashMap;

use super::activity::Finding;
use super::breakdown::{Breakdown, Timeline};
use super::causes::batch::OWN_STEPS;
use super::causes::unaccounted::{STEP, UNACCOUNTED};
use super::compare::causes;
use super::neighbours::Neighbours;
use super::node::{Node, Part};
use super::path::{fit_root, follow};
use super::typical::Typical;
use super::windows::Detail;
use super::{card, in_the_way};
use crate::baseline::Verdict;
use crate::survey::{Cards, SlowKernels};

/// So many of the latest samples of a kind make its typical request.
const SAMPLES: usize = 15;
/// Once a kind has those, one in so many ordinary requests replaces the oldest.
const SAMPLE_INTERVAL: u64 = 256;
/// What all samples may hold, in entries of about 150 bytes.
const MAX_ENTRIES: usize = 60_000;
/// How many spans may be examined in a second, and how many seconds' worth at once.
const RATE: f64 = 50_000.0;
const BURST_SECONDS: f64 = 20.0;
/// A larger request would hold up the engine.
const MAX_SPANS: usize = 250_000;
/// What a request costs besides its spans, as a number of them.
const OVERHEAD_SPANS: usize = 100;
/// Over five minutes of each counter.
const CARD_SAMPLES: usize = 4096;
/// The causes of at least so many of the latest slow steps are remembered.
const REMEMBERED_STEPS: usize = 7_000;

#[derive(Default)]
struct Samples {
    latest: VecDeque<Arc<Breakdown>>,
    offered: u64,
    /// That of the last sizes that were asked for.
    typical: Option<(Sizes, Typical)>,
}

/// By the ids of slow requests, which may be batch steps: the cause, and its time.
type StepCauses = BoundedMap<u64, (String, f64)>;

/// Finds the largest cause of each slow request.
pub struct OnlineExplainer {
    neighbours: Neighbours,
    /// By [`Verdict::kinds`].
    samples: FxHashMap<u64, Samples>,
    entries: usize,
    steps: StepCauses,
    slow_kernels: SlowKernels,
    cards: Cards,
    /// How many spans may be examined now.
    budget: TokenBucket,
}

fn weight(sample: &Arc<Breakdown>) -> usize {
    sample.entries.len() + sample.phases.len() + 4
}

impl Default for OnlineExplainer {
    fn default() -> Self {
        let (neighbours, samples, slow_kernels) = Default::default();
        let (steps, budget) =
            (BoundedMap::new(REMEMBERED_STEPS), TokenBucket::new(RATE, BURST_SECONDS));
        Self {
            neighbours,
            samples,
            entries: 0,
            steps,
            slow_kernels,
            cards: Cards::new(CARD_SAMPLES),
            budget,
        }
    }
}

impl OnlineExplainer {
    /// Takes all device work, which may turn out to have been in a slow request's way.
    #[inline]
    pub fn see_work(&mut self, resource: &Arc<Resource>, work: &Span) {
        self.neighbours.see_work(resource, work);
    }

    /// Takes every outermost span, to say whose work that was.
    #[inline]
    pub fn see_root(&mut self, root: &Span) {
        self.neighbours.see_root(root);
    }

    /// Takes any span that belongs to no request, which may be a window or a card's counter.
    pub fn see_surroundings(&mut self, resource: &Arc<Resource>, span: &Span) {
        let process = self.neighbours.processes.of(resource);
        self.slow_kernels.see(process.number, span);
        self.cards.see(&process, span);
    }

    /// Renews the budget.
    pub fn pass_time(&mut self, elapsed: Duration) {
        self.budget.refill(elapsed);
    }

    /// Takes each ordinary request. Its `spans` are only looked at if it becomes a sample.
    #[inline]
    pub fn sample<'a>(
        &mut self,
        request: &Request,
        verdict: &Verdict,
        spans: impl Iterator<Item = (&'a Arc<Resource>, Span)>,
    ) {
        let [kind, name] = verdict.kinds();
        let is_due = self.samples.get_mut(&kind).is_none_or(|samples| {
            samples.offered += 1;
            verdict.is_new_level
                || samples.latest.len() < SAMPLES
                || samples.offered >= SAMPLE_INTERVAL
        });
        // Half of the budget is saved for slow requests.
        if !is_due || !self.budget.is_half_full() {
            return;
        }
        let sample = self.follow(request, spans, |_, _, _, sample, _| {
            (sample.in_window_ns == 0).then(|| Arc::new(sample))
        });
        let Some(sample) = sample.filter(|sample| weight(sample) <= MAX_ENTRIES / 4) else {
            return;
        };
        for key in [Some(kind), (name != kind).then_some(name)].into_iter().flatten() {
            self.entries += weight(&sample);
            let samples = self.samples.entry(key).or_default();
            samples.latest.push_back(Arc::clone(&sample));
            (samples.offered, samples.typical) = (0, None);
            if samples.latest.len() > SAMPLES {
                self.entries -= samples.latest.pop_front().as_ref().map_or(0, weight);
            }
        }
        // Names that are made at run time come once, and so are the first to go.
        while self.entries > MAX_ENTRIES {
            self.samples.retain(|_, samples| {
                self.entries -= samples.latest.pop_front().as_ref().map_or(0, weight);
                !samples.latest.is_empty()
            });
        }
    }

    /// Writes the cause of a slow request on its `root`, with the other work that was in its way.
    pub fn explain<'a>(
        &mut self,
        root: &mut Span,
        request: &Request,
        verdict: &Verdict,
        spans: impl Iterator<Item = (&'a Arc<Resource>, Span)>,
    ) {
        let extra = verdict.extra_ns(request);
        let kind = verdict.kinds().into_iter().find(|kind| self.samples.contains_key(kind));
        let Some(kind) =
            kind.filter(|_| self.budget.tokens > 0.0 && verdict.compared_with > 0 && extra >= 1.0)
        else {
            return;
        };
        let found =
            self.follow(request, spans, |samples, steps, slow_kernels, breakdown, timeline| {
                let Samples { latest, typical, .. } = samples.get_mut(&kind)?;
                let mut cost = 0;
                typical.take_if(|(sizes, _)| *sizes != request.sizes);
                let (_, typical) = typical.get_or_insert_with(|| {
                    cost = latest.iter().map(weight).sum();
                    let latest: Vec<_> = latest.iter().map(|sample| &**sample).collect();
                    (request.sizes, Typical::of(&latest, &request.sizes, verdict.typical_ns))
                });
                verdict.focus(request).inspect(|wait| timeline.focus(wait.time));
                let findings = causes(&breakdown, timeline, typical, slow_kernels, extra);
                let top = findings.first()?;
                let own = || format!("{}: {}", top.kind.name(), top.title(&timeline.blames));
                root.events.extend(in_the_way::events(&findings, &timeline.blames));
                Some((cause_of_steps(steps, top, timeline).unwrap_or_else(own), top.extra, cost))
            });
        if let Some((cause, extra, cost)) = found {
            self.budget.tokens -= cost as f64;
            set_attribute(
                &mut root.attributes,
                (keys::SLOW_CAUSE.into(), Value::Text(cause.clone().into())),
            );
            self.steps.insert(root.context.span, (cause, extra));
        }
    }

    fn follow<'a, T>(
        &mut self,
        request: &Request,
        spans: impl Iterator<Item = (&'a Arc<Resource>, Span)>,
        then: impl FnOnce(
            &mut FxHashMap<u64, Samples>,
            &StepCauses,
            &SlowKernels,
            Breakdown,
            &mut Timeline<'_>,
        ) -> Option<T>,
    ) -> Option<T> {
        if spans.size_hint().1.is_none_or(|count| count > MAX_SPANS) {
            return None;
        }
        let processes = &mut self.neighbours.processes;
        let nodes = spans.filter_map(|(resource, span)| Node::of(&processes.of(resource), &span));
        let mut nodes: Vec<_> = nodes.collect();
        let mut root = nodes.iter().find(|node| node.key() == request.key)?.clone();
        root.part = Part::Marker(None);
        nodes.extend(fit_root(&mut root, request.time()));
        let (work, owners) = self.neighbours.of(&root);
        self.budget.tokens -= (OVERHEAD_SPANS + nodes.len() + work.len()) as f64;
        let (breakdown, mut timeline) =
            follow(&root, &Vec::from_iter(&nodes), work, &owners, Detail::Steps, None);
        // No member has its steps here, so all compare alike.
        let card = card::state(&self.cards, &timeline);
        let breakdown = Breakdown { is_folded: false, sizes: request.sizes, card, ..breakdown };
        then(&mut self.samples, &self.steps, &self.slow_kernels, breakdown, &mut timeline)
    }
}

/// A step is judged by itself. If a member's steps took longer, those that were slow know why.
fn cause_of_steps(causes: &StepCauses, top: &Finding, timeline: &Timeline<'_>) -> Option<String> {
    if top.kind != UNACCOUNTED
        || !top.keys.first().is_some_and(|it| it.is(&STEP) || it.is(&OWN_STEPS))
    {
        return None;
    }
    let mut sums = FxHashMap::<&str, f64>::default();
    for (node, _) in &timeline.spans {
        let step = match &node.part {
            Part::StandIn(Some((_, step)), _) => Some(step),
            _ => node.share().map(|share| &share.step.span),
        };
        if let Some((cause, extra)) = step.and_then(|step| causes.get(step)) {
            *sums.entry(cause).or_default() += extra;
        }
    }
    let (cause, extra) = sums.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    (extra >= top.extra / 4.0).then(|| cause.to_owned())
}
