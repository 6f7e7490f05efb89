//! The recent durations of one kind of request, and what they say is typical and what is slow.
//!
//! The window follows the traffic in three ways. It slides. It starts again when requests become
//! clearly faster. And it leaves out an *incident*, which is a run of mostly slow requests, until that
//! has lasted so long that it is the new normal.

use std::collections::VecDeque;

use kernspan_model::SpanKey;
use kernspan_model::intervals::Interval;
use kernspan_model::request::{Request, Sizes};

use super::fit::{Line, median, quantile};

/// So many requests make the window.
const WINDOW: usize = 200;
/// So many of them give the parts of the typical request, and as many more that were kept whole.
pub(super) const PEERS: usize = 25;
/// Extra time of less than this share is never slow.
pub(crate) const LEAST_EXTRA: f64 = 0.1;
/// Nor is less than this, which cold caches or a thread's wake-up can cost.
const LEAST_EXTRA_NS: f64 = 50_000.0;
/// So many times the typical duration is slow however common it is, unless durations vary widely.
const MUCH_LONGER: f64 = 1.5;
/// So many requests in a row, or nearly, show that the level has changed.
const STREAK: usize = 12;
/// A slow request adds this to the pressure, and an ordinary one takes one away. So an incident goes
/// on while more than one in five is slow.
const PRESSURE_OF_SLOW: u32 = 4;
const INCIDENT_PRESSURE: u32 = 4 * PRESSURE_OF_SLOW;
/// After so many slow requests an incident is the new normal, if they take under twice the usual.
const MILD_PATIENCE: usize = 50;
/// Otherwise it takes so many, or so long.
const PATIENCE: usize = 1_000;
const PATIENCE_NS: u64 = 3_600_000_000_000;

/// An earlier request that another can be compared with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer {
    pub key: SpanKey,
    pub time: Interval,
    pub sizes: Sizes,
    /// Whether a tail sampler kept its detail although nothing was wrong with it.
    pub is_kept: bool,
    is_outlier: bool,
}

impl Peer {
    pub(super) fn of(request: &Request, is_slow: bool) -> Self {
        let is_outlier = is_slow || request.is_kept_as_outlier();
        let is_kept = request.kept.is_some() && !request.is_kept_as_outlier();
        Self { key: request.key, time: request.time(), sizes: request.sizes, is_kept, is_outlier }
    }

    fn ns(&self) -> f64 {
        (self.time.1 - self.time.0) as f64
    }

    /// The largest factor between one of its sizes and the same of `sizes`.
    fn distance(&self, sizes: &Sizes) -> f64 {
        let factor = |(a, b): (&u64, &u64)| *a.max(b) as f64 / *a.min(b).max(&1) as f64;
        self.sizes.iter().zip(sizes).map(factor).fold(1.0, f64::max)
    }
}

/// What some requests say of the next.
#[derive(Clone, Copy, Default)]
pub(super) struct Expectation {
    line: Line,
    /// One in ten takes less than so many times the typical duration.
    pub low: f64,
    /// More than so many times the typical duration is slow.
    pub limit: f64,
    pub samples: usize,
}

impl Expectation {
    pub fn of<'a>(peers: impl Iterator<Item = &'a Peer>) -> Self {
        let points: Vec<_> = peers.map(|peer| (peer.sizes, peer.ns())).collect();
        let line = Line::through(&points);
        let mut ratios: Vec<_> =
            points.iter().map(|(sizes, ns)| ns / line.at(sizes).max(1.0)).collect();
        ratios.sort_unstable_by(f64::total_cmp);
        let [p10, p25, p75, p90] = [0.1, 0.25, 0.75, 0.9].map(|share| quantile(&ratios, share));
        // For the usual shapes of latency, about 1% of requests at most lie beyond this.
        let tail = 1.0 + 2.5 * (p90 - 1.0);
        // Tukey's far fence, which holds when so many requests stall that they move the p90.
        let fence = (p75 + 3.0 * (p75 - p25)).max(MUCH_LONGER);
        // A few requests understate the spread.
        let least = 1.0 + (2.5 / points.len() as f64).clamp(LEAST_EXTRA, 0.5);
        Self { line, low: p10, limit: tail.min(fence).max(least), samples: points.len() }
    }

    /// The typical duration for the sizes of `request`, and how many times that is slow.
    ///
    /// Cost is seldom quite linear in size. So a request that the line calls slow is also set against
    /// the `peers` of the nearest sizes, and one that is larger than all of them has a wider limit.
    #[inline]
    pub fn for_request<'a>(
        &self,
        request: &Request,
        peers: impl Iterator<Item = &'a Peer>,
    ) -> (f64, f64) {
        let ns = self.line.at(&request.sizes);
        let limit = self.limit.max(1.0 + LEAST_EXTRA_NS / ns.max(1.0));
        if request.sizes == Sizes::default() || request.duration() as f64 <= limit * ns {
            return (ns, limit);
        }
        let mut near: Vec<_> = peers.map(|it| (it.distance(&request.sizes), it)).collect();
        let largest = near.iter().map(|(_, it)| self.line.at(&it.sizes)).fold(1.0, f64::max);
        near.retain(|(distance, _)| *distance <= 2.0);
        near.sort_by(|a, b| a.0.total_cmp(&b.0));
        let ratios = near.iter().take(9).map(|(_, it)| it.ns() / self.line.at(&it.sizes).max(1.0));
        let correction = if near.len() >= 3 { median(ratios).max(1.0) } else { 1.0 };
        (ns * correction, limit * (ns / largest).max(1.0).powf(0.25))
    }

    /// How many times the typical duration `peers` take.
    fn ratio_of(&self, peers: &VecDeque<Peer>) -> f64 {
        median(peers.iter().map(|peer| peer.ns() / self.line.at(&peer.sizes).max(1.0)))
    }
}

