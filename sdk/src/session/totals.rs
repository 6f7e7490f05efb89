//! What a session reports at its end.

use std::fmt;

/// What became of a session's spans: `recorded = exported + folded + dropped`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// All markers and device operations.
    pub recorded: u64,
    /// Those delivered to every destination.
    pub exported: u64,
    /// Those left out on purpose: by sampling, by the limits on what is sent over the network, or
    /// by file rotation.
    pub folded: u64,
    /// Those lost.
    pub dropped: u64,
    /// False if the engine failed or did not answer in time. The counts are then unknown, and zero.
    pub complete: bool,
    pub(super) causes: Vec<(&'static str, u64)>,
}

impl Totals {
    /// Splits `dropped` by cause: `pool_full`, `too_deep`, `invalid_time`, `vendor`, `export` or
    /// `interrupted`. Causes that lost nothing are left out, and later releases may add others.
    pub fn dropped_by_cause(&self) -> impl Iterator<Item = (&str, u64)> {
        self.causes.iter().copied()
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.complete {
            return f.write_str("the counts are unknown");
        }
        let Self { recorded, exported, folded, dropped, .. } = self;
        write!(
            f,
            "{recorded} spans recorded: {exported} exported, {folded} folded, {dropped} dropped"
        )?;
        self.dropped_by_cause().try_for_each(|(cause, count)| write!(f, " ({cause}: {count})"))
    }
}
