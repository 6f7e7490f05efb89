//! The table of causes. Each module has a kind of cause, and the activities that lead to it.

pub(super) mod batch;
pub(super) mod card;
pub(super) mod copy;
pub(super) mod host;
pub(super) mod kernel;
pub(super) mod queue;
pub(super) mod rank;
pub(super) mod stall;
pub(super) mod step;
pub(super) mod sync;
pub(super) mod unaccounted;

use kernspan_model::keys;
use kernspan_model::stall::StallKind;

use super::activity::{Activity, Key, Kind, Place};

/// A span is the first of these that recognises it.
pub(super) static ACTIVITIES: &[&Activity] = &[
    &stall::PROFILER,
    &stall::GC,
    &stall::COMPILE,
    &stall::EVENT_LOOP,
    &stall::GIL,
    &stall::CPU_WAIT,
    &stall::PAGE_FAULTS,
    &stall::BLOCKED,
    &copy::COPY,
    &step::TIMED_STEP,
    &kernel::KERNEL,
    &host::LAUNCH,
    &sync::WAIT,
    &host::CALL,
    &queue::QUEUE,
    &queue::BEHIND,
    &rank::RANK_WAIT,
    &batch::MATES,
    &batch::PREEMPTION,
    &batch::OWN_STEPS,
    &unaccounted::STEP,
    &host::MARKER,
    &unaccounted::UNKNOWN,
];

/// What the own time of a span counts as.
pub(super) fn key_of(place: &Place<'_>) -> Key {
    let recognise = |activity: &&'static Activity| {
        let mut key = Key::new(activity, (activity.recognise)(place)?);
        if activity.is_by_marker {
            key.marker = place.parent.name.clone();
        }
        Some(key)
    };
    let unknown = || Key::new(&unaccounted::UNKNOWN, place.node.name.clone());
    ACTIVITIES.iter().find_map(recognise).unwrap_or_else(unknown)
}

/// The kind of a cause that was recorded as `kind: name`, unless it is not one of this version's.
pub(crate) fn recorded_kind(kind: &str, name: &str) -> Option<Kind> {
    let kinds = [
        batch::BATCH_MATE,
        batch::PREEMPTED,
        card::GPU_CLOCK,
        copy::COPIES,
        host::HOST,
        if name.ends_with(keys::STEP_SUFFIX) { step::LONGER_STEP } else { kernel::LONGER },
        kernel::MORE_KERNELS,
        if name.starts_with(card::UNTRACED_PROCESS) { card::UNTRACED } else { queue::kind(name) },
        rank::LATE_RANK,
        sync::SYNC,
        unaccounted::UNACCOUNTED,
    ];
    let stalls = StallKind::ALL.map(|stall| stall::kind(stall, name));
    kinds.into_iter().chain(stalls).find(|it| it.name == kind)
}
