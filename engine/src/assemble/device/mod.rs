//! The join, which finds the parent of device work: the span that was current on the launching
//! thread at the time of the launch.
//!
//! Work is reported after it has finished, so it waits here until its launch is known and the
//! watermark has passed that time.

mod collectives;
mod describe;
mod kernel_name;
mod launches;
mod operation;
mod spins;
mod steps;
mod unmarked;

use collectives::Collectives;
use describe::{Describer, Label};
use kernspan_model::stall::{Stall, StallKind};
use kernspan_model::{Anomaly, Cause, Counts, Parentage, Span, Text, Value, keys};
use kernspan_probe::{CallRole, DeviceCall, DeviceOp, DeviceWork, Name, Seed, SpanContext};
use launches::{Launches, Origin};
use spins::{Call, Spins};
use steps::StepNames;
use unmarked::{Act, UnmarkedRoots};

use super::MAX_WAITING;
use super::history::Owner;
use super::partial::{Output, parentage};
use super::thread::Threads;
use crate::names::Names;
use crate::timeline::Timeline;

const SECOND_NS: u64 = 1_000_000_000;
/// A device clock that is further off than this is taken to be broken.
const MAX_CLOCK_ERROR_NS: u64 = SECOND_NS;
/// How long work waits for the record of its launch, which may sit in a buffer beside a long kernel.
const LAUNCH_TIMEOUT_NS: u64 = 10 * SECOND_NS;

/// Looking for lost launches more often than this would slow an engine that is already behind.
const SEARCH_INTERVAL_NS: u64 = SECOND_NS / 10;

const MAX_CARDS: usize = 64;

/// Ids for spans that no record began.
struct Ids {
    seed: Seed,
    last_serial: u64,
}

impl Ids {
    fn next(&mut self, parent: Option<&SpanContext>) -> SpanContext {
        self.last_serial += 1;
        self.seed.context(self.last_serial, parent)
    }
}

struct PendingWork {
    work: DeviceWork,
    label: Label,
    arrived_ns: u64,
}

/// What the join reads of the rest of the engine.
pub(super) struct View<'a> {
    /// The records of all threads have arrived up to this time.
    pub watermark_ns: u64,
    /// The serial of a recent record.
    pub serial: u64,
    pub threads: &'a Threads,
    pub names: &'a Names,
    pub timeline: &'a Timeline,
}

impl View<'_> {
    /// `None` until the watermark has passed `ns`.
    fn origin(&self, thread: u32, ns: u64) -> Option<Origin> {
        (ns < self.watermark_ns).then(|| Origin {
            owner: self.threads.owner(thread, ns),
            thread,
            ns,
        })
    }
}

pub(super) struct DeviceJoin {
    ids: Ids,
    /// When the run that is being read was copied.
    pub now_ns: u64,
    work: Vec<PendingWork>,
    /// Work whose launch was not known when it was first tried.
    unmatched: Vec<PendingWork>,
    next_search_ns: u64,
    calls: Vec<(DeviceCall, Text)>,
    /// The thread, id and role of the last call that became a span.
    last_call: Option<(u32, u32, CallRole)>,
    spins: Spins,
    launches: Launches,
    describer: Describer,
    collectives: Collectives,
    /// The ids of the name and the UUID of each device that has done work.
    pub cards: Vec<[u32; 2]>,
    step_names: StepNames,
    unmarked: UnmarkedRoots,
}

impl DeviceJoin {
    pub fn new(seed: Seed) -> Self {
        Self {
            // No record has a serial this high.
            ids: Ids { seed, last_serial: 1 << 63 },
            now_ns: 0,
            work: Vec::new(),
            unmatched: Vec::new(),
            next_search_ns: 0,
            calls: Vec::new(),
            last_call: None,
            spins: Spins::default(),
            launches: Launches::new(launches::GENERATION),
            describer: Describer::default(),
            collectives: Collectives::default(),
            cards: Vec::new(),
            step_names: StepNames::default(),
            unmarked: UnmarkedRoots::default(),
        }
    }

    /// The context of a root that no record began.
    pub fn new_trace(&mut self) -> SpanContext {
        self.ids.next(None)
    }

    /// Takes a marker that is being timed on a stream.
    pub fn expect_step(&mut self, marker: &Span) {
        self.step_names.learn(marker);
    }

    /// Takes a marker that calls a collective, and began at `ns`.
    pub fn expect_collective(&mut self, marker: &Span, ns: u64) {
        self.collectives.learn(marker, ns);
    }

