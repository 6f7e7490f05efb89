//! Brings the stalls of batch steps that count tokens to the requests that they held up.
//!
//! Such a step is tied to no thread, so a stall of its scheduler has no parent until it is matched with a
//! step here. A stall in a step, of whichever process, is then copied to each member, whose own trace so
//! shows what held it up. It is also remembered for the generations that were waiting to be let in.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use kernspan_model::intervals::{Interval, length, overlap};
use kernspan_model::stall::{QUOTA, Stall, StallKind};
use kernspan_model::{
    Link, Parentage, Resource, Span, TraceState, Value, batch, keys, set_attribute,
};
use kernspan_probe::SpanContext;
use rustc_hash::FxBuildHasher;

/// A stall that ends so shortly before a step has held that step back.
const BEFORE_STEP_NS: u64 = 10_000_000;
/// A request gets stalls that took so long, and one part in so many of its step or of its wait.
const LEAST_NS: u64 = 5_000_000;
const LEAST_SHARE: u64 = 5;
/// How long a step waits for its stalls, which come late from a vendor's library.
const STEP_WAIT_NS: u64 = 3_000_000_000;
/// So many of the latest steps wait at most, and so many stalls for their steps to end.
const MAX_WAITING: usize = 512;
/// So many of the latest stalls that members got are remembered, since a generation asks at its end.
const REMEMBERED: usize = 1_024;
/// A wait gets so many of its longest stalls.
const MAX_OF_A_WAIT: usize = 16;

/// The other kinds may be the step's own work, such as waiting for the device, or a long prefill's.
pub(crate) fn reaches_members(kind: StallKind) -> bool {
    kind <= StallKind::CpuWait
}

/// What one process has finished since its last export.
#[derive(Default)]
pub(crate) struct StepNews {
    pub steps: Vec<Step>,
    /// Those with a parent are copies of spans that are exported anyway.
    pub stalls: Vec<Span>,
}

impl StepNews {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.stalls.is_empty()
    }
}

pub(crate) struct Step {
    context: SpanContext,
    thread: u32,
    start: u64,
    turn: Interval,
    members: Vec<(SpanContext, TraceState)>,
    /// The kinds and times of the stalls that its members have got.
    copied: Vec<(StallKind, Interval)>,
}

impl Step {
    pub fn of(span: &Span) -> Self {
        let is_member = |link: &&Link| {
            let phase = link.attribute(keys::BATCH_PHASE).and_then(Value::as_text);
            phase.is_none_or(|it| it != keys::FINISHED) && link.is_because(keys::MEMBER_LINK)
        };
        let members = span.links.iter().filter(is_member);
        let members = members.map(|link| (link.context, link.trace_state.clone())).collect();
        let Span { context, thread, start, .. } = *span;
        Self { context, thread, start, turn: batch::turn(span), members, copied: Vec::new() }
    }

    /// A collection stops all threads of its process. To sleep or spin between steps is to wait for requests.
    fn has(&self, stall: &Span, is_of_its_process: bool) -> bool {
        if stall.parent != 0 {
            return stall.context.trace == self.context.trace;
        }
        let is = |kind: StallKind| stall.name == kind.name();
        let middle = stall.start.midpoint(stall.end);
        let reach = match is(StallKind::Blocked) || is(StallKind::Running) {
            true => middle,
            false => stall.end.saturating_add(BEFORE_STEP_NS),
        };
        is_of_its_process
            && (is(StallKind::Gc) || stall.thread == self.thread)
            && self.start <= reach
            && middle < self.turn.1
    }

