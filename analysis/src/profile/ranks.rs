//! Sums each rank's waits and lateness.

use std::collections::BTreeMap;

use kernspan_model::collective::Wait;
use kernspan_model::{ProcessKey, Span, Text, keys};

use crate::RankRow;

/// Later ones are not listed.
const MAX_RANKS: usize = 10_000;

#[derive(Default)]
pub(super) struct Ranks(BTreeMap<(Text, u64), RankRow>);

impl Ranks {
    pub fn add(&mut self, process: &ProcessKey, span: &Span) -> Option<()> {
        let (wait, communicator) =
            (Wait::read(span)?, span.attribute(keys::COMMUNICATOR)?.as_text()?);
        let key = (communicator.clone(), span.count(keys::RANK)?);
        (self.0.len() < MAX_RANKS || self.0.contains_key(&key)).then_some(())?;
        let row = self.0.entry(key).or_insert_with_key(|(communicator, rank)| RankRow {
            communicator: communicator.to_string(),
            rank: *rank,
            process: process.title(),
            ..RankRow::default()
        });
        row.collectives += 1;
        row.last += u64::from(row.rank == wait.last_rank.into() && wait.late_ns > 0);
        row.max_late_ns = row.max_late_ns.max(wait.late_ns);
        row.late_ns = row.late_ns.saturating_add(wait.late_ns);
        row.wait_ns = row.wait_ns.saturating_add(wait.ns);
        row.transfer_ns = row.transfer_ns.saturating_add(span.duration() - wait.ns);
        Some(())
    }

    pub fn rows(&self) -> Vec<RankRow> {
        self.0.values().cloned().collect()
    }
}
