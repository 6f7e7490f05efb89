//! Whether a request is kept whole, and why.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};
use std::ops::Range;
use std::time::Instant;

use kernspan_model::{Value, keys};
use kernspan_probe::warn;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::SamplingPolicy;
use super::held::{Held, Kind, Looks, is_asked_for};
use super::open::Request;

/// The p99 is that of so many of the latest requests.
const WINDOW: usize = 2_000;
/// With fewer there is no p99, and twice the median stands in for it.
const ENOUGH: usize = 100;
/// So many first requests of a name are kept, to have some to compare with.
const FIRST_KEPT: usize = 5;
/// For names, and for their classes of size. Further ones share a history.
const MAX_HISTORIES: usize = 1_000;
/// So many seconds' worth of detail may be kept at once.
const BURST_SECONDS: f64 = 5.0;
const REMEMBERED_CAPTURES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Failed,
    Asked,
    Slow,
    Capture,
    /// It is a step of a request that is kept.
    Batch,
    Baseline,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Asked => "asked",
            Self::Slow => "slow",
            Self::Capture => "capture",
            Self::Batch => "batch",
            Self::Baseline => "baseline",
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Verdict {
    /// `None` if it is folded.
    pub reason: Option<Reason>,
    /// Why it would have been kept, but for the rate limit.
    pub denied: Option<Reason>,
    /// Whether it is slow or has failed.
    pub is_unusual: bool,
    /// Whether it may use the half of the rate that is saved for clear cases.
    is_clear: bool,
    pub size: Option<u64>,
}

/// The latest times of one kind of request.
#[derive(Default)]
struct History {
    times: Vec<f32>,
    count: usize,
    limit: f32,
}

impl History {
    fn add(&mut self, time: f32) {
        match self.times.get_mut(self.count % WINDOW) {
            Some(oldest) => *oldest = time,
            None => self.times.push(time),
        }
        self.count += 1;
        if self.count <= ENOUGH || self.count.is_multiple_of(ENOUGH / 2) {
            let (mut times, len) = (self.times.clone(), self.times.len());
            let (rank, factor) = if len < ENOUGH {
                ((len - 1) / 2, 2.0)
            } else {
                ((len * 99).div_ceil(100) - 1, 1.0)
            };
            self.limit = factor * *times.select_nth_unstable_by(rank, f32::total_cmp).1;
        }
    }
}

pub(super) struct Judge {
    settings: SamplingPolicy,
    /// By a hash of the name, and of the class of size if there is one. Work that outlives its
    /// request has the second table, so that its names cannot crowd out those of requests.
    histories: [FxHashMap<u64, History>; 2],
    /// How many spans of detail may be kept now.
    allowance: f64,
    /// The latest windows in which all is kept.
    captures: VecDeque<Range<u64>>,
    now: Instant,
    has_denied: bool,
}

impl Judge {
    pub fn new(settings: SamplingPolicy, now: Instant) -> Self {
        let allowance = settings.detail_rate.unwrap_or(0) as f64 * BURST_SECONDS;
        Self {
            settings,
            histories: Default::default(),
            captures: VecDeque::new(),
            allowance,
            now,
            has_denied: false,
        }
    }

    pub fn pass_time(&mut self, now: Instant) {
        let rate = self.settings.detail_rate.unwrap_or(0) as f64;
        let earned = rate * now.saturating_duration_since(self.now).as_secs_f64();
        (self.allowance, self.now) = ((self.allowance + earned).min(rate * BURST_SECONDS), now);
    }

    pub fn capture(&mut self, window: Range<u64>) {
        self.captures.truncate(REMEMBERED_CAPTURES);
        self.captures.iter_mut().for_each(|earlier| earlier.end = earlier.end.min(window.start));
        if !window.is_empty() {
            self.captures.push_front(window);
        }
    }

