//! A thread of ours that calls CUDA's libraries. Other threads send it orders and wait with a
//! deadline, so a call that hangs cannot hang the program.

use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use kernspan_probe::os;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    /// Look again at what is wanted.
    Wake,
    /// Take all the records that there are.
    Flush,
    /// Leave CUPTI to another profiler, for now.
    Yield,
    /// Flush, and never call CUDA again.
    Stop,
}

pub(super) struct Request {
    pub order: Order,
    /// Dropped when the order has been carried out.
    _done: Sender<()>,
}

pub(super) struct Orders(Receiver<Request>);

impl Orders {
    pub fn next_within(&self, timeout: Duration) -> Option<Request> {
        self.0.recv_timeout(timeout).ok()
    }
}

/// The process that has the thread, and the way to it.
pub(super) struct Worker(OnceLock<(u32, Sender<Request>)>);

impl Worker {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn start(
        &self,
        name: &str,
        serve: impl FnOnce(&Orders) + Send + 'static,
    ) -> Result<(), String> {
        let (sender, requests) = mpsc::channel();
        // First, since the thread may at once do what others must be able to call off.
        self.0.get_or_init(|| (std::process::id(), sender));
        let thread = os::spawn(name, move || serve(&Orders(requests)));
        thread.map(drop).map_err(|error| format!("cannot start a thread: {error}"))
    }

    /// False in a forked child, which has neither the thread nor a usable CUDA.
    pub fn is_in_this_process(&self) -> bool {
        self.0.get().is_some_and(|(pid, _)| *pid == std::process::id())
    }

    pub fn request(&self, order: Order, deadline: Instant) {
        if let Some((_, requests)) = self.0.get().filter(|_| self.is_in_this_process()) {
            let (_done, over) = mpsc::channel();
            drop(requests.send(Request { order, _done }));
            let _ = over.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
    }

    pub fn wake(&self) {
        self.request(Order::Wake, Instant::now());
    }
}
