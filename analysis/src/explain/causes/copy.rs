//! `copy`: copies and fills that were larger, slower or more.

use super::queue;
use crate::explain::activity::{Activity, Blames, Difference, Finding, Kind, Measure, against};
use crate::text::bytes;

pub(crate) const COPIES: Kind = Kind {
    name: "copy",
    title: "Copies",
    blames: Blames::Nobody,
    hint: "Keep data on the device, or copy it from pinned memory on a stream of its own.",
};

/// A copy or a fill, and the call that launched it, which may block for as long.
pub(in crate::explain) static COPY: Activity = Activity {
    recognise: |it| {
        let node = it.launched.unwrap_or(it.node);
        node.work()?.is_copy.then(|| node.name.clone())
    },
    is_by_marker: false,
    measure: Measure::Bytes,
    family: |_| None,
    finding: |key, extra, detail| key.finding(COPIES, extra, detail),
    explain: |all| all.iter().flat_map(explain).collect(),
};

fn explain(it: &Difference<'_>) -> Vec<Finding> {
    let size = (it.own.size > 0.0).then(|| against(it.own.size, it.usual.size, bytes) + "; ");
    let (shared, mut findings) = queue::from_sharing(it);
    findings.push(it.finding(it.extra - shared, size.unwrap_or_default() + &it.evidence()));
    findings
}
