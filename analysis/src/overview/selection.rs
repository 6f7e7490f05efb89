//! Which requests the page explains, and whose spans it wants.

use std::sync::Arc;

use kernspan_model::request::Class;
use kernspan_model::{SpanKey, Text, from_hex};
use rustc_hash::{FxHashMap, FxHashSet};

use super::collect::Target;
use super::held::Need;
use super::index::{Index, RequestRow};
use crate::baseline::{Baseline, Peer};
use crate::explain::{Explanation, MAX_EXPLAINED};
use crate::survey::{Chosen, Judged, Ranking};

/// Of each name but the first, so many of the slowest are held whatever their size.
const MAIN_OF_A_NAME: usize = 3;
/// The same of each kind of cause and of each error, and of all those together.
const MAIN_OF_A_CAUSE: usize = 2;
const MAIN_OF_CAUSES: usize = 100;
/// So many of the first requests with one error are wanted.
const FAILED_OF_AN_ERROR: u64 = 25;
/// A peer with all its detail is as good as an outline whose duration is this much nearer.
const WORTH_OF_DETAIL: f64 = 2.0;
/// So many ordinary requests are wanted at most, and one step for so many of them.
const MAX_ORDINARY: usize = 10_000;
const REQUESTS_PER_STEP: usize = 10;

/// A request that is slow or has failed.
#[derive(Clone)]
struct Notable {
    chosen: Arc<Chosen>,
    row: RequestRow,
    /// Its kind of cause, or its error.
    family: Text,
}

impl Notable {
    fn rank(&self) -> (Class, u64) {
        (self.chosen.judged.request.class, self.row.extra_ns)
    }
}

/// A request to hold, and what it is shown with.
pub(super) struct Want {
    pub target: Target,
    pub need: Need,
    pub explanation: Option<Arc<Explanation>>,
    pub peer: Option<SpanKey>,
}

#[derive(Clone, Default)]
pub(super) struct Selection {
    pub ranking: Ranking,
    /// The slowest of those that are yet to be explained, the slowest first. The index lacks them.
    waiting: Vec<Notable>,
    settled: Vec<Notable>,
    /// `None` for a request that could not be explained.
    pub explanations: FxHashMap<SpanKey, Option<Arc<Explanation>>>,
}

impl Selection {
    /// Takes a request and its row, which goes to `index` once its cause is known. With `is_pinned`, as
    /// for one that the ranking has chosen, the row stays there however the rows are sampled.
    #[inline]
    pub fn offer(
        &mut self,
        judged: &Judged,
        baseline: &Baseline,
        mut row: RequestRow,
        mut is_pinned: bool,
        index: &mut Index,
    ) {
        index.count_failure(&mut row);
        let notable =
            |row, family| Notable { chosen: Chosen::new(judged, baseline).into(), row, family };
        if let Some(error) =
            row.failure.filter(|it| index.causes[*it].requests <= FAILED_OF_AN_ERROR)
        {
            self.settled.push(notable(row.clone(), error.to_string().into()));
            is_pinned = true;
        }
        if row.extra_ns == 0 {
            return index.add(row, is_pinned);
        }
        let rank = (judged.request.class, row.extra_ns);
        let place = self.waiting.partition_point(|it| it.rank() >= rank);
        if place < MAX_EXPLAINED {
            self.waiting.insert(place, notable(row, Text::default()));
            let Some(last) = self.waiting.drain(MAX_EXPLAINED.min(self.waiting.len())..).next()
            else {
                return;
            };
            (row, is_pinned) = (last.row, true);
        }
        index.count_cause(&mut row, None);
        index.add(row, is_pinned);
    }

    /// Those that lack an explanation, with the ones that matter most first.
    pub fn unexplained(&self) -> Vec<(&Chosen, Need)> {
        let (mut all, mut seen) = (self.ranked(), FxHashSet::default());
        let mains = all.partition_point(|(_, need)| *need == Need::Main);
        all.splice(mains..mains, self.waiting.iter().map(|it| (&*it.chosen, Need::Slow)));
        all.retain(|(Chosen { judged: Judged { request, verdict }, .. }, _)| {
            verdict.compared_with > 0
                && request.class != Class::Unmarked
                && !self.explanations.contains_key(&request.key)
                && seen.insert(request.key)
        });
        all
    }

