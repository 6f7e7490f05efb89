//! Lays stalls over the host's stretches of the critical path.
//!
//! A stall takes its time from whatever span the path is in, so nothing is counted twice. One that
//! lies beside the path, as while the device is busy, takes none.

use kernspan_model::intervals::{Interval, length};
use kernspan_model::keys;
use kernspan_model::stall::StallKind;

use super::walk::Walk;
use crate::explain::activity::{Blame, Key};
use crate::explain::breakdown::Witness;
use crate::explain::causes::batch::{MATES, OTHERS_PREFILLS};
use crate::explain::causes::host::MARKER;
use crate::explain::causes::unaccounted::UNKNOWN;

impl Walk<'_, '_> {
    /// Like [`spend`](Self::spend) for the host's time, of which stalls get their part. Batch mates
    /// come after them, since their part is only an estimate.
    pub(super) fn spend_on_host(&mut self, start: u64, item: usize, key: &Key) {
        let start = start.max(self.tree.0[0].node.start);
        let mut of_mates =
            (self.cursor.saturating_sub(start) as f64 * self.share_of_mates(item)) as u64;
        while self.cursor > start {
            let (since, stalls) = self.stalls.before(self.tree, item, (start, self.cursor));
            let time = (since, self.cursor);
            stalls.into_iter().for_each(|stall| self.cross_stall(time, stall, item, key));
            of_mates -= self.cross_mates(since, of_mates, item, key);
            self.spend(since, item, key.clone());
        }
    }

    /// Gives a stall its share of `time`, as far as other stalls have left any.
    fn cross_stall(&mut self, time: Interval, index: usize, item: usize, key: &Key) {
        let node = self.tree.0[index].node;
        let Some(stall) = node.stall() else { return };
        let share = stall.ns as f64 / node.duration().max(1) as f64;
        let start = self.cursor.saturating_sub((length(time) as f64 * share) as u64);
        let taker = match stall.kind {
            // With no marker there, only the sample shows that the time went to the host's work.
            StallKind::Running if key.is(&UNKNOWN) => Key::new(&MARKER, key.name.clone()),
            StallKind::Running => key.clone(),
            _ => self.keys[index].clone(),
        };
        let (start, end) = self.spend(start.max(time.0), item, taker.clone());
        if taker != *key {
            self.take_from(item, key, (start, end));
            self.entry(item, key.clone()).with_stalls += (end - start) as f64;
        }
        let witness = Witness { key: taker, in_place_of: key.clone(), time: (start, end), stall };
        self.timeline.witnesses.push(witness);
    }

    /// Gives up to `ns` of a step, back to `start`, to the request's batch mates. Returns how much.
    fn cross_mates(&mut self, start: u64, ns: u64, item: usize, own: &Key) -> u64 {
        let Some(mate) = self.tree.0[item].node.share().and_then(|it| it.mate) else { return 0 };
        let key = Key::new(&MATES, OTHERS_PREFILLS);
        let time = self.spend(self.cursor.saturating_sub(ns).max(start), item, key.clone());
        self.take_from(item, own, time);
        let name = match mate.tokens {
            0 => keys::PREFILL.to_owned(),
            tokens => format!("{tokens}-token prefill"),
        };
        let blame = Blame::request(key, time, name, mate.request.trace);
        self.timeline.blames.extend((time.0 < time.1).then_some(blame));
        time.1 - time.0
    }

    fn take_from(&mut self, item: usize, key: &Key, (start, end): Interval) {
        if self.is_counted_whole(item, key) {
            self.entry(item, key.clone()).total -= (end - start) as f64;
        }
    }
}
