//! What one request's time went to.

use kernspan_model::intervals::{Interval, overlap};
use kernspan_model::request::Sizes;
use kernspan_model::stall::Stall;
use kernspan_model::{SpanKey, Text, TraceId};
use rustc_hash::FxHashMap;

use super::activity::{Blame, Entry, Finding, Key};
use super::causes::batch::OWN_STEPS;
use super::causes::rank::RANK_WAIT;
use super::causes::unaccounted::UNACCOUNTED;
use super::node::Node;
use crate::survey::CardState;

/// What is known of a phase whether or not its detail was folded. Inner phases are not part of it.
#[derive(Clone, Debug, Default)]
pub(super) struct Phase {
    pub wall: f64,
    /// How many times it ran. One that is partly outside a range of time counts in part.
    pub count: f64,
    pub device_ns: f64,
    pub kernels: f64,
    pub bytes: f64,
    pub top_kernels: Vec<Text>,
    /// Whether it is the batch steps of one name.
    pub is_step: bool,
    pub has_folded: bool,
}

impl Phase {
    /// Made of `field` of each of a phase's numbers.
    pub fn from_fn(mut field: impl FnMut(fn(&Self) -> f64) -> f64) -> Self {
        Self {
            wall: field(|it| it.wall),
            count: field(|it| it.count),
            device_ns: field(|it| it.device_ns),
            kernels: field(|it| it.kernels),
            bytes: field(|it| it.bytes),
            ..Self::default()
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Breakdown {
    pub duration: u64,
    pub sizes: Sizes,
    /// By phase. Their times on the path add up to the duration.
    pub entries: FxHashMap<(Text, Key), Entry>,
    pub phases: FxHashMap<Text, Phase>,
    /// Whether it has only phases and their sums.
    pub is_folded: bool,
    pub launches_without_work: u64,
    /// For how long a window recorded kernels of it that are left out here.
    pub in_window_ns: u64,
    /// The state of its device, if that was sampled.
    pub card: Option<CardState>,
}

/// A stall, or a sampled stack, that tells of a part of the path.
pub(super) struct Witness<'a> {
    pub key: Key,
    /// What the time would have counted as.
    pub in_place_of: Key,
    pub time: Interval,
    pub stall: &'a Stall,
}

/// The longest wait for a late rank.
#[derive(Clone, Copy, Debug)]
pub(super) struct LateRank {
    /// The collective of the rank that waited, and the late one's.
    pub spans: [SpanKey; 2],
    pub time: Interval,
}

/// When the time was spent, and in which spans.
#[derive(Default)]
pub(super) struct Timeline<'a> {
    /// The request's spans, each with the index of its parent. The root is the first.
    pub spans: Vec<(&'a Node, usize)>,
    /// The critical path from its end backwards, with an index into `spans` for each part.
    pub path: Vec<(Interval, Key, usize)>,
    pub blames: Vec<Blame>,
    pub witnesses: Vec<Witness<'a>>,
    /// The part of the request that is to be explained, unless that is all of it.
    pub window: Option<Interval>,
}

impl Timeline<'_> {
    pub fn focus(&mut self, window: Interval) {
        self.window = Some(window);
        self.path.retain(|(time, ..)| overlap(*time, window) > 0);
        self.blames.retain(|blame| overlap(blame.time, window) > 0);
        self.witnesses.retain(|witness| overlap(witness.time, window) > 0);
    }

    /// The stalls that tell of `finding`, the one with the most time first.
    pub fn stalls_of(&self, finding: &Finding) -> Vec<&Stall> {
        let mut times = FxHashMap::<*const Stall, (u64, u64, &Stall)>::default();
        for Witness { key, time, stall, .. } in &self.witnesses {
            if time.0 < time.1 && finding.keys.contains(key) {
                times.entry(*stall).or_insert((0, time.0, stall)).0 += time.1 - time.0;
            }
        }
        let mut stalls = Vec::from_iter(times.into_values());
        stalls.sort_by_key(|(ns, at, _)| (!ns, *at));
        stalls.into_iter().map(|(.., stall)| stall).collect()
    }

    /// The longest of the waits in `finding`, if that is about a rank.
    pub fn late_rank(&self, finding: &Finding) -> Option<LateRank> {
        let key = finding.keys.first().filter(|it| it.is(&RANK_WAIT))?;
        let waits = self.path.iter().filter(|it| it.1 == *key);
        let node = self.spans[waits.max_by_key(|(time, ..)| time.1 - time.0)?.2].0;
        let other = node.collective.as_ref()?.other?;
        Some(LateRank { spans: [node.key(), (other.trace, other.span)], time: node.rank_wait() })
    }

    /// The step whose turn was the longest of those in `finding`, if that is about a member's steps.
    pub fn longest_step(&self, finding: &Finding) -> Option<TraceId> {
        let key =
            finding.keys.first().filter(|it| it.is(&OWN_STEPS) && finding.kind == UNACCOUNTED)?;
        let steps = self.path.iter().filter(|it| it.1 == *key).filter_map(|(time, _, item)| {
            let share = self.spans[*item].0.share()?;
            Some(((time.1 - time.0) / share.steps, share.step.trace))
        });
        steps.max().map(|(_, trace)| trace)
    }
}

impl Breakdown {
    /// Its entries, whatever their phases.
    pub fn totals(&self) -> FxHashMap<Key, Entry> {
        let mut totals = FxHashMap::<Key, Entry>::default();
        for ((_, key), entry) in &self.entries {
            totals.entry(key.clone()).or_default().add(entry, 1.0);
        }
        totals
    }
}