/// Slow requests that are not in the window, since they may be an incident.
#[derive(Clone, Default)]
struct Episode {
    latest: VecDeque<Peer>,
    count: usize,
    since: u64,
    pressure: u32,
    is_incident: bool,
}

#[derive(Clone, Default)]
pub(super) struct History {
    window: VecDeque<Peer>,
    /// The latest that a tail sampler kept whole, which are too rare to be in the window.
    pub kept: VecDeque<Peer>,
    expectation: Expectation,
    /// How many have joined the window since `expectation` was made.
    unseen: usize,
    /// How many requests it has been shown, and how many since its window last started again.
    pub count: u64,
    pub count_at_level: u64,
    episode: Episode,
    fast_streak: usize,
    /// That of the level before requests became faster. A return to it is soon normal again.
    earlier: Option<Expectation>,
}

fn push(queue: &mut VecDeque<Peer>, limit: usize, peer: Peer) {
    if queue.len() == limit {
        queue.pop_front();
    }
    queue.push_back(peer);
}

impl History {
    pub fn window(&self) -> impl DoubleEndedIterator<Item = &Peer> + Clone {
        self.window.iter()
    }

    /// It is made anew when an eighth of the window is new.
    #[inline]
    pub fn expectation(&mut self) -> Expectation {
        if self.unseen > self.window.len() / 8 {
            (self.expectation, self.unseen) = (Expectation::of(self.window.iter()), 0);
        }
        self.expectation
    }

    /// Adds a request, whatever it took.
    #[inline]
    pub fn add(&mut self, peer: Peer) {
        push(&mut self.window, WINDOW, peer);
        if peer.is_kept {
            push(&mut self.kept, PEERS, peer);
        }
        self.unseen += 1;
        (self.count, self.count_at_level) = (self.count + 1, self.count_at_level + 1);
    }

    /// Learns from a request that took `ratio` times the typical duration, where `limit` is slow.
    #[inline]
    pub fn learn(&mut self, peer: Peer, ratio: f64, limit: f64) {
        let is_fast = ratio < 0.85 && ratio * ratio * limit < 1.0;
        self.fast_streak =
            if is_fast { self.fast_streak + 1 } else { self.fast_streak.saturating_sub(3) };
        if ratio > limit {
            return self.set_aside(peer);
        }
        self.add(peer);
        if self.episode.pressure > 0 {
            self.ease();
        }
        if self.fast_streak >= STREAK {
            let before = self.window.iter().rev().skip(STREAK);
            // A shorter stretch may have been a warm-up.
            self.earlier =
                (before.len() >= PEERS).then(|| Expectation::of(before)).or(self.earlier);
            self.restart_with_latest(STREAK);
        }
    }

    fn set_aside(&mut self, peer: Peer) {
        let episode = &mut self.episode;
        episode.since = if episode.count == 0 { peer.time.0 } else { episode.since };
        episode.count += 1;
        episode.pressure = (episode.pressure + PRESSURE_OF_SLOW).min(2 * INCIDENT_PRESSURE);
        episode.is_incident |= episode.pressure >= INCIDENT_PRESSURE;
        push(&mut episode.latest, WINDOW, peer);
        self.count += 1;

        let is_new_normal = match episode.count {
            ..STREAK => false,
            STREAK if self.earlier.is_some_and(|it| it.ratio_of(&episode.latest) <= it.limit) => {
                true
            }
            MILD_PATIENCE => Expectation::of(self.window.iter()).ratio_of(&episode.latest) < 2.0,
            count => count >= PATIENCE || peer.time.1.saturating_sub(episode.since) >= PATIENCE_NS,
        };
        if is_new_normal {
            let slow = std::mem::take(episode).latest;
            let since = slow[0].time.1;
            self.window.retain(|peer| peer.time.1 >= since);
            self.window.extend(slow.into_iter().map(|peer| Peer { is_outlier: false, ..peer }));
            self.window.make_contiguous().sort_by_key(|peer| peer.time.1);
            self.restart_with_latest(WINDOW);
        }
    }

    /// A few slow requests are part of the spread. An incident is forgotten when it is over.
    fn ease(&mut self) {
        self.episode.pressure -= 1;
        if self.episode.pressure == 0 {
            let Episode { latest, is_incident, .. } = std::mem::take(&mut self.episode);
            for peer in latest.into_iter().filter(|_| !is_incident) {
                push(&mut self.window, WINDOW, peer);
                self.unseen += 1;
            }
        }
    }

    fn restart_with_latest(&mut self, count: usize) {
        self.window.drain(..self.window.len().saturating_sub(count));
        (self.unseen, self.count_at_level, self.fast_streak) = (WINDOW, 0, 0);
    }
}

/// Those of `window` to take the parts of the typical request from, the best first: the latest
/// ordinary ones, and the nearest in size.
pub(super) fn choose_peers<'a>(
    request: &Request,
    window: impl DoubleEndedIterator<Item = &'a Peer>,
) -> Vec<Peer> {
    let mut peers: Vec<_> = window.rev().filter(|peer| peer.key != request.key).copied().collect();
    if peers.iter().any(|peer| !peer.is_outlier) {
        peers.retain(|peer| !peer.is_outlier);
    }
    let distance = |peer: &Peer| peer.distance(&request.sizes);
    if let Some(earlier) = peers.get_mut(PEERS / 2..) {
        earlier.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
    }
    peers.truncate(PEERS);
    peers
}
