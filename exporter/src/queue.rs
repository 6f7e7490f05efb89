//! The bounded queue between the engine and the thread that delivers.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::Message;

/// Buffers kept for reuse, since fresh pages cost more than encoding into them does.
const MAX_SPARES: usize = 4;
/// A destination that takes longer than this for one message is treated as if it were down.
const STUCK_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
struct State {
    waiting: VecDeque<Message>,
    /// The memory of what waits and of what is being delivered.
    bytes: usize,
    /// The spans that wait or are being delivered.
    spans: u64,
    lost: u64,
    spares: Vec<Vec<u8>>,
    /// Whether the last attempt to deliver failed.
    failing: bool,
    /// When the message that is being delivered was taken.
    delivering_since: Option<Instant>,
    deadline: Option<Instant>,
    closed: bool,
}

impl State {
    fn is_stuck(&self) -> bool {
        self.failing || self.delivering_since.is_some_and(|since| since.elapsed() > STUCK_AFTER)
    }
}

pub(crate) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    capacity: usize,
}

impl Queue {
    pub fn new(capacity: usize) -> Self {
        Self { state: Mutex::default(), changed: Condvar::new(), capacity }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waiting for a destination that is down would starve the others, so that one drops instead.
    pub fn wants_pause(&self) -> bool {
        let state = self.state();
        state.bytes >= self.capacity / 4 * 3 && !state.is_stuck()
    }

    pub fn is_idle(&self) -> bool {
        self.state().spans == 0
    }

    pub fn lost(&self) -> u64 {
        self.state().lost
    }

    pub fn spare_buffer(&self) -> Vec<u8> {
        self.state().spares.pop().unwrap_or_default()
    }

    pub fn push(&self, mut message: Message) {
        let mut state = self.state();
        if state.bytes >= self.capacity && state.is_stuck() || state.bytes >= 2 * self.capacity {
            state.lost += message.spans;
            return;
        }
        if message.bytes.capacity() > 2 * message.bytes.len() && !state.waiting.is_empty() {
            message.bytes.shrink_to_fit();
        }
        state.bytes += message.bytes.capacity();
        state.spans += message.spans;
        state.waiting.push_back(message);
        self.changed.notify_all();
    }

    /// Waits for the next message. `None` once the queue is closed.
    pub fn pop(&self) -> Option<Message> {
        let is_empty = |state: &mut State| state.waiting.is_empty() && !state.closed;
        let state = self.changed.wait_while(self.state(), is_empty);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        let message = state.waiting.pop_front()?;
        state.delivering_since = Some(Instant::now());
        Some(message)
    }

    /// Settles a message from [`pop`](Self::pop), of which `lost` spans did not arrive.
    pub fn done(&self, message: Message, lost: u64) {
        let mut state = self.state();
        state.delivering_since = None;
        self.changed.notify_all();
        if state.closed {
            return;
        }
        state.bytes -= message.bytes.capacity();
        state.spans -= message.spans;
        state.lost += lost.min(message.spans);
        state.failing = false;
        if state.spares.len() < MAX_SPARES {
            state.spares.push(message.bytes);
        }
    }

    /// Waits before another attempt. False if the queue is closing and has no time for one.
    pub fn wait_to_retry(&self, delay: Duration) -> bool {
        let retry_at = Instant::now() + delay;
        let has_time = |state: &State| state.deadline.is_none_or(|deadline| retry_at < deadline);
        let mut state = self.state();
        state.failing = true;
        let waited = self.changed.wait_timeout_while(state, delay, |state| has_time(state));
        has_time(&waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    /// Waits until all is delivered or `deadline` has come, and then up to `grace` for the message
    /// that is under way. Counts the rest as lost, and gives true if there was any.
    pub fn close(&self, deadline: Instant, grace: Duration) -> bool {
        let mut state = self.state();
        state.deadline = Some(deadline);
        self.changed.notify_all();
        let timeout = deadline.saturating_duration_since(Instant::now());
        let waited = self.changed.wait_timeout_while(state, timeout, |state| state.spans > 0);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
        let lost_before = state.lost;
        let unsent: u64 = state.waiting.drain(..).map(|message| message.spans).sum();
        let waited = self.changed.wait_timeout_while(state, grace, |state| state.spans > unsent);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
        state.lost += std::mem::take(&mut state.spans);
        state.closed = true;
        self.changed.notify_all();
        state.lost > lost_before
    }
}
