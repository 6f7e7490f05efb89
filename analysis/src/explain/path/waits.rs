//! The steps of the walk: over a stretch of the host's time, and over whatever it waited for.

use kernspan_model::intervals::length;

use super::operations::{CLOCK_SLACK_NS, Operation, blocks};
use super::walk::Walk;
use crate::explain::activity::Key;
use crate::explain::causes::queue::{BEHIND, BETWEEN_STEPS, QUEUE, UNKNOWN_WORK};
use crate::explain::causes::rank::RANK_WAIT;
use crate::explain::causes::sync::WAIT;
use crate::explain::causes::unaccounted::{START_LATENCY, UNKNOWN};
use crate::explain::node::{ANY_DEVICE, Work};
use crate::explain::others::{Lane, Piece, covered};
use crate::explain::tree::{Between, Stretch};

/// Where dependencies are not recorded, work that starts so soon after that of another stream is taken
/// to have waited for it.
const HANDOVER_NS: u64 = 200_000;
/// An idle device may take so long to start work.
const START_LATENCY_NS: u64 = 50_000;

impl Walk<'_, '_> {
    pub(super) fn cross(&mut self, stretch: &Stretch) {
        let Stretch { time, item, between } = *stretch;
        let phase = self.phase(if let Between::Steps(step) = between { step } else { item });
        self.breakdown.phases.entry(phase).or_default().wall += (time.1 - time.0) as f64;
        if self.cursor <= time.0 {
            return;
        }
        let key = match between {
            Between::Steps(_) => Key::new(&QUEUE, BETWEEN_STEPS),
            Between::Polls | Between::Anything => self.keys[item].clone(),
        };
        if key.is(&QUEUE) {
            let pieces = self.others.during(Lane::Everywhere, (time.0, self.cursor));
            self.spend_on_host(time.0, item, &key);
            return pieces.into_iter().for_each(|piece| self.blame(key.clone(), piece));
        }
        let awaited = self.awaited(stretch, &key);
        if key.is(&WAIT) {
            self.cross_end_of_wait(item, &key, awaited);
        }
        if let Some(last) = awaited {
            self.spend_on_host(self.operations[last].end, item, &key);
            self.cross_device(last);
        }
        self.spend_on_host(time.0, item, &key);
    }

    /// The operation whose end let the host go on, if the host was waiting.
    fn awaited(&self, stretch: &Stretch, key: &Key) -> Option<usize> {
        let node = self.tree.0[stretch.item].node;
        let blocks = self.launched.by(node).is_some_and(|launched| blocks(node, launched));
        let is_sure = blocks || key.is(&WAIT) || stretch.between == Between::Polls;
        // With no calls on record, or a callback in place of them, only the timing tells of a wait.
        if !is_sure && (self.has_waits || !node.is_marker()) {
            return None;
        }
        // A range of time may end in the middle of a call.
        let (start, end) = if node.is_marker() { stretch.time } else { node.time() };
        let earliest = if is_sure { start } else { end - (end - start) / 4 };
        let latest = end.saturating_add(CLOCK_SLACK_NS.min((end - start) / 2));
        let ended = self.operations.partition_point(|it| it.end <= latest);
        let candidates = self.operations[..ended].iter().enumerate().rev();
        let mut candidates = candidates.take_while(|(_, it)| it.end > earliest);
        let by_timing =
            candidates.find(|(_, it)| it.node.process == node.process && it.work.launch < end);
        let by_timing = by_timing.map(|(index, _)| index);
        let Some(&recorded) = self.dependencies.awaited.get(&stretch.item) else {
            return by_timing;
        };
        // The default stream also waits for other streams, with no call to show it.
        let is_prompt =
            |index: &usize| end.saturating_sub(self.operations[*index].end) <= START_LATENCY_NS;
        let is_implicit = node.objects.event.is_none() && !is_prompt(&recorded);
        let has_ended_it = |index: &usize| *index < ended && self.operations[*index].end > earliest;
        by_timing.filter(|it| is_implicit && is_prompt(it)).or(Some(recorded).filter(has_ended_it))
    }

