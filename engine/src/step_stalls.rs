//! Brings stalls to the members of the batch steps that count tokens.
//!
//! Such a step is tied to no thread, so a stall of its scheduler has no parent until it is matched with a
//! step here. A stall in a step, of whichever process, is then copied to each member, whose own trace so
//! shows what held it up.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use kernspan_model::intervals::{Interval, overlap};
use kernspan_model::stall::{QUOTA, Stall, StallKind};
use kernspan_model::{
    Link, Parentage, Resource, Span, TraceState, Value, batch, keys, set_attribute,
};
use kernspan_probe::SpanContext;
use rustc_hash::FxBuildHasher;

/// A stall that ends so shortly before a step has held that step back.
const BEFORE_STEP_NS: u64 = 10_000_000;
/// Members get a stall that is so long, and one part in so many of their step.
const LEAST_NS: u64 = 5_000_000;
const LEAST_SHARE: u64 = 5;
/// How long a step waits for its stalls, which come late from a vendor's library.
const STEP_WAIT_NS: u64 = 3_000_000_000;
/// So many of the latest steps wait at most, and so many stalls for their steps to end.
const MAX_WAITING: usize = 512;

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

    #[expect(clippy::vec_box, reason = "the engine passes boxes on")]
    fn take(&mut self, stall: Span, out: &mut Vec<Box<Span>>) {
        let Some(Stall { kind, ns, reason, .. }) = Stall::read(&stall) else { return };
        let time = (stall.start, stall.end);
        let is_copied = |it: &(StallKind, Interval)| it.0 == kind && overlap(it.1, time) > ns / 2;
        let is_new = !self.copied.iter().any(is_copied);
        // A scheduler may only be waiting for its workers meanwhile. The step's critical path will tell.
        let may_be_beside = stall.parent == 0
            && matches!(kind, StallKind::Gil | StallKind::CpuWait)
            && reason != QUOTA;
        if reaches_members(kind)
            && !may_be_beside
            && is_new
            && ns >= LEAST_NS.max((self.turn.1 - self.turn.0) / LEAST_SHARE)
        {
            self.copied.push((kind, time));
            for (member, state) in &self.members {
                let mut copy =
                    under(Span { thread: 0, trace_state: state.clone(), ..stall.clone() }, member);
                set_attribute(&mut copy.attributes, (keys::STALL_SHARED.into(), Value::Bool(true)));
                out.push(copy);
            }
        }
        if stall.parent == 0 && is_new {
            // The collector may have run on another thread.
            out.push(under(Span { thread: self.thread, ..stall }, &self.context));
        }
    }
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
}

impl StepStalls {
    /// Gives the spans that are to be exported besides.
    #[expect(clippy::vec_box, reason = "the engine passes boxes on")]
    pub fn take(&mut self, resource: &Arc<Resource>, news: StepNews) -> Vec<Box<Span>> {
        let mut out = Vec::new();
        for mut step in news.steps {
            for (its, stall) in std::mem::take(&mut self.stalls) {
                match step.has(&stall, Arc::ptr_eq(&its, resource)) {
                    true => step.take(stall, &mut out),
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
                Some((_, step)) => step.take(stall, &mut out),
                None => self.stalls.push_back((Arc::clone(resource), stall)),
            }
        }
        self.stalls.drain(..self.stalls.len().saturating_sub(MAX_WAITING));
        out
    }
}
