//! The recent markers, so that children and parents find each other whichever comes first.
//!
//! They are kept in two generations. When the young one is full, the old one is retired.

use kernspan_engine::Span;
use rustc_hash::FxHashMap;

use super::gaps::Activity;
use super::rows::Row;
use crate::coverage::Coverage;

/// A marker with more children than this keeps only the sum of the earlier half.
const MAX_CHILDREN: usize = 8192;
/// Ends the walk to the root in a file whose parents form a circle.
const MAX_DEPTH: usize = 256;
/// In place of a row: only children of the marker have come so far.
const AWAITED: u32 = u32::MAX;
/// In place of a row: it is the root of unmarked device work.
pub(super) const NO_ROW: u32 = u32::MAX - 1;

struct Node {
    row: u32,
    process: u32,
    parent: u64,
    /// Of an awaited marker, `end` is the generation in which it last got a child.
    start: u64,
    end: u64,
    below: Option<Box<Below>>,
}

#[derive(Default)]
struct Below {
    children: Coverage,
    /// Device time that waits for this marker to come.
    device: u64,
}

/// Some writers number the spans of each trace from one.
#[inline]
fn key(span: &Span, id: u64) -> u64 {
    let [high, low] = span.context.trace;
    if id == 0 { 0 } else { id ^ (high.rotate_left(32) ^ low).wrapping_mul(0x9e37_79b9_7f4a_7c15) }
}

pub(super) struct Tree {
    young: FxHashMap<u64, Node>,
    old: FxHashMap<u64, Node>,
    capacity: usize,
    generation: u64,
    /// Whether a parent was waited for in vain, after some had been retired.
    may_have_missed: bool,
}

impl Tree {
    pub fn new(capacity: usize) -> Self {
        let (young, old) = Default::default();
        Self { young, old, capacity, generation: 0, may_have_missed: false }
    }

    /// Leaves room for one marker and its parent, so that the table does not double.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.young.len() + 2 > self.capacity
    }

    #[inline]
    pub fn add_marker(&mut self, span: &Span, row: u32, process: u32, rows: &mut [Row]) {
        let (own, parent) = (key(span, span.context.span), key(span, span.parent));
        let node = self.node(own);
        let device = node.below.as_mut().map_or(0, |below| std::mem::take(&mut below.device));
        (node.row, node.process, node.parent) = (row, process, parent);
        (node.start, node.end) = (span.start, span.end);
        if device > 0 {
            self.credit(own, device, rows);
        }
        if parent != 0 {
            let children = &mut self.below(parent).children;
            children.add((span.start, span.end));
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
            let node = self.node(key);
            if node.row == AWAITED {
                let below = self.below(key);
                return below.device = below.device.saturating_add(ns);
            }
            if let Some(row) = rows.get_mut(node.row as usize) {
                row.device = row.device.saturating_add(ns);
            }
            key = node.parent;
        }
    }

    #[inline]
    fn node(&mut self, key: u64) -> &mut Node {
        self.old.get_mut(&key).unwrap_or_else(|| {
            let awaited =
                Node { row: AWAITED, process: 0, parent: 0, start: 0, end: 0, below: None };
            self.young.entry(key).or_insert(awaited)
        })
    }

    #[inline]
    fn below(&mut self, key: u64) -> &mut Below {
        let generation = self.generation;
        let node = self.node(key);
        if node.row == AWAITED {
            node.end = generation;
        }
        node.below.get_or_insert_default()
    }

    /// Retires the old generation, and tells `retired` of each of its markers.
    pub fn age(&mut self, rows: &mut [Row], mut retired: impl FnMut(Activity)) {
        let mut awaited = Vec::new();
        for (key, mut node) in self.old.drain() {
            if node.row == AWAITED {
                awaited.push((key, node));
            } else if let Some(row) = rows.get_mut(node.row as usize) {
                let time = (node.start, node.end);
                let covered = node.below.as_mut().map_or(0, |below| below.children.within(time));
                row.in_children = row.in_children.saturating_add(covered);
                retired(Activity { is_call: false, row: node.row, process: node.process, time });
            }
        }
        std::mem::swap(&mut self.young, &mut self.old);
        self.generation += 1;

        // A slow request may outlast many generations, but another SDK's span never comes.
        let room = self.capacity / 4;
        if awaited.len() > room {
            awaited.select_nth_unstable_by_key(room, |(_, node)| std::cmp::Reverse(node.end));
            awaited.truncate(room);
            self.may_have_missed = true;
        }
        for (key, mut node) in awaited {
            node.below.iter_mut().for_each(|below| below.children.fold(4));
            self.young.insert(key, node);
        }
    }

    /// Retires all. True if some child and its parent may have been too far apart to meet.
    pub fn finish(mut self, rows: &mut [Row], mut retired: impl FnMut(Activity)) -> bool {
        let (has_retired, capacity) = (self.generation >= 2, self.capacity);
        let missed_before = self.may_have_missed;
        self.capacity = capacity.max(4 * (self.young.len() + self.old.len()));
        self.age(rows, &mut retired);
        self.age(rows, &mut retired);
        missed_before || has_retired && !(self.young.is_empty() && self.old.is_empty())
    }
}
