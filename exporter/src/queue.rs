//! The bounded queue between the engine and the threads that deliver.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use kernspan_formats::{Message, MessageQueue};
use kernspan_model::SinkStatus;
use kernspan_probe::warn;
use memmap2::MmapMut;

/// Buffers kept for reuse, since fresh pages cost more than encoding into them does.
const MAX_SPARES: usize = 4;
/// While a destination works, a backlog is better left in the pool, where it is a third the size.
const BACKPRESSURE_BYTES: usize = 24 << 20;
/// Smaller messages are not worth a mapping of their own.
const MIN_MAPPED_BYTES: usize = 64 << 10;
/// A destination that takes longer than this for one message is treated as if it were down.
const STUCK_AFTER: Duration = Duration::from_secs(1);
/// A shutdown has no time for a long backoff.
const CLOSING_BACKOFF: Duration = Duration::from_millis(250);
/// A receiver that asks for a longer pause is asked again after this.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// How much may wait for a destination, and for how long.
#[derive(Clone, Copy)]
pub struct QueuePolicy {
    /// The most memory.
    pub queue_bytes: usize,
    /// The most spans.
    pub queue_spans: u64,
    /// How long one message is retried.
    pub give_up_after: Duration,
    /// The spans come from a file, which can wait: none is dropped for lack of room, and once one
    /// message has been given up on, the rest are not tried.
    pub is_upload: bool,
}

impl QueuePolicy {
    /// For a running program, with this much memory.
    pub fn of_mib(mib: usize) -> Self {
        let (queue_bytes, give_up_after) = (mib.saturating_mul(1 << 20), Duration::from_secs(300));
        Self { queue_bytes, queue_spans: u64::MAX, give_up_after, is_upload: false }
    }
}

/// Spans that were delivered, and are no longer there.
#[derive(Clone, Copy, Default)]
pub(crate) struct Removed {
    /// That is policy, and no loss.
    pub by_rotation: u64,
    pub by_others: u64,
}

/// A message that waits.
struct Waiting {
    request: Bytes,
    /// Its memory.
    bytes: usize,
    spans: u64,
}

/// A message that is being delivered.
#[derive(Clone, Copy)]
struct InFlight {
    since: Instant,
    bytes: usize,
    spans: u64,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Waiting>,
    /// What each thread is delivering.
    lanes: Vec<Option<InFlight>>,
    /// The memory of what waits and of what is being delivered.
    bytes: usize,
    /// The spans that wait or are being delivered.
    spans: u64,
    lost: u64,
    removed: Removed,
    spares: Vec<Vec<u8>>,
    /// Whether a message waits to be tried again.
    failing: bool,
    last_failure: Option<String>,
    last_warning: Option<Instant>,
    /// The receiver has asked for no requests until then.
    not_before: Option<Instant>,
    /// An upload has been given up on.
    abandoned: bool,
    deadline: Option<Instant>,
    closed: bool,
}

impl State {
    fn is_stuck(&self) -> bool {
        self.failing
            || self.lanes.iter().flatten().any(|flight| flight.since.elapsed() > STUCK_AFTER)
    }

    fn is_in_flight(&self) -> bool {
        self.lanes.iter().any(Option::is_some)
    }

    fn is_idle(&self) -> bool {
        self.waiting.is_empty() && !self.is_in_flight()
    }

    fn keep_spare(&mut self, buffer: Option<Vec<u8>>) {
        if self.spares.len() < MAX_SPARES {
            self.spares.extend(buffer);
        }
    }

    /// An outage's backlog gets pages of its own, which go back to the system once it is delivered.
    /// The allocator would keep them, and grow with each outage.
    fn hold(&mut self, Message { bytes: mut buffer, spans }: Message) -> Waiting {
        if self.is_stuck()
            && buffer.len() >= MIN_MAPPED_BYTES
            && let Ok(mut pages) = MmapMut::map_anon(buffer.len())
        {
            pages.copy_from_slice(&buffer);
            self.keep_spare(Some(buffer));
            return Waiting { bytes: pages.len(), request: Bytes::from_owner(pages), spans };
        }
        if buffer.capacity() > 2 * buffer.len() && !self.is_idle() {
            buffer.shrink_to_fit();
        }
        Waiting { bytes: buffer.capacity(), request: buffer.into(), spans }
    }

