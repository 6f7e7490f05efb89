//! Open spans that are tied to no thread, such as those of async code.
//!
//! Any thread may add to such a span or end it, and threads are read in no particular order. So
//! every record but the span's start waits for the watermark.

use kernspan_model::{Anomaly, BoundedMap};
use kernspan_probe::SpanContext;
use kernspan_probe::reader::Key;
use kernspan_probe::writer::Keyed;
use rustc_hash::FxHashMap;

use super::partial::{Change, Output, Partial};
use super::silence::name_key;
use super::thread::Threads;
use crate::timeline::Timeline;

/// With more open than this, a new span is exported at once, as unfinished, so that its children
/// still have a parent.
const MAX_OPEN: usize = 200_000;
const FEW: usize = 4_096;
/// The size of a generation.
const REMEMBERED_ENDS: usize = 7_000;

struct Waiting {
    subject: Subject,
    /// Orders them exactly: nanoseconds from different passes can be a few off.
    ticks: u64,
    ns: u64,
    action: Action,
}

#[derive(Clone, Copy)]
pub(super) enum Subject {
    Id(u64),
    Key(Key),
}

pub(super) enum Action {
    /// The span with this id becomes the latest of its key.
    TakeKey(u64),
    Change(Change),
    End,
    Discard,
    /// It ends as the copy of another SDK's span, with these ids and times.
    Import(SpanContext, [u64; 2]),
}

pub(super) struct OpenedSpans {
    /// When the latest ones ended, if stalls are recorded. It is zero for one that is never exported.
    ends: BoundedMap<u64, u64>,
    open: FxHashMap<u64, Partial>,
    /// The ids that are open under each key, latest last, and whether each may go without an end.
    by_key: FxHashMap<u64, Vec<(u64, bool)>>,
    waiting: Vec<Waiting>,
}

impl Default for OpenedSpans {
    fn default() -> Self {
        let (open, by_key, waiting) = Default::default();
        Self { ends: BoundedMap::new(REMEMBERED_ENDS), open, by_key, waiting }
    }
}

impl OpenedSpans {
    /// A span can be current on a thread after it has ended, as a request is in its background task.
    pub fn end_ns(&self, span: u64) -> Option<u64> {
        self.ends.get(&span).copied()
    }

    pub fn open(&mut self, partial: Partial, output: &mut Output) {
        if self.open.len() < MAX_OPEN {
            self.open.insert(partial.span.context.span, partial);
        } else {
            output.end_early(partial, 0, Anomaly::TooManyOpen);
        }
    }

    pub fn give_key_later(&mut self, span: u64, keyed: Keyed, ticks: u64, ns: u64) {
        if self.open.contains_key(&span) {
            let subject = Subject::Key(Key { keyed, may_be_unknown: true });
            self.waiting.push(Waiting { subject, ticks, ns, action: Action::TakeKey(span) });
        }
    }

    pub fn act_later(&mut self, subject: Subject, ticks: u64, ns: u64, action: Action) {
        self.waiting.push(Waiting { subject, ticks, ns, action });
    }

    pub fn advance_watermark(
        &mut self,
        watermark_ns: u64,
        threads: &mut Threads,
        timeline: &Timeline,
        output: &mut Output,
    ) {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_by_key(|waiting| waiting.ticks);
        let ready = waiting.iter().take_while(|waiting| waiting.ns < watermark_ns).count();
        // Only overwritten times could stay in the future for long enough to pile up.
        let ready = ready.max(waiting.len().saturating_sub(super::MAX_WAITING));
        for Waiting { subject, ns, action, .. } in waiting.drain(..ready) {
            let (span, ns) = match subject {
                Subject::Id(span) => {
                    if !self.open.contains_key(&span) {
                        self.open.extend(threads.untie(span, ns).map(|partial| (span, partial)));
                    }
                    (span, ns)
                }
                Subject::Key(key) => match self.look_up(key, &action, output) {
                    Some(span) => (span, if key.keyed.at_ns == 0 { ns } else { key.keyed.at_ns }),
                    None => continue,
                },
            };
            if let Action::Change(change) = action {
                if let Some(partial) = self.open.get_mut(&span) {
                    let former = matches!(change, Change::Name(_)).then(|| name_key(&partial.span));
                    partial.apply(change, ns, &mut output.counts);
                    if let Some((usual, former)) = output.usual.as_mut().zip(former) {
                        usual.learn_renaming(former, &partial.span);
                    }
                }
            } else if let Some(partial) = self.open.remove(&span) {
                if output.usual.is_some() {
                    self.ends.insert(span, if matches!(action, Action::End) { ns } else { 0 });
                }
                let ns = timeline.end_with_drift(partial.start_ns, ns);
                match action {
                    Action::Discard => {}
                    Action::Import(context, [0, 0]) => {
                        let time = [partial.span.start, partial.wall(ns)];
                        output.import(partial, context, time)
                    }
                    Action::Import(context, time) => output.import(partial, context, time),
                    _ => output.end_opened(partial, ns),
                }
            }
        }
        self.waiting = waiting;
    }

    /// Keeps the keys in step with `action`, and returns the span that is left to change or end.
    fn look_up(&mut self, key: Key, action: &Action, output: &mut Output) -> Option<u64> {
        let spans = self.by_key.entry(key.keyed.key).or_default();
        let found = match *action {
            Action::TakeKey(span) => {
                let instant = spans.pop_if(|(_, end_is_optional)| *end_is_optional);
                if let Some(partial) = instant.and_then(|(span, _)| self.open.remove(&span)) {
                    output.end(partial, 0);
                }
                spans.push((span, key.keyed.end_is_optional));
                None
            }
            Action::Change(_) => spans.last().copied(),
            Action::End | Action::Discard | Action::Import(..) => spans.pop(),
        };
        if spans.is_empty() {
            self.by_key.remove(&key.keyed.key);
        }
        output.counts[Anomaly::Unmatched] += u64::from(found.is_none() && !key.may_be_unknown);
        found.map(|(span, _)| span)
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn get(&self, span: u64) -> Option<&Partial> {
        self.open.get(&span)
    }

    /// All of them, unless they are too many to go through in each pass.
    pub fn few(&self) -> impl Iterator<Item = &Partial> {
        self.open.values().take(if self.open.len() <= FEW { FEW } else { 0 })
    }

    pub fn spans(&self) -> impl Iterator<Item = &Partial> {
        self.open.values()
    }

    pub fn abandon_all(&mut self, end_ns: u64, output: &mut Output) {
        let instants = self.by_key.drain().flat_map(|(_, spans)| spans).filter(|span| span.1);
        for partial in instants.filter_map(|(span, _)| self.open.remove(&span)) {
            output.end(partial, 0);
        }
        self.open.drain().for_each(|(_, partial)| output.end_unfinished(partial, end_ns));
    }
}
