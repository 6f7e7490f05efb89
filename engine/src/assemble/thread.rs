//! The engine's copy of each thread's stack of current spans.

use kernspan_model::{Span, Text, Value, keys};
use kernspan_probe::SpanContext;
use rustc_hash::FxHashMap;

use super::history::{History, Owner};
use super::partial::{Output, Partial};
use super::silence::{Place, SILENCE_NS, Silence, name_key};

/// How long history is kept, once there is more of it than [`SMALL_HISTORY`].
const HISTORY_NS: u64 = 10_000_000_000;
/// A history of so many intervals is too small to be worth evicting. A slow program's device
/// records can be very late.
const SMALL_HISTORY: usize = 50_000;
/// About 32 MiB, and twice that with the slack of the queues.
const MAX_HISTORY: usize = 800_000;
const MAX_SILENCES: usize = 2_048;

pub(super) enum Frame {
    Span(Partial),
    Entered(SpanContext),
    /// Another thread has ended its span. This blank one takes what is still added to the frame.
    Ended(Partial),
}

impl Frame {
    #[inline(always)]
    fn context(&self) -> &SpanContext {
        match self {
            Self::Span(partial) | Self::Ended(partial) => &partial.span.context,
            Self::Entered(context) => context,
        }
    }
}

#[derive(Default)]
pub(super) struct Thread {
    pub id: u32,
    pub last_ns: u64,
    pub in_gap: bool,
    pub name: Option<Text>,
    /// When it last wrote a marker. Zero before its first.
    pub changed_ns: u64,
    /// Those that have ended since they were last taken.
    pub silences: Vec<Silence>,
    /// The last span to leave its stack empty, and when.
    pub last_root: (SpanContext, u64),
    stack: Vec<Frame>,
    history: History,
    keeps_history: bool,
}

impl Thread {
    #[inline(always)]
    pub fn depth(&self) -> usize {
        self.stack.len()
    }

    #[inline(always)]
    pub fn current(&self) -> Option<&SpanContext> {
        self.stack.last().map(Frame::context)
    }

    /// Its name, for a span whose parent does not show it.
    #[inline(always)]
    pub fn name_for(&self, has_explicit_parent: bool) -> Option<&Text> {
        let is_outermost = || !matches!(self.stack.last(), Some(Frame::Span(_)));
        self.name.as_ref().filter(|_| has_explicit_parent || is_outermost())
    }

    fn present_owner(&self) -> Owner {
        if self.in_gap {
            Owner::Unknown
        } else {
            let open = self.stack.iter().rfind(|frame| !matches!(frame, Frame::Ended(_)));
            open.map_or(Owner::Nobody, |frame| Owner::Span(*frame.context()))
        }
    }

    /// Returns `ns`, but never a time before the last: each pass converts ticks a little differently.
    #[inline(always)]
    pub fn advance_to(&mut self, ns: u64) -> u64 {
        self.last_ns = self.last_ns.max(ns);
        self.last_ns
    }

    /// Like [`advance_to`](Self::advance_to), for a marker, at which the current span may change.
    #[inline(always)]
    pub fn before_change(&mut self, ns: u64) -> u64 {
        self.end_interval(ns, None)
    }

    /// The same, for the end of a span that was never pushed.
    #[inline(always)]
    pub fn before_leaving(&mut self, ns: u64, span: &Span) -> u64 {
        self.end_interval(ns, Some(span))
    }

    /// Both of those at once for a leaf that ends at `ns`, unless its span is needed for that.
    #[inline(always)]
    pub fn try_pass_leaf(&mut self, ns: u64) -> bool {
        let is_plain = !self.keeps_history && ns - self.changed_ns < SILENCE_NS;
        if is_plain {
            (self.last_ns, self.changed_ns) = (ns, ns);
            self.history.skip_to(ns);
        }
        is_plain
    }

    #[inline(always)]
    fn end_interval(&mut self, ns: u64, leaf: Option<&Span>) -> u64 {
        let ns = self.advance_to(ns);
        if ns - self.changed_ns >= SILENCE_NS {
            self.end_silence(ns, leaf);
        }
        self.changed_ns = ns;
        if self.keeps_history {
            let owner = leaf.map_or_else(|| self.present_owner(), |it| Owner::Span(it.context));
            self.history.end_interval(ns, owner);
        } else {
            self.history.skip_to(ns);
        }
        ns
    }

    #[cold]
    fn end_silence(&mut self, ns: u64, leaf: Option<&Span>) {
        let place =
            leaf.map_or_else(|| self.place(), |it| Some(self.place_of(it.context, Some(it))));
        // Only another thread's ends of this one's spans can add any while it is not read.
        if self.silences.len() < MAX_SILENCES {
            self.silences.push(Silence { time: (self.changed_ns, ns), place, is_overdue: false });
        }
    }

    /// Where it is now. `None` outside all spans, or if that is not known.
    pub fn place(&self) -> Option<Place> {
        match self.stack.iter().rfind(|frame| !matches!(frame, Frame::Ended(_)))? {
            _ if self.in_gap => None,
            Frame::Span(partial) => Some(self.place_of(partial.span.context, Some(&partial.span))),
            frame => Some(self.place_of(*frame.context(), None)),
        }
    }

    fn place_of(&self, span: SpanContext, begun: Option<&Span>) -> Place {
        let open = self.stack.iter().filter(|frame| !matches!(frame, Frame::Ended(_)));
        let root = open.map(Frame::context).find(|it| it.trace == span.trace);
        Place { span, root: root.copied().unwrap_or(span), name: begun.map(name_key) }
    }

    /// The spans that it has begun and not ended.
    pub fn spans(&self) -> impl Iterator<Item = &Partial> {
        self.stack
            .iter()
            .filter_map(|it| if let Frame::Span(open) = it { Some(open) } else { None })
    }

