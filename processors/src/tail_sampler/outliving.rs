//! Work that outlives its request, such as a background task. It is judged by itself. If it is not
//! kept for a reason of its own, it follows the decision on the request.

use std::sync::Arc;

use kernspan_model::Release;
use kernspan_model::Resource;
use rustc_hash::FxHashSet;

use super::held::{Held, Kind};
use super::judge::Verdict;
use super::open::{Open, Request, nearest, parents};
use super::unfinished::Unfinished;
use super::{Ended, TailSampler, TraceId, fold};

const REMEMBERED_PHASES: usize = 16;

/// What became of the request that a whole trace is, or else of the trace's last one.
#[derive(Clone)]
pub(super) struct Decided {
    root: u64,
    extent: Extent,
    is_kept: bool,
    was_thinned: bool,
    resource: Arc<Resource>,
    /// The low halves of the ids of some phases in its outline.
    phases: Box<[u32]>,
}

/// How much of its trace a request is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    Whole,
    /// The root is another's, and this is our only request so far.
    Only,
    /// It is not known to which of the trace's requests a late span belongs.
    OneOfSeveral,
}

impl TailSampler {
    /// Notes the decision on a request, for what comes after it.
    pub(super) fn remember(&mut self, request: &Request, is_kept: bool) {
        let root = request.root();
        let extent = match self.decided.get(&request.trace).map(|earlier| earlier.extent) {
            _ if root.parent == 0 => Extent::Whole,
            None => Extent::Only,
            Some(Extent::Whole) => return,
            Some(_) => Extent::OneOfSeveral,
        };
        let is_inner_phase = |held: &&Held| held.kind == Kind::Phase && held.id != root.id;
        let phases = request.held.iter().rev().filter(is_inner_phase).take(REMEMBERED_PHASES);
        let decided = Decided {
            root: root.id,
            extent,
            is_kept,
            was_thinned: request.was_thinned,
            resource: Arc::clone(request.resource_of(root)),
            phases: phases.map(|phase| phase.id as u32).collect(),
        };
        self.decided.insert(request.trace, decided);
    }

    /// Takes out of an ordinary request the work that ended after it, and is to be kept.
    pub(super) fn judge_outliving(&mut self, request: &mut Request, release: Release<'_>) {
        let (root, end) = (request.root().id, request.root().end);
        let outlives = |held: &Held| held.is_marker() && held.end > end;
        if !request.held.iter().any(outlives) {
            return;
        }
        let parents = parents(&request.held);
        let is_top = |index: usize| {
            outlives(&request.held[index])
                && (parents[index] == index || !outlives(&request.held[parents[index]]))
        };
        let tops = nearest(&parents, is_top);
        let tops: Vec<_> = tops.into_iter().map(|top| is_top(top).then_some(top)).collect();
        let has_parent: FxHashSet<_> = (0..parents.len())
            .filter(|index| tops[*index] == Some(*index) && parents[*index] != *index)
            .map(|index| request.held[index].id)
            .collect();
        for mut work in request.split_off(&tops) {
            let verdict = self.judge(&work);
            if verdict.reason.or(verdict.denied).is_none() {
                request.take_back(work);
                continue;
            }
            match has_parent.contains(&work.root().id) {
                true => _ = request.needed.insert(work.root().parent),
                false => work.held[work.root].parent = root,
            }
            self.finish_outliving(work, verdict, release);
        }
        request.root = request.held.iter().rposition(|held| held.id == root).unwrap_or(0);
    }

    /// Settles what has come since a request of the trace was decided on, but for what lies under a
    /// span that is still open. Of the work that has ended, only `due` has had time to get its
    /// device records.
    pub(super) fn settle_late(
        &mut self,
        (trace, open): (TraceId, &mut Open),
        due: &FxHashSet<u64>,
        unfinished: Option<&Unfinished<'_>>,
        release: Release<'_>,
    ) {
        open.is_after_decision = self.decided.get(&trace).is_some();
        if open.held.is_empty() && open.needed.is_empty() {
            return;
        }
        let decided = self.decided.get(&trace).cloned();
        // Otherwise a missing parent may belong to a request that is still open.
        let may_judge = unfinished.is_some() && (decided.is_some() || !open.was_thinned);
        let whole = decided.as_ref().filter(|decided| decided.extent == Extent::Whole);
        let is_open = |id| unfinished.is_some_and(|it| it.has_span(id));
        let is_work = |top: &Held| may_judge && top.is_marker() && !top.is_root;
        let tops = nearest(&parents(&open.held), |_| false);
        let mut is_late = Vec::with_capacity(tops.len());
        for (held, top) in open.held.iter().zip(&tops).map(|(it, top)| (it, &open.held[*top])) {
            let follows = |whole: &Decided| {
                held.kind == Kind::StandIn
                    || Arc::ptr_eq(&open.resources[held.resource as usize], &whole.resource)
            };
            is_late.push(if top.is_root || is_open(top.parent) {
                false
            } else if !is_work(top) {
                whole.is_some_and(follows)
            } else if std::ptr::eq(held, top) && !due.contains(&top.id) {
                self.ended.push_back(Ended { at: self.passes[0], trace, span: top.id });
                false
            } else {
                due.contains(&top.id)
            });
        }
        let mut late = open.take(trace, &is_late);
        if whole.is_some() && !unfinished.is_some_and(|it| it.has_trace(trace)) {
            open.needed.clear();
        }
        late.was_thinned |= decided.as_ref().is_some_and(|decided| decided.was_thinned);

        let tops = nearest(&parents(&late.held), |_| false);
        let tops = tops.into_iter().map(|top| is_work(&late.held[top]).then_some(top));
        for mut work in late.split_off(&Vec::from_iter(tops)) {
            let verdict = self.judge(&work);
            let parent = work.root().parent;
            let is_parent_kept = self.kept_markers.get(&parent).is_some()
                || whole.is_some_and(|whole| whole.is_kept && !whole.was_thinned);
            if verdict.reason.or(verdict.denied.filter(|_| !is_parent_kept)).is_some() {
                let moves = |request: &&Decided| {
                    !is_parent_kept
                        && request.extent != Extent::OneOfSeveral
                        && !request.phases.contains(&(parent as u32))
                };
                work.held[work.root].parent =
                    decided.as_ref().filter(moves).map_or(parent, |request| request.root);
                self.finish_outliving(work, verdict, release);
            } else if is_parent_kept && whole.is_none_or(|whole| !whole.is_kept) {
                self.finish_outliving_as(work, true, release);
            } else if decided.as_ref().is_some_and(|it| it.extent != Extent::OneOfSeveral) {
                late.take_back(work);
            } else {
                self.finish_outliving_as(work, false, release);
            }
        }
        if let Some(Decided { root, is_kept, .. }) = decided {
            late.held.iter().for_each(|held| self.steps.settle(held, is_kept));
            fold::finish_late(late, root, is_kept, &self.looks, &mut self.output, release);
        }
    }

    fn finish_outliving(&mut self, mut work: Request, verdict: Verdict, release: Release<'_>) {
        work.held[work.root].is_root = true;
        self.let_go(work, verdict, release);
    }

    /// For ordinary work whose request's root is not known. Its own parent stays as it is.
    fn finish_outliving_as(&mut self, work: Request, is_kept: bool, release: Release<'_>) {
        if is_kept {
            self.remember_markers(&work);
        }
        work.held.iter().for_each(|held| self.steps.settle(held, is_kept));
        fold::finish_in_place(work, is_kept, &self.looks, &mut self.output, release);
    }
}
