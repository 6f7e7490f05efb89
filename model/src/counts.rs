//! What became of every span: recorded = exported + folded + dropped.

use std::fmt;
use std::ops::{AddAssign, Index, IndexMut};

use kernspan_probe::FlushReport;

/// Defines an enum from a table of its kinds, as an index into one of the arrays of [`Counts`].
macro_rules! kinds {
    ($(#[$doc:meta])* $name:ident in $counters:ident { $($kind:ident: $explanation:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $(#[doc = $explanation] $kind,)+
        }

        impl $name {
            /// Every kind.
            pub const ALL: [Self; [$($explanation),+].len()] = [$(Self::$kind),+];

            /// Its words in messages.
            pub fn explanation(self) -> &'static str {
                [$($explanation),+][self as usize]
            }
        }

        impl Index<$name> for Counts {
            type Output = u64;

            fn index(&self, kind: $name) -> &u64 {
                &self.$counters[kind as usize]
            }
        }

        impl IndexMut<$name> for Counts {
            fn index_mut(&mut self, kind: $name) -> &mut u64 {
                &mut self.$counters[kind as usize]
            }
        }
    };
}

kinds! {
    /// Why spans were dropped. Each explanation follows "they".
    Cause in dropped {
        PoolFull: "found the pool full (KERNSPAN_POOL_MIB sets its size)",
        TooDeep: "were nested too deep",
        InvalidTime: "had impossible device times, or were still running at the end",
        Vendor: "were dropped by the vendor's library",
        Export: "did not reach a destination",
        Interrupted: "interrupted another marker, as from a signal handler",
    }
}

impl Cause {
    /// A stable name, for programs.
    pub fn key(self) -> &'static str {
        match self {
            Self::PoolFull => "pool_full",
            Self::TooDeep => "too_deep",
            Self::InvalidTime => "invalid_time",
            Self::Vendor => "vendor",
            Self::Export => "export",
            Self::Interrupted => "interrupted",
        }
    }
}

kinds! {
    /// A defect in a recording that lost no whole span.
    Anomaly in anomalies {
        Detail: "fields, events or ends left out for lack of room",
        Unmatched: "ITT or NVTX calls with nothing to end or describe",
        Unfinished: "spans that never ended",
        Orphan: "device operations whose marker is unknown",
        Garbled: "stretches of overwritten shared memory",
        Cut: "names or values cut to their limit",
        Unnamed: "ITT or NVTX names past the limit of distinct ones",
        TooManyOpen: "spans ended early because too many were open",
        TurnedAway: "processes that were not traced",
        Handoff: "hand-offs forgotten because too many were waiting",
        Unread: "processes whose last spans were neither read nor counted in time",
        Removed: "spans taken out of the file",
    }
}

/// The counts of one process, or of all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Spans delivered to every destination.
    pub exported: u64,
    /// Spans left out by policy: unsampled, or kept from the network.
    pub folded: u64,
    dropped: [u64; FlushReport::CAUSES],
    anomalies: [u64; Anomaly::ALL.len()],
}

impl Counts {
    /// Spans lost, for any cause.
    pub fn dropped(&self) -> u64 {
        self.dropped.iter().copied().fold(0, u64::saturating_add)
    }

    /// All spans that the program began.
    pub fn recorded(&self) -> u64 {
        self.exported.saturating_add(self.folded).saturating_add(self.dropped())
    }

    /// Whether there is no loss of any kind to tell of.
    pub fn is_clean(&self) -> bool {
        self.dropped() == 0 && self.anomalies.iter().all(|count| *count == 0)
    }

    /// Whether every process was read to its end. If not, these counts are too low.
    pub fn is_complete(&self) -> bool {
        self[Anomaly::Unread] == 0
    }

    /// In how many places records were overwritten or cut short, with no telling what was lost.
    pub fn damage(&self) -> u64 {
        self[Anomaly::Garbled].saturating_add(self[Anomaly::Unread])
    }

    /// Adds to [`damage`](Self::damage).
    pub fn add_damage(&mut self, places: u64) {
        self[Anomaly::Garbled] = self[Anomaly::Garbled].saturating_add(places);
    }

    /// Of a file: how many spans were written to it, and are no longer there.
    pub fn removed(&self) -> u64 {
        self[Anomaly::Removed]
    }

    /// Adds to [`removed`](Self::removed).
    pub fn add_removed(&mut self, spans: u64) {
        self[Anomaly::Removed] = self.removed().saturating_add(spans);
    }

    /// The losses of a sink that has been given `seen` spans, without those of the other sinks.
    pub fn for_sink(&self, seen: u64) -> Self {
        let handed = self.exported.saturating_add(self.folded).saturating_add(self[Cause::Export]);
        let mut counts = self.losses_since(&Self::default());
        counts[Cause::Export] = handed.saturating_sub(seen);
        counts
    }

    /// The dropped and removed spans and the damage that have been added to `earlier`.
    pub fn losses_since(&self, earlier: &Self) -> Self {
        let mut new = Self::default();
        Cause::ALL.into_iter().for_each(|it| new[it] = self[it].saturating_sub(earlier[it]));
        new.add_damage(self.damage().saturating_sub(earlier.damage()));
        new.add_removed(self.removed().saturating_sub(earlier.removed()));
        new
    }

    /// A clause for each cause that has lost spans, each after a semicolon.
    pub fn losses(&self) -> String {
        let causes = Cause::ALL.into_iter().filter(|cause| self[*cause] > 0);
        causes
            .map(|cause| format!("; {} lost: they {}", self[cause], cause.explanation()))
            .collect()
    }

    /// The same for each kind of anomaly.
    pub fn anomalies(&self) -> String {
        let anomalies = Anomaly::ALL.into_iter().filter(|anomaly| self[*anomaly] > 0);
        anomalies.map(|it| format!("; {}: {}", it.explanation(), self[it])).collect()
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} spans exported", self.exported, self.recorded())?;
        if self.folded > 0 {
            write!(f, "; {} folded", self.folded)?;
        }
        write!(f, "{}{}", self.losses(), self.anomalies())
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.exported += other.exported;
        self.folded += other.folded;
        // Some of these come from shared memory, so they can be anything.
        let ours = self.dropped.iter_mut().chain(&mut self.anomalies);
        for (ours, theirs) in ours.zip(other.dropped.into_iter().chain(other.anomalies)) {
            *ours = ours.saturating_add(theirs);
        }
    }
}

impl From<Counts> for FlushReport {
    fn from(Counts { exported, folded, dropped, .. }: Counts) -> Self {
        Self { exported, folded, dropped }
    }
}

impl From<FlushReport> for Counts {
    fn from(FlushReport { exported, folded, dropped }: FlushReport) -> Self {
        Self { exported, folded, dropped, ..Self::default() }
    }
}
