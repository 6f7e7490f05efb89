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

/// The usual step is the median of so many that had no prefill.
const PLAIN_STEPS: usize = 9;
/// A token of prefill may cost so many times a token of the usual step, as attention over a long prompt
/// does. What a step takes beyond that is a stall of its own, and no mate's fault.
const DEAREST_TOKEN: u64 = 4;
const REMEMBERED_PREFILLS: usize = 256;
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
        }
    }

    fn prefill_in_step(&self) -> u64 {
        if self.prefill > 0 { self.tokens } else { 0 }
    }
}

/// The recent steps of one process that count tokens.
#[derive(Default)]
pub(super) struct Steps {
    /// The time and the tokens of those with no prefill.
    plain: VecDeque<(u64, u64)>,
    /// Those with a prefill, each as one who is no member sees it.
    prefills: VecDeque<(Interval, StandIn)>,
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
        for (key, count) in
            [(keys::BATCH_MEMBERS, members.len() as u64), (keys::PREFILL_TOKENS, prefill)]
        {
            set_attribute(&mut step.attributes, (key.into(), count.into()));
        }

        let time = batch::turn(step);
        let added = self.time_added_by_prefill(time.1 - time.0, tokens, prefill);
        let mut largest: Vec<_> = members.iter().filter(|it| it.prefill_in_step() > 0).collect();
        largest.sort_by_key(|member| !member.tokens);
        let seen_by = |own: Option<&Member>| {
            let is_other = |it: &&&Member| own.is_none_or(|own| !std::ptr::eq(own, **it));
            let others = prefill - own.map_or(0, Member::prefill_in_step);
            let mate = largest.iter().find(is_other).map(|mate| Mate {
                request: mate.request,
                tokens: mate.prefill,
                ns: (added as f64 * others as f64 / prefill as f64) as u64,
            });
            let tokens = own.map_or(0, |own| own.tokens);
            StandIn { step: step.context, steps: 1, members: members.len() as u64, tokens, mate }
        };
        if prefill > 0 {
            self.prefills.truncate(REMEMBERED_PREFILLS - 1);
            self.prefills.push_front((time, seen_by(None)));
        }
        let draft = |member: &Member| Draft {
            parent: member.request,
            name: member.phase.into(),
            time,
            stand_in: seen_by(Some(member)),
        };
        members.iter().filter(|member| member.phase != keys::FINISHED).map(draft).collect()
    }

    fn time_added_by_prefill(&mut self, ns: u64, tokens: u64, prefill: u64) -> u64 {
        if prefill == 0 {
            if tokens > 0 {
                self.plain.truncate(PLAIN_STEPS - 1);
                self.plain.push_front((ns, tokens));
            }
            return 0;
        }
        let mut plain = Vec::from(self.plain.clone());
        plain.sort_unstable();
        let Some(&(usual_ns, usual_tokens)) = plain.get(plain.len() / 2) else { return ns };
        let most = (DEAREST_TOKEN * prefill).saturating_mul(usual_ns / usual_tokens);
        ns.saturating_sub(usual_ns).min(most)
    }

    /// Stand-ins for the steps that a span has waited behind, if it is a wait in the queue and one
    /// request's prefill took most of it. Otherwise it has waited for room in the batch.
    pub fn waited_behind(&self, wait: &Span) -> Vec<Draft> {
        if self.prefills.is_empty() || wait.name != keys::QUEUE {
            return Vec::new();
        }
        let mut by_request = FxHashMap::<SpanContext, (u64, Vec<Draft>)>::default();
        for (turn, seen) in self.prefills.iter().take_while(|(turn, _)| turn.1 > wait.start) {
            let shared = overlap(*turn, (wait.start, wait.end));
            let Some(mate) = seen.mate.filter(|_| shared > 0) else { continue };
            let ns = (mate.ns as f64 * shared as f64 / (turn.1 - turn.0) as f64) as u64;
            let (sum, drafts) = by_request.entry(mate.request).or_default();
            *sum += ns;
            drafts.push(Draft {
                parent: wait.context,
                name: keys::BEHIND_PREFILL.into(),
                time: (turn.0.max(wait.start), turn.1.min(wait.end)),
                stand_in: StandIn { mate: Some(Mate { ns, ..mate }), ..*seen },
            });
        }
        let most = by_request.into_values().find(|(ns, _)| *ns > wait.duration() / 2);
        most.into_iter().flat_map(|(_, drafts)| drafts.into_iter().take(MAX_BEHIND).rev()).collect()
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
