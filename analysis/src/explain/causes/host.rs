//! `host`: the host's own work, in a marker or in a call of a vendor's API.

use super::kernel::MORE_KERNELS;
use crate::explain::activity::{Activity, Blames, Difference, Finding, Kind, Measure};
use crate::explain::node::Part;

pub(crate) const HOST: Kind = Kind {
    name: "host",
    title: "Host work",
    blames: Blames::Nobody,
    hint: "See what the code did this time that it does not do at other times.",
};

/// A marker's own time. That of a root between its markers, or of a folded marker, is unknown.
pub(in crate::explain) static MARKER: Activity = Activity {
    recognise: |it| {
        let is_known = it.node.is_marker() && !it.node.has_folded() && !it.is_root_of_markers;
        is_known.then(|| it.node.name.clone())
    },
    is_by_marker: false,
    measure: Measure::WallTime,
    family: |_| None,
    finding: |key, extra, detail| key.finding(HOST, extra, detail),
    explain: |all| all.iter().map(|it| it.finding(it.extra, it.evidence())).collect(),
};

/// A call that neither waits nor has device work.
pub(in crate::explain) static CALL: Activity = Activity {
    recognise: |it| matches!(it.node.part, Part::Call(..)).then(|| it.node.name.clone()),
    is_by_marker: true,
    ..MARKER
};

/// The calls that launch a kernel.
pub(in crate::explain) static LAUNCH: Activity = Activity {
    recognise: |it| Some(it.launched?.name.clone()),
    finding: |key, extra, detail| Finding {
        name: format!("launch of {}", key.name),
        ..key.finding(HOST, extra, detail)
    },
    explain: |all| all.iter().flat_map(explain_launches).collect(),
    ..MARKER
};

fn explain_launches(it: &Difference<'_>) -> [Finding; 2] {
    let more = it.extra * it.share_of_count();
    [it.key.finding(MORE_KERNELS, more, it.number()), it.finding(it.extra - more, it.time())]
}