    /// Gives the stall back if the members have got it.
    #[expect(clippy::vec_box, reason = "the engine passes boxes on")]
    fn take(&mut self, stall: Span, out: &mut Vec<Box<Span>>) -> Option<SharedStall> {
        let Stall { kind, ns, reason, .. } = Stall::read(&stall)?;
        let time = (stall.start, stall.end);
        let is_copied = |it: &(StallKind, Interval)| it.0 == kind && overlap(it.1, time) > ns / 2;
        let is_new = !self.copied.iter().any(is_copied);
        // A scheduler may only be waiting for its workers meanwhile. The step's critical path will tell.
        let may_be_beside = stall.parent == 0
            && matches!(kind, StallKind::Gil | StallKind::CpuWait)
            && reason != QUOTA;
        if stall.parent == 0 && is_new {
            // The collector may have run on another thread.
            out.push(under(Span { thread: self.thread, ..stall.clone() }, &self.context));
        }
        if !reaches_members(kind) || may_be_beside || !is_new || !matters(ns, self.turn) {
            return None;
        }
        self.copied.push((kind, time));
        out.extend(self.members.iter().map(|(member, state)| copy_for(&stall, member, state)));
        let members = self.members.iter().map(|(member, _)| member.span).collect();
        Some(SharedStall { stall, ns, members })
    }
}

/// A stall that the members of its step have got.
struct SharedStall {
    stall: Span,
    ns: u64,
    /// Their span ids.
    members: Vec<u64>,
}

impl SharedStall {
    fn ns_within(&self, time: Interval) -> u64 {
        let inside = overlap((self.stall.start, self.stall.end), time);
        (self.ns as f64 * inside as f64 / self.stall.duration().max(1) as f64) as u64
    }
}

fn matters(stalled_ns: u64, time: Interval) -> bool {
    stalled_ns >= LEAST_NS.max(length(time) / LEAST_SHARE)
}

fn copy_for(stall: &Span, request: &SpanContext, state: &TraceState) -> Box<Span> {
    let mut copy = under(Span { thread: 0, trace_state: state.clone(), ..stall.clone() }, request);
    set_attribute(&mut copy.attributes, (keys::STALL_SHARED.into(), Value::Bool(true)));
    copy
}

fn under(stall: Span, parent: &SpanContext) -> Box<Span> {
    let span = FxBuildHasher.hash_one((stall.context.span, parent.span)).max(1);
    let parentage = if parent.remote { Parentage::Remote } else { Parentage::Own };
    let context = SpanContext { span, remote: false, ..*parent };
    Box::new(Span { context, parent: parent.span, parentage, ..stall })
}

/// The steps and the stalls of all processes that wait for each other, the oldest first.
#[derive(Default)]
pub(crate) struct StepStalls {
    steps: VecDeque<(Arc<Resource>, Step)>,
    stalls: VecDeque<(Arc<Resource>, Span)>,
    /// Each with the process of its step.
    shared: VecDeque<(Arc<Resource>, SharedStall)>,
}

impl StepStalls {
    /// Gives the spans that are to be exported besides.
    #[expect(clippy::vec_box, reason = "the engine passes boxes on")]
    pub fn take(&mut self, resource: &Arc<Resource>, news: StepNews) -> Vec<Box<Span>> {
        let mut out = Vec::new();
        for mut step in news.steps {
            for (its, stall) in std::mem::take(&mut self.stalls) {
                match step.has(&stall, Arc::ptr_eq(&its, resource)) {
                    true => self
                        .shared
                        .extend(step.take(stall, &mut out).map(|it| (Arc::clone(resource), it))),
                    false if stall.end.saturating_add(STEP_WAIT_NS) < step.start => {}
                    false => self.stalls.push_back((its, stall)),
                }
            }
            let is_old = |it: &(_, Step)| it.1.turn.1.saturating_add(STEP_WAIT_NS) < step.start;
            let old = self.steps.iter().take_while(|it| is_old(it)).count();
            self.steps.drain(..old.max(self.steps.len().saturating_sub(MAX_WAITING)));
            self.steps.push_back((Arc::clone(resource), step));
        }
        for stall in news.stalls {
            let mut steps = self.steps.iter_mut();
            match steps.find(|(its, step)| step.has(&stall, Arc::ptr_eq(its, resource))) {
                Some((its, step)) => {
                    self.shared.extend(step.take(stall, &mut out).map(|it| (Arc::clone(its), it)))
                }
                None => self.stalls.push_back((Arc::clone(resource), stall)),
            }
        }
        self.stalls.drain(..self.stalls.len().saturating_sub(MAX_WAITING));
        self.shared.drain(..self.shared.len().saturating_sub(REMEMBERED));
        out
    }

