//! The batch steps that ran during the held requests, and who was in each.

use std::sync::Arc;

use kernspan_model::intervals::{Interval, IntervalSet};
use kernspan_model::{Span, SpanKey, Text, TraceId, Value, batch, keys};
use rustc_hash::FxHashSet;

use crate::explain::source::Source;

/// About so many steps are listed. One counts again for so many members, which bounds the memory.
pub(super) const MAX_STEPS: usize = 20_000;
const MEMBERS_PER_STEP: usize = 64;

/// A request's part in a step.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BatchMember {
    /// Its trace.
    pub trace: TraceId,
    /// Such as `prefill` or `decode`. It is `queue` if the step passed the request over.
    pub phase: Text,
    /// How many of its tokens the step computed, or zero if the step counts none.
    pub tokens: u64,
}

/// A step of a batching server.
#[derive(Clone, Debug)]
pub struct BatchStep {
    /// Its root.
    pub key: SpanKey,
    /// That root's name.
    pub name: Text,
    /// The number of its process.
    pub process: u32,
    /// Its [turn](batch::turn).
    pub time: Interval,
    /// Who was in it.
    pub members: Arc<[BatchMember]>,
}

impl BatchStep {
    fn read(process: u32, span: &Span) -> Option<Self> {
        let links = span.links.iter().filter(|link| link.is_because(keys::MEMBER_LINK));
        links.clone().next()?;
        let members = links.filter_map(|link| {
            let tokens = link.count(keys::BATCH_TOKENS);
            let phase = match (link.attribute(keys::BATCH_PHASE).and_then(Value::as_text), tokens) {
                (Some(phase), _) if phase == keys::FINISHED => return None,
                (_, Some(0)) => keys::QUEUE.into(),
                (Some(phase), _) => phase.clone(),
                (None, Some(_)) => keys::DECODE.into(),
                (None, None) => span.name.clone(),
            };
            Some(BatchMember { trace: link.context.trace, phase, tokens: tokens.unwrap_or(0) })
        });
        let (key, name) = ((span.context.trace, span.context.span), span.name.clone());
        Some(Self { key, name, process, time: batch::turn(span), members: members.collect() })
    }

    fn cost(&self) -> usize {
        1 + self.members.len() / MEMBERS_PER_STEP
    }
}

#[derive(Clone, Default)]
pub(super) struct Steps {
    /// By their starts.
    pub all: Vec<BatchStep>,
    /// The times in which there was no room for some.
    pub cut: FxHashSet<Interval>,
}

impl Steps {
    /// Adds those of the `new` times. `times` are all that are wanted, the most first.
    pub fn collect(
        &mut self,
        new: &IntervalSet,
        times: &[Interval],
        source: &mut dyn Source,
    ) -> Result<(), String> {
        let mut added = 0;
        source.spans(&|_, time| new.touches(time), &mut |process, span| {
            if let Some(step) = BatchStep::read(process.number, span) {
                added += step.cost();
                self.all.push(step);
                if added > MAX_STEPS {
                    self.fit(times, MAX_STEPS);
                    added = 0;
                }
            }
        })?;
        self.fit(times, MAX_STEPS);
        Ok(())
    }

    /// Keeps those of the first of `times`, as far as `budget` goes.
    pub fn fit(&mut self, times: &[Interval], mut budget: usize) {
        self.all.sort_by_key(|step| (step.time, step.key));
        self.all.dedup_by_key(|step| step.key);
        let latest_ends = self.all.iter().scan(0, |latest, step| {
            *latest = step.time.1.max(*latest);
            Some(*latest)
        });
        let (latest_ends, mut stays) = (Vec::from_iter(latest_ends), vec![false; self.all.len()]);
        let earlier = std::mem::take(&mut self.cut);
        for time @ (start, end) in times {
            let mut is_cut = earlier.contains(time);
            let first = latest_ends.partition_point(|latest| latest < start);
            let during = self.all[first..].iter().take_while(|step| step.time.0 <= *end);
            for (step, stays) in during.zip(&mut stays[first..]).filter(|(_, stays)| !**stays) {
                *stays = budget > 0;
                is_cut |= budget == 0;
                budget = budget.saturating_sub(step.cost());
            }
            self.cut.extend(is_cut.then_some(*time));
        }
        let mut stays = stays.into_iter();
        self.all.retain(|_| stays.next() == Some(true));
    }
}
