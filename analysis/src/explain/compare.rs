//! Sets a request against the typical one, and ranks the causes so that they add up to the extra time.

use kernspan_model::Text;
use kernspan_model::intervals::{Interval, overlap};
use kernspan_model::stall::StallKind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::{Difference, Entry, Finding, Key};
use super::breakdown::{Breakdown, Timeline};
use super::card;
use super::causes::ACTIVITIES;
use super::causes::unaccounted::{REST, UNACCOUNTED};
use super::outline;
use super::typical::Typical;
use super::windows::{name_kernels, take_overhead};
use crate::survey::SlowKernels;

/// With less than this part of the extra time, a cause is not named.
const LEAST_SHARE: f64 = 0.02;
const MAX_CAUSES: usize = 8;

/// The causes of `extra` nanoseconds, the largest first.
pub(super) fn causes(
    request: &Breakdown,
    timeline: &Timeline<'_>,
    typical: &Typical,
    slow_kernels: &SlowKernels,
    extra: f64,
) -> Vec<Finding> {
    let mut findings = match request.is_folded || typical.entries.is_empty() {
        true => outline::findings(request, typical),
        false => in_detail(request, timeline, typical, extra),
    };
    card::blame(&mut findings, request, typical);
    name_kernels(slow_kernels, &mut findings, timeline);
    take_overhead(&mut findings, request, extra);
    rank(findings, extra)
}

fn in_detail(
    request: &Breakdown,
    timeline: &Timeline<'_>,
    typical: &Typical,
    extra: f64,
) -> Vec<Finding> {
    let usual =
        typical.entries.iter().map(|(key, usual)| (key.clone(), [Entry::default(), *usual]));
    let mut entries: FxHashMap<Key, [Entry; 2]> = usual.collect();
    for (key, entry) in request.totals() {
        entries.entry(key).or_default()[0] = entry;
    }
    if let Some(window) = timeline.window {
        narrow(&mut entries, timeline, window, (window.1 - window.0) as f64 - extra);
    }
    let mut sharers = FxHashMap::<&Key, FxHashMap<&Text, f64>>::default();
    for blame in &timeline.blames {
        let shared = sharers.entry(&blame.victim).or_default().entry(&blame.owner).or_default();
        *shared += (blame.time.1 - blame.time.0) as f64;
    }

    let most = if timeline.window.is_none() {
        most_extra(&entries, timeline)
    } else {
        FxHashMap::default()
    };
    let (mut gained_and_saved, mut exposed) = (FxHashMap::<_, [f64; 2]>::default(), 0.0);
    for (key, pair @ [own, usual]) in &entries {
        let extra = extra_of(pair);
        exposed += own.on_path - usual.on_path - extra;
        let family = gained_and_saved.entry((key.activity.family)(key)).or_default();
        family[usize::from(extra < 0.0)] += extra.abs();
    }
    let mut findings = Vec::new();
    for activity in ACTIVITIES {
        let mut differences = Vec::new();
        for (key, pair @ [own, usual]) in entries.iter().filter(|(key, _)| key.is(activity)) {
            let family = (activity.family)(key).map(|it| gained_and_saved[&Some(it)]);
            let net = family.map_or(1.0, |[gained, saved]| 1.0 - saved / gained.max(1.0));
            let extra =
                (extra_of(pair) * net.max(0.0)).min(most.get(key).copied().unwrap_or(f64::MAX));
            if extra > 0.0 || own.count >= usual.count + 1.0 {
                let sharers = sharers.remove(key).into_iter().flatten().collect();
                differences.push(Difference {
                    key,
                    own: *own,
                    usual: *usual,
                    extra,
                    sharers,
                    exposed,
                });
            }
        }
        findings.extend((activity.explain)(&differences));
    }
    findings
}

/// A wait that every request has is recorded as a stall in some, and as a span's own time in others. So
/// neither can be more of a cause than that span grew by, stalls and all.
fn most_extra<'a>(
    entries: &'a FxHashMap<Key, [Entry; 2]>,
    timeline: &'a Timeline<'_>,
) -> FxHashMap<&'a Key, f64> {
    let growth = |[own, usual]: &[Entry; 2]| (own.with_stalls - usual.with_stalls).max(0.0);
    let was_stalled = entries.iter().filter(|(_, [_, usual])| usual.with_stalls > usual.on_path);
    let mut most: FxHashMap<_, _> = was_stalled.map(|(key, pair)| (key, growth(pair))).collect();
    let mut taken = FxHashMap::<[&Key; 2], f64>::default();
    for it in timeline.witnesses.iter().filter(|it| it.stall.kind != StallKind::Running) {
        *taken.entry([&it.key, &it.in_place_of]).or_default() += (it.time.1 - it.time.0) as f64;
    }
    for ([stall, span], ns) in taken {
        *most.entry(stall).or_default() += entries.get(span).map_or(ns, growth).min(ns);
    }
    most
}

