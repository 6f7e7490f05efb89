//! Spans that have begun and not ended, and the buffer of those that have.

use std::sync::Arc;

use kernspan_model::keys::MEMBER_LINK;
use kernspan_model::stall::StallKind;
use kernspan_model::{
    Anomaly, Attribute, Counts, Event, Link, MAX_ITEMS, Parentage, Resource, Siblings, Span, Text,
    TraceState, Value, keys, set_attribute,
};
use kernspan_probe::{Seed, SpanContext};

use super::stand_ins::{Draft, Steps};
use super::trace_states::TraceStates;
use super::usual::UsualTimes;
use crate::sink_set::SinkSet;
use crate::step_stalls::{Step, StepNews, reaches_members};
use crate::windows::{News, SizeClass};

/// A batch step has a link for each member.
const MAX_LINKS: usize = 16_384;
/// The last attribute of an imported span's event, as the Python package writes it.
const IMPORTED_EVENT_TIME: &str = "kernspan:time";

/// Later times in the span are measured from `start_ns`, so a step of the wall clock cannot change
/// its length.
pub(crate) struct Partial {
    pub span: Box<Span>,
    pub start_ns: u64,
}

pub(super) enum Change {
    Attributes(Vec<Attribute>),
    Event(Text, Vec<Attribute>),
    Fail(Text),
    Link(Link),
    Kind(u8),
    Name(Text),
    Backdate(u64),
}

impl Partial {
    #[inline(always)]
    pub(super) fn wall(&self, ns: u64) -> u64 {
        self.span.start.saturating_add(ns.saturating_sub(self.start_ns))
    }

    /// The ids of the `tracestate`s that it will need at its end.
    pub(super) fn state_ids(&self) -> impl Iterator<Item = u32> {
        let linked = self.span.links.iter().map(|link| link.context.state_id);
        linked.chain([self.span.context.state_id])
    }

    pub(super) fn apply(&mut self, change: Change, ns: u64, counts: &mut Counts) {
        match change {
            Change::Attributes(attributes) => {
                for attribute in attributes {
                    counts[Anomaly::Detail] +=
                        u64::from(!set_attribute(&mut self.span.attributes, attribute));
                }
            }
            Change::Event(..) if self.span.events.len() >= MAX_ITEMS => {
                counts[Anomaly::Detail] += 1
            }
            Change::Event(name, attributes) => {
                let time = self.wall(ns);
                self.span.events.push(Event { name, time, attributes, dropped_attributes: 0 });
            }
            Change::Fail(message) => self.span.error = Some(message),
            Change::Link(_) if self.span.links.len() >= MAX_LINKS => counts[Anomaly::Detail] += 1,
            Change::Link(link) => {
                // A sampled request's trace must not lead to a step that was not exported.
                self.span.context.sampled |= link.context.sampled && link.is_because(MEMBER_LINK);
                self.span.links.push(link);
            }
            Change::Kind(kind) => self.span.extras.get_or_insert_default().kind = kind,
            Change::Name(name) => self.span.name = name,
            Change::Backdate(ns) => {
                let ns = ns.min(self.start_ns).min(self.span.start);
                (self.start_ns, self.span.start) = (self.start_ns - ns, self.span.start - ns);
            }
        }
    }

    /// Gives the span another name, and keeps the former one under `former_key`.
    #[inline(always)]
    pub(super) fn rename(&mut self, name: Text, former_key: Option<&Text>) {
        let former = std::mem::replace(&mut self.span.name, name);
        if let Some(key) = former_key {
            set_attribute(&mut self.span.attributes, (key.clone(), Value::Text(former)));
        }
    }
}

/// Finished spans that have not gone to the sinks yet, and the counts so far.
///
/// Spans are boxed and reused: moving them, and allocating for their fields, took a third of the
/// engine's time.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "the boxes are what is reused")]
pub(crate) struct Output {
    sampled: Vec<Box<Span>>,
    unsampled: Vec<Box<Span>>,
    /// Of a sampled trace. They ended after all the others, so none is added until they have gone.
    pub(super) siblings: Siblings,
    pub counts: Counts,
    pub(super) trace_states: TraceStates,
    /// Whether a generation has begun that batch steps serve.
    pub(super) has_batched_generations: bool,
    /// The process's rank in its last collective.
    pub(super) rank: Option<u64>,
    /// Whether a collective is among the finished spans.
    pub(super) has_collectives: bool,
    /// `None` unless stalls are recorded.
    pub(super) usual: Option<UsualTimes>,
    pub(super) step_news: StepNews,
    pub window_news: News,
    /// Whether a step has ended that counts tokens.
    pub(super) has_steps: bool,
    /// How many were folded before they became spans.
    pub(super) folded_early: u64,
    steps: Steps,
    spare: Vec<Box<Span>>,
}

