//! The recent markers, so that children and parents find each other whichever comes first.
//!
//! They are listed in two generations. When the young one is full, the old one is retired. An engine
//! gives children first, so few wait at a time, and a marker touches no memory that is out of the cache.

use kernspan_model::Span;
use kernspan_model::intervals::{Interval, IntervalUnion, overlap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::gaps::Activity;
use super::rows::Row;

/// A marker with more children than this keeps only the sum of the earlier half.
const MAX_CHILDREN: usize = 8192;
/// Ends the walk to the root in a file whose parents form a circle.
const MAX_DEPTH: usize = 256;
/// In place of a row: it is the root of unmarked device work.
pub(super) const NO_ROW: u32 = u32::MAX;

struct Marker {
    key: u64,
    parent: u64,
    row: u32,
    process: u32,
    time: Interval,
    /// How many of its generation's `children` are its own.
    children: usize,
}

#[derive(Default)]
struct Generation {
    markers: Vec<Marker>,
    /// The times of the children that came before each marker, which later ones may overlap.
    children: Vec<Interval>,
    /// Only device work looks markers up, so only it brings this up to date.
    places: FxHashMap<u64, usize>,
    placed: usize,
}

impl Generation {
    #[inline]
    fn find(&mut self, key: u64) -> Option<&Marker> {
        for (place, marker) in self.markers.iter().enumerate().skip(self.placed) {
            self.places.insert(marker.key, place);
        }
        self.placed = self.markers.len();
        self.markers.get(*self.places.get(&key)?)
    }

    /// Adds the time of the children that came after each marker, and shows the marker to `retired`.
    fn settle(
        &self,
        mut late: impl FnMut(u64) -> Option<IntervalUnion>,
        rows: &mut [Row],
        mut retired: impl FnMut(Activity),
    ) {
        let mut children = &self.children[..];
        for &Marker { key, row, process, time, children: count, .. } in &self.markers {
            let (early, late) = (children.split_off(..count).unwrap_or_default(), late(key));
            let Some(sums) = rows.get_mut(row as usize) else { continue };
            if let Some(mut late) = late {
                let counted: u64 = early.iter().map(|child| overlap(*child, time)).sum();
                early.iter().for_each(|child| _ = late.add(*child));
                let more = late.within(time).saturating_sub(counted);
                sums.in_children = sums.in_children.saturating_add(more);
            }
            retired(Activity { is_call: false, row, process, time });
        }
    }

    fn clear(&mut self) {
        self.markers.clear();
        self.children.clear();
        self.places.clear();
        self.placed = 0;
    }
}

/// What waits for a marker: until it comes or, if it came first, until it is retired.
#[derive(Default)]
struct Below {
    children: IntervalUnion,
    device: u64,
    /// The generations in which it began to wait, and last grew.
    since: u64,
    touched: u64,
}

/// Some writers number the spans of each trace from one.
#[inline]
fn key(span: &Span, id: u64) -> u64 {
    let [high, low] = span.context.trace;
    if id == 0 { 0 } else { id ^ (high.rotate_left(32) ^ low).wrapping_mul(0x9e37_79b9_7f4a_7c15) }
}

#[derive(Default)]
pub(super) struct Tree {
    young: Generation,
    old: Generation,
    waiting: FxHashMap<u64, Box<Below>>,
    /// How many waited when the young generation began.
    waited: usize,
    /// Kept for its memory.
    spare: Option<Box<Below>>,
    capacity: usize,
    generation: u64,
    /// Whether a parent was waited for in vain, after some had been retired.
    may_have_missed: bool,
}

impl Tree {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        let began_to_wait = self.waiting.len().saturating_sub(self.waited);
        self.young.markers.len().max(began_to_wait) >= self.capacity
    }

    #[inline]
    pub fn add_marker(&mut self, span: &Span, row: u32, process: u32, rows: &mut [Row]) {
        let (key, parent) = (key(span, span.context.span), key(span, span.parent));
        let time = (span.start, span.end);
        let mut marker = Marker { key, parent, row, process, time, children: 0 };
        let mut device = 0;
        if let Some(mut below) = self.waiting.remove(&key) {
            if let Some(row) = rows.get_mut(row as usize) {
                row.in_children = row.in_children.saturating_add(below.children.within(time));
                marker.children = below.children.len();
                self.young.children.extend(below.children.merged());
            }
            device = std::mem::take(&mut below.device);
            below.children.clear();
            self.spare = Some(below);
        }
        self.young.markers.push(marker);
        if device > 0 {
            self.credit(key, device, rows);
        }
        if parent != 0 {
            let children = &mut self.below(parent).children;
            children.add(time);
            if children.len() >= MAX_CHILDREN {
                children.fold(MAX_CHILDREN / 2);
            }
        }
    }

    /// Adds device time to the marker `id` in the trace of `span`, and to all above it.
    #[inline]
    pub fn add_device_time(&mut self, span: &Span, id: u64, ns: u64, rows: &mut [Row]) {
        self.credit(key(span, id), ns, rows);
    }

    fn credit(&mut self, mut key: u64, ns: u64, rows: &mut [Row]) {
        for _ in 0..MAX_DEPTH {
            if key == 0 {
                return;
            }
            let Some(marker) = self.young.find(key).or_else(|| self.old.find(key)) else {
                let below = self.below(key);
                return below.device = below.device.saturating_add(ns);
            };
            if let Some(row) = rows.get_mut(marker.row as usize) {
                row.device = row.device.saturating_add(ns);
            }
            key = marker.parent;
        }
    }

    #[inline]
    fn below(&mut self, key: u64) -> &mut Below {
        let below = self.waiting.entry(key).or_insert_with(|| {
            let mut below = self.spare.take().unwrap_or_default();
            below.since = self.generation;
            below
        });
        below.touched = self.generation;
        below
    }

    /// Retires the old generation, and tells `retired` of each of its markers.
    pub fn age(&mut self, rows: &mut [Row], retired: impl FnMut(Activity)) {
        self.old.settle(|key| Some(self.waiting.remove(&key)?.children), rows, retired);
        self.old.clear();
        std::mem::swap(&mut self.young, &mut self.old);

        // A slow request may outlast many generations, but another SDK's span never comes.
        let generation = self.generation;
        let mut overdue: Vec<_> = self.waiting.extract_if(|_, it| it.since < generation).collect();
        let room = self.capacity / 4;
        if overdue.len() > room {
            overdue.select_nth_unstable_by_key(room, |(_, it)| std::cmp::Reverse(it.touched));
            overdue.truncate(room);
            self.may_have_missed = true;
        }
        overdue.iter_mut().for_each(|(_, below)| below.children.fold(4));
        self.waiting.extend(overdue);
        (self.waited, self.generation) = (self.waiting.len(), generation + 1);
    }

    /// Does to `rows` and `retired` what retiring all would. True if some child and its parent may
    /// have been too far apart to meet.
    pub fn settle_all(&self, rows: &mut [Row], mut retired: impl FnMut(Activity)) -> bool {
        let mut met = FxHashSet::default();
        let mut late =
            |key| Some(self.waiting.get(&key).filter(|_| met.insert(key))?.children.clone());
        self.old.settle(&mut late, rows, &mut retired);
        self.young.settle(&mut late, rows, &mut retired);
        self.may_have_missed || self.generation >= 2 && met.len() < self.waiting.len()
    }
}
