//! The sampling policy: whether a request is kept whole, and why.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ops::Range;
use std::time::Duration;

use kernspan_analysis::baseline::{Baseline, Verdict};
use kernspan_model::request::{Generation, Request, SizeFields};
use kernspan_model::{Processes, SpanTemplates, TokenBucket, keys};
use kernspan_probe::warn;
use rustc_hash::FxBuildHasher;

use super::pending::PendingRequest;

/// So many seconds' worth of detail may be kept at once.
const BURST_SECONDS: f64 = 5.0;
const REMEMBERED_CAPTURES: usize = 16;

/// The settings of `--keep slow`.
#[derive(Clone, Debug)]
pub struct SamplingPolicy {
    /// A request that takes longer is slow. With `None`, the [`Baseline`] decides.
    pub slow_over: Option<Duration>,
    /// The root's fields that hold its sizes. `slow_over` is then for each unit of their sum.
    pub size_fields: SizeFields,
    /// The share of ordinary requests that are kept whole.
    pub baseline: f64,
    /// How many spans of detail may be kept each second.
    pub detail_rate: Option<usize>,
    /// What the spans that wait for a decision may take.
    pub memory_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Failed,
    Asked,
    Slow,
    Capture,
    /// It is a step of a request that is kept.
    Batch,
    /// It is a rank's, and a request that is kept waited for it.
    Rank,
    Baseline,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Asked => "asked",
            Self::Slow => "slow",
            Self::Capture => "capture",
            Self::Batch => "batch",
            Self::Rank => "rank",
            Self::Baseline => "baseline",
        }
    }
}

pub(super) struct Decision {
    /// `None` if it is folded.
    pub reason: Option<Reason>,
    /// Why it would have been kept, but for the rate limit.
    pub denied: Option<Reason>,
    /// Whether it is neither slow nor failed.
    pub is_ordinary: bool,
    /// Whether it may use the half of the rate that is saved for clear cases.
    is_clear: bool,
    pub request: Request,
    pub verdict: Verdict,
}

pub(super) struct PolicyEvaluator {
    pub policy: SamplingPolicy,
    /// Work that outlives its request has the second, so that it cannot evict the kinds of requests.
    baselines: [Baseline; 2],
    processes: Processes,
    /// How many spans of detail may be kept now.
    rate_limit: Option<TokenBucket>,
    /// The latest windows in which all is kept.
    captures: VecDeque<Range<u64>>,
    has_denied: bool,
}

impl PolicyEvaluator {
    pub fn new(policy: SamplingPolicy) -> Self {
        let rate_limit =
            policy.detail_rate.map(|rate| TokenBucket::new(rate as f64, BURST_SECONDS));
        let (baselines, processes, captures) = Default::default();
        Self { policy, baselines, processes, rate_limit, captures, has_denied: false }
    }

    pub fn pass_time(&mut self, elapsed: Duration) {
        self.rate_limit.iter_mut().for_each(|bucket| bucket.refill(elapsed));
    }

    pub fn capture(&mut self, window: Range<u64>) {
        // One that only moves its end takes no second place.
        let mut window = window;
        if let Some(going_on) = self.captures.front().filter(|it| it.contains(&window.start)) {
            window.start = going_on.start;
            self.captures.pop_front();
        }
        self.captures.truncate(REMEMBERED_CAPTURES);
        self.captures.iter_mut().for_each(|earlier| earlier.end = earlier.end.min(window.start));
        if !window.is_empty() {
            self.captures.push_front(window);
        }
    }

    pub fn decide(&mut self, pending: &PendingRequest, templates: &SpanTemplates) -> Decision {
        let root = pending.root();
        let span = root
            .whole()
            .map_or_else(|| Cow::Owned(templates.unpack(pending.trace, root)), Cow::Borrowed);
        let process = self.processes.of(pending.resource_of(root)).number;
        let mut request = Request::new(&span, process, &self.policy.size_fields);
        let (mut has_failed, mut is_asked) = (false, false);
        for (packed, span) in pending.spans.iter().filter_map(|it| Some((it, it.whole()?))) {
            let is_outermost = packed.is_root || packed.id == root.id;
            has_failed |=
                span.error.is_some() || is_outermost && span.attribute(keys::UNFINISHED).is_some();
            is_asked |= span.asks_to_be_kept();
            if packed.id != root.id {
                Generation::of(span).inspect(|generation| request.add_generation(generation));
            }
        }
        let beneath = pending.spans.iter().filter(|it| it.id != root.id);
        request.complete(beneath.map(|it| templates.descendant(it)));
        let verdict = self.baselines[usize::from(!root.is_root)].judge(&request);

        let duration = request.duration() as f64;
        let sizes = request.sizes.iter().take(self.policy.size_fields.names().len());
        let units = sizes.map(|size| *size as f64).sum::<f64>().max(1.0);
        let over_fixed =
            self.policy.slow_over.map(|limit| duration > units * limit.as_nanos() as f64);
        let is_slow = over_fixed.unwrap_or(verdict.is_slow);
        let chance =
            FxBuildHasher.hash_one(FxBuildHasher.hash_one(root.id)) as f64 / u64::MAX as f64;
        let share = self.policy.baseline;
        let is_baseline = share > 0.0 && (verdict.is_early || chance <= share);
        let is_captured =
            self.captures.iter().any(|it| root.start < it.end && it.start <= root.end);

        let reasons = [
            (has_failed, Reason::Failed),
            (is_slow, Reason::Slow),
            (is_asked, Reason::Asked),
            (is_captured, Reason::Capture),
            // The head sampler's choice holds for ordinary requests.
            (is_baseline && root.is_sampled, Reason::Baseline),
        ];
        let is_far_over = is_slow && (over_fixed.is_some() || verdict.is_far_over(&request));
        let (is_ordinary, is_clear) =
            (!is_slow && !has_failed, has_failed || is_asked || is_far_over);
        let mut decision =
            Decision { reason: None, denied: None, is_ordinary, is_clear, request, verdict };
        match reasons.into_iter().find(|(holds, _)| *holds) {
            Some((_, reason)) if is_captured => decision.reason = Some(reason),
            Some((_, reason)) => self.admit(&mut decision, reason, pending),
            None => {}
        }
        decision
    }

    /// Keeps the request for `reason` if the rate limit allows.
    pub fn admit(&mut self, decision: &mut Decision, reason: Reason, request: &PendingRequest) {
        let may_empty = decision.is_clear || matches!(reason, Reason::Batch | Reason::Rank);
        let has_room =
            |it: &TokenBucket| if may_empty { it.tokens > 0.0 } else { it.is_half_full() };
        if self.rate_limit.as_ref().is_none_or(has_room) {
            self.rate_limit.iter_mut().for_each(|it| it.tokens -= request.spans.len() as f64);
            (decision.reason, decision.denied) = (Some(reason), None);
        } else if reason != Reason::Baseline {
            decision.denied = decision.denied.or(Some(reason));
            if !std::mem::replace(&mut self.has_denied, true) {
                warn(
                    "more detail is to be kept than KERNSPAN_DETAIL_RATE allows; requests that lose theirs have kernspan.not_kept",
                );
            }
        }
    }
}
