//! Explains a range of time, for a worker that never learns which request it serves.
//!
//! The range is set against the time in which the same thread gets as much done elsewhere.

use kernspan_model::intervals::{Interval, IntervalSet, overlap};
use kernspan_model::{CallKind, ProcessKey};
use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::{Entry, Key, Measure};
use super::breakdown::{Breakdown, Phase, Timeline};
use super::causes::host::MARKER;
use super::causes::unaccounted::UNKNOWN;
use super::explanation::Explanation;
use super::gather::MAX_NODES;
use super::node::{Node, Part};
use super::others::{Owners, note_owner};
use super::path::follow;
use super::present::Subject;
use super::source::Source;
use super::typical::Typical;
use super::windows::Detail;
use crate::survey::SlowKernels;
use crate::text::{count, duration};

const MAX_WINDOWS: u64 = 24;
const NEARBY_WINDOWS: u64 = 12;
/// The other windows are the busier ones, so an ordinary range is somewhat slower than they.
const UNUSUAL: f64 = 1.3;
/// The longest that device work is expected to wait in its queue.
const QUEUE_NS: u64 = 10_000_000_000;
const NO_MARKER: &str = "(no marker)";

/// A process and one of its threads.
type Thread = (u32, u32);

/// `file` is the time that all spans cover, and their number.
pub(super) fn explain(
    source: &mut dyn Source,
    file: (Interval, u64),
    (from, to): Interval,
    pid: Option<u32>,
) -> Result<Explanation, String> {
    let (first, last) = file.0;
    let range = (from.max(first), to.min(last));
    if range.0 >= range.1 {
        let seconds = |ns: u64| format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000);
        return Err(format!(
            "the range has none of the file's time, which is the {} from {} to {} in Unix seconds",
            duration(last - first),
            seconds(first),
            seconds(last)
        ));
    }
    // Those nearby follow a run whose pace changes, and the others outvote a long incident.
    let reach = NEARBY_WINDOWS / 2 * (range.1 - range.0).min(u64::MAX / NEARBY_WINDOWS);
    let nearby =
        (range.0.saturating_sub(reach).max(first), range.1.saturating_add(reach).min(last));
    let affordable = (MAX_NODES / 4) as f64 / file.1 as f64 * (last - first) as f64;
    let others =
        [nearby, file.0].map(|extent| other_windows(extent, range, affordable as u64)).concat();
    let windows = IntervalSet::new(others.iter().copied().chain([range]));
    let (mut nodes, mut owners) = (Vec::new(), Owners::default());
    // Work may have been launched a while before a window, or run a while after it.
    let is_near = |_, (start, end): Interval| {
        windows.touches((start.saturating_sub(QUEUE_NS), end.saturating_add(QUEUE_NS)))
    };
    source.scan(&is_near, &mut |node| {
        if owners.len() <= MAX_NODES {
            note_owner(&mut owners, &node);
        }
        nodes.extend((nodes.len() <= MAX_NODES && windows.touches(node.reach())).then_some(node));
    })?;
    if nodes.len() > MAX_NODES {
        return Err(format!(
            "the range is too long: it takes over {} spans",
            count(MAX_NODES as u64)
        ));
    }
    let is_wanted =
        |number: u32| pid.is_none() || source.process(number).is_some_and(|it| it.pid == pid);
    let thread = busiest_thread(nodes.iter().filter(|node| is_wanted(node.process)))
        .ok_or_else(|| format!("the file has no spans of process {}", pid.unwrap_or(0)))?;

    drop_concurrent(&mut nodes, thread);
    let root = window_root(range, thread);
    let (breakdown, timeline) = follow_thread(&root, &nodes, &owners);
    let follow =
        |window: &Interval| follow_thread(&window_root(*window, thread), &nodes, &owners).0;
    let mut peers: Vec<_> = others.iter().map(follow).collect();
    // A tail sampler leaves the detail of only some markers, and just of the slow ones.
    let is_outline = peers.iter().chain([&breakdown]).any(|it| it.is_folded);
    // The quieter windows may have had no requests, or stalls of their own.
    let activity = |peer: &Breakdown| match is_outline {
        true => peer.phases.values().map(|it| it.count).sum::<f64>(),
        false => peer.entries.values().map(|it| it.count).sum(),
    };
    peers.sort_by(|a, b| activity(b).total_cmp(&activity(a)));
    peers.truncate(peers.len().div_ceil(3));
    let typical = for_the_same_work(&breakdown, &peers, is_outline);

    let (length, typical) = (breakdown.duration as f64, typical.as_ref().map(|(ns, it)| (*ns, it)));
    let typical_ns = typical.map(|(ns, _)| ns);
    let process = source.process(thread.0).map_or_else(String::new, ProcessKey::title);
    Ok(Explanation {
        name: format!("thread {} of {process}", thread.1),
        unusual: typical_ns.is_some_and(|ns| length > UNUSUAL * ns),
        compared_with: typical_ns.map_or(0, |_| peers.len() as u64),
        usual_ns: typical_ns.map_or((0, 0), |ns| (ns as u64, (UNUSUAL * ns) as u64)),
        ..Subject { breakdown, timeline, peers: &[], source, slow_kernels: &SlowKernels::default() }
            .explain(typical, None)
    })
}

