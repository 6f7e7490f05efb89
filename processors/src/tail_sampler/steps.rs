//! An ordinary batch step keeps its detail until all its members are decided on, in case one is kept.

use std::collections::{BTreeMap, VecDeque};

use kernspan_model::PackedSpan;
use kernspan_model::batch::StandIn;
use kernspan_model::keys::{BEHIND_STEP, DECODE};
use rustc_hash::FxHashMap;

use super::pending::PendingRequest;
use super::policy::Decision;

#[derive(Default)]
struct Members {
    undecided: u32,
    is_any_kept: bool,
    /// The step's key among the parked ones.
    place: Option<u64>,
}

#[derive(Default)]
pub(super) struct Steps {
    /// By the step's id.
    members: FxHashMap<u64, Members>,
    /// Oldest first, with what each holds.
    parked: BTreeMap<u64, (PendingRequest, Decision, usize)>,
    next_place: u64,
    /// The ids of parked steps that need wait no longer.
    ready: VecDeque<u64>,
    parked_bytes: usize,
}

impl Steps {
    pub fn bytes(&self) -> usize {
        self.parked_bytes + self.members.len() * 2 * size_of::<(u64, Members)>()
    }

    /// Notes a stand-in whose request is yet to be decided on.
    ///
    /// A step in which all members only decode does not wait for them. There are thousands in one
    /// request, and one that has held them up is kept for being slow itself.
    pub fn expect(&mut self, stand_in: &PackedSpan, name: &str) {
        let is_plain = |it: &&StandIn| {
            it.counts_tokens() && it.mate.is_none() && [DECODE, BEHIND_STEP].contains(&name)
        };
        if let Some(StandIn { step, .. }) = stand_in.stand_in().filter(|it| !is_plain(it)) {
            self.members.entry(step.span).or_default().undecided += 1;
        }
    }

    /// Takes any span of a request that has been decided on.
    #[inline]
    pub fn settle(&mut self, span: &PackedSpan, is_kept: bool) {
        let Some(id) = span.stand_in().map(|it| it.step.span) else { return };
        let Some(members) = self.members.get_mut(&id) else { return };
        members.undecided = members.undecided.saturating_sub(1);
        members.is_any_kept |= is_kept;
        if members.place.is_some() && (is_kept || members.undecided == 0) {
            self.ready.push_back(id);
        }
    }

    /// Whether the span of this id is a step with members.
    pub fn has_members(&self, id: u64) -> bool {
        self.members.contains_key(&id)
    }

    pub fn park(&mut self, step: PendingRequest, decision: Decision) {
        let (id, bytes) = (step.root().id, step.bytes());
        let members = self.members.entry(id).or_default();
        if members.is_any_kept || members.undecided == 0 {
            self.ready.push_back(id);
        }
        self.next_place += 1;
        members.place = Some(self.next_place);
        self.parked_bytes += bytes;
        self.parked.insert(self.next_place, (step, decision, bytes));
    }

    pub fn forget(&mut self, request: &PendingRequest) {
        self.members.remove(&request.root().id);
    }

    /// False if none is parked.
    pub fn give_up_oldest(&mut self) -> bool {
        self.ready.extend(self.parked.values().next().map(|(step, ..)| step.root().id));
        !self.parked.is_empty()
    }

    pub fn give_up_all(&mut self) {
        self.ready.extend(self.parked.values().map(|(step, ..)| step.root().id));
    }

    /// A step to finish, and whether any of its members was kept.
    pub fn next_ready(&mut self) -> Option<(PendingRequest, Decision, bool)> {
        loop {
            let Some(members) = self.members.remove(&self.ready.pop_front()?) else { continue };
            if let Some((step, decision, bytes)) =
                members.place.and_then(|place| self.parked.remove(&place))
            {
                self.parked_bytes -= bytes;
                return Some((step, decision, members.is_any_kept));
            }
        }
    }
}
