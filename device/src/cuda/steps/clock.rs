//! Puts the times of a context's events on the host's clock.
//!
//! CUDA tells only the time between two events. So an *anchor* is recorded now and then on an idle stream of
//! ours, where the device reaches it at once. A busy device may reach it late, but never before it was
//! recorded, so the latest of all estimates is the best.

use std::time::Duration;

use kernspan_probe::clock::monotonic_ns;

use super::events::{Event, Events, Stream};

const ANCHOR_INTERVAL_NS: u64 = 250_000_000;
/// The two clocks differ by less than one part in so many.
const DRIFT: i64 = 10_000;
/// An idle stream needs less for an event.
const LATENCY: Duration = Duration::from_micros(100);

pub(super) struct DeviceClock {
    stream: Stream,
    /// The anchor that has been reached, and the one to record next.
    events: [Event; 2],
    /// When the first was reached, or zero.
    anchor_ns: u64,
    /// When the second was recorded, if it has been.
    recorded_ns: Option<u64>,
}

impl DeviceClock {
    /// For the current context.
    pub fn new(driver: &Events) -> Option<Self> {
        let (stream, events) = (driver.create_stream()?, driver.create_pair()?);
        Some(Self { stream, events, anchor_ns: 0, recorded_ns: None })
    }

    /// Renews the anchor if it is old. False while there is none to go by.
    pub fn update(&mut self, driver: &Events) -> bool {
        let ([anchor, next], now_ns) = (self.events, monotonic_ns());
        if self.recorded_ns.is_none() && now_ns.saturating_sub(self.anchor_ns) > ANCHOR_INTERVAL_NS
        {
            // With cold caches the call takes 40 µs, and the second time 2.
            driver.record(next, self.stream);
            self.recorded_ns = Some(monotonic_ns()).filter(|_| driver.record(next, self.stream));
            std::thread::sleep(LATENCY);
        }
        if let Some(recorded_ns) = self.recorded_ns.take_if(|_| !driver.is_pending(next)) {
            let since = (self.anchor_ns > 0).then(|| driver.elapsed_ns(anchor, next)).flatten();
            let expected = since.map(|ns| self.anchor_ns.saturating_add_signed(ns - ns / DRIFT));
            (self.anchor_ns, self.events) =
                (recorded_ns.max(expected.unwrap_or(0)), [next, anchor]);
        }
        now_ns.saturating_sub(self.anchor_ns) < 8 * ANCHOR_INTERVAL_NS
    }

    /// When the device reached an event that was recorded just after `recorded_ns`.
    pub fn time_of(&mut self, driver: &Events, event: Event, recorded_ns: u64) -> Option<u64> {
        let ns = self.anchor_ns.saturating_add_signed(driver.elapsed_ns(self.events[0], event)?);
        self.anchor_ns += recorded_ns.saturating_sub(ns);
        Some(ns.max(recorded_ns))
    }
}
