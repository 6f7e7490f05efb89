//! Gathers a window of spans, sorts it, and writes it as packets that need no earlier ones.

use std::ops::Range;
use std::sync::Arc;

use kernspan_model::card::Gauge;
use kernspan_model::{CallKind, ProcessKey, Processes, Resource, Role, Span, Text, Value, keys};
use rustc_hash::FxHashSet;

use super::arguments::Interned;
use super::ids::Ids;
use super::lanes::Extent;
use super::launches::{Launch, Launches};
use super::processes::ProcessTracks;
use super::proto::{EventType, Fields, Packets, event, track};
use super::streams::{self, Streams};

/// Past this many tracks, those so far are evicted.
const MAX_TRACKS: usize = 50_000;

/// What device work becomes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceLayout {
    /// Slices on plain nested tracks, which any version of the UI shows under their process.
    #[default]
    Tracks,
    /// GPU slices, which the plugin GpuByProcess groups.
    Slices,
}

impl DeviceLayout {
    /// Adds to a `TrackEvent` the start of an arrow to the work that has `link`.
    fn begin_arrow(self, out: &mut Vec<u8>, link: u64) {
        match self {
            Self::Tracks => out.fixed(event::FLOW, link),
            Self::Slices => out.nested(event::GPU_CORRELATION, |out| _ = out.number(1, link)),
        };
    }
}

enum Place {
    /// Zero for none.
    Thread(u32),
    /// The stalls of that thread, or of none.
    Stalls(u32),
    Stream {
        index: usize,
        correlation: Option<u64>,
        launch_time: u64,
    },
    Counter(Text),
}

struct Slice {
    process: u32,
    place: Place,
    extent: Extent,
    /// In [`Encoder::bodies`].
    body: Range<usize>,
    /// In [`Encoder::instants`]: its events, or a counter's samples.
    instants: Range<usize>,
}

#[derive(Default)]
pub(super) struct Encoder {
    layout: DeviceLayout,
    ids: Ids,
    keys: Processes,
    last_key: Option<Arc<ProcessKey>>,
    processes: ProcessTracks,
    streams: Streams,
    launches: Launches,
    interned: Interned,
    slices: Vec<Slice>,
    instants: Vec<(u64, Range<usize>)>,
    bodies: Vec<u8>,
}

impl Encoder {
    pub fn new(layout: DeviceLayout) -> Self {
        Self { layout, ..Self::default() }
    }

    /// About how long the window will be.
    pub fn bytes(&self) -> usize {
        self.bodies.len()
            + self.interned.data.len()
            + 64 * (self.slices.len() + self.instants.len())
    }

    /// Whether some work would get a better arrow if the window went on.
    pub fn awaits_launches(&self) -> bool {
        self.launches.are_awaited()
    }

    /// False if its times are impossible, and it is left out.
    pub fn push(&mut self, resource: &Arc<Resource>, span: &Span) -> bool {
        if !span.has_possible_times() || span.end > i64::MAX as u64 {
            return false;
        }
        let key = self.keys.of(resource);
        if !self.last_key.as_ref().is_some_and(|last| Arc::ptr_eq(last, &key)) {
            self.processes.learn(&key, &self.ids);
            self.last_key = Some(Arc::clone(&key));
        }
        let mut extent =
            Extent { start: span.start, end: span.end, id: span.context.span, parent: span.parent };
        let (role, body_start) = (Role::of(span), self.bodies.len());
        match (&role, self.layout) {
            (Role::Counter, _) => {}
            (Role::Work(work), DeviceLayout::Slices) => {
                streams::gpu_event_body(&mut self.bodies, span, work)
            }
            _ => self.interned.span(&mut self.bodies, span),
        }
        let place = match role {
            Role::Counter => Place::Counter(match Gauge::of(span) {
                Some((_, uuid)) => format!("{} of {uuid:.12}", span.name).into(),
                None => span.name.clone(),
            }),
            Role::Work(work) => {
                extent.parent = 0;
                work.correlation.inspect(|id| self.launches.expect((key.number, *id)));
                let (correlation, launch_time) = (work.correlation, work.launch_time(span));
                Place::Stream { index: self.streams.index(&key, &work), correlation, launch_time }
            }
            Role::Stall => Place::Stalls(span.thread),
            Role::Call(CallKind::Launch) => self.launch(key.number, span),
            _ if span.attribute(keys::ASYNC) == Some(&Value::Bool(true)) => Place::Thread(0),
            _ => Place::Thread(span.thread),
        };
        if let Some(name) = span.attribute(keys::THREAD_NAME).and_then(Value::as_text) {
            self.processes.name_thread(key.number, span.thread, name, &self.ids);
        }
        let body = body_start..self.bodies.len();
        let instants = self.push_instants(span, matches!(place, Place::Counter(_)));
        self.slices.push(Slice { process: key.number, place, extent, body, instants });
        true
    }