/// A thread does one thing at a time. A marker that overlaps a shorter one which is not beneath it,
/// as a request does the steps that serve it, was only open meanwhile, and is left out.
fn drop_concurrent(nodes: &mut Vec<Node>, thread: Thread) {
    let is_its = |node: &&Node| node.is_marker() && (node.process, node.thread) == thread;
    let mut markers: Vec<_> = nodes.iter().filter(is_its).filter(|it| it.duration() > 0).collect();
    markers.sort_by_key(|marker| (marker.start, !marker.end));
    let (mut open, mut dropped) = (Vec::<&Node>::new(), FxHashSet::default());
    for marker in markers {
        let mut is_dropped = false;
        open.retain(|outer| {
            let is_family = outer.trace == marker.trace && outer.parent != marker.parent;
            let nests = is_family && (marker.end <= outer.end || marker.parent == outer.id);
            let collides = outer.end > marker.start && !nests;
            let is_longer = outer.duration() >= marker.duration();
            is_dropped |= collides && !is_longer;
            dropped.extend((collides && is_longer).then(|| outer.key()));
            outer.end > marker.start && !(collides && is_longer)
        });
        match is_dropped {
            true => _ = dropped.insert(marker.key()),
            false => open.push(marker),
        }
    }
    nodes.retain(|node| !dropped.contains(&node.key()));
}

/// Spread over the time around the range. Each is as long as the range, if that is `affordable` in all.
fn other_windows((first, last): Interval, range: Interval, affordable: u64) -> Vec<Interval> {
    let sides = [(first, range.0), (range.1, last)];
    let outside = (range.0 - first) + (last - range.1);
    let room = outside.min(affordable);
    let number = (room / (range.1 - range.0)).clamp(4, MAX_WINDOWS);
    let (length, pitch) = ((range.1 - range.0).min(room / number), outside / number);
    let starts = |(start, end): Interval| {
        let fitting = (end - start).checked_div(pitch).unwrap_or(0).min(number);
        (0..fitting).map(move |index| start + index * pitch)
    };
    sides.into_iter().flat_map(starts).map(|start| (start, start + length)).collect()
}

/// The one that launches most, or else has most spans.
fn busiest_thread<'a>(nodes: impl Iterator<Item = &'a Node>) -> Option<Thread> {
    let mut counts = FxHashMap::<Thread, [u64; 3]>::default();
    for node in nodes {
        let rank = match node.part {
            Part::Call(CallKind::Launch, _) => 0,
            Part::Call(..) | Part::Marker(_) => 1,
            _ => 2,
        };
        counts.entry((node.process, node.thread)).or_default()[rank] += 1;
    }
    counts.into_iter().max_by_key(|(thread, counts)| (*counts, *thread)).map(|(thread, _)| thread)
}

fn window_root((start, end): Interval, (process, thread): Thread) -> Node {
    let part = Part::Marker(None);
    Node { start, end, process, thread, name: NO_MARKER.into(), part, ..Node::default() }
}