/// Spans go to the sinks in batches that stay in the first-level cache.
const BATCH_SPANS: usize = 64;
const MIN_SIBLINGS: usize = 16;
const MAX_SPARE: usize = 2048;

impl Output {
    /// A span with no attributes, events, links or error. The caller overwrites the rest.
    #[inline(always)]
    pub(super) fn blank(&mut self) -> Box<Span> {
        #[inline(never)]
        fn clear(span: &mut Span) {
            span.attributes.clear();
            span.events.clear();
            span.links.clear();
            span.error = None;
            span.extras = None;
        }
        let mut span = self.spare.pop().unwrap_or_default();
        if !span.is_bare() || span.extras.is_some() {
            clear(&mut span);
        }
        span
    }

    pub fn is_empty(&self) -> bool {
        self.siblings.each.is_empty()
            && self.sampled.is_empty()
            && self.unsampled.is_empty()
            && self.step_news.is_empty()
            && self.folded_early == 0
    }

    #[inline(always)]
    pub(super) fn has_batch(&self) -> bool {
        self.sampled.len() + self.unsampled.len() >= BATCH_SPANS || !self.siblings.each.is_empty()
    }

    /// Leaves the siblings as they are if that is worth an export of its own, and no stage before the
    /// sinks has a use for them. Otherwise they become whole spans.
    pub(super) fn settle_siblings(&mut self) {
        let Siblings { shared, each, .. } = &self.siblings;
        let is_plain = shared.context.sampled && shared.context.state_id == 0 && !shared.is_leaf();
        if each.len() >= MIN_SIBLINGS && is_plain && !keys::is_phase(&shared.scope) {
            return;
        }
        for index in 0..each.len() {
            let mut span = self.blank();
            Siblings::fill(&mut span, &self.siblings.shared, &self.siblings.each[index]);
            self.push(span);
        }
        self.siblings.clear();
    }

