//! The counters of a *card*: a physical GPU, as its driver's management library reports it.
//!
//! They are counter spans with a `gpu.device.uuid`. A value holds until the counter's next sample.

use crate::{Span, Text, Value, keys};

/// A value that has not changed is written again after this long.
pub const REPEAT_NS: u64 = 10_000_000_000;
/// An older value no longer holds: sampling has stopped.
pub const MAX_AGE_NS: u64 = 2 * REPEAT_NS;

/// What is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Gauge {
    /// The cores' clock, in Hz.
    Clock,
    /// The memory's.
    MemoryClock,
    /// Why the clocks are held down, as the sum of the bits of [`THROTTLE_REASONS`].
    Throttled,
    /// In watts.
    Power,
    /// In degrees Celsius.
    Temperature,
    /// In bytes.
    MemoryUsed,
    /// In bytes.
    MemoryLimit,
    /// The share of the time in which any kernel ran.
    Utilization,
    /// How many untraced processes use the card. A sample may name one that is [busy](keys::BUSY_PROCESS).
    OtherProcesses,
}

/// The power limit.
pub const POWER: i64 = 1;
/// The temperature limit.
pub const HEAT: i64 = 2;
/// The hardware slowed itself, and does not say why.
pub const HARDWARE: i64 = 4;
/// Each bit of [`Gauge::Throttled`], with its name.
pub const THROTTLE_REASONS: [(i64, &str); 3] =
    [(POWER, "power"), (HEAT, "temperature"), (HARDWARE, "hardware")];

/// The name, the unit and the description of each. Those in `hw` are OpenTelemetry's.
const GAUGES: [(Gauge, [&str; 3]); 9] = [
    (Gauge::Clock, ["kernspan.gpu.clock", "Hz", "The clock of a GPU's cores"]),
    (Gauge::MemoryClock, ["kernspan.gpu.memory_clock", "Hz", "The clock of a GPU's memory"]),
    (Gauge::Throttled, ["kernspan.gpu.throttled", "1", "Whether a GPU's clocks are held down"]),
    (Gauge::Power, ["hw.power", "W", "The power that a GPU draws"]),
    (Gauge::Temperature, ["hw.temperature", "Cel", "A GPU's temperature"]),
    (Gauge::MemoryUsed, ["hw.gpu.memory.usage", "By", "GPU memory in use"]),
    (Gauge::MemoryLimit, ["hw.gpu.memory.limit", "By", "The size of a GPU's memory"]),
    (Gauge::Utilization, ["hw.gpu.utilization", "1", "The share of time in which a kernel ran"]),
    (
        Gauge::OtherProcesses,
        ["kernspan.gpu.other_processes", "{process}", "Untraced processes on a GPU"],
    ),
];

impl Gauge {
    /// Every gauge.
    pub fn all() -> impl Iterator<Item = Self> {
        GAUGES.iter().map(|(gauge, _)| *gauge)
    }

    /// The name of its counter and its metric, its unit, and a description.
    pub fn info(self) -> [&'static str; 3] {
        GAUGES[self as usize].1
    }

    /// The gauge and the card's UUID, if `span` has samples of a card.
    #[inline]
    pub fn of(span: &Span) -> Option<(Self, &Text)> {
        (span.scope == keys::COUNTER_SCOPE).then_some(())?;
        let uuid = span.attribute(keys::GPU_DEVICE_UUID).and_then(Value::as_text)?;
        Self::all().find(|gauge| span.name == gauge.info()[0]).map(|gauge| (gauge, uuid))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_gauge_is_at_its_number() {
        assert!(super::GAUGES.iter().map(|(gauge, _)| *gauge as usize).eq(0..super::GAUGES.len()));
    }
}
