//! Turns stalls into spans: a long one into its own, and short ones into a sum for each request.

use std::hash::BuildHasher;

use kernspan_model::intervals::Interval;
use kernspan_model::stall::{Stall, StallKind};
use kernspan_model::{Value, keys};
use kernspan_probe::SpanContext;
use rustc_hash::FxBuildHasher;

use super::view::View;
use crate::assemble::partial::{Output, parentage};
use crate::assemble::silence::Place;

/// A stall that is so long gets a span of its own.
pub(super) const LONG_NS: u64 = 10_000_000;
/// A sum that is smaller gets none.
const LEAST_SUM_NS: u64 = 4_000_000;
/// A sum covers at most so long. One with no parent is for a single step.
const SUM_NS: [u64; 2] = [1_000_000_000, 50_000_000];

/// A stall that has yet to become a span.
#[derive(Clone)]
pub(super) struct Draft {
    pub time: Interval,
    /// The thread that it kept, or zero if it kept a request from being resumed.
    pub thread: u32,
    /// With none, it is only exported if it turns out to have delayed a batch step.
    pub place: Option<Place>,
    pub stall: Stall,
    pub is_inferred: bool,
}

impl Draft {
    fn root(&self) -> Option<SpanContext> {
        self.place.map(|place| place.root)
    }

    pub fn finish(self, view: &View<'_>, output: &mut Output) {
        let Self { time: (start, end), thread, place, stall, is_inferred } = self;
        let parent =
            place.map_or(SpanContext::NONE, |it| if stall.count > 1 { it.root } else { it.span });
        let (uncut, end) = (end, view.opened.end_ns(parent.span).map_or(end, |its| its.min(end)));
        if end <= start
            || end < uncut && end - start < LEAST_SUM_NS
            || view.control.was_paused_during(start, end)
        {
            return;
        }
        let id = (parent.span, thread, start, stall.kind, &stall.reason);
        let context =
            SpanContext { span: FxBuildHasher.hash_one(id).max(1), remote: false, ..parent };
        let mut span = output.blank();
        (span.context, span.parent, span.thread) = (context, parent.span, thread);
        span.parentage = parentage(view.seed, &parent, view.serial);
        span.start = view.timeline.wall(start);
        span.end = span.start.saturating_add(end - start);
        let kind = stall.kind;
        Stall { ns: stall.ns.min(end - start), ..stall }.write_on(&mut span);
        span.attributes.extend(is_inferred.then(|| (keys::INFERRED.into(), Value::Bool(true))));
        output.push_stall(span, kind);
    }
}

/// The sums that may yet grow.
#[derive(Default)]
pub(super) struct Sums(Vec<Draft>);

impl Sums {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, draft: Draft, view: &View<'_>, output: &mut Output) {
        if draft.stall.ns >= LONG_NS || draft.stall.kind == StallKind::Running {
            return draft.finish(view, output);
        }
        let is_alike = |sum: &&mut Draft| {
            (sum.thread, sum.root(), sum.stall.kind)
                == (draft.thread, draft.root(), draft.stall.kind)
                && sum.stall.reason == draft.stall.reason
        };
        let Some(sum) = self.0.iter_mut().find(is_alike) else { return self.0.push(draft) };
        sum.time = (sum.time.0.min(draft.time.0), sum.time.1.max(draft.time.1));
        sum.is_inferred |= draft.is_inferred;
        sum.stall.ns += draft.stall.ns;
        sum.stall.count += 1;
        sum.stall.culprit = sum.stall.culprit.or(draft.stall.culprit);
        if sum.stall.stack.is_empty() {
            sum.stall.stack = draft.stall.stack;
        }
    }

    /// Finishes those that are old, or whose root `goes_on` no longer.
    pub fn finish(
        &mut self,
        goes_on: impl Fn(&SpanContext) -> bool,
        view: &View<'_>,
        output: &mut Output,
    ) {
        let is_over = |sum: &mut Draft| {
            let age = view.watermark_ns.saturating_sub(sum.time.0);
            view.is_final
                || age > SUM_NS[usize::from(sum.place.is_none())]
                || sum.root().is_some_and(|it| !goes_on(&it))
        };
        for sum in self.0.extract_if(.., is_over).filter(|sum| sum.stall.ns >= LEAST_SUM_NS) {
            sum.finish(view, output);
        }
    }
}
