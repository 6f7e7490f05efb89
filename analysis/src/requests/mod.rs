//! Counts every request, and keeps the spans of a bounded choice of them: for each name the slowest,
//! and a typical one to set them against.

mod groups;
mod request;

use std::sync::Arc;

use kernspan_model::{Resource, Span};
use rustc_hash::{FxHashMap, FxHashSet};

use groups::Groups;
pub use groups::{Choice, Group};
use kernspan_model::{Processes, Role};
pub use request::{Member, Request};
use request::{Members, fair_share};

/// What traces may hold while their roots have not come.
const MAX_OPEN_BYTES: usize = 96 << 20;
const MAX_OPEN_TRACES: usize = 50_000;
/// So many traces at least are remembered to have had a root, so that late spans are not taken for one.
const REMEMBERED_TRACES: usize = 7 << 15;

use kernspan_model::TraceId;

#[derive(Clone, Default)]
struct Open {
    members: Members,
    /// The value of [`Requests::clock`] at its last span.
    used: u64,
}

/// Takes spans in any order. A request is a span with no parent among them, and all beneath it.
#[derive(Default)]
pub struct Requests {
    processes: Processes,
    open: FxHashMap<TraceId, Open>,
    open_bytes: usize,
    clock: u64,
    /// The older and the newer traces whose root has come.
    rooted: [FxHashSet<TraceId>; 2],
    groups: Groups,
}

impl Requests {
    /// Takes spans of one process.
    pub fn add<'a>(&mut self, resource: &Arc<Resource>, spans: impl IntoIterator<Item = &'a Span>) {
        let process = self.processes.of(resource);
        for span in spans {
            if span.start == 0 || span.end < span.start || matches!(Role::of(span), Role::Counter) {
                continue;
            }
            let (trace, member) = (span.context.trace, || Member::new(&process, span));
            if span.parent == 0 {
                let members = self.open.remove(&trace).unwrap_or_default().members;
                self.open_bytes -= members.bytes;
                self.groups.offer(span, member, members);
                self.remember(trace);
            } else if self.rooted.iter().any(|traces| traces.contains(&trace)) {
                self.groups.add_late(span, member);
            } else {
                self.hold(member());
            }
        }
    }

    /// A copy to [`finish`](Self::finish) while this one takes more. The two share their spans.
    pub fn snapshot(&self) -> Self {
        let (open, groups) = (self.open.clone(), self.groups.clone());
        Self { open, open_bytes: self.open_bytes, groups, ..Self::default() }
    }

    /// The requests' durations, and those that were chosen.
    pub fn finish(mut self) -> Choice {
        self.settle_until(u64::MAX);
        self.groups.finish()
    }

    fn remember(&mut self, trace: TraceId) {
        if self.rooted[1].len() >= REMEMBERED_TRACES {
            self.rooted[0].clear();
            self.rooted.swap(0, 1);
            self.rooted[1].extend(self.groups.chosen_traces());
        }
        self.rooted[1].insert(trace);
    }

    fn hold(&mut self, member: Member) {
        self.clock += 1;
        self.open_bytes += member.bytes;
        let open = self.open.entry(member.span.context.trace).or_default();
        open.used = self.clock;
        open.members.push(member);
        if self.open_bytes > MAX_OPEN_BYTES || self.open.len() > MAX_OPEN_TRACES {
            self.make_room();
        }
    }

    /// Traces that have been quiet for long are taken to have their root elsewhere, as under another
    /// SDK's span. If that is not enough, the largest are thinned.
    #[cold]
    fn make_room(&mut self) {
        let held: usize = self.open.values().map(|open| open.members.list.len()).sum();
        self.settle_until(self.clock.saturating_sub(held as u64 / 2));
        if self.open.len() > MAX_OPEN_TRACES / 4 * 3 {
            let mut times: Vec<u64> = self.open.values().map(|open| open.used).collect();
            self.settle_until(*times.select_nth_unstable(MAX_OPEN_TRACES / 2).1);
        }
        let sizes = self.open.values().map(|open| open.members.bytes).collect();
        let share = fair_share(sizes, MAX_OPEN_BYTES / 3 * 2);
        self.open.values_mut().for_each(|open| open.members.thin(share));
        self.open_bytes = self.open.values().map(|open| open.members.bytes).sum();
    }

    fn settle_until(&mut self, clock: u64) {
        let mut quiet: Vec<_> = self.open.extract_if(|_, open| open.used <= clock).collect();
        quiet.sort_unstable_by_key(|(_, open)| open.used);
        for (_, open) in quiet {
            self.open_bytes -= open.members.bytes;
            for (root, members) in split(open.members) {
                self.groups.offer(&root.span, || root.clone(), members);
            }
        }
    }
}

/// The outermost markers of a trace with no root, each with what lies beneath it.
fn split(members: Members) -> Vec<(Member, Members)> {
    let list = members.list;
    let indices: FxHashMap<u64, usize> =
        list.iter().enumerate().map(|(index, member)| (member.span.context.span, index)).collect();
    let top_of = |index: usize| {
        let parent = |index: &usize| indices.get(&list[*index].span.parent).copied();
        std::iter::successors(Some(index), parent).take(256).last().unwrap_or(index)
    };
    let tops: Vec<usize> = (0..list.len()).map(top_of).collect();
    let mut parts: std::collections::BTreeMap<usize, (Option<Member>, Members)> =
        Default::default();
    for (index, member) in list.into_iter().enumerate() {
        let (root, below) = parts.entry(tops[index]).or_default();
        match tops[index] == index {
            true => *root = matches!(Role::of(&member.span), Role::Marker).then_some(member),
            false => below.push(member),
        }
    }
    // It is not known under which of them the spans lay that were left out.
    let left_out = members.left_out;
    let parts = parts.into_values();
    parts.filter_map(|(root, below)| Some((root?, Members { left_out, ..below }))).collect()
}