    #[inline(always)]
    pub fn push(&mut self, frame: Frame) {
        self.stack.push(frame);
    }

    #[inline(always)]
    pub fn span_mut(&mut self, above: usize) -> Option<&mut Partial> {
        match self.stack.iter_mut().nth_back(above)? {
            Frame::Span(partial) | Frame::Ended(partial) => Some(partial),
            Frame::Entered(_) => None,
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, above: usize) -> Option<Frame> {
        if let [root] = &self.stack[..] {
            self.last_root = (*root.context(), self.last_ns);
        }
        if above == 0 {
            return self.stack.pop();
        }
        Some(self.stack.remove(self.stack.len().checked_sub(above + 1)?))
    }

    /// Takes a span off the stack for another thread, which ends it at `ns`.
    fn release(&mut self, span: u64, ns: u64) -> Option<Partial> {
        let began =
            |frame: &Frame| matches!(frame, Frame::Span(it) if it.span.context.span == span);
        let index = self.stack.iter().position(began)?;
        self.before_change(ns);
        let mut blank = Partial { span: Box::default(), start_ns: ns };
        blank.span.context = *self.stack[index].context();
        match std::mem::replace(&mut self.stack[index], Frame::Ended(blank)) {
            Frame::Span(partial) => Some(partial),
            _ => None,
        }
    }

    fn is_worth_keeping(&self, evicted_until: &mut u64) -> bool {
        let keep = self.depth() > 0 || self.in_gap || self.history.len() > 0 || self.name.is_some();
        if !keep {
            *evicted_until = self.last_ns.max(*evicted_until);
        }
        keep
    }

    /// Ends the spans of a thread that is gone.
    pub fn abandon(&mut self, ns: u64, output: &mut Output) {
        // Launches since the last change were under the frames that are still open.
        if self.present_owner() != Owner::Nobody {
            self.before_change(kernspan_probe::clock::monotonic_ns());
            (self.last_ns, self.changed_ns) = (ns, ns);
            self.silences.clear();
        }
        (self.in_gap, self.name) = (false, None);
        for frame in std::mem::take(&mut self.stack).into_iter().rev() {
            if let Frame::Span(partial) = frame {
                output.end_unfinished(partial, ns);
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Threads {
    by_id: FxHashMap<u32, Thread>,
    /// The latest time in the history of any thread that has been evicted altogether.
    evicted_until: u64,
}

impl Threads {
    pub fn take(&mut self, id: u32, keeps_history: bool) -> Thread {
        let thread = self.by_id.remove(&id).unwrap_or_else(|| {
            // It may be a thread that we have forgotten.
            let mut thread = Thread::default();
            thread.history.skip_to(self.evicted_until);
            thread
        });
        Thread { id, keeps_history, ..thread }
    }

    pub fn put_back(&mut self, thread: Thread, has_ended: bool) {
        if !has_ended || thread.is_worth_keeping(&mut self.evicted_until) {
            self.by_id.insert(thread.id, thread);
        }
    }

    /// Takes a span from the thread that it is tied to, since another one ends it at `ns`.
    pub fn untie(&mut self, span: u64, ns: u64) -> Option<Partial> {
        let mut partial = self.by_id.values_mut().find_map(|thread| thread.release(span, ns))?;
        partial.span.attributes.push((keys::ASYNC.into(), Value::Bool(true)));
        Some(partial)
    }

    pub fn owner(&self, thread: u32, ns: u64) -> Owner {
        match self.by_id.get(&thread) {
            Some(thread) => thread.history.owner_at(ns).unwrap_or_else(|| thread.present_owner()),
            None if ns < self.evicted_until => Owner::Unknown,
            None => Owner::Nobody,
        }
    }

    /// The first span that a thread entered in that time.
    pub fn first_span(&self, thread: u32, time: (u64, u64)) -> Option<SpanContext> {
        let thread = self.by_id.get(&thread)?;
        let is_present = (time.0..=time.1).contains(&thread.changed_ns);
        thread.history.first_span(time).or(thread.present_owner().span().filter(|_| is_present))
    }

    pub fn evict_old_history(&mut self, now_ns: u64) {
        let (mut limit, mut age) = (SMALL_HISTORY, HISTORY_NS);
        while self.by_id.values().map(|thread| thread.history.len()).sum::<usize>() > limit {
            // With no age left, even times that claim to be in the future go.
            let cutoff = if age == 0 { u64::MAX } else { now_ns.saturating_sub(age) };
            self.by_id.retain(|_, thread| {
                thread.history.evict_before(cutoff);
                thread.is_worth_keeping(&mut self.evicted_until)
            });
            if age == 0 {
                break;
            }
            (limit, age) = (MAX_HISTORY, age * 3 / 4);
        }
    }

    /// The ids of the `tracestate`s of all frames.
    pub fn state_ids(&self) -> impl Iterator<Item = u32> {
        self.by_id.values().flat_map(|thread| &thread.stack).flat_map(|frame| {
            let (partial, entered) = match frame {
                Frame::Span(partial) | Frame::Ended(partial) => (Some(partial), None),
                Frame::Entered(context) => (None, Some(context.state_id)),
            };
            partial.into_iter().flat_map(Partial::state_ids).chain(entered)
        })
    }

    pub fn spans(&self) -> impl Iterator<Item = &Partial> {
        self.by_id.values().flat_map(Thread::spans)
    }

    pub fn get(&self, id: u32) -> Option<&Thread> {
        self.by_id.get(&id)
    }

    pub fn abandon_all(&mut self, ns: u64, output: &mut Output) {
        self.by_id.values_mut().for_each(|thread| thread.abandon(ns, output));
    }
}
