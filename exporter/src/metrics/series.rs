//! The sums behind the metrics, with a bound on how many there are.

use std::hash::BuildHasher;
use std::sync::Arc;

use kernspan_model::card::{Gauge, THROTTLE_REASONS};
use kernspan_model::intervals::IntervalUnion;
use kernspan_model::kernel::{marker_row, work_row};
use kernspan_model::stall::{Stall, StallKind};
use kernspan_model::{
    Attribute, Cause, Counts, DeviceWork, Resource, Role, SlowCount, Span, Text, Value, keys,
};
use kernspan_probe::warn;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// For markers, and as many for device work. Further names share one series.
const MAX_SERIES: usize = 2_000;
/// Further services are counted with the first.
const MAX_SERVICES: usize = 16;
const MAX_DEVICES: usize = 64;
/// A device's busy time is exact if no work comes more than half this many places late.
const MAX_INTERVALS: usize = 1 << 16;
/// With [`MAX_SERIES`], it keeps a request below 4 MiB.
const NAME_BYTES: usize = 128;

/// The upper ends of the histograms' buckets, in nanoseconds: 1, 2.5 and 5 times each power of ten
/// from 1 µs to 100 s.
pub(super) const BOUNDS: [u64; 25] = {
    let mut bounds = [0; 25];
    let mut index = 0;
    while index < bounds.len() {
        bounds[index] = [1000, 2500, 5000][index % 3] * 10u64.pow(index as u32 / 3);
        index += 1;
    }
    bounds
};

#[derive(Default)]
pub(super) struct Durations {
    pub buckets: [u64; BOUNDS.len() + 1],
    pub sum_ns: u128,
    pub extremes: Option<[u64; 2]>,
}

#[derive(Default)]
pub(super) struct Work {
    pub operations: u64,
    pub time_ns: u128,
    pub bytes: u64,
}

#[derive(Default)]
pub(super) struct Stalls {
    pub count: u64,
    pub time_ns: u128,
}

pub(super) struct Series<T> {
    pub service: usize,
    pub attributes: Vec<Attribute>,
    pub sums: T,
}

/// Series by a hash of what names them, so that finding one allocates nothing.
#[derive(Default)]
pub(super) struct Family<T>(pub FxHashMap<u64, Series<T>>);

impl<T: Default> Family<T> {
    fn find(
        &mut self,
        service: usize,
        key: impl std::hash::Hash,
        limit: usize,
        attributes: impl FnOnce() -> Vec<Attribute>,
    ) -> &mut T {
        let key = FxBuildHasher.hash_one((service, key));
        let overflows = self.0.len() >= limit && !self.0.contains_key(&key);
        let series =
            self.0.entry(if overflows { service as u64 } else { key }).or_insert_with(|| {
                let attributes = if overflows { overflow(limit) } else { attributes() };
                Series { service, attributes, sums: T::default() }
            });
        &mut series.sums
    }
}

fn overflow(limit: usize) -> Vec<Attribute> {
    static WARNED: std::sync::Once = std::sync::Once::new();
    WARNED.call_once(|| {
        warn(format_args!("a metric has {limit} series, so further names share one"))
    });
    vec![(keys::METRIC_OVERFLOW.into(), Value::Bool(true))]
}

/// A count that only grows, and how much of it has been sent as deltas.
#[derive(Clone, Copy, Default)]
pub(super) struct Running {
    total: u64,
    sent: u64,
}

impl Running {
    /// True if it grew.
    pub fn raise_to(&mut self, total: u64) -> bool {
        let before = self.total;
        self.total = before.max(total);
        self.total > before
    }

    pub fn unsent(&self) -> u64 {
        self.total - self.sent
    }
}

#[derive(Default)]
pub(super) struct Table {
    /// The resources without their process ids, since workers come and go.
    pub services: Vec<Vec<Attribute>>,
    last_resource: Option<(Arc<Resource>, usize)>,
    pub markers: Family<Durations>,
    pub work: Family<Work>,
    pub busy: Family<(IntervalUnion, Running)>,
    pub stalls: Family<Stalls>,
    pub slow: Family<u64>,
    /// The last value of each gauge of each card, and its time.
    pub cards: Family<Option<(Gauge, f64, u64)>>,
    pub recorded: Running,
    pub folded: Running,
    pub dropped: [Running; Cause::ALL.len()],
}

impl Table {
    pub fn add(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        let service = self.service_of(resource);
        for span in spans {
            match Role::of(span) {
                Role::Work(work) => self.add_work(service, span, &work),
                Role::Marker if span.scope != keys::BATCH_SCOPE => self.add_marker(service, span),
                Role::Stall => self.add_stall(service, span),
                Role::Counter => _ = self.add_card_samples(service, span),
                _ => {}
            }
        }
    }

    fn service_of(&mut self, resource: &Arc<Resource>) -> usize {
        if let Some((_, index)) =
            self.last_resource.as_ref().filter(|(last, _)| Arc::ptr_eq(last, resource))
        {
            return *index;
        }
        let mut service = resource.attributes.clone();
        service.retain(|(key, _)| key != keys::PROCESS_PID);
        // OpenTelemetry's SDK gives each worker an instance id. The first one stands for the sum.
        let is_shared = |(key, _): &&Attribute| key != keys::SERVICE_INSTANCE_ID;
        let is_same = |known: &Vec<Attribute>| {
            known.iter().filter(is_shared).eq(service.iter().filter(is_shared))
        };
        let index = self.services.iter().position(is_same).unwrap_or_else(|| {
            if self.services.len() == MAX_SERVICES {
                return 0;
            }
            self.services.push(service);
            self.services.len() - 1
        });
        self.last_resource = Some((Arc::clone(resource), index));
        index
    }

