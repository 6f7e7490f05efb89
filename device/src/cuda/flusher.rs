//! The thread that flushes CUPTI's buffers. Other threads send it requests and wait with a
//! deadline, so a flush that hangs cannot hang the program.

use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use kernspan_probe::{os, process};

use super::cupti::Cupti;
use super::driver;

const INTERVAL: Duration = Duration::from_millis(100);

/// CUPTI stays on this long after a session, so that a series of profiles does not switch it.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    /// Switch CUPTI on again, if an earlier session has left it off.
    Wake,
    /// Take all records, finished or not.
    Flush,
    /// The same, after which the thread never calls CUPTI again.
    Stop,
}

struct Request {
    order: Order,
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
    let (mut is_idle, mut last_recorded) = (false, Instant::now());
    loop {
        let request = requests.recv_timeout(INTERVAL).ok();
        let order = request.as_ref().map(|request| request.order);
        if process::is_recording() {
            last_recorded = Instant::now();
        }
        let is_unwanted = process::control().are_vendors_idle() || last_recorded.elapsed() > LINGER;
        let is_forced = matches!(order, Some(Order::Flush | Order::Stop));
        if !is_forced && is_idle != is_unwanted {
            is_idle = is_unwanted;
            cupti.set_idle(is_idle);
        }
        driver::describe_devices();
        cupti.flush(is_forced);
        if order == Some(Order::Stop) {
            return;
        }
    }
}

/// False in a forked child, which has neither the thread nor a usable CUDA.
pub(super) fn is_in_this_process() -> bool {
    FLUSHER.get().is_some_and(|(pid, _)| *pid == std::process::id())
}

pub(super) fn request(order: Order, deadline: Instant) {
    if let Some((_, requests)) = FLUSHER.get().filter(|_| is_in_this_process()) {
        let (_done, over) = mpsc::channel();
        drop(requests.send(Request { order, _done }));
        let _ = over.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }
}