    fn drop_waiting(&mut self) {
        for message in std::mem::take(&mut self.waiting) {
            self.bytes -= message.bytes;
            self.spans -= message.spans;
            self.lost += message.spans;
        }
    }
}

pub(crate) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    /// Idle lanes but the first wait on this one, so that a trickle wakes one thread.
    changed_for_later_lanes: Condvar,
    pub policy: QueuePolicy,
    /// The destination's name in messages.
    pub name: String,
}

type Guard<'a> = MutexGuard<'a, State>;

impl Queue {
    pub fn new(name: String, policy: QueuePolicy, lanes: usize) -> Self {
        let state = State { lanes: vec![None; lanes], ..State::default() };
        let (changed, changed_for_later_lanes) = Default::default();
        Self { state: Mutex::new(state), changed, changed_for_later_lanes, policy, name }
    }

    fn state(&self) -> Guard<'_> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake_all(&self) {
        self.changed.notify_all();
        self.changed_for_later_lanes.notify_all();
    }

    fn wait_until<'a>(
        &self,
        state: Guard<'a>,
        at: Instant,
        is_over: impl Fn(&State) -> bool,
    ) -> Guard<'a> {
        let timeout = at.saturating_duration_since(Instant::now());
        let waited = self.changed.wait_timeout_while(state, timeout, |state| !is_over(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    pub fn push(&self, message: Message) {
        let mut state = self.state();
        let is_full =
            state.bytes >= self.policy.queue_bytes || state.spans >= self.policy.queue_spans;
        // The engine heeds backpressure only between batches.
        let is_overfull = state.bytes >= self.policy.queue_bytes.saturating_add(BACKPRESSURE_BYTES);
        let has_no_room = is_full && state.is_stuck() || is_overfull;
        if has_no_room && !self.policy.is_upload || state.abandoned {
            state.lost += message.spans;
            return state.keep_spare(Some(message.bytes));
        }
        let message = state.hold(message);
        state.bytes += message.bytes;
        state.spans += message.spans;
        state.waiting.push_back(message);
        self.changed.notify_all();
        if state.is_in_flight() {
            self.changed_for_later_lanes.notify_all();
        }
    }

    /// Whether the queue is still open and has had no message at `at`.
    pub fn stays_empty_until(&self, at: Instant) -> bool {
        let is_over = |state: &State| state.closed || !state.waiting.is_empty();
        !is_over(&self.wait_until(self.state(), at, is_over))
    }

    /// Waits for the next request and its count of spans. `None` once the queue is closed. A lane is
    /// used only while those before it are busy, so that a trickle needs one connection.
    pub fn pop(&self, lane: usize) -> Option<(Bytes, u64)> {
        let mut state = self.state();
        while !state.closed {
            if state.waiting.is_empty() || state.lanes[..lane].iter().any(Option::is_none) {
                let changed = if lane == 0 { &self.changed } else { &self.changed_for_later_lanes };
                state = changed.wait(state).unwrap_or_else(PoisonError::into_inner);
            } else if let Some(at) = state.not_before.filter(|at| *at > Instant::now()) {
                state = self.wait_until(state, at, |state| state.closed);
            } else {
                let Waiting { request, bytes, spans } = state.waiting.pop_front()?;
                state.lanes[lane] = Some(InFlight { since: Instant::now(), bytes, spans });
                if !state.waiting.is_empty() {
                    self.wake_all();
                }
                return Some((request, spans));
            }
        }
        None
    }

    /// Settles the message of `lane`, of which `lost` spans did not arrive.
    pub fn done(&self, lane: usize, lost: u64, removed: Removed, buffer: Option<Vec<u8>>) {
        let mut state = self.state();
        let Some(InFlight { bytes, spans, .. }) = state.lanes[lane].take() else { return };
        state.bytes -= bytes;
        state.spans -= spans;
        state.lost += lost.min(spans);
        state.removed.by_rotation += removed.by_rotation;
        state.removed.by_others += removed.by_others;
        state.failing &= lost == u64::MAX;
        state.keep_spare(buffer);
        if state.deadline.is_some() {
            self.wake_all();
        }
    }

    /// True if it is time to tell the user.
    pub fn note_failure(&self, reason: &str) -> bool {
        let mut state = self.state();
        state.last_failure = Some(reason.to_owned());
        let is_due =
            !state.closed && state.last_warning.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL);
        if is_due {
            state.last_warning = Some(Instant::now());
        }
        is_due
    }

    /// Waits before another attempt: for `backoff`, and for `at_least` in every lane. False if
    /// that is more than the message has `left`, or than a shutdown has.
    pub fn wait_to_retry(&self, backoff: Duration, at_least: Duration, left: Duration) -> bool {
        let now = Instant::now();
        let mut state = self.state();
        state.failing = true;
        state.not_before = state.not_before.max(Some(now + at_least.min(LONGEST_PAUSE)));
        loop {
            let is_closing = state.deadline.is_some() && !self.policy.is_upload;
            let backoff = if is_closing { backoff.min(CLOSING_BACKOFF) } else { backoff };
            let retry_at = (now + backoff).max(state.not_before.unwrap_or(now));
            let is_too_late = state.deadline.is_some_and(|deadline| retry_at >= deadline);
            if is_too_late || retry_at - now > left || state.closed || state.abandoned {
                if self.policy.is_upload || is_too_late {
                    state.abandoned = true;
                    state.drop_waiting();
                    self.wake_all();
                }
                return false;
            }
            if retry_at <= Instant::now() {
                return true;
            }
            let deadline = state.deadline;
            state = self
                .wait_until(state, retry_at, |state| state.deadline != deadline || state.abandoned);
        }
    }
}

