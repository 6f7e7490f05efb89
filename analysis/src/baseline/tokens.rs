//! The waits that a language model's user feels. A stall of a second is lost in the duration of a
//! long answer, so these are judged by themselves.

use kernspan_model::intervals::Interval;
use kernspan_model::request::Request;

/// With fewer to compare with, a wait is not judged.
pub(super) const ENOUGH_WAITS: usize = 10;
/// Nobody feels less extra time than this.
const LEAST_FELT_NS: f64 = 10_000_000.0;

/// A way to wait for tokens.
#[derive(Debug)]
pub(crate) struct Wait {
    pub name: &'static str,
    /// Less than so many times the typical one is never slow. Whether another request's prefill falls
    /// into a wait is luck, so these vary in jumps that percentiles understate.
    least_factor: f64,
    /// When a request waited so, and the size that this grows with.
    of: fn(&Request) -> Option<(Interval, u64)>,
}

pub(super) static WAITS: [Wait; 2] = [
    Wait {
        name: "time to first token",
        least_factor: 3.0,
        of: |request| {
            let generation = request.generation.as_ref()?;
            Some(((request.start, generation.first_token?), generation.tokens[0]))
        },
    },
    Wait {
        name: "longest gap between tokens",
        least_factor: 3.0,
        of: |request| Some((request.generation.as_ref()?.longest_gap?, 0)),
    },
];

impl Wait {
    pub(super) fn in_request(&self, request: &Request) -> Option<Request> {
        (self.of)(request).map(|(time, size)| request.part(self.name, time, size))
    }

    /// The least that is slow, given what its history says.
    pub(super) fn limit_ns(&self, typical_ns: f64, learned_limit_ns: f64) -> f64 {
        learned_limit_ns.max(self.least_factor * typical_ns).max(typical_ns + LEAST_FELT_NS)
    }
}

/// A wait that was too long.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SlowWait {
    pub wait: &'static Wait,
    pub time: Interval,
    pub typical_ns: f64,
    pub limit_ns: f64,
}

impl SlowWait {
    pub fn ns(&self) -> f64 {
        (self.time.1 - self.time.0) as f64
    }

    pub fn extra_ns(&self) -> f64 {
        self.ns() - self.typical_ns
    }
}
