//! Estimates the offsets between hosts' clocks, from collectives that end on all ranks at one time.

use std::collections::BTreeMap;

use super::Arrival;
use super::matching::by_id;

/// Clocks drift, so each run of so many collectives has an offset of its own.
const RUN: usize = 64;

/// How far one host's clock is ahead of another's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClockOffset {
    /// The host.
    pub host: u32,
    /// The host whose clock the times now have.
    pub reference: u32,
    /// The median.
    pub ns: i64,
    /// Nine in ten collectives gave an offset so near to that.
    pub error_ns: u64,
    /// How many collectives it comes from.
    pub collectives: usize,
}

/// Moves the times of `arrivals` to the clock of the first host that shares collectives with theirs.
pub fn align_clocks(arrivals: &mut Vec<Arrival>) -> Vec<ClockOffset> {
    let mut offsets = Vec::new();
    let mut references = BTreeMap::from_iter(arrivals.iter().map(|it| (it.host, None)));
    while references.len() > 1
        && let Some((&reference, _)) = references.iter().find(|(_, known)| known.is_none())
    {
        references.insert(reference, Some(reference));
        loop {
            let samples = samples(arrivals, |host| references[&host].is_some());
            if samples.is_empty() {
                break;
            }
            for (host, samples) in samples {
                references.insert(host, Some(reference));
                offsets.push(align(arrivals, [host, reference], samples));
            }
        }
    }
    offsets
}

/// For each host that is not aligned: its ends of collectives, and how far they are ahead of an aligned one's.
fn samples(
    arrivals: &mut Vec<Arrival>,
    is_aligned: impl Fn(u32) -> bool,
) -> BTreeMap<u32, Vec<(u64, i64)>> {
    let mut samples = BTreeMap::<_, Vec<_>>::new();
    for group in by_id(arrivals).filter(|it| it[0].id != 0 && it[0].ends_together) {
        let is_one_collective = group.windows(2).all(|pair| pair[0].rank != pair[1].rank);
        let Some(known) = group.iter().find(|it| is_one_collective && is_aligned(it.host)) else {
            continue;
        };
        for ranks in group.chunk_by(|a, b| a.host == b.host).filter(|it| !is_aligned(it[0].host)) {
            let Arrival { host, end, .. } = ranks[0];
            samples.entry(host).or_default().push((end, end.wrapping_sub(known.end) as i64));
        }
    }
    samples
}

fn align(
    arrivals: &mut [Arrival],
    [host, reference]: [u32; 2],
    mut samples: Vec<(u64, i64)>,
) -> ClockOffset {
    samples.sort_unstable();
    let length = samples.len().div_ceil((samples.len() / RUN).max(1));
    let runs = Vec::from_iter(samples.chunks(length).map(|run| (run[0].0, median(run))));
    for it in arrivals.iter_mut().filter(|it| it.host == host) {
        let (_, offset) = runs[runs.partition_point(|(from, _)| *from <= it.end).saturating_sub(1)];
        for time in [&mut it.launched, &mut it.start, &mut it.end] {
            *time = time.saturating_add_signed(offset.saturating_neg());
        }
    }
    let ns = median(&samples);
    let mut errors = Vec::from_iter(samples.iter().map(|(_, offset)| offset.abs_diff(ns)));
    let error_ns = *errors.select_nth_unstable(samples.len() * 9 / 10).1;
    ClockOffset { host, reference, ns, error_ns, collectives: samples.len() }
}

fn median(samples: &[(u64, i64)]) -> i64 {
    let mut offsets = Vec::from_iter(samples.iter().map(|(_, offset)| *offset));
    *offsets.select_nth_unstable(samples.len() / 2).1
}