    /// Buffers `work` until its launch is known and the watermark has passed it.
    pub fn add_work(
        &mut self,
        work: DeviceWork,
        name: Name<'_>,
        names: &Names,
        counts: &mut Counts,
    ) {
        let arrived_ns = self.now_ns;
        if !self.cards.contains(&work.device_names) && self.cards.len() < MAX_CARDS {
            self.cards.push(work.device_names);
        }
        if is_possible(work.start_ns, work.end_ns, arrived_ns) {
            self.work.push(PendingWork {
                work,
                label: self.describer.label(&work, name, names),
                arrived_ns,
            });
        } else {
            counts[Cause::InvalidTime] += 1;
        }
    }

    pub fn add_call(&mut self, call: DeviceCall, name: Text, counts: &mut Counts) {
        // A call that had not returned when its buffer was taken has a start only.
        let call = DeviceCall {
            end_ns: if call.end_ns == 0 { call.start_ns } else { call.end_ns },
            ..call
        };
        if is_possible(call.start_ns, call.end_ns, self.now_ns) {
            self.calls.push((call, name));
        } else {
            counts[Cause::InvalidTime] += 1;
        }
    }

    /// `full` is called whenever there is a batch of spans.
    pub fn advance_watermark(
        &mut self,
        view: &View<'_>,
        output: &mut Output,
        mut full: impl FnMut(&mut Output),
    ) {
        let mut calls = std::mem::take(&mut self.calls);
        calls.retain_mut(|(call, name)| {
            let Some(origin) = view.origin(call.thread, call.start_ns.midpoint(call.end_ns)) else {
                return true;
            };
            if call.role == CallRole::Load {
                self.finish_load(call, std::mem::take(name), origin, view, output);
                return false;
            }
            if !self.is_new(call, origin) {
                return false;
            }
            let call = Call { call: *call, name: std::mem::take(name), origin };
            if let Some(spin) = self.spins.ended_by(&call) {
                self.finish_call(spin, view, output);
            }
            match call.call.role {
                CallRole::Poll => self.spins.add(call),
                _ => self.finish_call(call, view, output),
            }
            if output.has_batch() {
                full(output);
            }
            false
        });
        self.calls = calls;
        for spin in self.spins.ended_before(view.watermark_ns) {
            self.finish_call(spin, view, output);
        }

        let mut work = std::mem::take(&mut self.work);
        if view.watermark_ns >= self.next_search_ns || self.unmatched.len() > MAX_WAITING {
            self.next_search_ns = view.watermark_ns.saturating_add(SEARCH_INTERVAL_NS);
            work.splice(..0, self.unmatched.drain(..));
        }
        let mut excess = work.len().saturating_sub(MAX_WAITING / 2);
        work.retain_mut(|PendingWork { work, label, arrived_ns }| {
            let unknown = Origin { owner: Owner::Unknown, thread: 0, ns: work.start_ns };
            let origin = match work.launch {
                Some(launch) => view.origin(launch.thread, launch.ns),
                None if work.api.info().joins_by_correlation => {
                    self.launches.get(&work.correlation).copied()
                }
                None => Some(unknown),
            };
            if origin.is_none()
                && excess == 0
                && view.watermark_ns.saturating_sub(*arrived_ns) < LAUNCH_TIMEOUT_NS
            {
                return true;
            }
            excess = excess.saturating_sub(1);
            // It was launched just before its window opened.
            if origin.is_none() && work.is_in_window {
                output.folded_early += 1;
                return false;
            }
            let origin = origin.unwrap_or(unknown);
            if origin.ns == 0 || origin.ns > work.start_ns + MAX_CLOCK_ERROR_NS {
                output.counts[Cause::InvalidTime] += 1;
                return false;
            }
            if work.op == DeviceOp::Step {
                label.name = self.step_names.take(origin.owner);
                steps::note_step(&mut output.window_news, work, origin, label.name.clone());
            } else if work.is_in_window && !label.is_collective {
                // A collective that has become slow is waiting for a rank.
                steps::note_kernel(&mut output.window_news, work, origin, label.title());
            }
            let (mut span, is_collective) = (output.blank(), label.is_collective);
            describe::work(&mut span, work, std::mem::take(label), origin.ns, view.names);
            output.has_collectives |=
                self.collectives.describe(&mut span, work, is_collective, origin).is_some();
            // Its call may be recorded later, or never.
            if origin.owner == Owner::Nobody {
                let is_kernel = matches!(work.op, DeviceOp::Kernel | DeviceOp::Graph);
                let act = if is_kernel { Act::Launch } else { Act::Copy };
                self.unmarked.see(origin.thread, act, [origin.ns; 2], &mut self.ids);
            }
            self.place(span, origin, [work.start_ns, work.end_ns], view, output);
            if output.has_batch() {
                full(output);
            }
            false
        });
        self.unmatched.append(&mut work);
        self.work = work;
        self.unmarked.end_stale(view.watermark_ns, output);
    }