    /// Hands the finished spans to the sinks, and keeps their memory.
    pub fn export(&mut self, resource: &Arc<Resource>, sinks: &SinkSet) {
        let is_busy =
            self.sampled.len() + self.unsampled.len() + self.siblings.each.len() >= BATCH_SPANS;
        if let Some(usual) = &mut self.usual {
            usual.learn(&self.sampled, is_busy);
            usual.learn(&self.unsampled, is_busy);
            usual.learn_siblings(&mut self.siblings, is_busy);
        }
        if !self.step_news.is_empty() {
            for span in sinks.step_stalls().take(resource, std::mem::take(&mut self.step_news)) {
                if span.context.sampled { &mut self.sampled } else { &mut self.unsampled }
                    .push(span);
            }
        }
        self.counts.exported += (self.sampled.len() + self.siblings.each.len()) as u64;
        self.counts.folded += self.unsampled.len() as u64 + self.folded_early;
        if self.folded_early > 0 {
            sinks.flow().unsampled += std::mem::take(&mut self.folded_early);
        }
        if std::mem::take(&mut self.has_collectives) {
            sinks.ranks().take(resource, &mut self.sampled);
            sinks.ranks().take(resource, &mut self.unsampled);
        }
        let mut generations = sinks.generations();
        generations.is_active |= self.has_batched_generations || self.has_steps;
        if generations.is_active {
            generations.take(resource, &mut self.sampled);
            generations.take(resource, &mut self.unsampled);
        }
        drop(generations);
        sinks.export(resource, &self.sampled);
        sinks.observe_unsampled(resource, &self.unsampled);
        if !self.siblings.each.is_empty() {
            sinks.export_siblings(resource, &mut self.siblings);
            self.siblings.clear();
        }
        for spans in [&mut self.sampled, &mut self.unsampled] {
            spans.truncate(MAX_SPARE.saturating_sub(self.spare.len()));
            self.spare.append(spans);
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, mut span: Box<Span>) {
        if span.context.state_id != 0 || !span.trace_state.is_empty() {
            span.trace_state = self.trace_state(span.context.state_id);
        }
        if span.context.sampled { &mut self.sampled } else { &mut self.unsampled }.push(span);
    }

    /// A stall may be a batch step's, in this process or another. One with no parent can be no other's.
    pub(super) fn push_stall(&mut self, mut span: Box<Span>, kind: StallKind) {
        for link in &mut span.links {
            link.trace_state = self.trace_state(link.context.state_id);
        }
        if span.parent == 0 || reaches_members(kind) {
            let mut copy = (*span).clone();
            if let Some(rank) = self.rank.filter(|_| span.parent != 0) {
                // A member's copy is all that its trace says of that process.
                let detail = span.attribute(keys::STALL_DETAIL).map(|it| format!("; {it}"));
                let detail = format!("on rank {rank}{}", detail.unwrap_or_default());
                set_attribute(
                    &mut copy.attributes,
                    (keys::STALL_DETAIL.into(), Value::Text(detail.into())),
                );
            }
            self.step_news.stalls.push(copy);
        }
        if span.parent != 0 {
            self.push(span);
        }
    }

    #[inline(never)]
    fn trace_state(&mut self, id: u32) -> TraceState {
        let state = if id == 0 { None } else { self.trace_states.get(id).cloned() };
        self.counts[Anomaly::Detail] += u64::from(id != 0 && state.is_none());
        state.unwrap_or_default()
    }

    #[inline(always)]
    pub(super) fn end(&mut self, mut partial: Partial, ns: u64) {
        partial.span.end = partial.wall(ns);
        // A field of the user's by that name wins; keys must be unique.
        if partial.span.attributes.iter().any(|(key, _)| key == keys::THREAD_ID) {
            partial.span.thread = 0;
        }
        if !partial.span.links.is_empty() {
            self.finish_links(&mut partial.span);
        }
        self.push(partial.span);
    }

    #[cold]
    fn finish_links(&mut self, span: &mut Span) {
        for link in &mut span.links {
            link.trace_state = self.trace_state(link.context.state_id);
        }
        let drafts = self.steps.stand_ins(span);
        self.push_stand_ins(drafts);
        self.window_news.sizes.extend(SizeClass::of(span).map(|size| (span.context.trace, size)));
        if self.usual.is_some() && span.attribute(keys::BATCH_TOKENS).is_some() {
            self.has_steps = true;
            self.step_news.steps.push(Step::of(span));
        }
    }

    fn push_stand_ins(&mut self, drafts: Vec<Draft>) {
        for draft in drafts {
            let mut span = self.blank();
            draft.fill(&mut span);
            self.push(span);
        }
    }

    /// [`end`](Self::end) for a span that is tied to no thread, as a wait in a queue is.
    pub(super) fn end_opened(&mut self, mut partial: Partial, ns: u64) {
        partial.span.end = partial.wall(ns);
        self.push_stand_ins(self.steps.waited_behind(&partial.span));
        self.end(partial, ns);
    }

    /// Ends a span that is the copy of another SDK's.
    pub(super) fn import(&mut self, partial: Partial, context: SpanContext, time: [u64; 2]) {
        let mut span = partial.span;
        (span.context, [span.start, span.end]) = (context, time);
        span.attributes.insert(0, (keys::IMPORTED.into(), Value::Bool(true)));
        span.links.retain(|link| !link.is_because("inherited"));
        for link in &mut span.links {
            link.trace_state = self.trace_state(link.context.state_id);
        }
        for event in &mut span.events {
            let time = event.attributes.pop_if(|(key, _)| key == IMPORTED_EVENT_TIME);
            event.time = time.and_then(|it| it.1.as_int()).map_or(span.end, i64::unsigned_abs);
        }
        self.push(span);
    }

    pub(super) fn end_unfinished(&mut self, partial: Partial, ns: u64) {
        self.end_early(partial, ns, Anomaly::Unfinished);
    }

    pub(super) fn end_early(&mut self, mut partial: Partial, ns: u64, reason: Anomaly) {
        self.counts[reason] += 1;
        partial.span.attributes.push((keys::UNFINISHED.into(), Value::Bool(true)));
        self.end(partial, ns);
    }
}

#[inline(always)]
pub(super) fn parentage(seed: &Seed, parent: &SpanContext, serial: u64) -> Parentage {
    match (seed.made(parent.span, serial) || parent.continues_request, parent.remote) {
        (true, _) => Parentage::Own,
        (false, false) => Parentage::Foreign,
        (false, true) => Parentage::Remote,
    }
}