    pub fn decide(&mut self, request: &Request, looks: &Looks) -> Verdict {
        let root = request.root();
        let (mut end, mut has_failed, mut is_asked) = (root.end, false, false);
        for held in &request.held {
            // A request that does not wait for its kernels is over when they are.
            if held.kind == Kind::Work {
                end = end.max(held.end);
            }
            if let Some(span) = held.whole() {
                has_failed |= span.error.is_some()
                    || (held.is_root || held.id == root.id)
                        && span.attribute(keys::UNFINISHED).is_some();
                is_asked |= is_asked_for(span);
            }
        }
        let size = self.size_of(root, looks);
        let time = (end.saturating_sub(root.start) as f64 / size.unwrap_or(1) as f64) as f32;
        let name = (looks.scope(root), &**looks.name(root), size.is_some());
        let histories = &mut self.histories[usize::from(!root.is_root)];
        let (earlier, mut limit) = learn(histories, name, time);
        // Each request has a cost of its own too, so a small one takes longer for each unit.
        if let Some(size) = size {
            let (alike, their_limit) = learn(histories, (name, size.ilog2()), time);
            limit = if alike >= FIRST_KEPT { their_limit } else { limit };
        }
        let fixed = self.settings.slow_over.map(|time| time.as_nanos() as f32);
        let is_slow =
            fixed.or((earlier >= FIRST_KEPT).then_some(limit)).is_some_and(|limit| time > limit);
        let chance =
            FxBuildHasher.hash_one(FxBuildHasher.hash_one(root.id)) as f64 / u64::MAX as f64;
        let is_baseline = self.settings.baseline > 0.0
            && (earlier < FIRST_KEPT || chance <= self.settings.baseline);

        let is_captured =
            self.captures.iter().any(|it| root.start < it.end && it.start <= root.end);

        let reasons = [
            (has_failed, Reason::Failed),
            (is_slow, Reason::Slow),
            (is_asked, Reason::Asked),
            (is_captured, Reason::Capture),
            // The head sampler's choice holds for ordinary requests.
            (is_baseline && root.is_sampled, Reason::Baseline),
        ];
        let is_clear = has_failed || is_asked || is_slow && (fixed.is_some() || time > 2.0 * limit);
        let mut verdict =
            Verdict { is_unusual: is_slow || has_failed, is_clear, size, ..Verdict::default() };
        match reasons.into_iter().find(|(holds, _)| *holds) {
            Some((_, reason)) if is_captured => verdict.reason = Some(reason),
            Some((_, reason)) => self.admit(&mut verdict, reason, request),
            None => {}
        }
        verdict
    }

    /// Keeps the request for `reason` if the rate limit allows.
    pub fn admit(&mut self, verdict: &mut Verdict, reason: Reason, request: &Request) {
        let reserve = match self.settings.detail_rate {
            None => f64::NEG_INFINITY,
            Some(_) if verdict.is_clear || reason == Reason::Batch => 0.0,
            Some(rate) => rate as f64 * BURST_SECONDS / 2.0,
        };
        // It may go into debt, so that no request is too large ever to be kept.
        if self.allowance > reserve {
            self.allowance -= request.held.len() as f64;
            (verdict.reason, verdict.denied) = (Some(reason), None);
        } else if reason != Reason::Baseline {
            verdict.denied = verdict.denied.or(Some(reason));
            if !std::mem::replace(&mut self.has_denied, true) {
                warn(
                    "more detail is to be kept than KERNSPAN_DETAIL_RATE allows; requests that lose theirs have kernspan.not_kept",
                );
            }
        }
    }

    fn size_of(&self, root: &Held, looks: &Looks) -> Option<u64> {
        let field = self.settings.size_field.as_ref()?;
        let root =
            root.whole().map_or_else(|| Cow::Owned(looks.unpack([0; 2], root)), Cow::Borrowed);
        let size = match root.attribute(field)? {
            Value::Int(size) => *size as f64,
            Value::Float(size) => *size,
            Value::Text(size) => size.trim().parse().ok()?,
            _ => return None,
        };
        Some((size.round() as u64).max(1))
    }
}

/// Adds a time. Gives how many there were before it, and the limit that those set.
fn learn(histories: &mut FxHashMap<u64, History>, key: impl Hash, time: f32) -> (usize, f32) {
    let key = FxBuildHasher.hash_one(key);
    let overflows = histories.len() >= MAX_HISTORIES && !histories.contains_key(&key);
    let history = histories.entry(if overflows { 0 } else { key }).or_default();
    let before = (history.count, history.limit);
    history.add(time);
    before
}
