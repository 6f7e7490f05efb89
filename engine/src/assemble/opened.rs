//! Spans that are tied to no thread.
//!
//! Their records lie in the streams of any threads, which are read in no particular order. So all
//! but the beginning waits until every stream has been read up to its time.

use rustc_hash::FxHashMap;

use super::partial::{Change, Output, Partial};
use crate::timeline::Timeline;

/// With more open than this, a new span is exported at once, as unfinished, so that its children
/// still have a parent.
const MAX_OPEN: usize = 200_000;

struct Waiting {
    span: u64,
    /// Orders them exactly: nanoseconds from different passes can be a few off.
    ticks: u64,
    ns: u64,
    /// `None` for the end.
    change: Option<Change>,
}

#[derive(Default)]
pub(super) struct OpenedSpans {
    open: FxHashMap<u64, Partial>,
    waiting: Vec<Waiting>,
}

impl OpenedSpans {
    pub fn open(&mut self, partial: Partial, output: &mut Output) {
        if self.open.len() < MAX_OPEN {
            self.open.insert(partial.span.context.span, partial);
        } else {
            output.end_unfinished(partial, 0);
        }
    }

    pub fn change_later(&mut self, span: u64, ticks: u64, ns: u64, change: Change) {
        self.waiting.push(Waiting { span, ticks, ns, change: Some(change) });
    }

    pub fn close_later(&mut self, span: u64, ticks: u64, ns: u64) {
        self.waiting.push(Waiting { span, ticks, ns, change: None });
    }

    pub fn settle(&mut self, complete_ns: u64, timeline: &Timeline, output: &mut Output) {
        self.waiting.sort_by_key(|waiting| waiting.ticks);
        let ready = self.waiting.iter().take_while(|waiting| waiting.ns < complete_ns).count();
        // Only overwritten times could stay in the future for long enough to pile up.
        let ready = ready.max(self.waiting.len().saturating_sub(super::MAX_WAITING));
        for Waiting { span, ns, change, .. } in self.waiting.drain(..ready) {
            if let Some(change) = change {
                if let Some(partial) = self.open.get_mut(&span) {
                    partial.apply(change, ns, &mut output.counts);
                }
            } else if let Some(partial) = self.open.remove(&span) {
                let ns = timeline.end_with_drift(partial.start_ns, ns);
                output.end(partial, ns);
            }
        }
    }

    pub fn abandon_all(&mut self, end_ns: u64, output: &mut Output) {
        self.open.drain().for_each(|(_, partial)| output.end_unfinished(partial, end_ns));
    }
}
