//! Merges a spin-wait, which is a thread's consecutive polls of a device, into one span.

use kernspan_model::Text;
use kernspan_probe::{CallRole, DeviceCall};

use super::SECOND_NS;
use super::launches::Origin;

/// A probe holds the newest polls of a spin back for less than this.
const IDLE_TIMEOUT_NS: u64 = 10 * DeviceCall::MAX_POLL_GAP_NS;

/// A call whose parent is known.
pub(super) struct Call {
    pub call: DeviceCall,
    pub name: Text,
    pub origin: Origin,
}

/// The spins that may go on: one at most for each thread.
#[derive(Default)]
pub(super) struct Spins(Vec<Call>);

impl Spins {
    /// Takes the spin of the call's thread, unless the call continues it.
    #[inline(always)]
    pub fn ended_by(&mut self, next: &Call) -> Option<Call> {
        let index = self.0.iter().position(|spin| spin.call.thread == next.call.thread)?;
        let (spin, call) = (&self.0[index], &next.call);
        let continues = call.role == CallRole::Poll
            && (&spin.name, spin.origin.owner) == (&next.name, next.origin.owner)
            && call.start_ns.abs_diff(spin.call.end_ns) <= DeviceCall::MAX_POLL_GAP_NS
            && call.end_ns.saturating_sub(spin.call.start_ns) < SECOND_NS;
        (!continues).then(|| self.0.swap_remove(index))
    }

    /// For a poll that [`ended_by`](Self::ended_by) has seen.
    pub fn add(&mut self, poll: Call) {
        match self.0.iter_mut().find(|spin| spin.call.thread == poll.call.thread) {
            Some(Call { call: spin, .. }) => {
                spin.end_ns = spin.end_ns.max(poll.call.end_ns);
                spin.repeats = spin.repeats.saturating_add(poll.call.repeats).saturating_add(1);
            }
            None => self.0.push(poll),
        }
    }

    pub fn ended_before(&mut self, now_ns: u64) -> Vec<Call> {
        let is_over = |spin: &mut Call| now_ns.saturating_sub(spin.call.end_ns) > IDLE_TIMEOUT_NS;
        self.0.extract_if(.., is_over).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::assemble::history::Owner;

    #[test]
    fn a_spin_ends_at_a_pause_a_launch_or_another_parent() {
        let (mut spins, mut counts) = (Spins::default(), Vec::new());
        for (micros, thread, role, owner) in [
            (1, 1, CallRole::Poll, Owner::Nobody),
            (2, 2, CallRole::Launch, Owner::Nobody),
            (3, 1, CallRole::Poll, Owner::Nobody),
            (4, 1, CallRole::Poll, Owner::Nobody),
            (200, 1, CallRole::Poll, Owner::Nobody),
            (201, 1, CallRole::Launch, Owner::Nobody),
            (202, 1, CallRole::Poll, Owner::Nobody),
            (203, 1, CallRole::Poll, Owner::Unknown),
            (204, 1, CallRole::Poll, Owner::Unknown),
        ] {
            let ns = micros * 1_000;
            let call = DeviceCall { role, thread, start_ns: ns, end_ns: ns, ..Default::default() };
            let call = Call { call, name: "query".into(), origin: Origin { owner, thread, ns } };
            counts.extend(spins.ended_by(&call).map(|spin| spin.call.repeats + 1));
            if role == CallRole::Poll {
                spins.add(call);
            }
        }
        assert!(spins.ended_before(205_000).is_empty());
        counts.extend(spins.ended_before(u64::MAX).iter().map(|spin| spin.call.repeats + 1));
        assert_eq!(counts, [3, 1, 1, 2]);
    }
}