/// Leaves of `entries` what lies in `window`. An activity that goes on outside it too, as decoding
/// does, is set against its usual time for as many occurrences.
fn narrow(
    entries: &mut FxHashMap<Key, [Entry; 2]>,
    timeline: &Timeline<'_>,
    window: Interval,
    typical_ns: f64,
) {
    let mut within = FxHashMap::<&Key, (f64, FxHashSet<usize>)>::default();
    for (time, key, item) in &timeline.path {
        let (ns, items) = within.entry(key).or_default();
        *ns += overlap(*time, window) as f64;
        items.insert(*item);
    }
    entries.retain(|key, [own, usual]| {
        let Some((ns, items)) = within.get(key) else { return false };
        if *ns < 0.9 * own.on_path {
            let (count, part) = (items.len() as f64, *ns / own.on_path);
            let size = own.size * count / own.count.max(1.0);
            *own = Entry { count, size, ..Entry::from_fn(|field| field(own) * part) };
            let share = if usual.count > 0.0 { (count / usual.count).min(1.0) } else { 0.0 };
            *usual = Entry::from_fn(|field| field(usual) * share);
        }
        true
    });
    // The peers spent some of it outside their own windows.
    let all: f64 = entries.values().map(|[_, usual]| usual.on_path).sum();
    let factor = (typical_ns / all.max(1.0)).min(1.0);
    for [_, usual] in entries.values_mut() {
        (usual.on_path, usual.total) = (usual.on_path * factor, usual.total * factor);
    }
}

/// What only moved onto the path, and takes no longer than it did, is not a cause.
fn extra_of([own, usual]: &[Entry; 2]) -> f64 {
    let growth = own.total - usual.total;
    (own.on_path - usual.on_path).clamp(growth.min(0.0), growth.max(0.0))
}

/// The largest first. If they are more than `extra`, since some time was saved elsewhere or hidden
/// behind other work, all shrink alike.
fn rank(mut all: Vec<Finding>, extra: f64) -> Vec<Finding> {
    all.retain(|finding| finding.extra > 0.0);
    all.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)).then(b.extra.total_cmp(&a.extra)));
    all.dedup_by(|next, kept| {
        let is_same = (next.kind, &next.name) == (kept.kind, &kept.name);
        if is_same {
            kept.extra += next.extra;
            kept.keys.append(&mut next.keys);
        }
        is_same
    });
    let factor = (extra / all.iter().map(|finding| finding.extra).sum::<f64>()).clamp(0.0, 1.0);
    all.iter_mut().for_each(|finding| finding.extra = (finding.extra * factor).floor());
    all.sort_by(|a, b| b.extra.total_cmp(&a.extra));

    let is_named = |finding: &&Finding| finding.extra >= (extra * LEAST_SHARE).max(1.0);
    let named = all.iter().take(MAX_CAUSES).take_while(is_named).count();
    // Many small shares of one kind, such as all kernels on a throttled device, are still a cause.
    let mut small = all.split_off(named);
    small.sort_by_key(|finding| finding.kind);
    for kind in small.chunk_by(|a, b| a.kind == b.kind) {
        let sum: f64 = kind.iter().map(|finding| finding.extra).sum();
        if sum >= 5.0 * extra * LEAST_SHARE && kind[0].kind != UNACCOUNTED {
            let name = format!("{} and {} more", kind[0].name, kind.len() - 1);
            let keys = kind.iter().flat_map(|finding| finding.keys.iter().cloned()).collect();
            let detail = "each with a small part".to_owned();
            all.push(Finding { keys, ..Finding::new(kind[0].kind, name, sum, detail) });
        }
    }
    let rest = extra - all.iter().map(|finding| finding.extra).sum::<f64>();
    match all.first_mut() {
        // Only what rounding left.
        Some(first) if rest < 100.0 => first.extra += rest,
        _ => all.push(Finding::new(UNACCOUNTED, REST, rest, "small differences".into())),
    }
    all.sort_by(|a, b| b.extra.total_cmp(&a.extra));
    all
}