    /// Counts the waiting requests by their causes, as far as those are known.
    pub fn settle(&mut self, index: &mut Index) {
        for Notable { chosen, mut row, .. } in std::mem::take(&mut self.waiting) {
            let explanation = self.explanations.get(&row.key).and_then(Option::as_ref);
            index.count_cause(&mut row, explanation.and_then(|it| it.causes.first()));
            let family = row.cause.map(|it| index.causes[it].title.clone()).unwrap_or_default();
            index.add(row.clone(), true);
            self.settled.push(Notable { chosen, row, family });
        }
        self.settled.sort_by_key(|it| std::cmp::Reverse(it.rank()));
        let mut needs = Vec::from_iter(self.notable().map(|(_, need)| need)).into_iter().zip(0..);
        self.settled.retain(|_| {
            needs
                .next()
                .is_some_and(|(need, place)| need == Need::Main || place < 2 * MAX_EXPLAINED)
        });
        let keys = self.keys();
        self.explanations.retain(|key, _| keys.contains(key));
    }

    /// Those that are wanted for themselves.
    pub fn keys(&self) -> FxHashSet<SpanKey> {
        let chosen = self.ranked().into_iter().chain(self.notable());
        chosen.map(|(chosen, _)| chosen.judged.request.key).collect()
    }

    /// Each with its peer and those that it blames. The one that the page opens on comes first.
    pub fn wants(&self) -> Vec<Want> {
        let mut wants = Vec::new();
        for (chosen, need) in self.ranked().into_iter().chain(self.notable()) {
            let request = &chosen.judged.request;
            let explanation = self.explanations.get(&request.key).cloned().flatten();
            let peer = nearest_peer(chosen).filter(|_| request.class != Class::Unmarked);
            let causes =
                explanation.iter().filter(|it| it.unusual).flat_map(|it| it.visible_causes());
            let blamed = causes.flat_map(|it| [&it.trace_id, &it.step_id]);
            let blamed = blamed.filter_map(|id| from_hex(id.as_ref()?));
            let others = peer.map(|it| Target::Request(it.key, it.time)).into_iter();
            let others =
                Vec::from_iter(others.chain(blamed.map(|it| Target::During(it, request.time()))));
            let target = Target::Request(request.key, request.time());
            wants.push(Want { target, need, explanation, peer: peer.map(|it| it.key) });
            wants.extend(others.into_iter().map(|target| Want {
                target,
                need,
                explanation: None,
                peer: None,
            }));
        }
        wants.sort_by_key(|want| want.need);
        wants
    }

    fn ranked(&self) -> Vec<(&Chosen, Need)> {
        let mut all = Vec::new();
        for (place, tally) in self.ranking.tallies().into_iter().enumerate() {
            all.extend(tally.focus.iter().chain(tally.shown()).enumerate().map(
                |(rank, chosen)| {
                    let need = match (rank < MAIN_OF_A_NAME, chosen.judged.is_unusual()) {
                        (true, _) => Need::Main,
                        (_, true) if place == 0 => Need::Main,
                        (_, true) => Need::Slow,
                        (_, false) => Need::Spare,
                    };
                    (chosen, need)
                },
            ));
        }
        all.sort_by_key(|(_, need)| *need);
        all
    }

    fn notable(&self) -> impl Iterator<Item = (&Chosen, Need)> {
        let (mut counts, mut mains) = (FxHashMap::<_, usize>::default(), 0);
        self.settled.iter().map(move |Notable { chosen, row, family }| {
            let count = counts.entry((row.group, family)).or_default();
            let is_main = *count < MAIN_OF_A_CAUSE && mains < MAIN_OF_CAUSES;
            (*count, mains) = (*count + 1, mains + usize::from(is_main));
            (&**chosen, if is_main { Need::Main } else { Need::Slow })
        })
    }
}

/// What fills the room that is left: the longest of each class.
pub(super) fn ordinary(rows: &[RequestRow]) -> impl Iterator<Item = Want> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_unstable_by_key(|row| (row.class, !row.latencies[0], row.key));
    let classes = rows.chunk_by(|a, b| a.class == b.class).rev().flat_map(|class| {
        let pace = if class[0].class == Class::Request { 1 } else { REQUESTS_PER_STEP };
        (0..).step_by(pace).zip(class.iter().map(|row| Target::Request(row.key, row.time)))
    });
    let mut targets = Vec::from_iter(classes);
    targets.sort_by_key(|(place, _)| *place);
    let want = |(_, target)| Want { target, need: Need::Spare, explanation: None, peer: None };
    targets.into_iter().take(MAX_ORDINARY).map(want)
}

/// The typical request is a fit through many, and has no spans. This real one comes nearest to it.
fn nearest_peer(Chosen { judged, peers }: &Chosen) -> Option<&Peer> {
    let distance = |peer: &&Peer| {
        let ratio = (peer.time.1 - peer.time.0).max(1) as f64 / judged.verdict.typical_ns.max(1.0);
        ratio.max(1.0 / ratio) * if peer.is_kept { 1.0 } else { WORTH_OF_DETAIL }
    };
    peers.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))
}