    fn add_marker(&mut self, service: usize, span: &Span) {
        let row = marker_row(&span.name);
        let (domain, name) = (short(&span.scope), short(row.as_ref().unwrap_or(&span.name)));
        let attributes = || vec![label(keys::COUNTER_DOMAIN, domain), label(keys::NAME, name)];
        let durations = self.markers.find(service, (domain, name), MAX_SERIES, attributes);
        let ns = span.duration();
        durations.buckets[BOUNDS.partition_point(|bound| *bound < ns)] += 1;
        durations.sum_ns += u128::from(ns);
        let [least, most] = durations.extremes.unwrap_or([ns; 2]);
        durations.extremes = Some([least.min(ns), most.max(ns)]);
    }

    fn add_work(&mut self, service: usize, span: &Span, work: &DeviceWork<'_>) {
        let (name, operation) = work_row(span);
        let [op, name, api, uuid, device_name] =
            [work.op, &**name, work.api, work.device_uuid, work.device_name].map(short);
        let attributes = || {
            let operation = operation.map(|it| label(keys::GPU_KERNEL_OPERATION, short(it)));
            [label(keys::GPU_OP, op), label(keys::NAME, name)]
                .into_iter()
                .chain(operation)
                .collect()
        };
        let sums = self.work.find(service, (op, name, operation), MAX_SERIES, attributes);
        sums.operations += 1;
        sums.time_ns += u128::from(span.duration());
        sums.bytes = sums.bytes.saturating_add(work.bytes.unwrap_or(0));

        // Two processes may have different indices for one device.
        let index = uuid.is_empty().then_some(work.device_index);
        let attributes = || {
            let own = index.map(|index| (Text::from(keys::GPU_DEVICE_INDEX), Value::from(index)));
            let device = own.unwrap_or_else(|| label(keys::GPU_DEVICE_UUID, uuid));
            vec![label(keys::GPU_API, api), label(keys::GPU_DEVICE_NAME, device_name), device]
        };
        let (busy, _) = self.busy.find(service, (api, uuid, index), MAX_DEVICES, attributes);
        busy.add((span.start, span.end.max(span.start)));
        if busy.len() >= MAX_INTERVALS {
            busy.fold(MAX_INTERVALS / 2);
        }
    }

    fn add_card_samples(&mut self, service: usize, span: &Span) -> Option<()> {
        let (gauge, uuid) = Gauge::of(span)?;
        let value = span.events.last()?.attributes.first()?.1.as_number()?;
        let model =
            span.attribute(keys::GPU_DEVICE_NAME).and_then(Value::as_text).map_or("", |it| it);
        let mut set = |reason: Option<&str>, value| {
            let attributes = || {
                let card = [("hw.id", &**uuid), ("hw.type", "gpu"), ("hw.model", model)];
                let all = card.into_iter().chain(reason.map(|reason| (keys::CAUSE, reason)));
                all.map(|(key, text)| label(key, short(text))).collect()
            };
            *self.cards.find(service, (gauge, uuid, reason), MAX_SERIES, attributes) =
                Some((gauge, value, span.end));
        };
        match gauge {
            Gauge::Throttled => THROTTLE_REASONS
                .iter()
                .for_each(|(bit, reason)| set(Some(reason), (value as i64 & bit != 0).into())),
            _ => set(None, value),
        }
        Some(())
    }

    fn add_stall(&mut self, service: usize, span: &Span) {
        let is_counted = |stall: &Stall| stall.kind != StallKind::Running && !stall.is_shared;
        let Some(Stall { kind, count, ns, .. }) = Stall::read(span).filter(is_counted) else {
            return;
        };
        let attributes = || vec![label(keys::CAUSE, kind.name())];
        let sums = self.stalls.find(service, kind.name(), MAX_SERIES, attributes);
        sums.count = sums.count.saturating_add(count);
        sums.time_ns += u128::from(ns);
    }

    pub fn add_slow(&mut self, SlowCount { resource, cause, requests }: &SlowCount) {
        let service = self.service_of(resource);
        *self.slow.find(service, cause, MAX_SERIES, || vec![label(keys::CAUSE, cause)]) += requests;
    }

    /// True if any has changed.
    pub fn set_counts(&mut self, counts: &Counts) -> bool {
        let mut has_changed =
            self.recorded.raise_to(counts.recorded()) | self.folded.raise_to(counts.folded);
        for (dropped, cause) in self.dropped.iter_mut().zip(Cause::ALL) {
            has_changed |= dropped.raise_to(counts[cause]);
        }
        has_changed
    }

    /// Starts all sums anew, for delta temporality.
    pub fn begin_interval(&mut self) {
        self.markers.0.clear();
        self.work.0.clear();
        self.stalls.0.clear();
        self.slow.0.clear();
        let busy = self.busy.0.values_mut().map(|series| &mut series.sums.1);
        for running in busy.chain([&mut self.recorded, &mut self.folded]).chain(&mut self.dropped) {
            running.sent = running.total;
        }
    }
}

fn short(name: &str) -> &str {
    let end = (0..=NAME_BYTES.min(name.len())).rfind(|end| name.is_char_boundary(*end));
    &name[..end.unwrap_or(0)]
}

pub(super) fn label(key: &'static str, text: &str) -> Attribute {
    (key.into(), Value::Text(text.to_owned().into()))
}
