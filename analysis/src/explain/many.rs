//! Explains many requests in the same few passes.

use kernspan_model::SpanKey;
use rustc_hash::FxHashMap;

use super::explanation::Explanation;
use super::gather::MAX_NODES;
use super::requests::explain_all;
use super::source::Source;
use super::steps::go_into_steps;
use crate::survey::{Chosen, Survey};

/// Of the slow requests, so many with the most extra time are explained.
pub(crate) const MAX_EXPLAINED: usize = 500;
/// Fewer are if their spans would not fit in memory, but so many are always tried.
const MIN_EXPLAINED: usize = 20;

/// How many from the front of `chosen` have at most `most` spans, with those of their peers. Each is
/// taken to have an equal part of all spans, which are those of so many `requests`.
pub(crate) fn affordable(chosen: &[&Chosen], survey: &Survey, requests: u64, most: u64) -> usize {
    let (each, mut needed) = (survey.spans / requests.max(1), 0);
    let fits = |chosen: &&&Chosen| {
        needed += each * (1 + chosen.peers.len() as u64);
        needed.min(survey.spans) <= most
    };
    chosen.iter().take_while(fits).count()
}

/// Takes off the front of `chosen` as many as fit in memory together, and explains those. `source`
/// has so many `requests`.
pub(crate) fn explain_next(
    chosen: &mut &[&Chosen],
    source: &mut dyn Source,
    survey: &Survey,
    requests: u64,
) -> FxHashMap<SpanKey, Explanation> {
    // Device work is held twice.
    let fitting = affordable(chosen, survey, requests, MAX_NODES as u64 / 2);
    let mut count = fitting.max(MIN_EXPLAINED).min(chosen.len());
    while count > 0 {
        if let Ok(mut explained) = explain_all(source, survey, &chosen[..count]) {
            // Without their steps' causes, they would not be those that `explain` gives.
            if go_into_steps(&mut Vec::from_iter(explained.values_mut()), source).is_err() {
                explained.retain(|_, it| it.causes.first().is_none_or(|first| !first.is_in_step));
            }
            *chosen = &chosen[count..];
            return explained;
        }
        // An eighth, but none after one.
        count = (count + 6) / 8;
    }
    *chosen = &[];
    FxHashMap::default()
}
