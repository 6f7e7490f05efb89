//! `unaccounted`: time that no span explains.

use super::kernel::MORE_KERNELS;
use crate::explain::activity::{Activity, Blames, Difference, Finding, Kind, Measure};
use crate::explain::node::Part;

pub(crate) const UNACCOUNTED: Kind = Kind {
    name: "unaccounted",
    title: "Not accounted for",
    blames: Blames::Nobody,
    hint: "Put a marker around the code that runs then.",
};

pub(crate) const START_LATENCY: &str = "start latency";
/// The name of what is left over when all causes have their shares.
pub(crate) const REST: &str = "the rest";

/// The own time of a span that has no marker for what it did, or no longer has one.
pub(in crate::explain) static UNKNOWN: Activity = Activity {
    recognise: |it| Some(it.node.name.clone()),
    is_by_marker: false,
    measure: Measure::WallTime,
    family: |_| None,
    finding: |key, extra, detail| key.finding(UNACCOUNTED, extra, detail),
    explain: |all| all.iter().map(explain_unknown).collect(),
};

/// A batch step whose own trace is not at hand.
pub(in crate::explain) static STEP: Activity = Activity {
    recognise: |it| matches!(it.node.part, Part::StandIn(..)).then(|| it.node.name.clone()),
    explain: |all| all.iter().flat_map(explain_steps).collect(),
    ..UNKNOWN
};

fn explain_unknown(it: &Difference<'_>) -> Finding {
    let verb = if it.key.name == START_LATENCY {
        "an idle device took"
    } else {
        "no span inside it covers"
    };
    it.finding(it.extra, format!("{verb} {}", it.time()))
}

fn explain_steps(it: &Difference<'_>) -> [Finding; 2] {
    let more = it.extra * it.share_of_count();
    [
        it.key.finding(MORE_KERNELS, more, format!("took part {}", it.number())),
        it.finding(it.extra - more, format!("its steps took {}", it.time())),
    ]
}