/// The sink's end of a queue. Dropping it ends the threads.
pub(crate) struct Producer {
    pub queue: Arc<Queue>,
    /// How long past the shutdown deadline a delivery that is under way may take.
    pub grace: Duration,
    /// Whether an empty message comes last.
    pub ends_with_check: bool,
}

impl MessageQueue for Producer {
    fn name(&self) -> &str {
        &self.queue.name
    }

    fn spare_buffer(&self) -> Vec<u8> {
        self.queue.state().spares.pop().unwrap_or_default()
    }

    fn push(&self, message: Message) {
        self.queue.push(message);
    }

    fn status(&self) -> SinkStatus {
        let (state, policy) = (self.queue.state(), self.queue.policy);
        let is_long = state.bytes >= BACKPRESSURE_BYTES.min(policy.queue_bytes / 4 * 3)
            || state.spans >= policy.queue_spans;
        SinkStatus {
            // Waiting for a destination that is down would starve the others, so that one drops.
            has_backpressure: is_long && (policy.is_upload || !state.is_stuck()),
            is_busy: !state.is_idle(),
            lost: state.lost + state.removed.by_others,
            folded: state.removed.by_rotation,
        }
    }

    fn undelivered(&self) -> u64 {
        self.queue.state().lost
    }

    fn close(&self, deadline: Instant) {
        let (queue, name) = (&*self.queue, self.name());
        if self.ends_with_check {
            queue.push(Message::default());
        }
        let mut state = queue.state();
        state.deadline = Some(deadline);
        queue.wake_all();
        let mut state = queue.wait_until(state, deadline, State::is_idle);
        let mut timed_out = state.waiting.iter().any(|message| !message.request.is_empty())
            || state.abandoned && !queue.policy.is_upload;
        let silence = if state.is_stuck() { "it did not answer" } else { "it was too slow" };
        state.drop_waiting();
        let mut state = queue.wait_until(state, Instant::now() + self.grace, State::is_idle);
        timed_out |= state.is_in_flight();
        state.lanes.fill(None);
        state.lost += std::mem::take(&mut state.spans);
        state.closed = true;
        queue.wake_all();
        let (lost, deleted) = (state.lost, state.removed.by_rotation);
        let cause = state.last_failure.clone().unwrap_or_else(|| silence.to_owned());
        drop(state);

        let when = if timed_out { " before the shutdown deadline" } else { "" };
        if lost > 0 {
            warn(format_args!("{name} did not take {lost} spans{when}: {cause}"));
        } else if timed_out {
            warn(format_args!("{name} did not take the last request{when}: {cause}"));
        }
        if deleted > 0 {
            warn(format_args!(
                "rotation deleted the oldest {deleted} spans of {name} (KERNSPAN_OUTPUT_MIB sets the cap)"
            ));
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        let mut state = self.queue.state();
        (state.closed, state.abandoned) = (true, true);
        self.queue.wake_all();
    }
}
