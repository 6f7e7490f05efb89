//! Names the cause of a slow request on its root, as `kernspan explain` would find it.
//!
//! Only slow requests and a few ordinary ones are unpacked for that, within a budget.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Instant;

use kernspan_model::{BoundedMap, Event, Span, Text, Value, set_attribute};
use rustc_hash::FxHashMap;

use super::held::{Held, Looks};
use super::neighbours::Neighbours;
use super::open::Request;
use kernspan_analysis::Kind;
use kernspan_analysis::explain::breakdown::{Blame, Breakdown, Key, Timeline};
use kernspan_analysis::explain::compare::causes;
use kernspan_analysis::explain::findings::{Finding, culprit};
use kernspan_analysis::explain::node::{Node, Notes, Part, SLOW_CAUSE, other_work_event};
use kernspan_analysis::explain::path::follow;
use kernspan_analysis::explain::typical::Typical;
use kernspan_model::CallKind;

/// So many of the latest samples of a name make its typical request.
const SAMPLES: usize = 15;
/// Once a name has those, one in so many ordinary requests replaces the oldest.
const SAMPLE_INTERVAL: u64 = 256;
/// What all samples may hold, in entries of about 150 bytes.
const MAX_ENTRIES: usize = 60_000;
/// How many spans may be unpacked in a second, and how many at once.
const RATE: f64 = 50_000.0;
const BURST: f64 = 1_000_000.0;
/// A larger request would hold up the engine.
const MAX_SPANS: usize = 250_000;
/// What a request costs besides its spans, as a number of them.
const OVERHEAD_SPANS: usize = 100;
const MAX_EVENTS: usize = 16;
/// The size of a generation of the causes of steps.
const REMEMBERED_STEPS: usize = 7_000;

#[derive(Default)]
struct Samples {
    latest: VecDeque<Breakdown>,
    offered: u64,
    /// That of the last size that was asked for.
    typical: Option<(Option<u64>, Typical)>,
}

pub(super) struct Causes {
    pub neighbours: Neighbours,
    /// After this, a shutdown needs its time for the spans themselves.
    pub deadline: Option<Instant>,
    samples: FxHashMap<Text, Samples>,
    entries: usize,
    /// By the ids of slow requests, which may be batch steps: the cause, and its time.
    steps: BoundedMap<u64, (String, f64)>,
    /// How many spans may be unpacked now.
    allowance: f64,
    now: Instant,
}

fn weight(sample: &Breakdown) -> usize {
    sample.entries.len() + sample.phases.len() + 4
}

impl Causes {
    pub fn new(now: Instant) -> Self {
        let ((neighbours, samples), steps) =
            (Default::default(), BoundedMap::new(REMEMBERED_STEPS));
        Self { neighbours, deadline: None, samples, entries: 0, steps, allowance: BURST, now }
    }

    pub fn pass_time(&mut self, now: Instant) {
        let earned = RATE * now.saturating_duration_since(self.now).as_secs_f64();
        (self.allowance, self.now) = ((self.allowance + earned).min(BURST), now);
    }

    /// Sees each request that is neither slow nor failed.
    pub fn sample(&mut self, request: &Request, size: Option<u64>, looks: &Looks) {
        let name = looks.name(request.root());
        let is_due = self.samples.get_mut(name).is_none_or(|samples| {
            samples.offered += 1;
            samples.latest.len() < SAMPLES || samples.offered >= SAMPLE_INTERVAL
        });
        // Half of the budget is saved for slow requests.
        if !is_due || self.allowance < BURST / 2.0 {
            return;
        }
        let Some((sample, _)) = self.follow(request, size, looks) else { return };
        if weight(&sample) > MAX_ENTRIES / 2 {
            return;
        }
        self.entries += weight(&sample);
        let samples = self.samples.entry(name.clone()).or_default();
        samples.latest.push_back(sample);
        (samples.offered, samples.typical) = (0, None);
        if samples.latest.len() > SAMPLES {
            self.entries -= samples.latest.pop_front().as_ref().map_or(0, weight);
        }
        // Names that are made at run time come once, and so are the first to go.
        while self.entries > MAX_ENTRIES {
            self.samples.retain(|_, samples| {
                self.entries -= samples.latest.pop_front().as_ref().map_or(0, weight);
                !samples.latest.is_empty()
            });
        }
    }

    /// Sees each slow request before it is let go.
    pub fn explain(
        &mut self,
        root: &mut Span,
        request: &Request,
        size: Option<u64>,
        looks: &Looks,
    ) {
        if self.allowance <= 0.0 || !self.samples.contains_key(&root.name) {
            return;
        }
        let Some((breakdown, timeline)) = self.follow(request, size, looks) else { return };
        let Some(Samples { latest, typical, .. }) = self.samples.get_mut(&root.name) else {
            return;
        };
        typical.take_if(|(known, _)| *known != size);
        let (_, typical) = typical.get_or_insert_with(|| {
            self.allowance -= latest.iter().map(weight).sum::<usize>() as f64;
            (size, Typical::of(&Vec::from_iter(&*latest), size))
        });
        let extra = breakdown.duration as f64 - typical.duration;
        if extra < 1.0 {
            return;
        }
        let findings = causes((&breakdown, &timeline), typical, extra);
        let Some(top) = findings.first() else { return };
        let cause = self.of_steps(top, request).unwrap_or_else(|| top.summary(&timeline.blames));
        set_attribute(&mut root.attributes, (SLOW_CAUSE.into(), Value::Text(cause.clone().into())));
        root.events.extend(events(
            findings.iter().flat_map(|it| worth_noting(it, &timeline.blames)).collect(),
        ));
        self.steps.insert(root.context.span, (cause, top.extra));
    }

