//! `gpu_clock`, and `queue` behind an untraced process. Only a card's counters tell of them.

use super::queue::OTHER_WORK;
use crate::explain::activity::{Blames, Kind};

pub(in crate::explain) const GPU_CLOCK: Kind = Kind {
    name: "gpu_clock",
    title: "GPU slowed down",
    blames: Blames::Nobody,
    hint: "Check the card's power limit and cooling: nvidia-smi -q -d PERFORMANCE,POWER,TEMPERATURE.",
};
pub(in crate::explain) const UNTRACED: Kind =
    Kind { hint: "Stop that process, or move it to another device.", ..OTHER_WORK };
pub(in crate::explain) const UNTRACED_PROCESS: &str = "untraced process";

/// Whether a `kernspan.slow.cause` is one of these.
pub(in crate::explain) fn needs_card(cause: &str) -> bool {
    let (kind, name) = cause.split_once(": ").unwrap_or_default();
    kind == GPU_CLOCK.name || kind == UNTRACED.name && name.starts_with(UNTRACED_PROCESS)
}
