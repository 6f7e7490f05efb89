//! Root spans for device work that was launched outside any marker.
//!
//! A thread launches work, waits for it, and launches more. Each such round is an *inferred step*, and
//! has a root that says which kernels it ran, so that it can be compared with others like it. What
//! fits no step goes under one root for each second, a *slice*.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use kernspan_model::{BoundedMap, Span, UNMARKED_PAUSE_NS, Value, keys};
use kernspan_probe::{CallRole, DeviceCall, SpanContext};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{Ids, LAUNCH_TIMEOUT_NS, SECOND_NS, View};
use crate::assemble::partial::{Output, Partial};

/// Shorter rounds are joined, so that a wait after each kernel does not make a trace of each.
const SHORTEST_STEP_NS: u64 = 500_000;
/// A thread that has waited for so many steps in a row will wait for the next. A pause before that
/// wait is a stall in the step, and not its end.
const HABIT: u32 = 3;
const REMEMBERED_THREADS: usize = 4096;

/// What a thread does to a device.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Act {
    Launch,
    Copy,
    /// A copy that returns when it is done.
    BlockingCopy,
    Wait,
    /// It orders the work of streams, and means nothing apart from that work.
    Order,
    Other,
}

impl Act {
    pub fn of(call: &DeviceCall, name: &str) -> Self {
        let is_copy = || ["Mem", "Buffer", "Image"].iter().any(|word| name.contains(word));
        let is_order = || ["EventRecord", "StreamWaitEvent"].iter().any(|word| name.contains(word));
        match call.role {
            // It queues a callback, and gives the device nothing to do.
            CallRole::Launch if name.contains("HostFunc") => Self::Other,
            CallRole::Launch if is_copy() => Self::Copy,
            CallRole::Launch => Self::Launch,
            CallRole::Wait if is_copy() => Self::BlockingCopy,
            CallRole::Wait => Self::Wait,
            CallRole::Poll if call.repeats > 0 => Self::Wait,
            CallRole::Other if is_order() => Self::Order,
            CallRole::Poll | CallRole::Other | CallRole::Load | CallRole::Profiler => Self::Other,
        }
    }
}

struct Root {
    partial: Partial,
    end_ns: u64,
    last_used_ns: u64,
}

impl Root {
    fn new(ids: &mut Ids) -> Self {
        let (scope, name) = (keys::GPU_SCOPE.into(), keys::UNMARKED_ROOT.into());
        let span = Box::new(Span { context: ids.next(None), scope, name, ..Span::default() });
        Self { partial: Partial { span, start_ns: u64::MAX }, end_ns: 0, last_used_ns: 0 }
    }

    fn is_unused_for(&self, ns: u64, now_ns: u64) -> bool {
        now_ns == u64::MAX || now_ns.saturating_sub(self.last_used_ns) > ns
    }
}

/// What a thread's steps so far lead one to expect of its next.
#[derive(Clone, Copy, Default)]
struct Habit {
    /// How many steps in a row were awaited.
    awaited: u32,
    /// Those of the last round.
    launches: u32,
}

struct Step {
    root: Root,
    /// From its first call's start to its last one's end.
    calls: [u64; 2],
    /// How many rounds it has, and whether the last has had its wait.
    rounds: u64,
    is_awaited: bool,
    /// Those of its last round.
    launches: u32,
    habit: Habit,
    /// The longest pause that only the habit has kept in it.
    stall_ns: u64,
    /// False if only its length has ended it.
    is_inferred: bool,
    kernels: FxHashSet<u64>,
}

impl Step {
    fn awaits_wait(&self) -> bool {
        self.rounds > 0 && !self.is_awaited && self.habit.awaited >= HABIT
    }

    /// A stall leaves a round's launches as they were. A kernel that trails one request, the idle time
    /// and the next request's first round do not.
    fn is_mostly_idle(&self) -> bool {
        let is_paused =
            self.stall_ns > UNMARKED_PAUSE_NS.max(self.calls[1].saturating_sub(self.calls[0]) / 2);
        is_paused && self.launches != self.habit.launches
    }

    fn takes(&mut self, act: Act, start_ns: u64) -> bool {
        let [length, pause] = self.calls.map(|ns| start_ns.saturating_sub(ns));
        if self.awaits_wait() {
            self.stall_ns = self.stall_ns.max(pause);
            self.is_inferred = length < LAUNCH_TIMEOUT_NS;
        } else if pause > UNMARKED_PAUSE_NS
            && (self.is_awaited || !matches!(act, Act::Wait | Act::BlockingCopy))
        {
            return false;
        } else if self.is_awaited && matches!(act, Act::Launch | Act::Copy) {
            return length < SHORTEST_STEP_NS;
        } else {
            self.is_inferred = length < SECOND_NS;
        }
        self.is_inferred
    }

