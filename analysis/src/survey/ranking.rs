//! Which requests matter most. `explain` takes the first, and the page shows the first of each name.

use std::cmp::Reverse;

use kernspan_model::request::Class;
use kernspan_model::{Text, TraceId};
use rustc_hash::FxHashMap;

use super::judging::Judged;
use crate::baseline::{Baseline, Peer};

/// Requests of further names of a class share one tally.
const MAX_NAMES: usize = 40;
/// So many of each name are chosen for being slow.
const SLOWEST: usize = 20;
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
pub(crate) struct Best<S>(Vec<(S, Chosen)>);

impl<S: PartialOrd> Best<S> {
    /// True if it is among the best `limit` so far.
    #[inline]
    pub fn offer(&mut self, limit: usize, score: S, chosen: impl FnOnce() -> Chosen) -> bool {
        let is_taken = self.0.get(limit - 1).is_none_or(|(least, _)| score > *least);
        if is_taken {
            self.0.truncate(limit - 1);
            self.0.insert(self.0.partition_point(|(known, _)| *known >= score), (score, chosen()));
        }
        is_taken
    }

    pub fn iter(&self) -> impl Iterator<Item = &Chosen> {
        self.0.iter().map(|(_, chosen)| chosen)
    }
}

/// Whether a request is unusual, and then its extra time, or else its duration.
type Score = (bool, u64);

/// The requests of one name.
#[derive(Clone, Default)]
pub(crate) struct Tally {
    /// How many tallies there were before it.
    pub number: usize,
    pub name: Text,
    pub class: Class,
    pub count: u64,
    total_ns: u64,
    /// Its longest request in the trace that the user asked for.
    pub focus: Option<Chosen>,
    longest_warm: u64,
    warm: Best<Score>,
    cold: Best<Score>,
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

    fn focus_ns(&self) -> Option<u64> {
        self.focus.as_ref().map(|it| it.judged.request.duration())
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

    /// Gives the [`Tally::number`] of its name, and whether it is among the chosen for now.
    #[inline]
    pub fn offer(&mut self, judged: &Judged, baseline: &Baseline) -> (usize, bool) {
        let Judged { request, verdict } = judged;
        let mut key = (request.class, request.name.clone());
        let names = &mut self.names[request.class as usize];
        if *names >= MAX_NAMES && !self.tallies.contains_key(&key) {
            key.1 = "(other names)".into();
        }
        let number = self.tallies.len();
        let tally = self.tallies.entry(key).or_insert_with_key(|(class, name)| {
            *names += 1;
            Tally { number, name: name.clone(), class: *class, ..Tally::default() }
        });
        let (duration, is_unusual) = (request.duration(), judged.is_unusual());
        tally.count += 1;
        tally.total_ns = tally.total_ns.saturating_add(duration);
        let score = (is_unusual, if is_unusual { judged.extra_ns() as u64 } else { duration });
        let chosen = || Chosen::new(judged, baseline);
        let is_focus = self.focus == Some(request.key.0) && tally.focus_ns() < Some(duration);
        if is_focus {
            tally.focus = Some(chosen());
        }
        if !verdict.is_cold {
            tally.longest_warm = tally.longest_warm.max(duration);
        }
        let best = if verdict.is_cold { &mut tally.cold } else { &mut tally.warm };
        let is_among_best = best.offer(SLOWEST, score, chosen);
        (tally.number, is_focus || is_among_best)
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
            let repeats = tally.count > 1;
            // Batch steps that repeat matter more than a lone marker, such as the loading of a model.
            let order = (tally.class.min(Class::Step), repeats, tally.class, extra);
            let focus = tally.focus_ns().map(|ns| (tally.class, ns));
            (Reverse((focus, order, tally.total_ns)), &tally.name)
        });
        tallies
    }
}