fn follow_thread<'a>(
    root: &'a Node,
    nodes: &'a [Node],
    owners: &Owners,
) -> (Breakdown, Timeline<'a>) {
    let within = || nodes.iter().filter(|node| overlap(node.reach(), root.time()) > 0);
    let of_process = || within().filter(|node| node.process == root.process);
    let is_on_host =
        |node: &Node| matches!(node.part, Part::Marker(_) | Part::Call(..) | Part::Stall(_));
    let mut own: Vec<_> =
        of_process().filter(|it| is_on_host(it) && it.thread == root.thread).collect();
    let markers: FxHashSet<_> = own.iter().map(|node| node.key()).collect();
    let correlation = |node: &&Node| if let Part::Call(_, id) = node.part { id } else { None };
    let calls: FxHashSet<_> = own.iter().filter_map(correlation).collect();
    let work = || of_process().filter_map(|node| Some((node, node.work()?)));
    let is_launched = |node: &Node, id: Option<u64>| {
        own.is_empty()
            || markers.contains(&(node.trace, node.parent))
            || id.is_some_and(|id| calls.contains(&id))
    };
    let streams: FxHashSet<_> = work()
        .filter(|(node, it)| is_launched(node, it.correlation))
        .map(|it| it.1.stream)
        .collect();
    // The calls that came before the window are not at hand.
    let launched = work().filter(|(node, it)| {
        is_launched(node, it.correlation) || it.launch < root.start && streams.contains(&it.stream)
    });
    let launched: Vec<_> = launched.map(|(node, _)| node).collect();
    own.extend(launched);
    let (mut breakdown, timeline) = follow(
        root,
        &own,
        within().filter(|node| node.work().is_some()),
        owners,
        Detail::Kernels,
        None,
    );
    // Work on several streams adds up to more than the time that it covers.
    let length = root.duration() as f64;
    breakdown.entries.values_mut().for_each(|entry| entry.total = entry.total.min(length));
    breakdown.phases.values_mut().for_each(|phase| phase.device_ns = phase.device_ns.min(length));
    (breakdown, timeline)
}

/// How long `peers` take for as many of their usual markers and kernels as `range` has, and for what.
fn for_the_same_work(
    range: &Breakdown,
    peers: &[Breakdown],
    is_outline: bool,
) -> Option<(f64, Typical)> {
    let mut entries = FxHashMap::<Key, Entry>::default();
    for (key, entry) in peers.iter().filter(|_| !is_outline).flat_map(Breakdown::totals) {
        entries.entry(key).or_default().add(&entry, 1.0);
    }
    let mut phases = FxHashMap::<_, Phase>::default();
    for (name, phase) in peers.iter().flat_map(|peer| &peer.phases) {
        let pooled = phases.entry(name.clone()).or_default();
        *pooled = Phase::from_fn(|field| field(pooled) + field(phase));
    }
    // For each unit of work: how many the range has, and how many all peers have.
    let counts: Vec<_> = if is_outline {
        let phases = phases.iter().filter(|(name, _)| *name != NO_MARKER);
        phases
            .map(|(name, it)| (range.phases.get(name).map_or(0.0, |own| own.count), it.count))
            .collect()
    } else {
        let is_work = |key: &Key| {
            key.activity.measure != Measure::WallTime
                || (key.is(&MARKER) || key.is(&UNKNOWN)) && key.name != NO_MARKER
        };
        let (own, work) = (range.totals(), entries.iter().filter(|(key, _)| is_work(key)));
        work.map(|(key, it)| (own.get(key).map_or(0.0, |own| own.count), it.count)).collect()
    };
    let most = counts.iter().map(|(_, usual)| *usual).fold(0.0, f64::max);
    let regular =
        counts.iter().filter(|(_, usual)| *usual > 0.0 && *usual >= most.min(peers.len() as f64));
    let mut ratios: Vec<_> = regular.map(|(own, usual)| own / usual).collect();
    ratios.sort_by(f64::total_cmp);
    // The lower of two middle ones, since the higher may be what there was too much of.
    let factor = *ratios.get(ratios.len().checked_sub(1)? / 2)?;
    entries.values_mut().for_each(|entry| *entry = Entry::from_fn(|field| factor * field(entry)));
    phases.values_mut().for_each(|phase| *phase = Phase::from_fn(|field| factor * field(phase)));
    let duration = (factor * peers.iter().map(|peer| peer.duration as f64).sum::<f64>()).round();
    Some((duration, Typical { entries, phases, ..Typical::default() }))
}