    fn launch(&mut self, process: u32, span: &Span) -> Place {
        if let Some(correlation) = span.count(keys::GPU_CORRELATION_ID) {
            let link = self.ids.fresh();
            self.layout.begin_arrow(&mut self.bodies, link);
            // Work may start before its launch returns, and an arrow must not point back in time.
            let time = span.start + span.duration().min(1);
            self.launches.add(
                (process, correlation),
                Launch { thread: span.thread, time, link: Some(link) },
            );
        }
        Place::Thread(span.thread)
    }

    fn push_instants(&mut self, span: &Span, is_counter: bool) -> Range<usize> {
        let first = self.instants.len();
        for happening in span.events.iter().filter(|it| (1..=i64::MAX as u64).contains(&it.time)) {
            let (start, out) = (self.bodies.len(), &mut self.bodies);
            match happening.attributes.iter().find(|(key, _)| key == keys::SAMPLE_VALUE) {
                _ if !is_counter => {
                    self.interned.named(out, &happening.name, &happening.attributes)
                }
                Some((_, Value::Int(number))) => _ = out.number(event::INT_VALUE, *number as u64),
                Some((_, Value::Float(it))) => _ = out.fixed(event::FLOAT_VALUE, it.to_bits()),
                _ => continue,
            }
            self.instants.push((happening.time, start..self.bodies.len()));
        }
        first..self.instants.len()
    }

    /// Appends the window to `out`, and begins the next. The last one also has the groups of tracks.
    pub fn write(&mut self, out: &mut Vec<u8>, is_last: bool) {
        let packets = &mut Packets { out, sequence: self.ids.sequence() };
        if self.layout == DeviceLayout::Slices {
            streams::intern_stage(&mut self.interned.data);
        }
        packets.begin(&self.interned.data);
        // Perfetto keeps the file's order among equal times, so parents must be written first.
        let mut slices = std::mem::take(&mut self.slices);
        slices.sort_by_key(|it| (it.extent.start, !it.extent.end));
        let mut described = FxHashSet::default();
        for slice in slices.drain(..) {
            self.write_slice(slice, &mut described, packets);
        }
        self.slices = slices;

        let tracks = self.streams.end_window() + self.processes.end_window();
        if is_last || tracks > MAX_TRACKS {
            match self.layout {
                DeviceLayout::Tracks => {
                    self.streams.describe_groups(&mut self.processes, &self.ids, packets)
                }
                DeviceLayout::Slices => self.streams.describe_gpus(packets),
            }
            self.processes.end_window();
            self.processes.evict_tracks();
            self.streams.evict();
        }
        self.launches.end_window();
        self.interned.clear();
        self.instants.clear();
        self.bodies.clear();
    }

    fn write_slice(
        &mut self,
        slice: Slice,
        described: &mut FxHashSet<u64>,
        packets: &mut Packets<'_>,
    ) {
        let Self { ids, layout, .. } = self;
        let (process, extent) = (self.processes.get(slice.process, packets), slice.extent);
        let (body, mut flow, mut kind) = (&self.bodies[slice.body], None, EventType::Instant);
        let uuid = match slice.place {
            Place::Thread(thread) => process.place(thread, extent, ids, packets),
            Place::Stalls(thread) => process.place_stall(thread, extent, ids, packets),
            Place::Counter(name) => {
                let uuid = ids.of((process.uuid, "counter", &name));
                if described.insert(uuid) {
                    packets
                        .track(uuid, process.uuid, &name, |out| _ = out.text(track::COUNTER, ""));
                }
                kind = EventType::Counter;
                uuid
            }
            Place::Stream { index, correlation, launch_time } => {
                let launch = correlation.and_then(|id| self.launches.take((slice.process, id)));
                // The later operations of a graph, and those with no call, start at marks of their own.
                let link = launch.and_then(|launch| launch.link).unwrap_or_else(|| {
                    let (uuid, time) = match launch.filter(|launch| launch.thread != 0) {
                        Some(it) => (process.thread_track(it.thread, ids, packets).uuid, it.time),
                        None => (ids.of((process.uuid, "launches")), launch_time),
                    };
                    if launch.is_none_or(|it| it.thread == 0) && described.insert(uuid) {
                        packets.track(uuid, process.uuid, "Launches", |_| ());
                    }
                    let link = ids.fresh();
                    packets.event(time.min(extent.start), uuid, EventType::Instant, |out| {
                        layout.begin_arrow(out.text(event::INLINE_NAME, "launch"), link)
                    });
                    link
                });
                if *layout == DeviceLayout::Slices {
                    return self.streams.gpu_slice(
                        (index, process),
                        (extent, link, body),
                        ids,
                        packets,
                    );
                }
                flow = Some(link);
                self.streams.track(index, extent, ids, packets)
            }
        };
        if !body.is_empty() {
            packets.event(extent.start, uuid, EventType::Begin, |out| {
                flow.iter()
                    .fold(out, |out, link| out.fixed(event::FLOW, *link))
                    .extend_from_slice(body)
            });
            packets.event(extent.end, uuid, EventType::End, |_| ());
        }
        for (time, body) in &self.instants[slice.instants] {
            packets
                .event(*time, uuid, kind, |out| out.extend_from_slice(&self.bodies[body.clone()]));
        }
    }
}
