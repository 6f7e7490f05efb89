//! The waits that a language model's user feels. A stall of a second is lost in the duration of a
//! long answer, so these are judged by themselves.

use kernspan_model::intervals::Interval;
use kernspan_model::request::Request;

use super::history::Peer;

/// With fewer to compare with, a wait is not judged.
pub(super) const ENOUGH_WAITS: usize = 10;
/// Nobody feels less extra time than this.
pub(super) const LEAST_FELT_NS: f64 = 10_000_000.0;
/// A wait of less than so many times the typical one is never slow. Whether another request's prefill
/// falls into it is luck, so waits vary in jumps that percentiles understate.
pub(super) const LEAST_WAIT_FACTOR: f64 = 3.0;
/// The same for the whole duration, which is mostly the mean gap between tokens. That follows the
/// server's load, and so drifts for many requests in a row.
pub(super) const LEAST_PACE_FACTOR: f64 = 2.0;

/// How many times wider the limit is for a prompt that is longer than nearly all of its peers'. Short
/// prompts say little of it: on a GPU they take the same time whatever their length.
pub(super) fn allowance_for_prompt<'a>(
    request: &Request,
    peers: impl Iterator<Item = &'a Peer>,
) -> f64 {
    let mut longest = [1; 3];
    for peer in peers {
        longest[0] = longest[0].max(peer.sizes[0]);
        longest.sort_unstable();
    }
    (request.sizes[0] as f64 / longest[0] as f64).sqrt().max(1.0)
}

/// A way to wait for tokens.
#[derive(Debug)]
pub(crate) struct Wait {
    pub name: &'static str,
    /// When a request waited so, and the size that this grows with.
    of: fn(&Request) -> Option<(Interval, u64)>,
}

pub(super) static WAITS: [Wait; 2] = [
    Wait {
        name: "time to first token",
        of: |request| {
            let generation = request.generation.as_ref()?;
            Some(((request.start, generation.first_token?), generation.tokens[0]))
        },
    },
    Wait {
        name: "longest gap between tokens",
        of: |request| Some((request.generation.as_ref()?.longest_gap?, 0)),
    },
];

impl Wait {
    pub(super) fn in_request(&self, request: &Request) -> Option<Request> {
        (self.of)(request).map(|(time, size)| request.part(self.name, time, size))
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
