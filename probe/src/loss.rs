//! What a probe counts when it cannot record, and what the engine reports back.

/// A cause for which the probe left something out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// A span was dropped because the pool was full, or because its parent had been dropped.
    PoolFull,
    /// A span lay deeper than [`MAX_DEPTH`](crate::MAX_DEPTH).
    TooDeep,
    /// A field, event, status or end found no room. The span itself is kept.
    Detail,
    /// An ITT or NVTX call had nothing to end or describe.
    Unmatched,
    /// A vendor library dropped a record.
    Vendor,
    /// A span began while its thread was inside another marker's call, as in a signal handler.
    Interrupted,
    /// A name, a text or a list was cut to its limit.
    Cut,
    /// An ITT or NVTX name found its table full.
    Unnamed,
    /// A hand-off was evicted, because too many were waiting.
    Handoff,
}

impl Loss {
    /// Every cause, in the order of the counters.
    pub const ALL: [Self; 9] = [
        Self::PoolFull,
        Self::TooDeep,
        Self::Detail,
        Self::Unmatched,
        Self::Vendor,
        Self::Interrupted,
        Self::Cut,
        Self::Unnamed,
        Self::Handoff,
    ];
}

/// The engine's answer to a process that asked for a flush: that process's spans so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlushReport {
    /// Delivered to every destination.
    pub exported: u64,
    /// Left out by policy.
    pub folded: u64,
    /// Lost, by the engine's own order of causes.
    pub dropped: [u64; FlushReport::CAUSES],
}

impl FlushReport {
    /// How many causes a report has room for.
    pub const CAUSES: usize = 8;
}
