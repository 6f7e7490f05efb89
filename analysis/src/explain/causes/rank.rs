//! `rank`: a collective that waited for a late rank.

use super::unaccounted::UNKNOWN;
use crate::explain::activity::{Activity, Blames, Difference, Kind};

pub(super) const LATE_RANK: Kind = Kind {
    name: "rank",
    title: "Waiting for a late rank",
    blames: Blames::Nobody,
    hint: "Look at that rank's process, and not at the collective: all ranks wait for the slowest.",
};

/// The start of a collective, until its last rank has arrived. Its span says how long that is.
pub(in crate::explain) static RANK_WAIT: Activity = Activity {
    recognise: |_| None,
    // Some rank is always the last.
    family: |_| Some(LATE_RANK.name),
    finding: |key, extra, detail| key.finding(LATE_RANK, extra, detail),
    explain: |all| {
        let detail = |it: &Difference<'_>| format!("collectives waited for it for {}", it.time());
        all.iter().map(|it| it.finding(it.extra, detail(it))).collect()
    },
    ..UNKNOWN
};
