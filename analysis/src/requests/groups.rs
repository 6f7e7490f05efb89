//! Chooses among the requests of each name.

use kernspan_model::keys::GPU_SCOPE;
use kernspan_model::{Span, Text};
use rustc_hash::FxHashMap;

use super::TraceId;
use super::request::{Member, Members, Request, fair_share};
use crate::Durations;

/// Requests of further names form one group.
const MAX_NAMES: usize = 40;
const SLOWEST: usize = 20;
/// The median is only known at the end, when the nearest of so many random requests is taken.
const SAMPLES: usize = 12;
/// What the chosen requests may hold in the end, and half of what they may on the way.
const MAX_BYTES: usize = 48 << 20;

/// The requests of one name.
#[derive(Debug, Default)]
pub struct Group {
    /// The name of their outermost spans.
    pub name: Text,
    /// The durations of all of them.
    pub durations: Durations,
    /// Those that were kept, the slowest first.
    pub requests: Vec<Request>,
    /// The index of the one that is nearest to the median. It may be the last, and not among the slowest.
    pub typical: usize,
}

/// What [`Requests`](crate::Requests) found.
#[derive(Debug)]
pub struct Choice {
    /// Names that repeat come first, and among them the one with the most time. Unmarked device work
    /// comes last.
    pub groups: Vec<Group>,
}

/// A request's trace, and the id of its outermost span.
type Key = (TraceId, u64);

#[derive(Clone, Default)]
struct Tally {
    durations: Durations,
    /// Both are in rising order of the number: the complement of a duration, and a random one.
    slowest: Vec<(u64, Key)>,
    samples: Vec<(u64, Key)>,
}

#[derive(Clone, Default)]
pub(super) struct Groups {
    tallies: FxHashMap<Text, Tally>,
    /// Nearly always one for a trace.
    chosen: FxHashMap<TraceId, Vec<(Member, Members)>>,
    /// At least what those hold.
    bytes: usize,
}

/// Puts `entry` into a list of at most `limit`, and gives whatever is then not in it.
fn rank(list: &mut Vec<(u64, Key)>, limit: usize, entry: (u64, Key)) -> Option<Key> {
    if list.get(limit - 1).is_some_and(|last| *last <= entry) {
        return Some(entry.1);
    }
    list.insert(list.partition_point(|known| *known < entry), entry);
    list.drain(limit.min(list.len())..).next().map(|(_, key)| key)
}

impl Groups {
    /// Counts a request, and keeps it if it is among the chosen so far.
    pub fn offer(&mut self, root: &Span, member: impl FnOnce() -> Member, members: Members) {
        let has_room = self.tallies.len() < MAX_NAMES || self.tallies.contains_key(&root.name);
        let name = if has_room { root.name.clone() } else { "(other names)".into() };
        let tally = self.tallies.entry(name).or_default();
        tally.durations.add(root.duration());

        let key = (root.context.trace, root.context.span);
        let luck = (key.0[1] ^ key.1.rotate_left(17)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let losers = [
            rank(&mut tally.slowest, SLOWEST, (!root.duration(), key)),
            rank(&mut tally.samples, SAMPLES, (luck, key)),
        ];
        if losers == [Some(key); 2] {
            return;
        }
        let is_listed =
            |key: &Key| tally.slowest.iter().chain(&tally.samples).any(|it| it.1 == *key);
        for (trace, id) in losers.into_iter().flatten().filter(|loser| !is_listed(loser)) {
            let requests = self.chosen.entry(trace).or_default();
            requests.retain(|(root, _)| root.span.context.span != id);
            if requests.is_empty() {
                self.chosen.remove(&trace);
            }
        }
        let bytes = members.bytes;
        self.chosen.entry(key.0).or_default().push((member(), members));
        self.grow(bytes);
    }

    /// Takes a span whose trace has had its root.
    pub fn add_late(&mut self, span: &Span, member: impl FnOnce() -> Member) {
        let requests = self.chosen.get_mut(&span.context.trace);
        if let Some((_, members)) = requests.and_then(|requests| requests.last_mut()) {
            let member = member();
            let bytes = member.bytes;
            members.push(member);
            self.grow(bytes);
        }
    }

    pub fn chosen_traces(&self) -> impl Iterator<Item = TraceId> {
        self.chosen.keys().copied()
    }

    fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.bytes > 3 * MAX_BYTES {
            self.thin(2 * MAX_BYTES);
        }
    }

    fn thin(&mut self, budget: usize) {
        let sizes = self.chosen.values().flatten().map(|(_, members)| members.bytes).collect();
        let share = fair_share(sizes, budget);
        self.bytes = 0;
        for (_, members) in self.chosen.values_mut().flatten() {
            members.thin(share);
            self.bytes += members.bytes;
        }
    }

    fn take(&mut self, (trace, id): Key) -> Option<(Member, Members)> {
        let requests = self.chosen.get_mut(&trace)?;
        Some(requests.remove(requests.iter().position(|(root, _)| root.span.context.span == id)?))
    }

    pub fn finish(mut self) -> Choice {
        let mut kept = Vec::new();
        for (name, Tally { durations, slowest, samples }) in std::mem::take(&mut self.tallies) {
            let median = durations.times().p50_ns;
            let distance = |(root, _): &(Member, Members)| root.span.duration().abs_diff(median);
            let mut requests: Vec<_> = slowest.iter().filter_map(|it| self.take(it.1)).collect();
            let nearest = requests.iter().map(distance).min().unwrap_or(u64::MAX);
            let sample = samples.iter().filter_map(|it| self.take(it.1)).min_by_key(distance);
            requests.extend(sample.filter(|sample| distance(sample) < nearest));
            let typical = (0..requests.len()).min_by_key(|index| distance(&requests[*index]));
            kept.push((
                Group { name, durations, requests: Vec::new(), typical: typical.unwrap_or(0) },
                requests,
            ));
        }

        let sizes = kept.iter().flat_map(|(_, requests)| requests).map(|it| it.1.bytes).collect();
        let share = fair_share(sizes, MAX_BYTES);
        let finish = |(root, mut members): (Member, Members)| {
            members.thin(share);
            members
                .list
                .sort_by_cached_key(|it| (it.span.start, !it.span.end, it.span.context.span));
            Request { root, members: members.list, left_out: members.left_out }
        };
        let groups = kept.into_iter().map(|(group, requests)| Group {
            requests: requests.into_iter().map(finish).collect(),
            ..group
        });
        let mut groups: Vec<_> = groups.collect();
        groups.sort_by_cached_key(|it| {
            let is_unmarked = it.requests.iter().all(|it| it.root.span.scope == GPU_SCOPE);
            (is_unmarked, it.durations.count() == 1, !it.durations.total(), it.name.clone())
        });
        Choice { groups }
    }
}
