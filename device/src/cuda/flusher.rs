//! The thread that flushes CUPTI's buffers while every kernel is recorded.

use std::time::{Duration, Instant};

use kernspan_probe::process;

use super::cupti::Cupti;
use super::driver;
use super::worker::{Order, Orders, Worker};

const INTERVAL: Duration = Duration::from_millis(100);

/// CUPTI stays on this long after a session, so that a series of profiles does not switch it.
const LINGER: Duration = Duration::from_secs(1);

pub(super) static FLUSHER: Worker = Worker::new();

pub(super) fn start(cupti: &'static Cupti) -> Result<(), String> {
    FLUSHER.start("kernspan-cupti", |orders| serve(cupti, orders))
}

fn serve(cupti: &Cupti, orders: &Orders) {
    let (mut is_idle, mut last_recorded) = (false, Instant::now());
    loop {
        let request = orders.next_within(INTERVAL);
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
