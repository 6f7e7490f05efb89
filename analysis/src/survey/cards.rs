//! What state each [card](kernspan_model::card) was in, and when.

use std::collections::VecDeque;

use kernspan_model::card::{Gauge, MAX_AGE_NS};
use kernspan_model::intervals::Interval;
use kernspan_model::{Event, ProcessKey, Span, Text, Value, keys};
use rustc_hash::{FxHashMap, FxHashSet};

const MAX_CARDS: usize = 256;
/// The driver tells of a clock within so long, and of a busy process within the second.
const CLOCK_LAG_NS: u64 = 100_000_000;
const PROCESS_LAG_NS: u64 = 600_000_000;

/// An untraced process that ran kernels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Untraced {
    /// Empty if it is not known.
    pub name: Text,
    pub pid: Option<i64>,
}

/// A card during some time.
#[derive(Clone, Debug, Default)]
pub(crate) struct CardState {
    pub device: u64,
    /// The mean, or zero if it is not known.
    pub clock_hz: f64,
    /// The bits of all reasons for which it was throttled.
    pub throttled: i64,
    /// How many untraced processes had it open.
    pub others: i64,
    /// One that was seen busy then, or soon after.
    pub busy: Option<Untraced>,
    /// Whether one had been seen busy by then.
    pub is_surely_shared: bool,
}

/// Values in the order of their times.
#[derive(Clone, Default)]
struct Series<T>(VecDeque<(u64, T)>);

impl<T> Series<T> {
    fn add(&mut self, time: u64, value: T, capacity: usize) {
        self.0.insert(self.0.partition_point(|it| it.0 <= time), (time, value));
        self.0.drain(..self.0.len().saturating_sub(capacity));
    }

    /// Those that held at some moment of that time.
    fn during(&self, (start, end): Interval) -> impl Iterator<Item = &T> {
        let first = self.0.partition_point(|it| it.0 <= start).saturating_sub(1);
        let samples = self.0.range(first..).take_while(move |it| it.0 <= end);
        samples.filter(move |it| start.saturating_sub(it.0) <= MAX_AGE_NS).map(|it| &it.1)
    }
}

#[derive(Clone, Default)]
struct Card {
    name: Text,
    clock: Series<f64>,
    throttled: Series<i64>,
    others: Series<(i64, Option<Untraced>)>,
    /// The processes that these samples came with. To another engine, each is an untraced one.
    traced: FxHashSet<Option<i64>>,
}

#[derive(Clone)]
pub(crate) struct Cards {
    by_device: FxHashMap<u64, Card>,
    /// Of each series, so many of the latest samples are remembered.
    capacity: usize,
}

impl Default for Cards {
    /// For a file: seven hours of a clock that changes all the time.
    fn default() -> Self {
        Self::new(1 << 18)
    }
}

impl Cards {
    pub fn new(capacity: usize) -> Self {
        Self { by_device: FxHashMap::default(), capacity }
    }

    /// Takes any span.
    #[inline]
    pub fn see(&mut self, process: &ProcessKey, span: &Span) {
        if let Some((gauge, uuid)) = Gauge::of(span) {
            self.add(process.card(uuid) | 1, process.pid, gauge, span);
        }
    }

    fn add(&mut self, device: u64, pid: Option<u32>, gauge: Gauge, span: &Span) {
        if self.by_device.len() >= MAX_CARDS && !self.by_device.contains_key(&device) {
            return;
        }
        let Card { clock, throttled, others, traced, .. } =
            self.by_device.entry(device).or_insert_with(|| {
                let name = span.attribute(keys::GPU_DEVICE_NAME).and_then(Value::as_text);
                Card { name: name.cloned().unwrap_or("GPU".into()), ..Card::default() }
            });
        let pid = pid.filter(|_| traced.len() < self.capacity);
        traced.extend(pid.map(|pid| Some(pid.into())));
        for Event { time, attributes, .. } in &span.events {
            let get = |key| attributes.iter().find(|it| it.0 == key).map(|it| &it.1);
            let Some(value) = get(keys::SAMPLE_VALUE).and_then(Value::as_number) else { continue };
            match gauge {
                Gauge::Clock => clock.add(*time, value, self.capacity),
                Gauge::Throttled => throttled.add(*time, value as i64, self.capacity),
                Gauge::OtherProcesses => {
                    let (name, pid) = (get(keys::BUSY_PROCESS), get(keys::PROCESS_PID));
                    let busy = name.and_then(Value::as_text).cloned();
                    let busy = busy.map(|name| Untraced { name, pid: pid.and_then(Value::as_int) });
                    others.add(*time, (value as i64, busy), self.capacity);
                }
                _ => {}
            }
        }
    }

    /// Each time in which a card was throttled, with its name and the bits of the reasons. The
    /// recording ended at `end`.
    pub fn throttled(&self, end: u64) -> Vec<(Interval, &Text, i64)> {
        let mut all = Vec::new();
        for Card { name, throttled: Series(samples), .. } in self.by_device.values() {
            let nexts = samples.iter().skip(1).map(|it| it.0).chain([end]);
            let first = all.len();
            for (&(time, bits), next) in samples.iter().zip(nexts).filter(|(it, _)| it.1 != 0) {
                let until = next.clamp(time, time.saturating_add(MAX_AGE_NS));
                match all[first..].last_mut() {
                    Some(((_, end), _, known)) if (*end, *known) == (time, bits) => *end = until,
                    _ => all.push(((time, until), name, bits)),
                }
            }
        }
        all
    }

    /// `None` if there are no samples of it.
    pub fn state(&self, device: u64, (start, end): Interval) -> Option<CardState> {
        let Card { clock, throttled, others, traced, .. } = self.by_device.get(&device)?;
        let [soon, later] =
            [CLOCK_LAG_NS, PROCESS_LAG_NS].map(|lag| (start, end.saturating_add(lag)));
        let busy = |time| {
            others.during(time).filter_map(|it| it.1.as_ref()).find(|it| !traced.contains(&it.pid))
        };
        Some(CardState {
            device,
            clock_hz: clock.during(soon).sum::<f64>() / clock.during(soon).count().max(1) as f64,
            throttled: throttled.during(soon).fold(0, |all, bits| all | bits),
            others: others.during(later).map(|it| it.0).max().unwrap_or(0),
            busy: busy(later).cloned(),
            is_surely_shared: busy((start, end)).is_some(),
        })
    }
}
