//! Work that outlives its request, such as a background task. It is judged by itself. If it is not
//! kept for a reason of its own, it follows the decision on the request.

use std::sync::Arc;

use kernspan_model::tree::{TreeNode, nearest, parents};
use kernspan_model::{PackedSpan, Release, SpanKind, TraceId};
use rustc_hash::FxHashSet;

use super::fold;
use super::pending::{PendingRequest, PendingTrace};
use super::policy::Decision;
use super::state::{Decided, Ended, Extent, TailSampler};
use super::unfinished::Unfinished;

impl TailSampler {
    /// Takes out of an ordinary request the work that ended after it, and is to be kept.
    pub(super) fn decide_outliving(&mut self, request: &mut PendingRequest, release: Release<'_>) {
        let (root, end) = (request.root().id, request.root().end);
        let outlives = |span: &PackedSpan| span.is_marker() && span.end > end;
        if !request.spans.iter().any(outlives) {
            return;
        }
        let parents = parents(&request.spans);
        let is_top = |index: usize| {
            outlives(&request.spans[index])
                && (parents[index] == index || !outlives(&request.spans[parents[index]]))
        };
        let tops = nearest(&parents, is_top);
        let tops: Vec<_> = tops.into_iter().map(|top| is_top(top).then_some(top)).collect();
        let has_parent: FxHashSet<_> = (0..parents.len())
            .filter(|index| tops[*index] == Some(*index) && parents[*index] != *index)
            .map(|index| request.spans[index].id)
            .collect();
        for mut work in request.split_off(&tops) {
            let decision = self.decide(&work);
            if decision.reason.or(decision.denied).is_none() {
                request.take_back(work);
                continue;
            }
            match has_parent.contains(&work.root().id) {
                true => _ = request.needed.insert(work.root().parent),
                false => work.spans[work.root].parent = root,
            }
            self.finish_outliving(work, decision, release);
        }
        request.root = request.spans.iter().rposition(|span| span.id == root).unwrap_or(0);
    }

    /// Settles what has come since a request of the trace was decided on, but for what lies under a
    /// span that is still open. Of the work that has ended, only `due` has had time to get its
    /// device records.
    pub(super) fn settle_late(
        &mut self,
        (trace, open): (TraceId, &mut PendingTrace),
        due: &FxHashSet<u64>,
        unfinished: Option<&Unfinished<'_>>,
        release: Release<'_>,
    ) {
        open.is_after_decision = self.decided.get(&trace).is_some();
        if open.spans.is_empty() && open.needed.is_empty() {
            return;
        }
        let decided = self.decided.get(&trace).cloned();
        // Otherwise a missing parent may belong to a request that is still open.
        let may_judge = unfinished.is_some() && (decided.is_some() || !open.is_partly_folded);
        let whole = decided.as_ref().filter(|decided| decided.extent == Extent::Whole);
        let is_open = |id| unfinished.is_some_and(|it| it.has_span(id));
        let is_work = |top: &PackedSpan| may_judge && top.is_marker() && !top.is_root;
        let tops = nearest(&parents(&open.spans), |_| false);
        let mut is_late = Vec::with_capacity(tops.len());
        for (span, top) in open.spans.iter().zip(&tops).map(|(it, top)| (it, &open.spans[*top])) {
            let follows = |whole: &Decided| {
                span.kind == SpanKind::StandIn
                    || Arc::ptr_eq(&open.resources[span.resource as usize], &whole.resource)
            };
            is_late.push(if top.is_root || is_open(top.parent) {
                false
            } else if !is_work(top) {
                whole.is_some_and(follows)
            } else if std::ptr::eq(span, top) && !due.contains(&top.id) {
                self.ended.push_back(Ended {
                    at: self.passes[0],
                    trace,
                    span: top.id,
                    end: top.end,
                });
                false
            } else {
                due.contains(&top.id)
            });
        }
        let mut late = open.take(trace, &is_late);
        if whole.is_some() && !unfinished.is_some_and(|it| it.has_trace(trace)) {
            open.needed.clear();
        }
        late.is_partly_folded |= decided.as_ref().is_some_and(|decided| decided.is_partly_folded);

        let tops = nearest(&parents(&late.spans), |_| false);
        let tops = tops.into_iter().map(|top| is_work(&late.spans[top]).then_some(top));
        for mut work in late.split_off(&Vec::from_iter(tops)) {
            let decision = self.decide(&work);
            let parent = work.root().parent;
            let is_parent_kept = self.kept_markers.get(&parent).is_some()
                || whole.is_some_and(|whole| whole.is_kept && !whole.is_partly_folded);
            if decision.reason.or(decision.denied.filter(|_| !is_parent_kept)).is_some() {
                let moves = |request: &&Decided| {
                    !is_parent_kept
                        && request.extent != Extent::OneOfSeveral
                        && !request.phases.contains(&(parent as u32))
                };
                work.spans[work.root].parent =
                    decided.as_ref().filter(moves).map_or(parent, |request| request.root);
                self.finish_outliving(work, decision, release);
            } else if is_parent_kept && whole.is_none_or(|whole| !whole.is_kept) {
                self.finish_outliving_as(work, true, release);
            } else if decided.as_ref().is_some_and(|it| it.extent != Extent::OneOfSeveral) {
                late.take_back(work);
            } else {
                self.finish_outliving_as(work, false, release);
            }
        }
        if let Some(Decided { root, is_kept, .. }) = decided {
            late.spans.iter().for_each(|span| self.steps.settle(span, is_kept));
            fold::finish_late(late, root, is_kept, &self.templates, &mut self.output, release);
        }
    }

    fn finish_outliving(
        &mut self,
        mut work: PendingRequest,
        decision: Decision,
        release: Release<'_>,
    ) {
        work.spans[work.root].is_root = true;
        self.export(work, decision, release);
    }

    /// For ordinary work whose request's root is not known. Its own parent stays as it is.
    fn finish_outliving_as(&mut self, work: PendingRequest, is_kept: bool, release: Release<'_>) {
        if is_kept {
            self.remember_markers(&work);
        }
        work.spans.iter().for_each(|span| self.steps.settle(span, is_kept));
        fold::finish_in_place(work, is_kept, &self.templates, &mut self.output, release);
    }
}
