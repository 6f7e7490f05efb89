//! What a vendor's management library must give.

use kernspan_model::Value;
use kernspan_model::card::Gauge;

/// One card. Each method gives `None` for what it cannot tell.
pub(super) trait Card {
    /// Any gauge but [`Gauge::OtherProcesses`].
    fn read(&mut self, gauge: Gauge) -> Option<Value>;

    /// The ids of the processes that have it open.
    fn processes(&mut self) -> Option<Vec<u32>>;

    /// Those that have run kernels lately, the busiest first. `None` also if there is no news.
    fn busy_processes(&mut self) -> Option<Vec<u32>>;
}

/// More processes on one card are not seen.
pub(super) const MAX_PROCESSES: usize = 256;

/// Our reasons for throttling, from a vendor's bits. `table` has those of the vendor for each of ours.
pub(super) fn throttle_reasons(bits: u64, table: [(i64, u64); 3]) -> Value {
    Value::Int(table.iter().filter(|(_, theirs)| bits & theirs != 0).map(|(ours, _)| ours).sum())
}
