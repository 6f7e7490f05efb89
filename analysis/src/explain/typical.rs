//! What the typical request's time goes to.

use kernspan_model::Text;
use kernspan_model::request::Sizes;
use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::{Entry, Key, Measure};
use super::breakdown::{Breakdown, Phase};
use crate::baseline::fit::{median, usual};

#[derive(Default)]
pub(super) struct Typical {
    /// Empty if no request to compare with has its detail.
    pub entries: FxHashMap<Key, Entry>,
    pub phases: FxHashMap<Text, Phase>,
    /// That of its device, or zero if it is not known.
    pub clock_hz: f64,
    /// Whether an untraced process runs kernels beside it.
    pub is_card_shared: bool,
}

impl Typical {
    /// That of `peers`, at `sizes`. Where some are folded, the few with detail only say how a phase's
    /// time divides, and all together say how much there is.
    pub fn of(peers: &[&Breakdown], sizes: &Sizes, typical_ns: f64) -> Self {
        let detailed: Vec<_> = peers.iter().copied().filter(|peer| !peer.is_folded).collect();
        let (mut phases, detailed_phases) = (phases(peers, sizes), phases(&detailed, sizes));
        // The typical duration has a line of its own, through more requests, and the parts must fit it.
        let own_ns = usual(peers.iter().map(|it| (it.sizes, it.duration as f64)), sizes);
        for phase in phases.values_mut().filter(|_| sizes[0] > 0 && own_ns > 0.0) {
            phase.wall *= typical_ns / own_ns;
            phase.device_ns *= typical_ns / own_ns;
        }
        let mut entries = FxHashMap::<Key, Entry>::default();
        for place in detailed.iter().flat_map(|it| it.entries.keys()).collect::<FxHashSet<_>>() {
            let found = detailed.iter().map(|it| (it.sizes, it.entries.get(place)));
            let found: Vec<_> = found.collect();
            let entry = Entry::from_fn(|field| {
                usual(found.iter().map(|(own, entry)| (*own, entry.map_or(0.0, field))), sizes)
            });
            let (phase, key) = place;
            let scaled = match (phases.get(phase), detailed_phases.get(phase)) {
                (Some(all), Some(detailed)) => scale(entry, key, all, detailed),
                _ => entry,
            };
            entries.entry(key.clone()).or_default().add(&scaled, 1.0);
        }
        let cards = || peers.iter().filter_map(|peer| peer.card.as_ref());
        let clock_hz = median(cards().map(|it| it.clock_hz).filter(|hz| *hz > 0.0));
        let is_card_shared = 2 * cards().filter(|it| it.is_surely_shared).count() > cards().count();
        Self { entries, phases, clock_hz, is_card_shared }
    }
}

fn scale(entry: Entry, key: &Key, all: &Phase, detailed: &Phase) -> Entry {
    let ratio = |field: fn(&Phase) -> f64| match (field(all), field(detailed)) {
        (all, detailed) if all > 0.0 && detailed > 0.0 => all / detailed,
        _ => 1.0,
    };
    let (device, kernels) = (ratio(|it| it.device_ns), ratio(|it| it.kernels));
    let (time, count, size) = match key.activity.measure {
        Measure::Kernels => (device, kernels, kernels),
        Measure::Bytes => (device, 1.0, ratio(|it| it.bytes)),
        Measure::WallTime => (ratio(|it| it.wall), kernels, kernels),
    };
    Entry {
        on_path: entry.on_path * time,
        with_stalls: entry.with_stalls * time,
        total: entry.total * time,
        shared: entry.shared * time,
        count: entry.count * count,
        size: entry.size * size,
    }
}

fn phases(peers: &[&Breakdown], sizes: &Sizes) -> FxHashMap<Text, Phase> {
    let names: FxHashSet<_> = peers.iter().flat_map(|peer| peer.phases.keys()).collect();
    let phase = |name: &Text| {
        let found = || peers.iter().map(|peer| (peer.sizes, peer.phases.get(name)));
        let usual = |field: fn(&Phase) -> f64| {
            usual(found().map(|(sizes, phase)| (sizes, phase.map_or(0.0, field))), sizes)
        };
        let tops = found().filter_map(|(_, phase)| phase).flat_map(|it| &it.top_kernels);
        let top_kernels = tops.collect::<FxHashSet<_>>().into_iter().cloned().collect();
        (name.clone(), Phase { top_kernels, ..Phase::from_fn(usual) })
    };
    names.into_iter().map(phase).collect()
}
