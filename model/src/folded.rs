//! The sums that stand for spans which were left out by policy.

use crate::{Attribute, Span, Text, Value, keys};

/// The scope of spans that kernspan makes up, to stand for others.
pub const MADE_UP_SCOPE: &str = "kernspan";
/// The name of one that holds sums for a parent that could not take them.
pub const FOLDED_NAME: &str = "folded";

/// Sums over folded spans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Folded {
    /// How many there were.
    pub spans: u64,
    /// How many of them were kernels.
    pub kernels: u64,
    /// The time of their device work.
    pub device_ns: u64,
    /// The bytes that they copied.
    pub bytes: u64,
}

impl Folded {
    /// The sums over one span.
    pub fn of(span: &Span) -> Self {
        if !span.is_device_work() {
            return Self { spans: 1, ..Self::default() };
        }
        let op = span.attribute(keys::GPU_OP).and_then(Value::as_text).map_or("", |op| op);
        let bytes = if op == "copy" { span.count(keys::GPU_BYTES).unwrap_or(0) } else { 0 };
        Self { spans: 1, kernels: (op == "kernel").into(), device_ns: span.duration(), bytes }
    }

    /// Adds `other`.
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.spans += other.spans;
        self.kernels += other.kernels;
        self.device_ns = self.device_ns.saturating_add(other.device_ns);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }

    /// Those that are not zero, as `kernspan.folded.*`.
    pub fn attributes(self) -> impl Iterator<Item = Attribute> {
        let sums = [
            (keys::FOLDED_SPANS, self.spans),
            (keys::FOLDED_KERNELS, self.kernels),
            (keys::FOLDED_GPU_TIME_NS, self.device_ns),
            (keys::FOLDED_BYTES, self.bytes),
        ];
        sums.into_iter().filter(|(_, sum)| *sum > 0).map(|(key, sum)| (Text::from(key), sum.into()))
    }
}
