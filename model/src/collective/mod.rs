//! Device work in which ranks wait for each other.
//!
//! A *communicator* is a group of processes, its *ranks*, that run *collectives* together. A
//! collective ends at about the same time on all of them, and no earlier than the last one *arrives*.
//! So each rank's time in it is a wait for that last rank, and then the transfer.
//!
//! A graph or a timed step that holds collectives is treated as one collective.

mod clocks;
mod matching;

use std::hash::BuildHasher;

pub use clocks::{ClockOffset, align_clocks};
use kernspan_probe::SpanContext;
pub use matching::Matcher;
use rustc_hash::FxBuildHasher;

use crate::{Link, ProcessKey, Role, Span, Value, keys};

/// Some rank is always the last. For a shorter wait, it is not blamed, and its step is not kept.
pub const LEAST_WAIT_NS: u64 = 500_000;

/// One rank's part in a collective, before the others' parts are known.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// Its span.
    pub context: SpanContext,
    /// For its holder to set: the number of the host whose clock gave its times.
    pub host: u32,
    communicator: u64,
    rank: u32,
    size: u32,
    /// The same on all ranks for one collective, and for no other. Zero if there is no such id.
    id: u64,
    /// A hash of its communicator and its name.
    kind: u64,
    /// How many of that kind its rank had before it.
    ordinal: u64,
    device: u64,
    /// False if a rank may finish first, as in a broadcast, or in a graph that has no collective after all.
    ends_together: bool,
    /// When its launch had ended.
    launched: u64,
    start: u64,
    end: u64,
}

impl Arrival {
    /// `None` unless `span` is device work of a rank.
    pub fn read(process: &ProcessKey, span: &Span) -> Option<Self> {
        let communicator = span.attribute(keys::COMMUNICATOR)?.as_text()?;
        let Role::Work(work) = Role::of(span) else { return None };
        let number = |key| u32::try_from(span.count(key)?).ok();
        let (rank, size) = (number(keys::RANK)?, number(keys::COMMUNICATOR_SIZE)?);
        let hash = FxBuildHasher.hash_one(communicator);
        // A server's workers run one step in one trace.
        let id = match span.count(keys::SEQUENCE) {
            Some(sequence) => FxBuildHasher.hash_one((sequence, work.is_step())) | 1,
            None if work.is_step() => FxBuildHasher.hash_one((span.context.trace, &span.name)) | 1,
            None => 0,
        };
        let operation = span.attribute(keys::COLLECTIVE_OPERATION).and_then(Value::as_text);
        let launching_ns = span.count(keys::GPU_LAUNCH_DURATION_NS).unwrap_or(0);
        (rank < size && size > 1 && span.has_possible_times()).then(|| Self {
            context: span.context,
            host: 0,
            communicator: hash,
            rank,
            size,
            id,
            kind: FxBuildHasher.hash_one((hash, &span.name)),
            ordinal: 0,
            // Containers on one card have host names of their own.
            device: match work.device_uuid {
                "" => process.device(&work),
                uuid => FxBuildHasher.hash_one(uuid),
            },
            ends_together: operation
                .is_some_and(|it| it.starts_with("all") || it == "reduce_scatter"),
            launched: work.launch_time(span).saturating_add(launching_ns).min(span.end),
            start: span.start,
            end: span.end,
        })
    }
}

/// What the other ranks' parts tell of one rank's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    /// For how long it waited for the last rank.
    pub ns: u64,
    /// How long after the first rank it arrived.
    pub late_ns: u64,
    /// The rank that arrived last, which may be its own.
    pub last_rank: u32,
    /// That rank's span. For the last rank itself, the first one's.
    pub other: Option<SpanContext>,
    /// Whether only their times say that the parts belong together.
    pub is_inferred: bool,
}

impl Wait {
    /// `None` unless the ranks of `span` have been matched.
    #[inline]
    pub fn read(span: &Span) -> Option<Self> {
        Some(Self {
            ns: span.count(keys::RANK_WAIT_NS)?.min(span.duration()),
            late_ns: span.count(keys::RANK_LATE_NS).unwrap_or(0),
            last_rank: span.count(keys::LAST_RANK)?.try_into().ok()?,
            other: span.links.first().map(|link| link.context),
            is_inferred: span.attribute(keys::INFERRED).is_some(),
        })
    }

    /// Adds it to the span of its [`Arrival`].
    pub fn write_on(self, span: &mut Span) {
        let is_last = span.count(keys::RANK) == Some(self.last_rank.into());
        let reason = if is_last { keys::FIRST_RANK_LINK } else { keys::LAST_RANK_LINK };
        span.links.extend(self.other.map(|other| Link::because(reason, other)));
        let counts = [
            (keys::RANK_WAIT_NS, self.ns),
            (keys::RANK_LATE_NS, self.late_ns),
            (keys::LAST_RANK, self.last_rank.into()),
        ];
        span.attributes.extend(counts.map(|(key, count)| (key.into(), count.into())));
        span.attributes
            .extend(self.is_inferred.then(|| (keys::INFERRED.into(), Value::Bool(true))));
    }
}
