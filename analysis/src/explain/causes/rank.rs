//! `rank`: a collective that waited for a late rank.

use kernspan_model::collective::LEAST_WAIT_NS;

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
        let is_jitter = |it: &&Difference<'_>| (0.0..LEAST_WAIT_NS as f64).contains(&it.extra);
        all.iter().filter(|it| !is_jitter(it)).map(|it| it.finding(it.extra, detail(it))).collect()
    },
    ..UNKNOWN
};
