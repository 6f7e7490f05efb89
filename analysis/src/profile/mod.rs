//! Sums spans into a [`Report`].

mod devices;
mod gaps;
mod idle;
mod launches;
mod ranks;
mod rows;
mod sink;
mod stalls;
mod summary;
mod tree;

use std::sync::Arc;

use devices::Devices;
use gaps::Activity;
use idle::Idle;
use kernspan_model::kernel::{marker_row, work_row};
use kernspan_model::{
    CallKind, Counts, DeviceWork, Folded, ProcessKey, Processes, Resource, Role, Span, Text,
    UNMARKED_PAUSE_NS, Value, keys,
};
pub(crate) use launches::Launches;
use ranks::Ranks;
use rows::Rows;
use stalls::Stalls;
use tree::Tree;

/// How many spans may come between two that belong together, which is what sets the memory.
#[derive(Clone, Copy, Debug)]
pub struct Window(pub usize);

impl Window {
    /// For an engine, whose device records trail their markers. Seven eighths fill a hash table.
    pub const LIVE: Self = Self(7 << 16);
    /// For a file, whose writer may have had any order.
    pub const FILE: Self = Self(7 << 17);
}

/// How many spans show each kind of defect in the recording.
#[derive(Default)]
struct Defects {
    impossible_times: u64,
    unfinished: u64,
    orphans: u64,
    folded: u64,
}

/// A profile in the making. The default is only a placeholder.
#[derive(Default)]
pub struct Profiler {
    processes: Processes,
    markers: Rows,
    calls: Rows,
    operations: Rows,
    stalls: Stalls,
    tree: Tree,
    /// The calls of the tree's old and young generation.
    recent_calls: [Vec<Activity>; 2],
    window: usize,
    devices: Devices,
    idle: Idle,
    ranks: Ranks,
    launches: Launches,
    first_start: u64,
    last_end: u64,
    spans: u64,
    defects: Defects,
    counts: Counts,
}

impl Profiler {
    /// One that has seen nothing, and holds no memory yet.
    pub fn new(Window(window): Window) -> Self {
        let (tree, devices) = (Tree::new(window), Devices::new(2 * window));
        Self {
            tree,
            window,
            devices,
            idle: Idle::new(2 * window),
            first_start: u64::MAX,
            ..Self::default()
        }
    }

    /// Counts spans of one process.
    pub fn add<'a>(&mut self, resource: &Arc<Resource>, spans: impl IntoIterator<Item = &'a Span>) {
        let process = self.processes.of(resource);
        self.add_of(&process, spans);
    }

    pub(crate) fn add_of<'a>(
        &mut self,
        process: &ProcessKey,
        spans: impl IntoIterator<Item = &'a Span>,
    ) {
        self.idle.turn_to(process.number);
        for span in spans {
            self.spans += 1;
            if !span.has_possible_times() {
                self.defects.impossible_times += 1;
                continue;
            }
            match Role::of(span) {
                Role::Marker => self.add_marker(span, process.number),
                Role::Call(kind) => self.add_call(span, kind, process.number),
                Role::Work(work) => self.add_work(span, &work, process),
                Role::Unmarked => {
                    self.tree.add_marker(span, tree::NO_ROW, 0, &mut []);
                    let end = span.end.saturating_add(UNMARKED_PAUSE_NS);
                    self.idle.host.working.add((span.start, end));
                }
                Role::Stall => {
                    // It may have begun before the span that it delayed, so it is no wall time.
                    let time = self.stalls.add(span).map(|ns| (span.end - ns, span.end));
                    self.idle.host.stalls.extend(time.map(|time| (time, span.thread)));
                    continue;
                }
                Role::Counter | Role::Window => continue,
            }
            self.first_start = self.first_start.min(span.start);
            self.last_end = self.last_end.max(span.end);
            if self.tree.is_full() || self.recent_calls[1].len() >= self.window {
                self.age();
            }
        }
    }

    /// Takes the counts so far, whose losses make the report incomplete.
    pub fn set_counts(&mut self, counts: &Counts) {
        self.counts = *counts;
    }

    /// When its first span began, from which [`Gap::start_ns`](crate::Gap::start_ns) counts.
    pub fn start(&self) -> u64 {
        self.first_start.min(self.last_end)
    }

    /// How many launches have had no device work so far.
    pub fn missing_work(&self) -> u64 {
        self.launches.missing()
    }

    #[inline]
    fn add_marker(&mut self, span: &Span, process: u32) {
        let row =
            self.markers.index(&span.scope, marker_row(&span.name).as_ref().unwrap_or(&span.name));
        self.idle.host.working.add((span.start, span.end));
        let rows = &mut self.markers.all;
        rows[row as usize].durations.add(span.duration());
        self.tree.add_marker(span, row, process, rows);
        if !span.attributes.is_empty() {
            let Folded { spans, device_ns, .. } = Folded::read(span);
            self.defects.folded = self.defects.folded.saturating_add(spans);
            self.defects.unfinished +=
                u64::from(span.attribute(keys::UNFINISHED) == Some(&Value::Bool(true)));
            if device_ns > 0 {
                self.tree.add_device_time(span, span.context.span, device_ns, rows);
            }
        }
    }

    fn add_call(&mut self, span: &Span, kind: CallKind, process: u32) {
        let row = self.calls.index(&Text::Borrowed(kind.name()), &span.name);
        let count = match kind {
            CallKind::Poll => span.count(keys::GPU_CALL_COUNT).unwrap_or(1).max(1),
            _ => 1,
        };
        self.calls.all[row as usize].durations.add_many(span.duration(), count);
        let time = (span.start, span.end);
        match kind {
            CallKind::Launch => self.idle.host.note_launcher(span.thread),
            CallKind::Wait | CallKind::Poll => self.idle.host.waits.push(time),
            _ => {}
        }
        self.recent_calls[1].push(Activity { is_call: true, row, process, time });
        if let Some(correlation) = span.count(keys::GPU_CORRELATION_ID) {
            self.launches.note_call(process, correlation, kind, &span.name, span.duration());
        }
    }

    fn add_work(&mut self, span: &Span, work: &DeviceWork<'_>, process: &ProcessKey) {
        let (name, operation) = work_row(span);
        let row = self.operations.index(work.op, name);
        let row = operation.map_or(row, |operation| self.operations.index_within(row, operation));
        let row = &mut self.operations.all[row as usize];
        row.durations.add(span.duration());
        row.bytes = row.bytes.saturating_add(work.bytes.unwrap_or(0));
        if !work.has_kernels() {
            self.tree.add_device_time(span, span.parent, span.duration(), &mut self.markers.all);
            if let Some(device) = self.devices.add(process, work, (span.start, span.end)) {
                self.idle.add_work(device, work.launch_time(span), (span.start, span.end));
            }
            if !span.links.is_empty() {
                self.ranks.add(process, span);
            }
        }
        self.defects.orphans += u64::from(work.is_orphan);
        if let Some(correlation) = work.correlation {
            self.launches.note_work(process.number, correlation);
        }
    }

    #[cold]
    fn age(&mut self) {
        self.devices.update_gaps();
        self.tree.age(&mut self.markers.all, |marker| self.devices.show(marker));
        self.recent_calls[0].drain(..).for_each(|call| self.devices.show(call));
        self.recent_calls.swap(0, 1);
    }
}
