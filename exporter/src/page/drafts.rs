//! Writes the page from time to time while spans come, so that a process that is killed leaves one.
//!
//! The engine's thread only takes a snapshot, which shares its spans. Another thread renders it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use kernspan_probe::{contain_panic, os};

use super::Contents;
use crate::queue::Queue;
use kernspan_formats::otlp::Message;

/// How long the first span that the page lacks waits for others.
const DELAY: Duration = Duration::from_millis(250);
/// After a draft there is a rest of at least this, and of so many times what the draft took.
const LEAST_REST: Duration = Duration::from_millis(500);
const REST_FACTOR: u32 = 19;

enum State {
    /// No draft is begun before this.
    Resting(Instant),
    Rendering,
    /// The final page follows, and no draft may come after it.
    Ended,
}

pub(super) struct Drafts {
    queue: Arc<Queue>,
    state: Arc<Mutex<State>>,
    /// When the first span came that is in no draft.
    news_since: Option<Instant>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drafts {
    pub fn new(queue: Arc<Queue>) -> Self {
        let state = Arc::new(Mutex::new(State::Resting(Instant::now())));
        Self { queue, state, news_since: None }
    }

    #[inline]
    pub fn note_news(&mut self) {
        self.news_since.get_or_insert_with(Instant::now);
    }

    pub fn write_if_due(&mut self, snapshot: impl FnOnce() -> Contents) {
        let began = Instant::now();
        let is_due = self.news_since.is_some_and(|since| began >= since + DELAY)
            && matches!(*lock(&self.state), State::Resting(until) if began >= until);
        if !is_due || !self.queue.is_idle() {
            return;
        }
        let mut contents = snapshot();
        let now = httpdate::fmt_http_date(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        contents
            .report
            .note_loss(format!("the recording had not ended when this was written, on {now}"));
        let (queue, state) = (Arc::clone(&self.queue), Arc::clone(&self.state));
        let render = move || {
            let page = contain_panic(|| contents.render());
            let mut state = lock(&state);
            if matches!(*state, State::Rendering) {
                queue.push(Message { bytes: page.into(), spans: 0 });
                *state = rest_after(began);
            }
        };
        *lock(&self.state) = State::Rendering;
        match os::spawn("kernspan-page", render) {
            Ok(_) => self.news_since = None,
            Err(_) => *lock(&self.state) = rest_after(began),
        }
    }
}

fn rest_after(began: Instant) -> State {
    State::Resting(Instant::now() + LEAST_REST.max(began.elapsed() * REST_FACTOR))
}

impl Drop for Drafts {
    fn drop(&mut self) {
        *lock(&self.state) = State::Ended;
    }
}
