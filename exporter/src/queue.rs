//! The bounded queue between the engine and the threads that deliver.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use memmap2::MmapMut;

use crate::delivery::{Policy, Removed};
use kernspan_formats::otlp::Message;

/// Buffers kept for reuse, since fresh pages cost more than encoding into them does.
const MAX_SPARES: usize = 4;
/// While a destination works, a backlog is better left in the pool, where it is a third the size.
const PAUSE_BYTES: usize = 24 << 20;
/// Smaller messages are not worth a mapping of their own.
const MIN_MAPPED_BYTES: usize = 64 << 10;
/// A destination that takes longer than this for one message is treated as if it were down.
const STUCK_AFTER: Duration = Duration::from_secs(1);
/// A shutdown has no time for a long backoff.
const CLOSING_BACKOFF: Duration = Duration::from_millis(250);
/// A receiver that asks for a longer pause is asked again after this.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(30);

/// A message that waits.
struct Waiting {
    request: Bytes,
    /// Its memory.
    bytes: usize,
    spans: u64,
}

/// A message that is being delivered.
#[derive(Clone, Copy)]
struct Flight {
    since: Instant,
    bytes: usize,
    spans: u64,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Waiting>,
    /// What each thread is delivering.
    lanes: Vec<Option<Flight>>,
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
    last_complaint: Option<Instant>,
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

/// How a queue ended.
pub(crate) struct Outcome {
    pub undelivered: u64,
    pub deleted: u64,
    pub timed_out: bool,
    pub cause: String,
}

pub(crate) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    policy: Policy,
}

type Guard<'a> = MutexGuard<'a, State>;

impl Queue {
    pub fn new(policy: Policy, lanes: usize) -> Self {
        let state = State { lanes: vec![None; lanes], ..State::default() };
        Self { state: Mutex::new(state), changed: Condvar::new(), policy }
    }

    fn state(&self) -> Guard<'_> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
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

    /// Waiting for a destination that is down would starve the others, so that one drops instead.
    pub fn wants_pause(&self) -> bool {
        let state = self.state();
        let is_long = state.bytes >= PAUSE_BYTES.min(self.policy.queue_bytes / 4 * 3)
            || state.spans >= self.policy.queue_spans;
        is_long && (self.policy.is_upload || !state.is_stuck())
    }

    pub fn is_idle(&self) -> bool {
        self.state().is_idle()
    }

    /// The spans that never arrived, and those that another program has since taken away.
    pub fn lost(&self) -> u64 {
        let state = self.state();
        state.lost + state.removed.by_others
    }

    pub fn undelivered(&self) -> u64 {
        self.state().lost
    }

    pub fn deleted(&self) -> u64 {
        self.state().removed.by_rotation
    }

    pub fn spare_buffer(&self) -> Vec<u8> {
        self.state().spares.pop().unwrap_or_default()
    }

    pub fn push(&self, message: Message) {
        let mut state = self.state();
        let is_full =
            state.bytes >= self.policy.queue_bytes || state.spans >= self.policy.queue_spans;
        // The engine pauses for a destination that works, but only between batches.
        let is_overfull = state.bytes >= self.policy.queue_bytes.saturating_add(PAUSE_BYTES);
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
    }

    /// Has the transport called with an empty request.
    pub fn push_empty(&self) {
        self.push(Message { bytes: Vec::new(), spans: 0 });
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
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
            } else if let Some(at) = state.not_before.filter(|at| *at > Instant::now()) {
                state = self.wait_until(state, at, |state| state.closed);
            } else {
                let Waiting { request, bytes, spans } = state.waiting.pop_front()?;
                state.lanes[lane] = Some(Flight { since: Instant::now(), bytes, spans });
                if !state.waiting.is_empty() {
                    self.changed.notify_all();
                }
                return Some((request, spans));
            }
        }
        None
    }

    /// Settles the message of `lane`, of which `lost` spans did not arrive.
    pub fn done(&self, lane: usize, lost: u64, removed: Removed, buffer: Option<Vec<u8>>) {
        let mut state = self.state();
        let Some(Flight { bytes, spans, .. }) = state.lanes[lane].take() else { return };
        state.bytes -= bytes;
        state.spans -= spans;
        state.lost += lost.min(spans);
        state.removed.by_rotation += removed.by_rotation;
        state.removed.by_others += removed.by_others;
        state.failing &= lost == u64::MAX;
        state.keep_spare(buffer);
        if state.deadline.is_some() {
            self.changed.notify_all();
        }
    }

    /// True if it is time to tell the user.
    pub fn note_failure(&self, reason: &str) -> bool {
        let mut state = self.state();
        state.last_failure = Some(reason.to_owned());
        let is_due = !state.closed
            && state.last_complaint.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL);
        if is_due {
            state.last_complaint = Some(Instant::now());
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
                    self.changed.notify_all();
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

    /// Waits until all is delivered or `deadline` has come, and then up to `grace` for the message
    /// that is under way. Counts the rest as lost.
    pub fn close(&self, deadline: Instant, grace: Duration) -> Outcome {
        let mut state = self.state();
        state.deadline = Some(deadline);
        self.changed.notify_all();
        let mut state = self.wait_until(state, deadline, State::is_idle);
        let mut timed_out = state.waiting.iter().any(|message| !message.request.is_empty())
            || state.abandoned && !self.policy.is_upload;
        let silence = if state.is_stuck() { "it did not answer" } else { "it was too slow" };
        state.drop_waiting();
        let mut state = self.wait_until(state, Instant::now() + grace, State::is_idle);
        timed_out |= state.is_in_flight();
        state.lanes.fill(None);
        state.lost += std::mem::take(&mut state.spans);
        state.closed = true;
        self.changed.notify_all();
        let cause = state.last_failure.clone().unwrap_or_else(|| silence.to_owned());
        Outcome { undelivered: state.lost, deleted: state.removed.by_rotation, timed_out, cause }
    }
}
