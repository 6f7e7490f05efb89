//! Finds the kind of each request, and judges it by that kind's history.

use std::hash::BuildHasher;

use kernspan_model::request::{Class, Request};
use kernspan_model::{BoundedMap, TraceId};
use rustc_hash::FxBuildHasher;

use super::fields::Fields;
use super::history::{Expectation, History, PEERS, Peer, choose_peers};
use super::tokens::{
    ENOUGH_WAITS, LEAST_FELT_NS, LEAST_PACE_FACTOR, LEAST_WAIT_FACTOR, SlowWait, WAITS,
    allowance_for_prompt,
};

/// A kind is established once it has had so many requests, and a fair share of its name's.
const ENOUGH: u64 = 5;
const FAIR_SHARE: f32 = 0.05;
/// That share is taken over about so many of the name's latest requests.
const HORIZON: u64 = 400;
/// With fewer requests of its kind, a verdict is provisional.
const MATURE: u64 = 20;
/// At least so many of the latest of each are remembered. A full history takes 16 KiB.
const NAMES: usize = 1_000;
const KINDS: usize = 1_000;
const PROCESSES: usize = 7_000;
/// Further kinds of one name get no history, which bounds what a name made at run time can evict.
const KINDS_OF_A_NAME: u32 = 256;

/// How a request stands among the others of its kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct Verdict {
    /// How long such a request typically takes.
    pub typical_ns: f64,
    /// One in ten takes less than this.
    pub low_ns: f64,
    /// More than this is slow.
    pub limit_ns: f64,
    /// How many others that comes from. With none, the times above are zero.
    pub compared_with: usize,
    /// Whether it is over the limit, or has a slow wait.
    pub is_slow: bool,
    /// Of its waits for tokens that were too long, the one with the most extra time.
    pub(crate) slow_wait: Option<SlowWait>,
    /// Whether it is the first of its name in its process, or began before that one ended.
    pub is_cold: bool,
    /// Whether it is among the first of its name or kind, so that few have been kept to compare with.
    pub is_early: bool,
    /// Whether its kind is new, or has just changed its level.
    pub is_new_level: bool,
    /// The limit is at least so many times the typical duration.
    least_factor: f64,
    /// The keys of its kind at each level, and which of them judged it.
    kinds: [u64; 3],
    level: usize,
    /// How many requests of its name came before it, if later ones may change the verdict.
    provisional: Option<u64>,
}

impl Verdict {
    /// Keys that stand for its kind, and for all of its name.
    pub fn kinds(&self) -> [u64; 2] {
        [self.kinds[self.level], self.kinds[0]]
    }

    /// The wait that is to be explained in place of the whole request, whose duration hides it.
    pub(crate) fn focus(&self, request: &Request) -> Option<SlowWait> {
        self.slow_wait.filter(|wait| {
            let ns = request.duration() as f64;
            ns <= self.limit_ns || ns - self.typical_ns < wait.extra_ns() / 2.0
        })
    }

    /// The time that is to be explained.
    pub(crate) fn extra_ns(&self, request: &Request) -> f64 {
        self.focus(request).map_or(request.duration() as f64 - self.typical_ns, |it| it.extra_ns())
    }

    /// Whether it, or one of its waits, took over twice the limit.
    pub fn is_far_over(&self, request: &Request) -> bool {
        request.duration() as f64 > 2.0 * self.limit_ns
            || self.slow_wait.is_some_and(|wait| wait.ns() > 2.0 * wait.limit_ns)
    }

    pub(crate) fn is_provisional(&self) -> bool {
        self.provisional.is_some()
    }

    fn set<'a>(
        &mut self,
        request: &Request,
        mut expectation: Expectation,
        peers: impl Iterator<Item = &'a Peer> + Clone,
    ) {
        if self.least_factor > 0.0 {
            let allowance = allowance_for_prompt(request, peers.clone());
            expectation.limit = expectation.limit.max(self.least_factor * allowance);
        }
        let (typical_ns, limit) = expectation.for_request(request, peers);
        self.typical_ns = typical_ns.round();
        self.low_ns = self.typical_ns * expectation.low;
        self.limit_ns = self.typical_ns * limit;
        self.compared_with = expectation.samples;
        self.is_slow = expectation.samples > 0 && request.duration() as f64 > self.limit_ns
            || self.slow_wait.is_some();
    }
}

#[derive(Clone, Default)]
struct Name {
    count: u64,
    fields: Fields,
    /// How many kinds it has had lately, and how many have had [`ENOUGH`] requests.
    kinds: u32,
    frequent_kinds: u32,
    /// Cold requests, to compare with where there are no others.
    firsts: Vec<Peer>,
}

