//! Lays stalls over the host's stretches of the critical path.
//!
//! A stall takes its time from whatever span the path is in, so nothing is counted twice. One that
//! lies beside the path, as while the device is busy, takes none.

use kernspan_model::intervals::{Interval, overlap};
use kernspan_model::stall::StallKind;

use super::walk::Walk;
use crate::explain::activity::Key;
use crate::explain::breakdown::Witness;
use crate::explain::causes::host::MARKER;
use crate::explain::causes::unaccounted::UNKNOWN;

impl Walk<'_, '_> {
    /// Like [`spend`](Self::spend) for the host's time, of which stalls get their part.
    pub(super) fn spend_on_host(&mut self, start: u64, item: usize, key: &Key) {
        let start = start.max(self.tree.0[0].node.start);
        while self.cursor > start {
            let (since, stalls) = self.stalls.before(self.tree, item, (start, self.cursor));
            let time = (since, self.cursor);
            stalls.into_iter().for_each(|stall| self.cross_stall(time, stall, item, key));
            self.spend(since, item, key.clone());
        }
    }

    /// Gives a stall its share of `time`, as far as other stalls have left any.
    fn cross_stall(&mut self, time: Interval, index: usize, item: usize, key: &Key) {
        let node = self.tree.0[index].node;
        let Some(stall) = node.stall() else { return };
        let share = stall.ns as f64 / node.duration().max(1) as f64;
        let start = self.cursor.saturating_sub((overlap(time, time) as f64 * share) as u64);
        let taker = match stall.kind {
            // With no marker there, only the sample shows that the time went to the host's work.
            StallKind::Running if key.is(&UNKNOWN) => Key::new(&MARKER, key.name.clone()),
            StallKind::Running => key.clone(),
            _ => self.keys[index].clone(),
        };
        let (start, end) = self.spend(start.max(time.0), item, taker.clone());
        if taker != *key && self.is_counted_whole(item, key) {
            self.entry(item, key.clone()).total -= (end - start) as f64;
        }
        self.timeline.witnesses.push(Witness { key: taker, time: (start, end), stall });
    }
}
