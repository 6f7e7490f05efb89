//! `sync`: more waits for the device, or ones that returned late.

use crate::explain::activity::{
    Activity, Blames, Difference, Entry, Finding, Kind, Measure, against, times,
};

pub(super) const SYNC: Kind = Kind {
    name: "sync",
    title: "Synchronisation",
    blames: Blames::Nobody,
    hint: "Read results back once, at the end: .item(), .cpu() and printing a tensor each wait.",
};

/// A call that waits or polls, for as long as none of the request's work is running.
pub(in crate::explain) static WAIT: Activity = Activity {
    recognise: |it| it.node.is_wait().then(|| it.node.name.clone()),
    is_by_marker: true,
    measure: Measure::WallTime,
    family: |_| None,
    finding: |key, extra, detail| key.finding(SYNC, extra, detail),
    explain,
};

fn explain(all: &[Difference<'_>]) -> Vec<Finding> {
    let more = |it: &Difference<'_>| it.own.count - it.usual.count;
    let (mut added, longer): (Vec<_>, Vec<_>) = all.iter().partition(|it| more(it) >= 1.0);
    let late = |it: &Difference<'_>| {
        it.finding(it.extra, format!("waited with none of its work running for {}", it.time()))
    };
    let mut findings: Vec<_> = longer.into_iter().map(late).collect();

    // Added waits end the overlap of host and device, so they answer for the time that this exposes.
    let all_added: f64 = added.iter().map(|it| more(it)).sum();
    added.sort_by(|a, b| {
        let by_name = a.key.name.cmp(&b.key.name);
        by_name.then(more(b).total_cmp(&more(a))).then(a.key.marker.cmp(&b.key.marker))
    });
    for places in added.chunk_by(|a, b| a.key.name == b.key.name) {
        let (mut own, mut usual, mut extra) = (Entry::default(), Entry::default(), 0.0);
        for it in places {
            own.add(&it.own, 1.0);
            usual.add(&it.usual, 1.0);
            extra += it.extra + it.exposed * more(it) / all_added;
        }
        let detail = format!("waited {}", against(own.count, usual.count, times));
        let mut finding = places[0].finding(extra, detail);
        finding.keys = places.iter().map(|it| it.key.clone()).collect();
        if let others @ 1.. = places.len() - 1 {
            finding.name += &format!(" and {others} more");
        }
        findings.push(finding);
    }
    findings
}
