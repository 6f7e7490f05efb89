//! Explains many requests in the same few passes.

use kernspan_model::SpanKey;
use rustc_hash::FxHashMap;

use super::explanation::Explanation;
use super::gather::MAX_NODES;
use super::question::go_into_steps;
use super::requests::explain_all;
use super::source::Source;
use crate::survey::{Chosen, Survey};

/// Of the slow requests, so many with the most extra time are explained.
pub(crate) const MAX_EXPLAINED: usize = 500;
/// Fewer are if their spans would not fit in memory, but so many are always tried.
const MIN_EXPLAINED: usize = 20;

/// Takes off the front of `chosen` as many as fit in memory together, and explains those. `source`
/// has so many `spans`, of so many `requests`.
pub(crate) fn explain_next(
    chosen: &mut &[&Chosen],
    source: &mut dyn Source,
    survey: &Survey,
    [spans, requests]: [u64; 2],
) -> FxHashMap<SpanKey, Explanation> {
    // Device work is held twice.
    let (room, each) = (MAX_NODES as u64 / 2, spans / requests.max(1));
    let mut needed = 0;
    let fits = |(place, chosen): &(usize, &&Chosen)| {
        needed += each * (1 + chosen.peers.len() as u64);
        *place < MIN_EXPLAINED || needed.min(spans) <= room
    };
    let mut count = chosen.iter().enumerate().take_while(fits).count();
    while count > 0 {
        if let Ok(mut explained) = explain_all(source, survey, &chosen[..count]) {
            // Without their steps' causes, they would not be those that `explain` gives.
            if go_into_steps(&mut Vec::from_iter(explained.values_mut()), source).is_err() {
                explained.retain(|_, it| it.causes.first().is_none_or(|first| !first.is_in_step));
            }
            *chosen = &chosen[count..];
            return explained;
        }
        count = (count + 6) / 8;
    }
    *chosen = &[];
    FxHashMap::default()
}
