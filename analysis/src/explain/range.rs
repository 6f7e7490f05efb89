//! Explains a range of time, for a worker that never learns which request it serves.
//!
//! The range is set against the time in which the same thread gets as much done elsewhere.

use rustc_hash::{FxHashMap, FxHashSet};

use super::breakdown::{Breakdown, Entry, Key, Timeline};
use super::explanation::Explanation;
use super::gather::{MAX_NODES, Windows};
use super::node::{Node, Part};
use super::path::follow;
use super::present::Subject;
use super::source::Source;
use super::survey::{Owners, Survey};
use super::typical::Typical;
use crate::text::{count, duration};
use kernspan_model::intervals::{Interval, overlap};
use kernspan_model::{CallKind, ProcessKey};

const MAX_WINDOWS: u64 = 24;
/// The other windows are the busier ones, so an ordinary range is somewhat slower than they.
const UNUSUAL: f64 = 1.3;
const NO_MARKER: &str = "(no marker)";

/// A process and one of its threads.
type Thread = (u32, u32);

pub(super) fn explain(
    source: &mut dyn Source,
    survey: &Survey,
    (from, to): Interval,
    pid: Option<u32>,
) -> Result<Explanation, String> {
    let (first, last) = survey.extent;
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
    let others = other_windows(survey, range);
    let windows = Windows::new(others.iter().copied().chain([range]));
    let mut nodes = Vec::new();
    source.scan(&mut |node| {
        if nodes.len() <= MAX_NODES && windows.touch(node.reach()) {
            nodes.push(node.clone());
        }
    })?;
    if nodes.len() > MAX_NODES {
        return Err(format!(
            "the range is too long: it takes over {} spans",
            count(MAX_NODES as u64)
        ));
    }
    let processes = source.processes();
    let is_wanted =
        |number: u32| pid.is_none() || processes.get(&number).is_some_and(|it| it.pid == pid);
    let thread = busiest_thread(nodes.iter().filter(|node| is_wanted(node.process)))
        .ok_or_else(|| format!("the file has no spans of process {}", pid.unwrap_or(0)))?;

    let root = window_root(range, thread);
    let (breakdown, timeline) = follow_thread(&root, &nodes, &survey.owners);
    let follow =
        |window: &Interval| follow_thread(&window_root(*window, thread), &nodes, &survey.owners).0;
    let mut peers: Vec<_> = others.iter().map(follow).collect();
    // The quieter windows may have had no requests, or stalls of their own.
    let activity = |peer: &Breakdown| peer.entries.values().map(|it| it.count).sum::<f64>();
    peers.sort_by(|a, b| activity(b).total_cmp(&activity(a)));
    peers.truncate(peers.len().div_ceil(2));
    let typical = for_the_same_work(&breakdown, &peers);

    let is_unusual =
        typical.as_ref().is_some_and(|it| breakdown.duration as f64 > UNUSUAL * it.duration);
    let has_folded = peers.iter().chain([&breakdown]).any(|it| it.is_folded);
    // Other windows have no phases that could be matched with these.
    let breakdown = Breakdown { is_folded: false, ..breakdown };
    let mut explanation =
        Subject { root: &root, breakdown, timeline, processes }.explain(typical.as_ref());
    let process = processes.get(&thread.0).map_or_else(String::new, |it| ProcessKey::title(it));
    explanation.name = format!("thread {} of {process}", thread.1);
    explanation.unusual = is_unusual;
    explanation.compared_with = typical.map_or(0, |_| peers.len() as u64);
    let folded = "Some steps have only their phases, so causes inside them are not sure.";
    explanation.notes.extend(has_folded.then(|| folded.to_owned()));
    Ok(explanation)
}

/// Spread over the rest of the file, as long as the range if there is room.
fn other_windows(survey: &Survey, range: Interval) -> Vec<Interval> {
    let (first, last) = survey.extent;
    let sides = [(first, range.0), (range.1, last)];
    let outside = (range.0 - first) + (last - range.1);
    let affordable = (MAX_NODES / 3) as f64 / survey.spans as f64 * (last - first) as f64;
    let room = outside.min(affordable as u64);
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

fn follow_thread(root: &Node, nodes: &[Node], owners: &Owners) -> (Breakdown, Timeline) {
    let within = || nodes.iter().filter(|node| overlap(node.reach(), root.time()) > 0);
    let of_process = || within().filter(|node| node.process == root.process);
    let is_on_host = |node: &Node| matches!(node.part, Part::Marker(_) | Part::Call(..));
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
    follow(root, &own, within().filter(|node| node.work().is_some()), owners)
}

/// What `peers` take for as many of their usual markers and kernels as `range` has.
fn for_the_same_work(range: &Breakdown, peers: &[Breakdown]) -> Option<Typical> {
    let mut pooled = FxHashMap::<Key, Entry>::default();
    for (key, entry) in peers.iter().flat_map(Breakdown::totals) {
        pooled.entry(key).or_default().add(&entry, 1.0);
    }
    let own = range.totals();
    let is_work = |key: &Key| match key {
        Key::Marker(name) | Key::Unknown(name) => name != NO_MARKER,
        _ => matches!(key, Key::Kernel(_) | Key::Copy(_)),
    };
    let work = || pooled.iter().filter(|(key, entry)| is_work(key) && entry.count > 0.0);
    let most = work().map(|(_, entry)| entry.count).fold(0.0, f64::max);
    let regular = work().filter(|(_, entry)| entry.count >= most.min(peers.len() as f64));
    let mut ratios: Vec<_> =
        regular.map(|(key, entry)| own.get(key).map_or(0.0, |it| it.count) / entry.count).collect();
    ratios.sort_by(f64::total_cmp);
    // The lower of two middle ones, since the higher may be what there was too much of.
    let factor = *ratios.get(ratios.len().checked_sub(1)? / 2)?;
    pooled.values_mut().for_each(|entry| *entry = Entry::from_fn(|field| factor * field(entry)));
    let duration = (factor * peers.iter().map(|peer| peer.duration as f64).sum::<f64>()).round();
    Some(Typical { duration, entries: pooled, phases: FxHashMap::default() })
}