    /// A wait for a whole device, or for a shared stream, also waits for others' earlier work.
    fn cross_end_of_wait(&mut self, item: usize, key: &Key, awaited: Option<usize>) {
        let call = self.tree.0[item].node;
        let is_for_all = ["Device", "Ctx", "Context"].iter().any(|it| call.name.contains(it));
        let own = awaited.map(|index| self.operations[index]);
        let lane = match own.or(self.operations.last().copied()) {
            Some(own) if !is_for_all => Lane::Stream(own.work.stream),
            _ => Lane::Process(call.process),
        };
        let start = own.map_or(call.start, |own| own.end);
        let mut pieces = self.others.during(lane, (start, self.cursor));
        pieces.retain(|(_, other)| {
            let is_noted = other.work().is_some_and(|work| work.device == ANY_DEVICE);
            let has_ended = other.end <= call.end.saturating_add(CLOCK_SLACK_NS);
            is_noted || other.reach().0 <= call.start && has_ended
        });
        if let (Some(((start, _), _)), Some(((_, end), _))) = (pieces.first(), pieces.last()) {
            self.spend(*end, item, key.clone());
            self.cross_others(*start, item, &pieces);
        }
    }

    pub(super) fn cross_device(&mut self, last: usize) {
        let mut next = Some(last);
        while let Some(index) = next.filter(|_| self.cursor > self.tree.0[0].node.start) {
            if std::mem::replace(&mut self.operations[index].is_crossed, true) {
                break;
            }
            let Operation { item, node, work, .. } = self.operations[index];
            self.spend(node.rank_wait().1, item, self.keys[item].clone());
            if let Some(wait) = node.collective.as_ref().filter(|wait| wait.ns > 0) {
                self.spend(
                    node.start,
                    item,
                    Key::new(&RANK_WAIT, format!("rank {}", wait.last_rank)),
                );
            }
            next = self.predecessor(index);
            let ready = next.map_or(work.launch, |previous| self.operations[previous].end);
            self.cross_delay(ready, item, &work);
        }
    }

    /// The request's own operation that this one had to wait for.
    fn predecessor(&mut self, index: usize) -> Option<usize> {
        let Operation { item, node, work, previous, .. } = self.operations[index];
        let recorded = self.dependencies.awaited.get(&item).copied().filter(|it| *it < index);
        let known = previous.max(recorded);
        let ready = known.map_or(0, |it| self.operations[it].end).max(work.launch);
        let delay = node.start.saturating_sub(ready);
        // No call shows a wait for the default stream, or for cores that the request's own work holds.
        let slack = if !self.dependencies.are_recorded || work.is_in_graph {
            Some(HANDOVER_NS)
        } else {
            let others = self.others.during(Lane::Device(work.device), (ready, node.start));
            (delay > START_LATENCY_NS && covered(&others) <= delay / 2).then_some(START_LATENCY_NS)
        };
        let ended = self.operations[..index].partition_point(|it| it.end <= node.start);
        let handover = ended.checked_sub(1);
        let handover = handover.filter(|it| Some(node.start - self.operations[*it].end) <= slack);
        known.max(handover).filter(|it| self.operations[*it].end > work.launch)
    }

    /// From when work could have started to when it did.
    fn cross_delay(&mut self, ready: u64, item: usize, work: &Work) {
        let time = (ready.max(self.tree.0[0].node.start), self.cursor);
        let delay = length(time);
        let lanes = [
            Lane::Stream(work.stream),
            Lane::Engine(work.device, work.is_copy),
            Lane::Device(work.device),
        ];
        for lane in lanes {
            let pieces = self.others.during(lane, time);
            if covered(&pieces) > delay / 2 {
                return self.cross_others(ready, item, &pieces);
            }
        }
        let key = match delay > START_LATENCY_NS {
            true => Key::new(&QUEUE, UNKNOWN_WORK),
            false => Key::new(&UNKNOWN, START_LATENCY),
        };
        for piece in self.others.during(Lane::Device(work.device), time).into_iter().rev() {
            self.spend(piece.0.1, item, key.clone());
            self.cross_others(piece.0.0, item, &[piece]);
        }
        self.spend(ready, item, key);
    }

    /// Gives the time back to `start` to `pieces`. The gaps between them go to the earlier one.
    fn cross_others(&mut self, start: u64, item: usize, pieces: &[Piece<'_>]) {
        for (index, (time, other)) in pieces.iter().enumerate().rev() {
            let key = Key::new(&BEHIND, self.owner(other));
            let time = self.spend(if index == 0 { start } else { time.0 }, item, key.clone());
            self.blame(key, (time, other));
        }
    }
}
