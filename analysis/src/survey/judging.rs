//! Spans in, judged requests out.

use kernspan_model::request::{Request, RequestFinder};
use kernspan_model::{ProcessKey, Span, TraceId};

use super::cards::Cards;
use super::slow_kernels::SlowKernels;
use crate::baseline::{Baseline, LEAST_EXTRA, Verdict};

/// Provisional verdicts are looked at again after so many requests.
const REVISION_INTERVAL: u64 = 32;
const MAX_PROVISIONAL: usize = 2_000;

/// A request and its verdict.
#[derive(Clone, Debug)]
pub(crate) struct Judged {
    pub request: Request,
    pub verdict: Verdict,
}

impl Judged {
    pub fn extra_ns(&self) -> f64 {
        self.verdict.extra_ns(&self.request)
    }

    /// A tail sampler may have had a fixed limit, or seen requests that are not in its file.
    pub fn is_unusual(&self) -> bool {
        let was_slow =
            self.request.kept.as_deref() == Some("slow") && self.verdict.compared_with > 0;
        self.verdict.is_slow || was_slow && self.extra_ns() > LEAST_EXTRA * self.verdict.typical_ns
    }
}

#[derive(Clone, Default)]
struct Classifier {
    baseline: Baseline,
    provisional: Vec<Judged>,
    count: u64,
    is_tail_sampled: bool,
}

impl Classifier {
    fn take(&mut self, request: Request, out: &mut impl FnMut(&Judged, &Baseline)) {
        self.is_tail_sampled |= request.kept.is_some();
        let judged = Judged { verdict: self.baseline.judge(&request), request };
        match judged.verdict.is_provisional() {
            true => self.provisional.push(judged),
            false => out(&judged, &self.baseline),
        }
        self.count += 1;
        // Looking costs time for each that waits, so it is rarer when there are many.
        let interval =
            REVISION_INTERVAL * (1 + self.provisional.len() as u64 / 64).next_power_of_two();
        if self.count.is_multiple_of(interval) {
            self.revise(self.provisional.len().saturating_sub(MAX_PROVISIONAL), out);
        }
    }

    /// Settles those that can be revised, and the `oldest` in any case.
    fn revise(&mut self, oldest: usize, out: &mut impl FnMut(&Judged, &Baseline)) {
        let mut places = 0..;
        let is_due =
            |it: &mut Judged| places.next() < Some(oldest) || self.baseline.can_revise(&it.verdict);
        for mut judged in self.provisional.extract_if(.., is_due) {
            self.baseline.revise(&judged.request, &mut judged.verdict);
            out(&judged, &self.baseline);
        }
    }
}

/// Gives each request once, with the baseline as it stands then.
#[derive(Clone, Default)]
pub(crate) struct Survey {
    finder: RequestFinder,
    classifier: Classifier,
    pub slow_kernels: SlowKernels,
    pub cards: Cards,
    /// How many it has been given.
    pub spans: u64,
}

impl Survey {
    pub fn new(finder: RequestFinder) -> Self {
        Self { finder, ..Self::default() }
    }

    #[inline]
    pub fn add(
        &mut self,
        process: &ProcessKey,
        span: &Span,
        mut out: impl FnMut(&Judged, &Baseline),
    ) {
        self.spans += 1;
        self.slow_kernels.see(process.number, span);
        self.cards.see(process, span);
        self.finder.add(process.number, span, |request| self.classifier.take(request, &mut out));
    }

    pub fn finish(&mut self, mut out: impl FnMut(&Judged, &Baseline)) {
        self.finder.finish(|request| self.classifier.take(request, &mut out));
        self.classifier.revise(usize::MAX, &mut out);
    }

    /// The baseline, if the spans have been through a tail sampler.
    pub fn if_tail_sampled(&self) -> Option<&Baseline> {
        self.classifier.is_tail_sampled.then_some(&self.classifier.baseline)
    }

    /// The traces whose requests it has yet to give, and those that they may be compared with.
    pub fn pending(&self) -> impl Iterator<Item = TraceId> {
        let provisional = self.classifier.provisional.iter().map(|it| it.request.key.0);
        self.finder.pending().chain(provisional).chain(self.classifier.baseline.latest())
    }
}
