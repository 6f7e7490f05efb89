//! Makes the [stand-ins](kernspan_model::batch) of batch steps, and works out how much of a step's
//! time went to each member's batch mates.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use kernspan_model::batch::{self, Mate, StandIn};
use kernspan_model::intervals::{Interval, overlap};
use kernspan_model::keys::{self, MEMBER_LINK};
use kernspan_model::{Link, Parentage, Span, Text, Value, set_attribute};
use kernspan_probe::SpanContext;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

/// So many of the latest steps are what a wait can have been behind.
const REMEMBERED: usize = 256;
/// What is usual is the median of so many steps with a prefill, and of as many without.
const SAMPLES: usize = 15;
/// A step is stalled beyond so many times what those predict for its tokens. The margin is for attention
/// over a long prompt.
const STALLED: u64 = 3;
/// A wait gets stand-ins for so many chunks of the prefill that held it up.
const MAX_BEHIND: usize = 64;

/// A stand-in that has yet to become a span.
pub(super) struct Draft {
    parent: SpanContext,
    name: Text,
    time: Interval,
    stand_in: StandIn,
}

impl Draft {
    pub fn fill(self, blank: &mut Span) {
        let Self { parent, name, time, stand_in } = self;
        // Distinct for each step of one member, and for each member of one step.
        let id = FxBuildHasher.hash_one((stand_in.step.span, parent.span)).max(1);
        blank.context = SpanContext { span: id, remote: false, ..parent };
        blank.parent = parent.span;
        blank.parentage = if parent.remote { Parentage::Remote } else { Parentage::Own };
        (blank.scope, blank.name) = (keys::BATCH_SCOPE.into(), name);
        ((blank.start, blank.end), blank.thread) = (time, 0);
        stand_in.write_on(blank);
    }
}

/// A member of a step that counts tokens.
struct Member {
    request: SpanContext,
    phase: &'static str,
    tokens: u64,
    /// The size of its whole prefill, or zero if it decodes.
    prefill: u64,
    /// It is in the middle of its answer, and the step passes it over for others' prefills.
    is_passed_over: bool,
}

impl Member {
    fn of(link: &Link) -> Self {
        let named = link.attribute(keys::BATCH_PHASE).and_then(Value::as_text);
        let phases = [keys::PREFILL, keys::RECOMPUTE, keys::FINISHED];
        let phase = named.and_then(|name| phases.into_iter().find(|it| name == *it));
        Self {
            request: link.context,
            phase: phase.unwrap_or(keys::DECODE),
            tokens: link.count(keys::BATCH_TOKENS).unwrap_or(0).min(u32::MAX.into()),
            prefill: link.count(keys::PREFILL_TOKENS).unwrap_or(0),
            is_passed_over: link.count(keys::BATCH_TOKENS) == Some(0),
        }
    }

    fn prefill_in_step(&self) -> u64 {
        if self.prefill > 0 { self.tokens } else { 0 }
    }
}

/// The recent steps of one process that count tokens.
#[derive(Default)]
pub(super) struct Steps {
    /// The turn and the tokens of those with no prefill, and of those with one, the latest first.
    samples: [VecDeque<(u64, u64)>; 2],
    /// Each as one who is no member sees it, the latest first.
    latest: VecDeque<(Interval, StandIn)>,
}

impl Steps {
    /// The stand-ins of a span that has just ended, if it is a step.
    pub fn stand_ins(&mut self, step: &mut Span) -> Vec<Draft> {
        if step.attribute(keys::BATCH_TOKENS).is_some() {
            return self.counted(step);
        }
        // One request may be in a batch twice, as with several samples for one prompt.
        let mut seen = FxHashSet::default();
        let members = step.links.iter().filter(|link| link.is_because(MEMBER_LINK));
        let stand_in = StandIn { step: step.context, steps: 1, ..StandIn::default() };
        let time = (step.start, step.end);
        let draft = |parent| Draft { parent, name: step.name.clone(), time, stand_in };
        members.map(|link| link.context).filter(|it| seen.insert(*it)).map(draft).collect()
    }

