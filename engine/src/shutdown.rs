//! The timetable of a shutdown. Each step has a time of its own, so that a slow or stuck one leaves
//! room for those after it.

use std::io;
use std::sync::Mutex;
use std::sync::mpsc::RecvTimeoutError::Disconnected;
use std::sync::mpsc::{self, Receiver};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use kernspan_probe::os;
use kernspan_probe::setting::FOREVER;

/// What a thread gets however short the timeout, since it may first have to wait for a core. It is
/// also what a file's last write may take past the deadline.
pub(crate) const GRACE: Duration = Duration::from_millis(600);

/// The times are in their order.
#[derive(Clone, Copy)]
pub(crate) struct Shutdown {
    /// The tail sampler takes no more spans, and releases those that it buffers. The engine ignores
    /// backpressure, since the other sinks need spans too.
    pub hurry: Instant,
    /// The engine only counts the spans that it has yet to read.
    pub cutoff: Instant,
    /// The sinks are shut down, even if the engine is not done.
    pub closing: Instant,
    /// What the sinks have not delivered is lost.
    pub deadline: Instant,
}

impl Shutdown {
    pub fn within(timeout: Duration) -> Self {
        let (now, timeout) = (Instant::now(), timeout.min(FOREVER));
        // What is left after the deadline, up to the process's exit, has to fit in as well.
        let all = timeout - (timeout / 20).min(Duration::from_millis(150));
        let reserve = (all / 10).min(Duration::from_secs(1));
        Self {
            hurry: now + (all - reserve) / 4 * 3,
            cutoff: now + all - reserve,
            closing: now + all - reserve / 2,
            deadline: now + all,
        }
    }
}

/// A thread that is waited for only up to a time, and is otherwise left to itself.
pub(crate) struct Job {
    thread: JoinHandle<()>,
    /// Nothing is sent on it. It breaks when the work is over.
    running: Mutex<Receiver<()>>,
}

impl Job {
    pub fn start(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let (sender, running) = mpsc::channel();
        let thread = os::spawn(name, move || {
            let _sender = sender;
            work();
        })?;
        Ok(Self { thread, running: Mutex::new(running) })
    }

    /// Whether it is over by `limit`.
    pub fn wait_until(&self, limit: Instant) -> bool {
        let timeout = limit.saturating_duration_since(Instant::now());
        self.running.lock().is_ok_and(|it| it.recv_timeout(timeout) == Err(Disconnected))
    }

    /// The same, after which the thread is gone or left behind.
    pub fn finish_by(self, limit: Instant) -> bool {
        self.wait_until(limit) && self.thread.join().is_ok()
    }
}