#[derive(Clone, Default)]
struct Kind {
    history: History,
    is_established: bool,
    /// Its requests, each fading as others of its name come, and its name's count at the last.
    recent: (f32, u64),
    verdicts: u64,
}

impl Kind {
    fn count_towards_share(&mut self, name: &mut Name) {
        let faded = (-(name.count.saturating_sub(self.recent.1) as f32) / HORIZON as f32).exp();
        self.recent = (self.recent.0 * faded + 1.0, name.count);
        name.frequent_kinds += u32::from(self.history.count == ENOUGH);
        // Among many kinds, each has a small share.
        let share = FAIR_SHARE.min(0.5 / name.frequent_kinds as f32);
        let all = HORIZON as f32 * (1.0 - (-(name.count as f32) / HORIZON as f32).exp());
        self.is_established = self.history.count >= ENOUGH && self.recent.0 >= share * all;
    }
}

/// The recent requests of each kind.
#[derive(Clone)]
pub struct Baseline {
    names: BoundedMap<u64, Name>,
    kinds: BoundedMap<u64, Box<Kind>>,
    /// When the first request of each name ended in each process.
    warm_since: BoundedMap<(u64, u32), u64>,
}

impl Default for Baseline {
    fn default() -> Self {
        let (names, kinds) = (BoundedMap::new(NAMES), BoundedMap::new(KINDS));
        Self { names, kinds, warm_since: BoundedMap::new(PROCESSES) }
    }
}

impl Baseline {
    /// Judges a request by those before it, and then learns from it.
    pub fn judge(&mut self, request: &Request) -> Verdict {
        if request.generation.as_ref().is_none_or(|it| it.first_token.is_none()) {
            return self.judge_duration(request, 0.0, None);
        }
        let slow_wait = self.judge_waits(request);
        self.judge_duration(request, LEAST_PACE_FACTOR, slow_wait)
    }

    fn judge_waits(&mut self, request: &Request) -> Option<SlowWait> {
        let slow_waits = WAITS.iter().filter_map(|wait| {
            let part = wait.in_request(request)?;
            let Verdict { typical_ns, limit_ns, compared_with, .. } =
                self.judge_duration(&part, LEAST_WAIT_FACTOR, None);
            let limit_ns = limit_ns.max(typical_ns + LEAST_FELT_NS);
            let judged = SlowWait { wait, time: part.time(), typical_ns, limit_ns };
            (compared_with >= ENOUGH_WAITS && judged.ns() > limit_ns).then_some(judged)
        });
        slow_waits.max_by(|a, b| a.extra_ns().total_cmp(&b.extra_ns()))
    }

    fn judge_duration(
        &mut self,
        request: &Request,
        least_factor: f64,
        slow_wait: Option<SlowWait>,
    ) -> Verdict {
        let has_sizes = request.sizes.map(|size| size > 0);
        // Slices of unmarked work have the name of inferred steps, and say nothing of them.
        let is_slice = request.class == Class::Unmarked;
        let key = FxBuildHasher.hash_one((&request.scope, &request.name, has_sizes, is_slice));
        let name = self.names.touch(key, Name::default);
        let mut is_first = false;
        let warm_since = *self.warm_since.touch((key, request.process), || {
            is_first = true;
            request.root_end
        });
        name.fields.learn(&request.fields);
        // A process's first request loads code and fills caches, so those are a kind of their own.
        let structure = FxBuildHasher.hash_one((key, request.structure, is_first));
        let kinds = [
            key,
            structure,
            FxBuildHasher.hash_one((structure, name.fields.kind(&request.fields))),
        ];
        let levels = if request.fields.is_empty() { 2 } else { 3 };
        let mut verdict = Verdict {
            is_cold: is_first || request.start < warm_since,
            is_early: name.count < ENOUGH,
            is_new_level: true,
            is_slow: slow_wait.is_some(),
            slow_wait,
            least_factor,
            kinds,
            provisional: Some(name.count),
            ..Verdict::default()
        };
        name.count += 1;

        let is_established =
            |level: &usize| self.kinds.get(&kinds[*level]).is_some_and(|it| it.is_established);
        let judged = (0..levels).rfind(is_established).map(|level| {
            let Kind { history, verdicts, .. } =
                &mut **self.kinds.touch(kinds[level], Box::default);
            let expectation = history.expectation();
            verdict.set(request, expectation, history.window());
            *verdicts += 1;
            verdict.level = level;
            verdict.is_early |= *verdicts < ENOUGH && 3 * history.count < 2 * name.count;
            verdict.is_new_level = history.count_at_level < MATURE;
            verdict.provisional.take_if(|_| level + 1 == levels && history.count >= MATURE);
            let typical_ns = verdict.typical_ns.max(1.0);
            (request.duration() as f64 / typical_ns, verdict.limit_ns / typical_ns)
        });

        let peer = Peer::of(request, verdict.is_slow);
        name.firsts.extend((is_first && name.firsts.len() < PEERS).then_some(peer));
        name.kinds = name.kinds.saturating_sub(u32::from(name.count.is_multiple_of(HORIZON)));
        for (level, key) in kinds.into_iter().enumerate().take(levels).skip(is_first.into()) {
            if level > 0 && name.kinds >= KINDS_OF_A_NAME && self.kinds.get(&key).is_none() {
                break;
            }
            let kind = self.kinds.touch(key, || {
                name.kinds += 1;
                Box::default()
            });
            match judged.filter(|_| kind.is_established) {
                // A failure often returns early, and would make the others seem slow.
                Some(_) if request.has_failed => {}
                Some((ratio, limit)) => kind.history.learn(peer, ratio, limit),
                None => {
                    kind.history.add(Peer::of(request, false));
                    kind.count_towards_share(name);
                }
            }
        }
        verdict
    }