    /// Copies of the stalls that a generation waited behind, until `scheduler` let it in at `admitted`.
    ///
    /// The wait counts from the generation's start, and not from that of its span `queue`: a stalled
    /// scheduler may not even take note of an arrival.
    #[expect(clippy::vec_box, reason = "the engine passes boxes on")]
    pub fn waited_behind(
        &self,
        generation: &Span,
        scheduler: &Arc<Resource>,
        admitted: u64,
    ) -> Vec<Box<Span>> {
        let wait = (generation.start, admitted.min(generation.end));
        let own = self.shared.iter().filter(|(its, _)| Arc::ptr_eq(its, scheduler));
        let mut stalls =
            Vec::from_iter(own.map(|(_, it)| (it.ns_within(wait), it)).filter(|(ns, it)| {
                *ns >= LEAST_NS && !it.members.contains(&generation.context.span)
            }));
        stalls.sort_by_key(|(ns, _)| Reverse(*ns));
        stalls.truncate(MAX_OF_A_WAIT);
        if !matters(stalls.iter().map(|(ns, _)| ns).sum(), wait) {
            return Vec::new();
        }
        let copy = |(ns, it): (u64, &SharedStall)| {
            let mut copy = copy_for(&it.stall, &generation.context, &generation.trace_state);
            (copy.start, copy.end) = (copy.start.max(wait.0), copy.end.min(wait.1));
            set_attribute(&mut copy.attributes, (keys::STALL_NS.into(), ns.into()));
            copy
        };
        stalls.into_iter().map(copy).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn span(id: u64, [start, end]: [u64; 2]) -> Span {
        let context = SpanContext::new(id.into(), id, true);
        Span { context, start: start * MS, end: end * MS, ..Span::default() }
    }

    #[test]
    fn a_wait_gets_its_part_of_a_stall_of_its_own_scheduler_unless_it_has_it_as_a_member() {
        let [scheduler, worker] = [(); 2].map(|()| Arc::new(Resource { attributes: Vec::new() }));
        let mut step = span(1, [1000, 1500]);
        step.links.push(Link::because(keys::MEMBER_LINK, span(2, [0, 0]).context));
        let mut stall = *under(span(3, [1050, 1450]), &step.context);
        Stall::new(StallKind::Compile, "kernel", 200 * MS).write_on(&mut stall);
        let mut all = StepStalls::default();
        all.take(&scheduler, StepNews { steps: vec![Step::of(&step)], stalls: Vec::new() });
        assert_eq!(all.take(&worker, StepNews { steps: Vec::new(), stalls: vec![stall] }).len(), 1);

        let copies = |id, start, scheduler, admitted| {
            let copies = all.waited_behind(&span(id, [start, 9000]), scheduler, admitted * MS);
            let read =
                |it: &Span| [it.start, it.end, Stall::read(it).unwrap().ns].map(|ns| ns / MS);
            Vec::from_iter(copies.iter().map(|it| (it.parent, read(it))))
        };
        assert_eq!(copies(4, 900, &scheduler, 1500), [(4, [1050, 1450, 200])]);
        assert_eq!(copies(4, 1250, &scheduler, 1500), [(4, [1250, 1450, 100])]);
        assert_eq!(copies(2, 900, &scheduler, 1500), [], "a member");
        assert_eq!(copies(4, 900, &worker, 1500), [], "in another process's queue");
        assert_eq!(copies(4, 1460, &scheduler, 1500), [], "it came afterwards");
        assert_eq!(copies(4, 900, &scheduler, 8000), [], "it waited mostly for room");
    }
}
