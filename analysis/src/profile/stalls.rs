//! Sums the stalls of the host by kind and reason.

use kernspan_model::stall::{Stall, StallKind};
use kernspan_model::{BoundedMap, Span, Text, TraceId};

use super::rows::Rows;
use crate::StallRow;

/// A span or a trace counts again if so many others were delayed between two of its stalls.
const REMEMBERED: usize = 57_000;

pub(super) struct Stalls {
    names: Rows,
    /// In the order of `names`.
    rows: Vec<StallRow>,
    /// What each row has delayed: a span, or with `None` its trace.
    delayed: BoundedMap<(usize, TraceId, Option<u64>), ()>,
}

impl Default for Stalls {
    fn default() -> Self {
        Self { names: Rows::default(), rows: Vec::new(), delayed: BoundedMap::new(REMEMBERED) }
    }
}

impl Stalls {
    /// Gives its time, unless it is only a sampled stack or the copy of a stall.
    pub fn add(&mut self, span: &Span) -> Option<u64> {
        let stall = Stall::read(span).filter(|it| it.kind != StallKind::Running)?;
        let index = self.names.index(&Text::Borrowed(stall.kind.name()), &stall.reason) as usize;
        self.rows.resize_with(self.names.all.len(), StallRow::default);
        let (row, count) = (&mut self.rows[index], stall.count.max(1));
        row.max_ns = row.max_ns.max(stall.ns / count);
        if !stall.is_shared {
            row.count = row.count.saturating_add(count);
            row.total_ns = row.total_ns.saturating_add(stall.ns);
        }
        for (sum, id) in
            [(&mut row.delayed_spans, Some(span.parent)), (&mut row.delayed_traces, None)]
        {
            let key = (index, span.context.trace, id);
            *sum += u64::from(self.delayed.get(&key).is_none());
            self.delayed.insert(key, ());
        }
        (!stall.is_shared || span.thread != 0).then_some(stall.ns)
    }

    pub fn rows(&self) -> Vec<StallRow> {
        let rows = self.names.all.iter().zip(&self.rows).map(|(names, row)| StallRow {
            kind: names.group.to_string(),
            reason: names.name.to_string(),
            // Tail sampling may have folded the one span that counts, and kept a copy.
            count: row.count.max(1),
            total_ns: row.total_ns.max(row.max_ns),
            ..*row
        });
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_cached_key(|row| (!row.total_ns, row.kind.clone(), row.reason.clone()));
        rows
    }
}
