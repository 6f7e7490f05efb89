//! Which requests matter most. `explain` takes the first, and the page shows the first of each name.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use kernspan_model::request::Class;
use kernspan_model::{Text, TraceId};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::judging::Judged;
use crate::baseline::{Baseline, Peer};
use crate::durations::Durations;

/// Requests of further names of a class share one tally.
const MAX_NAMES: usize = 40;
/// So many of each name are chosen for being slow.
const SLOWEST: usize = 20;
/// The median is only known at the end, when the nearest of so many random requests is taken.
const RANDOM: usize = 12;
/// Extra time of less than this share of the longest request does not make a name matter.
const LEAST_WEIGHT: f64 = 0.01;

/// A request, with what is needed to explain it.
#[derive(Clone, Debug)]
pub(crate) struct Chosen {
    pub judged: Judged,
    pub peers: Vec<Peer>,
}

impl Chosen {
    pub fn new(judged: &Judged, baseline: &Baseline) -> Self {
        Self { judged: judged.clone(), peers: baseline.peers(&judged.request, &judged.verdict) }
    }
}

/// The best so many requests by some score, the best first.
#[derive(Clone, Default)]
struct Best(Vec<((bool, u64), Chosen)>);

impl Best {
    #[inline]
    fn offer(&mut self, limit: usize, score: (bool, u64), chosen: impl FnOnce() -> Chosen) {
        if self.0.get(limit - 1).is_none_or(|(least, _)| score > *least) {
            self.0.truncate(limit - 1);
            self.0.insert(self.0.partition_point(|(known, _)| *known >= score), (score, chosen()));
        }
    }

    fn iter(&self) -> impl Iterator<Item = &Chosen> {
        self.0.iter().map(|(_, chosen)| chosen)
    }
}

/// The requests of one name.
#[derive(Clone, Default)]
pub(crate) struct Tally {
    pub name: Text,
    pub class: Class,
    pub durations: Durations,
    pub unusual: u64,
    /// Its longest request in the trace that the user asked for.
    pub focus: Option<Chosen>,
    longest_warm: u64,
    warm: Best,
    cold: Best,
    random: Best,
}

impl Tally {
    /// Unusual ones by their extra time, and then the others by their duration. Those that ran cold
    /// come last.
    pub fn slowest(&self) -> impl Iterator<Item = &Chosen> {
        self.warm.iter().chain(self.cold.iter())
    }

    /// The same, but a cold one only if it ranks among the slowest of all.
    pub fn shown(&self) -> impl Iterator<Item = &Chosen> {
        let least = self.warm.0.get(SLOWEST - 1).map(|(score, _)| *score);
        let cold = self.cold.0.iter().filter(move |(score, _)| Some(*score) > least);
        let cold = Vec::from_iter(cold.map(|(_, chosen)| chosen));
        self.warm.iter().take(SLOWEST - cold.len().min(SLOWEST / 2)).chain(cold).take(SLOWEST)
    }

    /// The one nearest to the median, among a few.
    pub fn typical(&self) -> Option<&Chosen> {
        let median = self.durations.times().p50_ns;
        self.all().min_by_key(|it| it.judged.request.duration().abs_diff(median))
    }

    fn focus_ns(&self) -> Option<u64> {
        self.focus.as_ref().map(|it| it.judged.request.duration())
    }

    /// All that it holds. Some may come twice.
    pub fn all(&self) -> impl Iterator<Item = &Chosen> {
        self.slowest().chain(self.random.iter()).chain(&self.focus)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Ranking {
    tallies: FxHashMap<(Class, Text), Tally>,
    names: [usize; Class::Request as usize + 1],
    focus: Option<TraceId>,
}

impl Ranking {
    /// The request of the trace `focus` matters most.
    pub fn new(focus: Option<TraceId>) -> Self {
        Self { focus, ..Self::default() }
    }

    #[inline]
    pub fn offer(&mut self, judged: &Judged, baseline: &Baseline) {
        let Judged { request, verdict } = judged;
        let mut key = (request.class, request.name.clone());
        let names = &mut self.names[request.class as usize];
        if *names >= MAX_NAMES && !self.tallies.contains_key(&key) {
            key.1 = "(other names)".into();
        }
        let tally = self.tallies.entry(key).or_insert_with_key(|(class, name)| {
            *names += 1;
            Tally { name: name.clone(), class: *class, ..Tally::default() }
        });
        let (duration, is_unusual) = (request.duration(), judged.is_unusual());
        tally.durations.add(duration);
        tally.unusual += u64::from(is_unusual);
        let score = (is_unusual, if is_unusual { judged.extra_ns() as u64 } else { duration });
        let chosen = || Chosen::new(judged, baseline);
        if self.focus == Some(request.key.0) && tally.focus_ns() < Some(duration) {
            tally.focus = Some(chosen());
        }
        if verdict.is_cold {
            tally.cold.offer(SLOWEST, score, chosen);
        } else {
            tally.longest_warm = tally.longest_warm.max(duration);
            tally.warm.offer(SLOWEST, score, chosen);
        }
        let luck = FxBuildHasher.hash_one(FxBuildHasher.hash_one(request.key));
        tally.random.offer(RANDOM, (false, luck), chosen);
    }

    /// Those that matter most come first: requests before steps and libraries' ranges, names that
    /// repeat before those that do not, and then by the extra time of their slowest.
    pub fn tallies(&self) -> Vec<&Tally> {
        let mut tallies: Vec<_> = self.tallies.values().collect();
        let longest = |class| self.tallies.values().filter(move |it| it.class == class);
        tallies.sort_by_cached_key(|tally| {
            let longest = longest(tally.class).map(|it| it.longest_warm).max().unwrap_or(0);
            let top = tally.warm.0.first().map(|(score, _)| *score).unwrap_or_default();
            let extra =
                if top.0 && top.1 as f64 >= LEAST_WEIGHT * longest as f64 { top.1 } else { 0 };
            let repeats = tally.durations.count() > 1;
            // Batch steps that repeat matter more than a lone marker, such as the loading of a model.
            let order = (tally.class.min(Class::Step), repeats, tally.class, extra);
            let focus = tally.focus_ns().map(|ns| (tally.class, ns));
            (Reverse((focus, order, tally.durations.total())), &tally.name)
        });
        tallies
    }
}
