//! Which request to explain, which others to set it against, and whether it stands out.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::estimate::{Line, quantile};
use super::node::Node;
use super::survey::Survey;

/// So many give the typical request, and as many more that were kept with their detail.
const PEERS: usize = 25;
/// So many of the nearest sizes say how long a request of some size takes.
const NEIGHBOURS: usize = 101;
/// With less than this part of the typical duration, extra time is never unusual, nor explained.
pub(super) const LEAST_EXTRA: f64 = 0.1;
/// So many times the typical duration is unusual, unless one in twenty takes as long.
const MUCH_LONGER: f64 = 1.5;

/// The slowest first, of the name that has the slowest. Names that repeat come before those that do
/// not, and requests before batch steps. With sizes, it is the slowest for its size.
pub(super) fn slowest(survey: &Survey) -> Vec<&Node> {
    let mut counts = FxHashMap::<&str, usize>::default();
    survey.requests.iter().for_each(|request| *counts.entry(&request.name).or_default() += 1);
    let order = |it: &&Node| (counts[&*it.name] > 1, !it.is_step(), it.duration());
    let Some(longest) = survey.requests.iter().max_by_key(order) else { return Vec::new() };
    let mut all: Vec<_> = survey.named(&longest.name).collect();
    let points: Vec<_> = all.iter().filter(|it| it.size().is_some()).map(|it| point(it)).collect();
    let line = Line::through(&points);
    let slowness = |it: &Node| match (points.is_empty(), it.size()) {
        (true, _) => it.duration() as f64,
        (false, Some(size)) => it.duration() as f64 / line.at(size as f64).max(1.0),
        (false, None) => 0.0,
    };
    all.sort_by(|a, b| slowness(b).total_cmp(&slowness(a)));
    all
}

fn point(request: &Node) -> (f64, f64) {
    (request.size().unwrap_or(0) as f64, request.duration() as f64)
}

/// A request among the others of its name.
pub(super) struct Standing<'a> {
    pub typical_ns: f64,
    pub is_unusual: bool,
    pub is_first: bool,
    pub compared_with: usize,
    /// The best first.
    pub peers: Vec<&'a Node>,
    /// Whether the file has the detail of only some of them.
    pub is_selective: bool,
}

impl<'a> Standing<'a> {
    /// Peers are taken only from those that start at `known_since` or later.
    pub fn of(survey: &'a Survey, request: &'a Node, known_since: u64) -> Self {
        let all = || survey.named(&request.name);
        // A process's first request loads code and fills caches.
        let mut firsts = FxHashMap::default();
        all().for_each(|it| _ = firsts.entry(it.process).or_insert(it.key()));
        let is_first =
            |it: &Node| !survey.lacks_first && firsts.get(&it.process) == Some(&it.key());

        let mut others: Vec<_> = all().filter(|it| it.key() != request.key()).collect();
        prefer(&mut others, |it| it.size().is_some() == request.size().is_some());
        prefer(&mut others, |it| !is_first(it));
        let distance = |it: &Node| it.size().zip(request.size()).map(|(a, b)| a.abs_diff(b));
        others.sort_by_cached_key(|it| (distance(it), FxBuildHasher.hash_one(it.key())));

        let alike = if request.size().is_some() { NEIGHBOURS } else { usize::MAX };
        let point =
            |it: &Node| if request.size().is_some() { point(it) } else { (0.0, point(it).1) };
        let points: Vec<_> = others.iter().take(alike).map(|it| point(it)).collect();
        let line = Line::through(&points);
        let typical_ns = line.at(point(request).0).round();
        let mut ratios: Vec<_> =
            points.iter().map(|(size, ns)| ns / line.at(*size).max(1.0)).collect();
        let [low, high, top] = [0.25, 0.75, 0.95].map(|share| quantile(&mut ratios, share));
        // Tukey's far fence, which alone would excuse too much where durations vary widely.
        let fence = (high + 3.0 * (high - low)).min(top.max(MUCH_LONGER));
        let ratio = request.duration() as f64 / typical_ns.max(1.0);
        let stands_out = ratio > fence || request.kept() == Some("slow");

        let compared_with = points.len();
        others.retain(|it| it.start >= known_since);
        prefer(&mut others, |it| !it.is_kept_as_odd());
        let mut peers: Vec<_> =
            others.iter().copied().filter(|it| it.kept().is_some()).take(PEERS).collect();
        peers.extend(others.iter().filter(|it| it.kept().is_none()).take(PEERS));
        Self {
            typical_ns,
            is_unusual: compared_with > 0 && stands_out && ratio > 1.0 + LEAST_EXTRA,
            is_first: is_first(request),
            compared_with,
            peers,
            is_selective: all().any(|it| it.kept().is_some()),
        }
    }
}

/// Keeps only those that are `better`, if there are any.
fn prefer(nodes: &mut Vec<&Node>, better: impl Fn(&Node) -> bool) {
    if nodes.iter().any(|node| better(node)) {
        nodes.retain(|node| better(node));
    }
}