    /// A step is judged by itself. If a member's steps took longer, those that were slow know why.
    fn of_steps(&self, top: &Finding, request: &Request) -> Option<String> {
        if top.kind != Kind::Unaccounted || !matches!(top.keys[..], [Key::Step(_), ..]) {
            return None;
        }
        let mut sums = FxHashMap::<&str, f64>::default();
        let steps = request.held.iter().filter_map(Held::step);
        for (cause, extra) in steps.filter_map(|step| self.steps.get(&step.span)) {
            *sums.entry(cause).or_default() += extra;
        }
        let (cause, extra) = sums.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        (extra >= top.extra / 4.0).then(|| cause.to_owned())
    }

    fn follow(
        &mut self,
        request: &Request,
        size: Option<u64>,
        looks: &Looks,
    ) -> Option<(Breakdown, Timeline)> {
        let is_too_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        if request.held.len() > MAX_SPANS || request.was_thinned || is_too_late {
            return None;
        }
        let processes = &mut self.neighbours.processes;
        let nodes = request
            .spans(looks)
            .filter_map(|(resource, span)| Node::of(&processes.of(resource), &span, None));
        let mut nodes: Vec<_> = nodes.collect();
        let mut root = nodes.iter().find(|node| node.id == request.root().id)?.clone();
        root.part = Part::Marker(Some(Box::new(Notes { size, ..Notes::default() })));
        // It was judged by the end of its device work, as if it had waited for that.
        let last = nodes.iter().filter(|node| node.work().is_some()).map(|node| node.end).max();
        if let Some(end) = last.filter(|end| *end > root.end) {
            let (part, name) = (Part::Call(CallKind::Wait, None), "its end".into());
            nodes.push(Node {
                id: !root.id,
                parent: root.id,
                start: root.end,
                end,
                name,
                part,
                ..root.clone()
            });
            root.end = end;
        }
        let (work, owners) = self.neighbours.of(&root);
        self.allowance -= (OVERHEAD_SPANS + nodes.len() + work.len()) as f64;
        let (breakdown, timeline) = follow(&root, &Vec::from_iter(&nodes), work, &owners);
        // No member has its steps here, so all compare alike.
        Some((Breakdown { is_folded: false, ..breakdown }, timeline))
    }
}

/// All that the request waited behind, but only so much of what shared the device with it as is
/// unusual. The file will not show how much is usual.
fn worth_noting<'a>(finding: &'a Finding, all: &'a [Blame]) -> Vec<&'a Blame> {
    let mut blames: Vec<_> = finding.blames(all).collect();
    blames.sort_by_key(|blame| Reverse(blame.time.1 - blame.time.0));
    let mut left = finding.extra;
    blames.retain(|blame| {
        let is_sharing = matches!(blame.victim, Key::Kernel(_) | Key::Copy(_));
        let length = (blame.time.1 - blame.time.0) as f64;
        let is_wanted = !is_sharing || left > length / 2.0;
        left -= if is_wanted { length } else { 0.0 };
        is_wanted
    });
    blames
}

/// The work that was in the way, for `kernspan explain`, in few stretches: they part at the widest
/// gaps, and where long work gives way to another's.
fn events(mut blames: Vec<&Blame>) -> Vec<Event> {
    blames.sort_by_key(|blame| blame.time);
    let rift = |index: &usize| {
        let (a, b) = (blames[index - 1], blames[*index]);
        let differs = (&a.name, a.trace) != (&b.name, b.trace);
        let longer = (a.time.1 - a.time.0).max(b.time.1 - b.time.0);
        b.time.0.saturating_sub(a.time.1).max(if differs { longer } else { 0 })
    };
    let mut cuts: Vec<_> = (1..blames.len()).filter(|index| rift(index) > 0).collect();
    cuts.sort_by_cached_key(|index| !rift(index));
    cuts.truncate(MAX_EVENTS - 1);
    cuts.extend([0, blames.len()]);
    cuts.sort_unstable();
    let event = |bounds: &[usize]| {
        let stretch = &blames[bounds[0]..bounds[1]];
        let time = (stretch.first()?.time.0, stretch.iter().map(|blame| blame.time.1).max()?);
        let most = culprit(stretch.iter().copied())?;
        Some(other_work_event(time, most.name.clone(), most.trace))
    };
    cuts.windows(2).filter_map(event).collect()
}
