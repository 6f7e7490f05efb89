//! Writes the page from time to time while spans come, so that a process that is killed leaves one.
//!
//! The engine's thread only takes a snapshot, which shares its spans. Another thread renders it.

use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use kernspan_probe::{contain_panic, os};

use crate::queue::{Message, MessageQueue};

/// How long the first span that the page lacks waits for others.
const DELAY: Duration = Duration::from_millis(250);
/// After a snapshot there is a pause of at least this, and of so many times what the snapshot took.
const MIN_PAUSE: Duration = Duration::from_millis(500);
const PAUSE_FACTOR: u32 = 19;

#[derive(Default)]
pub(super) struct Snapshots {
    /// When the next one is due. `None` while the last one has all the spans.
    due: Option<Instant>,
    paused_until: Option<Instant>,
    /// Gives the page that is being rendered, and how long that took.
    rendering: Option<Receiver<(String, Duration)>>,
}

impl Snapshots {
    #[inline]
    pub fn note_new_spans(&mut self) {
        self.due.get_or_insert_with(|| Instant::now() + DELAY);
    }

    /// Queues a page that has been rendered, and begins the next if it is due. `snapshot` gives the
    /// function that renders it.
    pub fn poll<R>(&mut self, queue: &dyn MessageQueue, snapshot: impl FnOnce() -> R)
    where
        R: FnOnce() -> String + Send + 'static,
    {
        let now = Instant::now();
        if let Some(rendering) = &self.rendering {
            let (page, took) = match rendering.try_recv() {
                Err(TryRecvError::Empty) => return,
                rendered => rendered.unwrap_or_default(),
            };
            queue.push(Message { bytes: page.into(), spans: 0 });
            self.paused_until = Some(now + MIN_PAUSE.max(took * PAUSE_FACTOR));
            self.rendering = None;
        }
        if self.due.is_some()
            && self.due.max(self.paused_until) <= Some(now)
            && !queue.status().is_busy
        {
            let (render, (sender, rendering)) = (snapshot(), mpsc::channel());
            let work = move || drop(sender.send((contain_panic(render), now.elapsed())));
            self.due = os::spawn("kernspan-page", work).is_err().then_some(now);
            self.rendering = Some(rendering);
        }
    }
}