    /// False for a duplicate. In an API that joins by correlation, such as CUDA, a runtime call and
    /// the driver call inside it share an id, and make one span. Work names only that id, so the
    /// launch is remembered too.
    fn is_new(&mut self, call: &DeviceCall, origin: Origin) -> bool {
        match call.role {
            _ if !call.api.info().joins_by_correlation => true,
            CallRole::Launch | CallRole::Wait => {
                // A call of another role inside it may have entered the id already.
                let inner = (call.thread, call.correlation, CallRole::Other);
                self.launches.insert(call.correlation, origin)
                    || self.last_call.take_if(|last| *last == inner).is_some()
            }
            role => {
                // A call that seemed to launch nothing may yet get work. A spin gets none, and would
                // push the launch that it waits for out of the table.
                if role == CallRole::Other {
                    self.launches.insert(call.correlation, origin);
                }
                let this = Some((call.thread, call.correlation, role));
                std::mem::replace(&mut self.last_call, this) != this
            }
        }
    }

    #[inline(always)]
    fn finish_call(
        &mut self,
        Call { call, name, origin }: Call,
        view: &View<'_>,
        output: &mut Output,
    ) {
        if origin.owner == Owner::Nobody {
            let act = Act::of(&call, &name);
            self.unmarked.see(call.thread, act, [call.start_ns, call.end_ns], &mut self.ids);
            // vLLM records events between its steps. A root of those alone would pass for a request.
            if act == Act::Order && !self.unmarked.has_step_at(call.thread, origin.ns) {
                output.folded_early += 1;
                return;
            }
        }
        let mut span = output.blank();
        describe::call(&mut span, &call, name);
        self.place(span, origin, [call.start_ns, call.end_ns], view, output);
    }

    #[cold]
    fn finish_load(
        &mut self,
        call: &DeviceCall,
        reason: Text,
        origin: Origin,
        view: &View<'_>,
        output: &mut Output,
    ) {
        if output.usual.is_some() && origin.owner != Owner::Unknown {
            let mut span = Box::new(Span { thread: call.thread, ..Span::default() });
            Stall::new(StallKind::Compile, reason, call.end_ns - call.start_ns).write_on(&mut span);
            self.place(span, origin, [call.start_ns, call.end_ns], view, output);
        }
    }

    /// Gives a span its parent and its times, and finishes it.
    fn place(
        &mut self,
        mut span: Box<Span>,
        origin: Origin,
        [start_ns, end_ns]: [u64; 2],
        view: &View<'_>,
        output: &mut Output,
    ) {
        if origin.owner == Owner::Unknown {
            output.counts[Anomaly::Orphan] += 1;
            span.attributes.push((keys::INCOMPLETE.into(), Value::Bool(true)));
        }
        let parent = match origin.owner {
            Owner::Span(context) => context,
            _ => {
                let (launch, time) = ((origin.thread, origin.ns), [start_ns, end_ns]);
                self.unmarked.cover(launch, (&span, time), view, &mut self.ids)
            }
        };
        span.context = self.ids.next(Some(&parent));
        span.parent = parent.span;
        span.parentage = match origin.owner {
            Owner::Span(_) => parentage(&self.ids.seed, &parent, view.serial),
            _ => Parentage::Own,
        };
        // By the wall offset at the launch, which is the parent's.
        span.start = view.timeline.wall(origin.ns).wrapping_add(start_ns.wrapping_sub(origin.ns));
        span.end = span.start.saturating_add(end_ns - start_ns);
        output.push(span);
    }
}

/// What has been reported has ended by now, give or take the error of the device's clock.
fn is_possible(start_ns: u64, end_ns: u64, now_ns: u64) -> bool {
    start_ns != 0 && start_ns <= end_ns && end_ns <= now_ns + MAX_CLOCK_ERROR_NS
}
