//! `kernel` and `more_kernels`: kernels and graphs that ran longer, or more often.

use super::queue;
use crate::explain::activity::{
    Activity, Blames, Difference, Entry, Finding, Kind, Measure, against,
};
use crate::text::{count, duration};

pub(crate) const LONGER: Kind = Kind {
    name: "kernel",
    title: "Kernel ran longer",
    blames: Blames::Nobody,
    hint: "Compare its input's shape with the usual one, and check the device's clocks.",
};
pub(crate) const MORE_KERNELS: Kind = Kind {
    name: "more_kernels",
    title: "More kernels",
    blames: Blames::Nobody,
    hint: "Look for more iterations, a retry, or a fall back from a captured graph.",
};

pub(in crate::explain) static KERNEL: Activity = Activity {
    recognise: |it| it.node.work().map(|_| it.node.name.clone()),
    is_by_marker: false,
    measure: Measure::Kernels,
    // A library picks its kernels by shape.
    family: |_| Some("kernels"),
    finding: |key, extra, detail| key.finding(LONGER, extra, detail),
    explain: |all| all.iter().flat_map(explain).collect(),
};

fn explain(it: &Difference<'_>) -> Vec<Finding> {
    let each = |field: fn(&Entry) -> f64, unit| {
        let [own, usual] = [it.own, it.usual].map(|entry| field(&entry) / entry.count.max(1.0));
        against(own, usual, unit)
    };
    let mut detail = format!("each {}", each(|entry| entry.total, duration));
    if queue::is_larger(&it.own, &it.usual) {
        detail += &format!("; blocks: {}", each(|entry| entry.size, count));
    }
    let more = it.extra * it.share_of_count();
    let (shared, mut findings) = queue::from_sharing(it);
    findings.push(it.key.finding(MORE_KERNELS, more, it.number()));
    findings.push(it.finding(it.extra - more - shared, detail));
    findings
}
