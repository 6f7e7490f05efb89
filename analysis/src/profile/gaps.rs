//! The longest gaps between a device's operations, and what the host did during each.

use kernspan_model::intervals::{Interval, overlap};
use rustc_hash::FxHashMap;

pub(super) const MAX_GAPS: usize = 5;
/// Of more devices than this, the time since the last operation is not watched.
const MAX_OPEN_GAPS: usize = 16;

/// A marker or an API call.
#[derive(Clone, Copy)]
pub(super) struct Activity {
    pub is_call: bool,
    pub row: u32,
    pub process: u32,
    pub time: Interval,
}

/// A row of the markers, or else of the calls.
pub(super) type Doer = (bool, u32);

#[derive(Clone, Default)]
struct Tally {
    inside: u64,
    /// The whole durations of the same spans, each times its part inside.
    weighted: f64,
}

#[derive(Clone)]
pub(super) struct Candidate {
    pub device: usize,
    /// It ends at `u64::MAX` while the device has had no later work.
    pub time: Interval,
    tallies: FxHashMap<Doer, Tally>,
}

impl Candidate {
    pub fn len(&self) -> u64 {
        self.time.1 - self.time.0
    }

    /// What the host was doing, and for how long. Shorter spans are taken to lie inside longer ones.
    /// `None` if they leave most of the gap empty, as when a server waits for a request.
    pub fn host(&self) -> Option<(Doer, u64)> {
        let at_most = self.tallies.values().map(|tally| tally.inside).fold(0, u64::saturating_add);
        if at_most < self.len() / 2 {
            return None;
        }
        let typical_length = |tally: &Tally| (tally.weighted / tally.inside as f64) as u64;
        let best = self.tallies.iter().min_by_key(|(doer, tally)| {
            let short_of_half = self.len().div_ceil(2).saturating_sub(tally.inside);
            (short_of_half, typical_length(tally), !doer.0, doer.1)
        });
        best.map(|(doer, tally)| (*doer, tally.inside.min(self.len())))
    }
}

/// Host spans are shown to it as they are retired, by when the device work around them has come.
#[derive(Clone, Default)]
pub(super) struct Gaps(Vec<Candidate>);

impl Gaps {
    /// Replaces what is known of a device from the first of `busy` on. `busy` is in order and apart.
    pub fn update(&mut self, device: usize, busy: &[Interval]) {
        let (Some((from, _)), Some((_, until))) = (busy.first(), busy.last()) else { return };
        let mut gaps: Vec<Interval> = Vec::with_capacity(MAX_GAPS + 1);
        for gap in busy.windows(2).map(|pair| (pair[0].1, pair[1].0)) {
            let len = |(start, end): &Interval| end - start;
            if gaps.get(MAX_GAPS - 1).is_none_or(|shortest| len(&gap) > len(shortest)) {
                gaps.insert(gaps.partition_point(|known| len(known) >= len(&gap)), gap);
                gaps.truncate(MAX_GAPS);
            }
        }
        gaps.extend((device < MAX_OPEN_GAPS).then_some((*until, u64::MAX)));

        let is_replaced = |known: &mut Candidate| known.device == device && known.time.1 > *from;
        let mut replaced: Vec<_> = self.0.extract_if(.., is_replaced).collect();
        for time in gaps {
            let same = replaced.iter_mut().find(|known| known.time.0 == time.0);
            let tallies = same.map(|known| std::mem::take(&mut known.tallies)).unwrap_or_default();
            self.0.push(Candidate { device, time, tallies });
        }
        self.0.sort_by_key(|gap| (gap.time.1 != u64::MAX, !gap.len(), gap.time.0));
        self.0.truncate(self.0.partition_point(|gap| gap.time.1 == u64::MAX) + MAX_GAPS);
    }

    /// `uses` says whether a process gives a device work.
    #[inline]
    pub fn show(&mut self, activity: Activity, uses: impl Fn(u32, usize) -> bool) {
        for gap in &mut self.0 {
            let inside = overlap(activity.time, gap.time);
            if inside > 0 && uses(activity.process, gap.device) {
                let tally = gap.tallies.entry((activity.is_call, activity.row)).or_default();
                tally.inside = tally.inside.saturating_add(inside);
                tally.weighted += (activity.time.1 - activity.time.0) as f64 * inside as f64;
            }
        }
    }

    /// The longest first.
    pub fn closed(&self) -> impl Iterator<Item = &Candidate> {
        self.0.iter().filter(|gap| gap.time.1 != u64::MAX)
    }
}
