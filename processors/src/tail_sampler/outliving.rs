//! Work that outlives its request, such as a background task. It is judged by itself. If it is not
//! kept for a reason of its own, it follows the decision on the request.

use std::sync::Arc;

use kernspan_model::tree::{nearest, parents};
use kernspan_model::{PackedSpan, Release};
use rustc_hash::FxHashSet;

use super::pending::{PendingRequest, PendingTrace};
use super::policy::Decision;
use super::state::{Decided, Ended, Extent, TailSampler};
use super::unfinished::Unfinished;

impl TailSampler {
    /// Takes out of an ordinary request the work that ended after it, and is to be kept.
    pub(super) fn decide_outliving(&mut self, request: &mut PendingRequest, release: Release<'_>) {
        let (root, end) = (request.root().id, request.root().end);
        let outlives = |span: &PackedSpan| span.kind.is_marker() && span.end > end;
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
        open: &mut PendingTrace,
        due: &FxHashSet<u64>,
        unfinished: Option<&Unfinished<'_>>,
        release: Release<'_>,
    ) {
        let trace = open.rest.trace;
        open.is_after_decision = self.decided.get(&trace).is_some();
        if open.is_spent() {
            return;
        }
        let decided = self.decided.get(&trace).cloned();
        // Otherwise a missing parent may belong to a request that is still open.
        let may_judge = unfinished.is_some() && (decided.is_some() || !open.rest.is_partly_folded);
        let whole = decided.as_ref().filter(|decided| decided.extent == Extent::Whole);
        let is_open = |id| unfinished.is_some_and(|it| it.has_span(id));
        let is_work = |top: &PackedSpan| may_judge && top.kind.is_marker() && !top.is_root;
        let tops = nearest(&parents(&open.rest.spans), |_| false);
        let mut is_late = Vec::with_capacity(tops.len());
        for (span, top) in
            open.rest.spans.iter().zip(&tops).map(|(it, top)| (it, &open.rest.spans[*top]))
        {
            let follows = |whole: &Decided| {
                span.kind.is_added()
                    || Arc::ptr_eq(&open.rest.resources[span.resource as usize], &whole.resource)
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
        let mut is_late = is_late.into_iter();
        let mut late = open.take(|| is_late.next() == Some(true));
        if whole.is_some() && !unfinished.is_some_and(|it| it.has_trace(trace)) {
            open.rest.needed.clear();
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
                self.remember_markers(&work);
                self.fold(&work, None, true, release);
            } else if decided.as_ref().is_some_and(|it| it.extent != Extent::OneOfSeveral) {
                late.take_back(work);
            } else {
                // Its request's root is not known, so its own parent stays as it is.
                self.fold(&work, None, false, release);
            }
        }
        if let Some(Decided { root, is_kept, .. }) = decided {
            self.fold_late(&late, root, is_kept, release);
        }
    }

    fn finish_outliving(
        &mut self,
        mut work: PendingRequest,
        decision: Decision,
        release: Release<'_>,
    ) {
        work.spans[work.root].is_root = true;
        self.export(work, decision, false, release);
    }
}
