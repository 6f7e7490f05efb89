//! Times markers on the device with CUDA events, and without CUPTI.
//!
//! A *step* is all that one timed marker gave its stream. The traced thread records an event on each side
//! of it, and a thread of ours reads them later.

mod clock;
mod events;
mod reader;
mod timer;

use std::ptr::NonNull;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use events::{Events, Stream};
use kernspan_probe::dynamic::Library;
use kernspan_probe::window::Offer;
use kernspan_probe::{contain_panic, os, process, stream_timer};
use reader::Reader;

use super::safepoint::Caller;
use super::worker::{Order, Orders, Worker};
use super::{coverage, driver, safepoint, windows};
use crate::common::exit_deadline;
use crate::fork::Process;

/// The time between two readings while steps come, and while none do.
const INTERVALS: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(200)];

pub(super) static READER: Worker = Worker::new();
static EVENTS: OnceLock<(Process, Events)> = OnceLock::new();

pub(super) fn start(offer: Offer) -> Result<(), String> {
    let events = Events::look_up(Library::open(c"libcuda.so.1")?)
        .map_err(|reason| format!("timing steps needs a driver for CUDA 12: {reason}"))?;
    let (_, events) = EVENTS.get_or_init(|| (Process::this(), events));
    process::expect_device_work();
    windows::prepare();
    process::control().window.set_offer(offer);
    READER.start("kernspan-cuda", move |orders| serve(events, offer, orders))?;
    stream_timer::provide(&stream_timer::Functions { begin, end, begin_untimed, end_untimed });
    Ok(())
}

fn serve(events: &Events, offer: Offer, orders: &Orders) {
    safepoint::exempt_this_thread();
    coverage::leave_out_this_thread();
    let (mut reader, mut is_busy, is_relaxed) = (Reader::default(), true, Once::new());
    loop {
        let request = orders.next_within(INTERVALS[usize::from(!is_busy)]);
        if !crate::common::lock(&timer::POOLS).is_empty() {
            is_relaxed.call_once(driver::relax_capture_mode);
        }
        is_busy = reader.read(events);
        if request.as_ref().is_some_and(|request| request.order == Order::Stop) {
            return reader.give_up();
        }
        // Each session has a switch of its own.
        process::control().window.set_offer(offer);
        windows::follow_wish();
    }
}

fn events() -> Option<&'static Events> {
    EVENTS.get().filter(|(process, _)| process.is_this()).map(|(_, events)| events)
}

unsafe extern "C" fn begin(stream: usize) -> Option<NonNull<()>> {
    contain_panic(|| {
        // SAFETY: the caller keeps the stream until `end`.
        let stream = unsafe { Stream::from_raw(stream) };
        let step = timer::begin(events().filter(|_| process::is_recording())?, stream)?;
        // Registered after the CUDA runtime's handler, so it runs while the context is alive.
        static STOPS_AT_EXIT: Once = Once::new();
        STOPS_AT_EXIT.call_once(|| os::at_exit(stop_at_exit));
        Some(NonNull::from(Box::leak(step)).cast())
    })
}

unsafe extern "C" fn end(step: NonNull<()>) {
    // SAFETY: `begin` leaked it, and it comes here once.
    let step = unsafe { Box::from_raw(step.cast().as_ptr()) };
    contain_panic(|| events().map(|events| timer::end(events, step)));
}

extern "C" fn begin_untimed() -> Option<NonNull<()>> {
    contain_panic(|| {
        // A forked child has no thread that would end a stop.
        events()?;
        NonNull::new(Arc::into_raw(Caller::begin_untimed_marker()?).cast_mut().cast())
    })
}

unsafe extern "C" fn end_untimed(caller: NonNull<()>) {
    // SAFETY: `begin_untimed` leaked it, and it comes here once.
    unsafe { Arc::from_raw(caller.cast::<Caller>().as_ptr()) }.end_untimed_marker();
}

extern "C" fn stop_at_exit() {
    contain_panic(|| READER.request(Order::Stop, exit_deadline()));
    windows::stop_at_exit();
}
