//! What the typical request's time goes to.

use kernspan_model::Text;
use rustc_hash::{FxHashMap, FxHashSet};

use super::breakdown::{Breakdown, Entry, Key, Phase};
use super::estimate::usual;
use super::node::Sums;

#[derive(Default)]
pub struct Typical {
    pub duration: f64,
    /// Empty if no request to compare with has its detail.
    pub entries: FxHashMap<Key, Entry>,
    pub phases: FxHashMap<Text, Phase>,
}

impl Typical {
    /// That of `peers`, at `size`. Where some are folded, the few with detail only say how a phase's
    /// time divides, and all together say how much there is.
    pub fn of(peers: &[&Breakdown], size: Option<u64>) -> Self {
        let detailed: Vec<_> = peers.iter().copied().filter(|peer| !peer.is_folded).collect();
        let (phases, detailed_phases) = (phases(peers, size), phases(&detailed, size));
        let mut entries = FxHashMap::<Key, Entry>::default();
        for place in detailed.iter().flat_map(|it| it.entries.keys()).collect::<FxHashSet<_>>() {
            let found = detailed.iter().map(|it| (it.size, it.entries.get(place)));
            let found: Vec<_> = found.collect();
            let entry = Entry::from_fn(|field| {
                usual(found.iter().map(|(size, entry)| (*size, entry.map_or(0.0, field))), size)
            });
            let (phase, key) = place;
            let scaled = match (phases.get(phase), detailed_phases.get(phase)) {
                (Some(all), Some(detailed)) => scale(entry, key, all, detailed),
                _ => entry,
            };
            entries.entry(key.clone()).or_default().add(&scaled, 1.0);
        }
        let duration = usual(peers.iter().map(|it| (it.size, it.duration as f64)), size);
        Self { duration, entries, phases }
    }
}

fn scale(mut entry: Entry, key: &Key, all: &Phase, detailed: &Phase) -> Entry {
    let ratio = |field: fn(&Phase) -> f64| match (field(all), field(detailed)) {
        (all, detailed) if all > 0.0 && detailed > 0.0 => all / detailed,
        _ => 1.0,
    };
    let (time, count) = match key {
        Key::Kernel(_) => (ratio(|it| it.sums.device_ns), ratio(|it| it.sums.kernels)),
        Key::Copy(_) => (ratio(|it| it.sums.device_ns), 1.0),
        _ => (ratio(|it| it.wall), ratio(|it| it.sums.kernels)),
    };
    entry.size *= if let Key::Copy(_) = key { ratio(|it| it.sums.bytes) } else { count };
    Entry {
        on_path: entry.on_path * time,
        total: entry.total * time,
        shared: entry.shared * time,
        count: entry.count * count,
        size: entry.size,
    }
}

fn phases(peers: &[&Breakdown], size: Option<u64>) -> FxHashMap<Text, Phase> {
    let names: FxHashSet<_> = peers.iter().flat_map(|peer| peer.phases.keys()).collect();
    let phase = |name: &Text| {
        let found = || peers.iter().map(|peer| (peer.size, peer.phases.get(name)));
        let usual = |field: fn(&Phase) -> f64| {
            usual(found().map(|(size, phase)| (size, phase.map_or(0.0, field))), size)
        };
        let tops = found().filter_map(|(_, phase)| phase).flat_map(|it| &it.sums.top_kernels);
        let sums = Sums {
            device_ns: usual(|it| it.sums.device_ns),
            kernels: usual(|it| it.sums.kernels),
            bytes: usual(|it| it.sums.bytes),
            top_kernels: tops.collect::<FxHashSet<_>>().into_iter().cloned().collect(),
        };
        (name.clone(), Phase { wall: usual(|it| it.wall), sums, ..Phase::default() })
    };
    names.into_iter().map(phase).collect()
}