    fn end(mut self, output: &mut Output) {
        if self.is_inferred && self.rounds > 0 && !self.is_mostly_idle() {
            let kernels = self.kernels.iter().fold(0, |sum: u64, it| sum.wrapping_add(*it));
            let structure = FxBuildHasher.hash_one(kernels) as u32 | 1;
            let attributes = &mut self.root.partial.span.attributes;
            attributes.push((keys::INFERRED.into(), Value::Bool(true)));
            attributes.push((keys::STRUCTURE.into(), Value::Int(structure.into())));
            attributes.extend((self.rounds > 1).then(|| (keys::SIZE.into(), self.rounds.into())));
        }
        output.end(self.root.partial, self.root.end_ns);
    }
}

/// Each thread's, oldest first.
type Steps = FxHashMap<u32, VecDeque<Step>>;

fn step_at(steps: &mut Steps, thread: u32, ns: u64) -> Option<&mut Step> {
    let steps = steps.get_mut(&thread)?;
    let index = steps.partition_point(|step| step.calls[0] <= ns).checked_sub(1)?;
    Some(&mut steps[index]).filter(|step| ns <= step.calls[1])
}

pub(super) struct UnmarkedRoots {
    steps: Steps,
    /// The [`Step::habit`] of each thread's next step.
    habits: BoundedMap<u32, Habit>,
    slices: FxHashMap<u64, Root>,
}

impl Default for UnmarkedRoots {
    fn default() -> Self {
        let (steps, slices) = Default::default();
        Self { steps, habits: BoundedMap::new(REMEMBERED_THREADS), slices }
    }
}

impl UnmarkedRoots {
    /// Takes what a thread does outside markers. It ignores what is not in the order of time.
    pub fn see(&mut self, thread: u32, act: Act, [start_ns, end_ns]: [u64; 2], ids: &mut Ids) {
        let steps = self.steps.entry(thread).or_default();
        if steps.back().is_some_and(|step| end_ns <= step.calls[1]) {
            return;
        }
        if !steps.back_mut().is_some_and(|step| step.takes(act, start_ns)) {
            if matches!(act, Act::Wait | Act::Order | Act::Other) {
                return;
            }
            steps.push_back(Step {
                root: Root::new(ids),
                calls: [start_ns, end_ns],
                rounds: 0,
                is_awaited: false,
                launches: 0,
                habit: self.habits.get(&thread).copied().unwrap_or_default(),
                stall_ns: 0,
                is_inferred: true,
                kernels: FxHashSet::default(),
            });
        }
        let Some(step) = steps.back_mut() else { return };
        step.calls = [step.calls[0].min(start_ns), end_ns];
        match act {
            Act::Launch if step.is_awaited || step.rounds == 0 => {
                (step.rounds, step.launches, step.is_awaited) = (step.rounds + 1, 1, false);
                self.habits.insert(thread, Habit::default());
            }
            Act::Launch => step.launches = step.launches.saturating_add(1),
            Act::Wait | Act::BlockingCopy if step.rounds > 0 => {
                step.is_awaited = true;
                let awaited = step.habit.awaited.saturating_add(1);
                self.habits.insert(thread, Habit { awaited, launches: step.launches });
            }
            _ => {}
        }
    }

    pub fn has_step_at(&mut self, thread: u32, ns: u64) -> bool {
        step_at(&mut self.steps, thread, ns).is_some()
    }

    /// Returns the root for a call or its work, stretched to hold `span`. A `thread` of zero is unknown.
    pub fn cover(
        &mut self,
        (thread, launch_ns): (u32, u64),
        (span, [start_ns, end_ns]): (&Span, [u64; 2]),
        view: &View<'_>,
        ids: &mut Ids,
    ) -> SpanContext {
        let root = match step_at(&mut self.steps, thread, launch_ns) {
            Some(step) => {
                match span.attribute(keys::GPU_OP).and_then(Value::as_text).map(|op| &**op) {
                    Some("kernel") => step.kernels.insert(FxBuildHasher.hash_one(&span.name)),
                    Some("graph") => {
                        step.kernels.insert(span.count(keys::GPU_GRAPH_ID).unwrap_or(0))
                    }
                    _ => false,
                };
                &mut step.root
            }
            None => self.slices.entry(launch_ns / SECOND_NS).or_insert_with(|| Root::new(ids)),
        };
        root.partial.start_ns = root.partial.start_ns.min(launch_ns).min(start_ns);
        root.partial.span.start = view.timeline.wall(root.partial.start_ns);
        root.end_ns = root.end_ns.max(end_ns);
        root.last_used_ns = view.watermark_ns;
        root.partial.span.context
    }

    pub fn end_stale(&mut self, now_ns: u64, output: &mut Output) {
        for (_, root) in self.slices.extract_if(|_, root| root.is_unused_for(SECOND_NS, now_ns)) {
            output.end(root.partial, root.end_ns);
        }
        self.steps.retain(|_, steps| {
            let is_stale = |step: &&Step| {
                let patience = if step.awaits_wait() { LAUNCH_TIMEOUT_NS } else { SECOND_NS };
                step.root.is_unused_for(patience, now_ns)
            };
            let stale = steps.iter().take_while(is_stale).count();
            steps.drain(..stale).for_each(|step| step.end(output));
            !steps.is_empty()
        });
    }
}
