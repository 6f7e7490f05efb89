//! Notes on a slow request's root which other device work was in its way. The tail sampler folds the
//! spans of that work, so `kernspan explain` has only these events to go by.

use std::cmp::Reverse;

use kernspan_model::Event;

use super::activity::{Blame, Blames, Finding, Measure, culprit};
use super::node::other_work_event;

const MAX_EVENTS: usize = 16;

pub(super) fn events(findings: &[Finding], blames: &[Blame]) -> Vec<Event> {
    in_stretches(findings.iter().flat_map(|it| worth_noting(it, blames)).collect())
}

/// All that the request waited behind, but only so much of what shared the device with it as is
/// unusual. The file will not show how much is usual.
fn worth_noting<'a>(finding: &'a Finding, all: &'a [Blame]) -> Vec<&'a Blame> {
    let is_device_work = finding.kind.blames == Blames::DeviceWork;
    let mut blames: Vec<_> = finding.blames(all).filter(|_| is_device_work).collect();
    blames.sort_by_key(|blame| Reverse(blame.time.1 - blame.time.0));
    let mut left = finding.extra;
    blames.retain(|blame| {
        let is_sharing = blame.victim.activity.measure != Measure::WallTime;
        let length = (blame.time.1 - blame.time.0) as f64;
        let is_wanted = !is_sharing || left > length / 2.0;
        left -= if is_wanted { length } else { 0.0 };
        is_wanted
    });
    blames
}

/// An event for each of a few stretches. They part at the widest gaps, and where
/// long work gives way to another's.
fn in_stretches(mut blames: Vec<&Blame>) -> Vec<Event> {
    blames.sort_by_key(|blame| blame.time);
    let gap = |index: &usize| {
        let (a, b) = (blames[index - 1], blames[*index]);
        let differs = (&a.name, a.trace) != (&b.name, b.trace);
        let longer = (a.time.1 - a.time.0).max(b.time.1 - b.time.0);
        b.time.0.saturating_sub(a.time.1).max(if differs { longer } else { 0 })
    };
    let mut cuts: Vec<_> = (1..blames.len()).filter(|index| gap(index) > 0).collect();
    cuts.sort_by_cached_key(|index| !gap(index));
    cuts.truncate(MAX_EVENTS - 1);
    cuts.extend([0, blames.len()]);
    cuts.sort_unstable();
    let event = |bounds: &[usize]| {
        let stretch = &blames[bounds[0]..bounds[1]];
        let time = (stretch.first()?.time.0, stretch.iter().map(|blame| blame.time.1).max()?);
        let (most, _) = culprit(stretch.iter().copied(), Blames::DeviceWork)?;
        Some(other_work_event(time, most.name.clone(), most.trace))
    };
    cuts.windows(2).filter_map(event).collect()
}