    fn counted(&mut self, step: &mut Span) -> Vec<Draft> {
        mark_finished(&mut step.links);
        let members = step.links.iter().filter(|link| link.is_because(MEMBER_LINK));
        let members: Vec<_> = members.map(Member::of).collect();
        let tokens: u64 = members.iter().map(|member| member.tokens).sum();
        let prefill: u64 = members.iter().map(Member::prefill_in_step).sum();
        let served = members.iter().filter(|member| !member.is_passed_over).count() as u64;
        for (key, count) in [(keys::BATCH_MEMBERS, served), (keys::PREFILL_TOKENS, prefill)] {
            set_attribute(&mut step.attributes, (key.into(), count.into()));
        }

        let time = batch::turn(step);
        let (explained, usual) = match prefill {
            0 => (0, 0),
            _ => (
                self.time_explained_by(tokens, time.1 - time.0),
                self.predicted_ns(false, 0).unwrap_or(0),
            ),
        };
        let mut largest: Vec<_> = members.iter().filter(|it| it.prefill_in_step() > 0).collect();
        largest.sort_by_key(|member| !member.tokens);
        let seen_by = |own: Option<&Member>| {
            let is_other = |it: &&&Member| own.is_none_or(|own| !std::ptr::eq(own, **it));
            let others = prefill - own.map_or(0, Member::prefill_in_step);
            let is_passed_over = own.is_some_and(|own| own.is_passed_over);
            let added = explained.saturating_sub(if is_passed_over { 0 } else { usual });
            let mate = largest.iter().find(is_other).map(|mate| Mate {
                request: mate.request,
                tokens: mate.prefill,
                ns: (added as f64 * others as f64 / prefill as f64) as u64,
            });
            let tokens = own.map_or(0, |own| own.tokens);
            StandIn { step: step.context, steps: 1, members: served, tokens, mate }
        };
        if tokens > 0 {
            self.latest.truncate(REMEMBERED - 1);
            self.latest.push_front((time, seen_by(None)));
            let samples = &mut self.samples[usize::from(prefill > 0)];
            samples.truncate(SAMPLES - 1);
            samples.push_front((time.1 - time.0, tokens));
        }
        let draft = |member: &Member| Draft {
            parent: member.request,
            name: member.phase.into(),
            time,
            stand_in: seen_by(Some(member)),
        };
        members.iter().filter(|member| member.phase != keys::FINISHED).map(draft).collect()
    }

    /// What recent steps with or without a prefill would take for at least so many tokens, if time grew
    /// in proportion. It grows less, which is why servers batch.
    fn predicted_ns(&self, has_prefill: bool, tokens: u64) -> Option<u64> {
        let scaled =
            |(ns, own): &(u64, u64)| (*ns as f64 * (tokens as f64 / *own as f64).max(1.0)) as u64;
        let mut times = Vec::from_iter(self.samples[usize::from(has_prefill)].iter().map(scaled));
        times.sort_unstable();
        times.get(times.len().saturating_sub(1) / 2).copied()
    }

    /// A stall that happens to hit a step with a prefill is not that request's fault.
    fn time_explained_by(&self, tokens: u64, ns: u64) -> u64 {
        let predicted =
            [false, true].into_iter().filter_map(|it| self.predicted_ns(it, tokens)).min();
        let is_stalled = |predicted: &u64| ns > predicted.saturating_mul(STALLED);
        predicted.filter(is_stalled).unwrap_or(ns)
    }

    /// Stand-ins for the steps that a span has waited behind, if it is a wait in the queue, and one
    /// request's prefill or one stalled step took most of it. Otherwise it has waited for room.
    pub fn waited_behind(&self, wait: &Span) -> Vec<Draft> {
        if self.latest.is_empty() || wait.name != keys::QUEUE {
            return Vec::new();
        }
        let half = wait.duration() / 2;
        let long = self.predicted_ns(false, 0).unwrap_or(0).saturating_mul(STALLED).max(half);
        let (mut by_mate, mut longest) = (FxHashMap::<_, (u64, Vec<Draft>)>::default(), None);
        for (turn, seen) in self.latest.iter().take_while(|(turn, _)| turn.1 > wait.start) {
            let shared = overlap(*turn, (wait.start, wait.end));
            let part = shared as f64 / (turn.1 - turn.0).max(1) as f64;
            let mate = seen.mate.map(|mate| Mate { ns: (mate.ns as f64 * part) as u64, ..mate });
            let draft = || Draft {
                parent: wait.context,
                name: keys::BEHIND_STEP.into(),
                time: (turn.0.max(wait.start), turn.1.min(wait.end)),
                stand_in: StandIn { mate, ..*seen },
            };
            if shared > long {
                longest = Some(vec![draft()]);
            }
            if let Some(mate) = mate.filter(|_| shared > 0) {
                let (ns, drafts) = by_mate.entry(mate.request).or_default();
                *ns += mate.ns;
                drafts.extend((drafts.len() < MAX_BEHIND).then(draft));
            }
        }
        let most = by_mate.into_values().find_map(|(ns, drafts)| (ns > half).then_some(drafts));
        most.or(longest).into_iter().flatten().rev().collect()
    }
}

/// A step is launched before it is known who ends in the previous one. The program says so later, in a
/// second link to the member.
fn mark_finished(links: &mut Vec<Link>) {
    let finished = links.extract_if(.., |link| link.is_because(keys::FINISHED));
    let finished: FxHashSet<_> = finished.map(|link| link.context).collect();
    for link in links.iter_mut().filter(|link| finished.contains(&link.context)) {
        let phase = (keys::BATCH_PHASE.into(), Value::Text(keys::FINISHED.into()));
        set_attribute(&mut link.attributes, phase);
    }
}
