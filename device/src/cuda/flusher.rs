//! The thread that has CUPTI hand over its records. Others ask it and wait with a deadline, so a
//! flush that hangs cannot hang the program.

use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use kernspan_probe::{os, process};

use super::cupti::Cupti;
use super::driver;

const INTERVAL: Duration = Duration::from_millis(100);

struct Request {
    is_last: bool,
    /// Dropped when the flush is over.
    _done: Sender<()>,
}

/// The process that has the thread, and the way to it.
static FLUSHER: OnceLock<(u32, Sender<Request>)> = OnceLock::new();

pub(super) fn start(cupti: &'static Cupti) -> Result<(), String> {
    let (sender, requests) = mpsc::channel();
    os::spawn("kernspan-cupti", move || serve(cupti, &requests))
        .map_err(|error| format!("cannot start a thread: {error}"))?;
    FLUSHER.get_or_init(|| (std::process::id(), sender));
    Ok(())
}

fn serve(cupti: &Cupti, requests: &Receiver<Request>) {
    let mut is_idle = false;
    loop {
        let request = requests.recv_timeout(INTERVAL).ok();
        if request.is_none() && is_idle != process::control().are_vendors_idle() {
            is_idle = !is_idle;
            cupti.set_idle(is_idle);
        }
        driver::describe_devices();
        cupti.flush(request.is_some());
        if request.is_some_and(|request| request.is_last) {
            return;
        }
    }
}

/// Takes all records, finished or not.
pub(super) fn flush(deadline: Instant) {
    request(false, deadline);
}

/// The same, after which the thread never calls CUPTI again.
pub(super) fn stop(deadline: Instant) {
    request(true, deadline);
}

/// False in a forked child, which has neither the thread nor a usable CUDA.
pub(super) fn is_in_this_process() -> bool {
    FLUSHER.get().is_some_and(|(pid, _)| *pid == std::process::id())
}

fn request(is_last: bool, deadline: Instant) {
    if let Some((_, requests)) = FLUSHER.get().filter(|_| is_in_this_process()) {
        let (_done, over) = mpsc::channel();
        drop(requests.send(Request { is_last, _done }));
        let _ = over.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }
}
