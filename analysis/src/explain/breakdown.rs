//! What one request's time went to.

use kernspan_model::Text;
use rustc_hash::FxHashMap;

use super::node::{Sums, TraceId};
use kernspan_model::intervals::Interval;

/// The phase in which a request waits for its first batch step.
pub(super) const QUEUE_PHASE: &str = "queue";

/// A way to spend time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Key {
    /// A marker's own time.
    Marker(Text),
    /// A call that neither waits nor has device work, and its marker.
    Call(Text, Text),
    /// The calls that launch a kernel.
    Launch(Text),
    Kernel(Text),
    Copy(Text),
    /// A call that waits, when it was not for any work, and its marker.
    Wait(Text, Text),
    /// Behind the device work of traces of this name, or of those that are not known.
    Behind(Option<Text>),
    /// Waiting of which the name says all that is known.
    Queue(Text),
    /// A batch step whose own trace is not at hand.
    Step(Text),
    /// The own time of a span that has no marker, or no longer, for what it did.
    Unknown(Text),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    pub on_path: f64,
    /// On the critical path or beside it.
    pub total: f64,
    pub count: f64,
    /// Bytes, or blocks.
    pub size: f64,
    /// How much of the total the device was shared with others.
    pub shared: f64,
}

impl Entry {
    /// Made of `field` of each of an entry's fields.
    pub fn from_fn(mut field: impl FnMut(fn(&Self) -> f64) -> f64) -> Self {
        Self {
            on_path: field(|it| it.on_path),
            total: field(|it| it.total),
            count: field(|it| it.count),
            size: field(|it| it.size),
            shared: field(|it| it.shared),
        }
    }

    pub fn add(&mut self, other: &Self, factor: f64) {
        *self = Self::from_fn(|field| field(self) + factor * field(other));
    }
}

/// What is known of a phase whether or not its detail was folded. Inner phases are not part of it.
#[derive(Clone, Debug, Default)]
pub struct Phase {
    pub wall: f64,
    /// Whether it is the batch steps of one name.
    pub is_step: bool,
    pub has_folded: bool,
    pub sums: Sums,
}

/// Other work that was in the way, or may have been.
#[derive(Clone, Debug)]
pub struct Blame {
    /// A wait, or the request's work that shared the device with it.
    pub victim: Key,
    pub time: Interval,
    pub name: Text,
    pub trace: TraceId,
    pub owner: Option<Text>,
    pub process: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Breakdown {
    pub duration: u64,
    pub size: Option<u64>,
    /// By phase. Their times on the path add up to the duration.
    pub entries: FxHashMap<(Text, Key), Entry>,
    pub phases: FxHashMap<Text, Phase>,
    /// Whether it has only phases and their sums.
    pub is_folded: bool,
    pub launches_without_work: u64,
}

/// When it was spent, which only the request that is explained needs.
#[derive(Default)]
pub struct Timeline {
    /// The critical path, from its end backwards.
    pub path: Vec<(Interval, Key)>,
    pub blames: Vec<Blame>,
    /// The outermost spans beneath the root.
    pub outline: Vec<(Interval, Text)>,
    pub device: Vec<Interval>,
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
