//! Puts a device's times on our clock.
//!
//! Not every driver has `clGetDeviceAndHostTimer`, and its host clock may be any. But a command's
//! time of queueing lies inside the call that made it, so each command bounds the clocks' offset.

/// Our time less the device's. It is moved only as far as a command demands, so it follows a drift,
/// is off by no more than a short call lasts, and stays zero for a device that has our clock.
#[derive(Clone, Copy, Default)]
pub(super) struct Offset(i64);

impl Offset {
    pub fn observe(&mut self, queued: u64, [call_start_ns, call_end_ns]: [u64; 2]) {
        let [least, most] = [call_start_ns, call_end_ns].map(|ns| ns.wrapping_sub(queued) as i64);
        if self.0 < least
            || self.0.saturating_sub(most) > call_end_ns.abs_diff(call_start_ns) as i64
        {
            // Queueing comes early in a call, and a blocking call lasts long after it.
            self.0 = least;
        } else if self.0 > most {
            self.0 = most;
        }
    }

    /// Zero, which a driver gives for a time that it lacks, stays zero.
    pub fn apply(self, device_time: u64) -> u64 {
        if device_time == 0 { 0 } else { device_time.wrapping_add_signed(self.0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_of_any_origin_and_drift_is_followed_to_within_a_call() {
        for (origin, parts_per_million) in [(0, 0), (1 << 60, 100), (-500_000_000, -100)] {
            let device = |ns: u64| {
                ns.wrapping_add_signed(origin + ns as i64 / 1_000_000 * parts_per_million)
            };
            let mut offset = Offset::default();
            for call in 1_000..2_000 {
                let start_ns = call * 1_000_000;
                let length = if call % 10 == 0 { 900_000 } else { 5_000 };
                offset.observe(device(start_ns + 2_000), [start_ns, start_ns + length]);
                let error = offset.apply(device(start_ns + 7_000)).abs_diff(start_ns + 7_000);
                assert!(error <= if origin == 0 { 0 } else { 5_000 }, "{origin} {call} {error}");
            }
        }
    }
}
