//! What the tail sampler holds, and the decision on one request.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use kernspan_analysis::OnlineExplainer;
use kernspan_model::request::Class;
use kernspan_model::{
    BoundedMap, PackedSpan, Payload, Release, Resource, SpanKind, SpanTemplates, TraceId, Value,
    keys, set_attribute,
};
use rustc_hash::FxHashMap;

use super::output::Output;
use super::parked::Parked;
use super::pending::{PendingRequest, PendingTrace};
use super::policy::{Decision, PolicyEvaluator, Reason, SamplingPolicy};

/// At least so many of the latest decisions are remembered. That just fills a hash table.
const REMEMBERED: usize = 57_000;
const REMEMBERED_PHASES: usize = 16;

/// What became of the request that a whole trace is, or else of the trace's last one.
#[derive(Clone)]
pub(super) struct Decided {
    pub root: u64,
    pub extent: Extent,
    pub is_kept: bool,
    pub is_partly_folded: bool,
    pub resource: Arc<Resource>,
    /// The low halves of the ids of some phases in its outline.
    pub phases: Box<[u32]>,
}

/// How much of its trace a request is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Whole,
    /// The root is another's, and this is our only request so far.
    Only,
    /// It is not known to which of the trace's requests a late span belongs.
    OneOfSeveral,
}

/// A request that has ended, and waits for what may still come.
pub(super) struct Ended {
    pub(super) at: Instant,
    pub(super) trace: TraceId,
    /// Its root, or the outermost span of work that has outlived one. Zero stands for any late spans.
    pub(super) span: u64,
    /// When that span ended, on the spans' clock.
    pub(super) end: u64,
}

/// The span processor of `--keep slow`.
pub struct TailSampler {
    pub(super) evaluator: PolicyEvaluator,
    pub(super) templates: SpanTemplates,
    /// The trace of the last span, which is not in `open` meanwhile.
    pub(super) current: Option<(TraceId, PendingTrace)>,
    pub(super) open: FxHashMap<TraceId, PendingTrace>,
    /// What `current` and `open` hold.
    pub(super) open_bytes: usize,
    pub(super) ended: VecDeque<Ended>,
    pub(super) parked: Parked,
    pub(super) decided: BoundedMap<TraceId, Decided>,
    /// The markers of kept requests that are only a part of their trace.
    pub(super) kept_markers: BoundedMap<u64, ()>,
    pub(super) explainer: OnlineExplainer,
    /// After this, a shutdown needs its time for the spans, and has none to explain them.
    pub(super) deadline: Option<Instant>,
    pub(super) output: Output,
    /// When the last pass of the engine ended, and the one before.
    pub(super) passes: [Instant; 2],
    /// When the budgets were last renewed.
    pub(super) now: Instant,
    pub(super) next_sweep: Instant,
    pub(super) next_tidying: Instant,
    pub(super) has_told_of_memory: bool,
}

impl TailSampler {
    /// It holds nothing yet.
    pub fn new(policy: SamplingPolicy) -> Self {
        let now = Instant::now();
        Self {
            evaluator: PolicyEvaluator::new(policy),
            templates: SpanTemplates::default(),
            current: None,
            open: FxHashMap::default(),
            open_bytes: 0,
            ended: VecDeque::new(),
            parked: Parked::default(),
            decided: BoundedMap::new(REMEMBERED),
            kept_markers: BoundedMap::new(REMEMBERED),
            explainer: OnlineExplainer::default(),
            deadline: None,
            now,
            output: Output::default(),
            passes: [now; 2],
            next_sweep: now,
            next_tidying: now,
            has_told_of_memory: false,
        }
    }

    pub(super) fn decide(&mut self, request: &PendingRequest) -> Decision {
        let decision = self.evaluator.decide(request, &self.templates);
        if decision.is_ordinary && !request.is_partly_folded && self.has_time() {
            let spans = request.unpacked(&self.templates);
            self.explainer.sample(&decision.request, &decision.verdict, spans);
        }
        decision
    }

    fn has_time(&self) -> bool {
        self.deadline.is_none_or(|deadline| Instant::now() < deadline)
    }

    pub(super) fn finish(
        &mut self,
        request: PendingRequest,
        decision: Decision,
        release: Release<'_>,
    ) {
        self.remember(&request, decision.reason.is_some());
        let is_request = decision.request.class == Class::Request;
        self.export(request, decision, is_request, release);
    }

    /// Writes the decision on the root, and exports the request whole or in outline. Parked, and work
    /// that outlives its request, are not counted as slow requests.
    pub(super) fn export(
        &mut self,
        mut request: PendingRequest,
        decision: Decision,
        is_request: bool,
        release: Release<'_>,
    ) {
        let is_kept = decision.reason.is_some();
        let mut root = self.templates.unpack(request.trace, request.root());
        decision.request.write_on(&mut root, &self.evaluator.policy.size_fields);
        for (key, reason) in [(keys::KEPT, decision.reason), (keys::NOT_KEPT, decision.denied)] {
            let value = reason.map(|reason| Value::Text(reason.name().into()));
            value.map(|value| set_attribute(&mut root.attributes, (key.into(), value)));
        }
        let is_slow = decision.reason.or(decision.denied) == Some(Reason::Slow);
        if is_slow && !request.is_partly_folded && self.has_time() {
            let spans = request.unpacked(&self.templates);
            self.explainer.explain(&mut root, &decision.request, &decision.verdict, spans);
        }
        if is_slow && is_request {
            let cause = root.attribute(keys::SLOW_CAUSE).and_then(Value::as_text);
            self.output.count_slow(request.resource_of(request.root()), cause.map(|it| &**it));
        }
        if is_kept && root.parent != 0 {
            self.remember_markers(&request);
        }
        self.parked.forget(&request);
        request.spans[request.root].payload = Payload::Whole(Box::new(root));
        self.fold(&request, Some(request.root().id), is_kept, release);
    }

    pub(super) fn remember_markers(&mut self, kept: &PendingRequest) {
        for marker in kept.spans.iter().filter(|span| span.kind.is_marker()) {
            self.kept_markers.insert(marker.id, ());
        }
    }

    /// Notes the decision on a request, for what comes after it.
    fn remember(&mut self, request: &PendingRequest, is_kept: bool) {
        let root = request.root();
        let extent = match self.decided.get(&request.trace).map(|earlier| earlier.extent) {
            _ if root.parent == 0 => Extent::Whole,
            None => Extent::Only,
            Some(Extent::Whole) => return,
            Some(_) => Extent::OneOfSeveral,
        };
        let is_inner_phase =
            |span: &&PackedSpan| span.kind == SpanKind::Phase && span.id != root.id;
        let phases = request.spans.iter().rev().filter(is_inner_phase).take(REMEMBERED_PHASES);
        let decided = Decided {
            root: root.id,
            extent,
            is_kept,
            is_partly_folded: request.is_partly_folded,
            resource: Arc::clone(request.resource_of(root)),
            phases: phases.map(|phase| phase.id as u32).collect(),
        };
        self.decided.insert(request.trace, decided);
    }
}
