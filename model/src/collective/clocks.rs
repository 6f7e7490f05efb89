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

/// One host's offsets, each with the time on its own clock from which it holds.
#[derive(Default)]
struct Runs(Vec<(u64, i64)>);

impl Runs {
    fn of(samples: &[(u64, i64)]) -> Self {
        let length = samples.len().div_ceil((samples.len() / RUN).max(1));
        Self(samples.chunks(length).map(|run| (run[0].0, median(run))).collect())
    }

    /// What takes a time near `ns` to the reference's clock.
    fn correction(&self, ns: u64) -> i64 {
        let run = self.0.partition_point(|(from, _)| *from <= ns).saturating_sub(1);
        self.0.get(run).map_or(0, |(_, offset)| offset.saturating_neg())
    }
}

/// Moves the times of `arrivals` to the clock of the first host that shares collectives with theirs.
pub fn align_clocks(arrivals: &mut Vec<Arrival>) -> Vec<ClockOffset> {
    let (mut shared, of_hosts) = shared_collectives(arrivals);
    let (mut aligned, mut offsets) = (BTreeMap::<u32, Runs>::new(), Vec::new());
    for &reference in of_hosts.keys() {
        let mut neighbours = vec![reference];
        aligned.entry(reference).or_default();
        while let Some(known) = neighbours.pop() {
            // For each other host: its ends of collectives, and how far they are ahead.
            let mut samples = BTreeMap::<_, Vec<_>>::new();
            for ends in of_hosts[&known].iter().map(|index| std::mem::take(&mut shared[*index])) {
                let Some(&(_, end)) = ends.iter().find(|(host, _)| *host == known) else {
                    continue;
                };
                let true_end = end.saturating_add_signed(aligned[&known].correction(end));
                for (host, end) in ends.into_iter().filter(|(host, _)| !aligned.contains_key(host))
                {
                    samples.entry(host).or_default().push((end, end.wrapping_sub(true_end) as i64));
                }
            }
            for (host, mut samples) in samples {
                samples.sort_unstable();
                aligned.insert(host, Runs::of(&samples));
                offsets.push(offset([host, reference], &samples));
                neighbours.push(host);
            }
        }
    }
    for it in arrivals {
        let correction = aligned.get(&it.host).map_or(0, |runs| runs.correction(it.end));
        for time in [&mut it.launched, &mut it.start, &mut it.end] {
            *time = time.saturating_add_signed(correction);
        }
    }
    offsets
}

/// Each host's end of one collective.
type Ends = Vec<(u32, u64)>;

/// The collectives that several hosts have, and the indices of each host's.
fn shared_collectives(arrivals: &mut Vec<Arrival>) -> (Vec<Ends>, BTreeMap<u32, Vec<usize>>) {
    let (mut shared, mut of_hosts) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for group in by_id(arrivals).filter(|it| it[0].id != 0 && it[0].ends_together) {
        let is_one_collective = group.windows(2).all(|pair| pair[0].rank != pair[1].rank);
        let mut ends = Vec::from_iter(group.iter().map(|it| (it.host, it.end)));
        ends.sort_by_key(|(host, _)| *host);
        ends.dedup_by_key(|(host, _)| *host);
        if is_one_collective && ends.len() > 1 {
            ends.iter().for_each(|(host, _)| of_hosts.entry(*host).or_default().push(shared.len()));
            shared.push(ends);
        }
    }
    (shared, of_hosts)
}

fn offset([host, reference]: [u32; 2], samples: &[(u64, i64)]) -> ClockOffset {
    let ns = median(samples);
    let mut errors = Vec::from_iter(samples.iter().map(|(_, offset)| offset.abs_diff(ns)));
    let error_ns = *errors.select_nth_unstable(samples.len() * 9 / 10).1;
    ClockOffset { host, reference, ns, error_ns, collectives: samples.len() }
}

fn median(samples: &[(u64, i64)]) -> i64 {
    let mut offsets = Vec::from_iter(samples.iter().map(|(_, offset)| *offset));
    *offsets.select_nth_unstable(samples.len() / 2).1
}