    /// Whether [`revise`](Self::revise) has as much to go by as it will get.
    pub(crate) fn can_revise(&self, verdict: &Verdict) -> bool {
        let later = self.names.get(&verdict.kinds[0]).zip(verdict.provisional);
        let narrowest = verdict.kinds.iter().rev().find_map(|key| self.kinds.get(key));
        later.is_none_or(|(name, number)| name.count.saturating_sub(number) > HORIZON)
            || narrowest.is_some_and(|kind| kind.is_established && kind.history.count > MATURE)
    }

    /// Judges a request with a provisional verdict again, by later requests too. An analysis can wait
    /// for those, as the tail sampler cannot.
    pub(crate) fn revise(&self, request: &Request, verdict: &mut Verdict) {
        let is_established =
            |level: &usize| self.kind(verdict, *level).is_some_and(|it| it.is_established);
        let level = (0..verdict.kinds.len()).rfind(is_established).unwrap_or(0);
        if level > verdict.level || verdict.compared_with < MATURE as usize {
            verdict.level = level;
            let others = self.others(request, verdict);
            let expectation = Expectation::of(others.iter());
            verdict.set(request, expectation, others.iter());
        }
        verdict.provisional = None;
    }

    fn kind(&self, verdict: &Verdict, level: usize) -> Option<&Kind> {
        self.kinds.get(&verdict.kinds[level]).map(|kind| &**kind)
    }

    fn others(&self, request: &Request, verdict: &Verdict) -> Vec<Peer> {
        let is_other = |peer: &&Peer| peer.key != request.key;
        let window =
            self.kind(verdict, verdict.level).into_iter().flat_map(|it| it.history.window());
        let mut others: Vec<_> = window.filter(is_other).copied().collect();
        if let Some(name) = self.names.get(&verdict.kinds[0]).filter(|_| others.is_empty()) {
            others.extend(name.firsts.iter().filter(is_other));
        }
        others
    }

    /// The traces of the latest few requests of each kind.
    pub(crate) fn latest(&self) -> impl Iterator<Item = TraceId> {
        let latest =
            self.kinds.values().flat_map(|kind| kind.history.window().rev().take(ENOUGH as usize));
        latest.map(|peer| peer.key.0)
    }

    /// The requests whose parts make the typical one, the best first.
    pub(crate) fn peers(&self, request: &Request, verdict: &Verdict) -> Vec<Peer> {
        let mut peers = choose_peers(request, self.others(request, verdict).iter());
        self.add_kept_peers(request, verdict, &mut peers);
        peers
    }

    /// Puts first those that have their detail in a file where most are folded.
    pub(crate) fn add_kept_peers(
        &self,
        request: &Request,
        verdict: &Verdict,
        peers: &mut Vec<Peer>,
    ) {
        let kinds = (0..=verdict.level).rev().filter_map(|level| self.kind(verdict, level));
        let mut kept = kinds.map(|kind| choose_peers(request, kind.history.kept.iter()));
        if let Some(kept) = kept.find(|kept| !kept.is_empty()) {
            peers.retain(|peer| !peer.is_kept);
            peers.splice(..0, kept);
        }
    }
}
