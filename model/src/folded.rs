//! The sums that stand for spans which were left out by policy.

use rustc_hash::FxHashMap;

use crate::intervals::Interval;
use crate::{Span, Text, Value, keys, set_attribute};

const KEYS: [&str; 4] =
    [keys::FOLDED_SPANS, keys::FOLDED_KERNELS, keys::FOLDED_GPU_TIME_NS, keys::FOLDED_BYTES];
const TOP_KERNELS: usize = 3;

/// The scope of the spans that kernspan adds to stand for others.
pub const SYNTHETIC_SCOPE: &str = "kernspan";
const CARRIER_NAME: &str = "folded";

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
    /// The sums over one span, with those of what has been folded into it.
    pub fn of(span: &Span) -> Self {
        if !span.is_device_work() {
            let earlier = Self::read(span);
            return Self { spans: earlier.spans.saturating_add(1), ..earlier };
        }
        let op = span.attribute(keys::GPU_OP).and_then(Value::as_text).map_or("", |op| op);
        let bytes = if op == "copy" { span.count(keys::GPU_BYTES).unwrap_or(0) } else { 0 };
        let has_kernels = op == keys::STEP_OP && span.attribute(keys::IN_WINDOW).is_some();
        let device_ns = if has_kernels { 0 } else { span.duration() };
        Self { spans: 1, kernels: (op == "kernel").into(), device_ns, bytes }
    }

    /// The sums that are written on `span`.
    pub fn read(span: &Span) -> Self {
        let [spans, kernels, device_ns, bytes] = KEYS.map(|key| span.count(key).unwrap_or(0));
        Self { spans, kernels, device_ns, bytes }
    }

    /// A span for sums that `parent` cannot take, in the trace of `child`. It has yet to get its id.
    pub fn carrier(child: &Span, parent: u64, (start, end): Interval) -> Span {
        let Span { context, parentage, .. } = *child;
        let (scope, name) = (SYNTHETIC_SCOPE.into(), CARRIER_NAME.into());
        let trace_state = child.trace_state.clone();
        Span { context, trace_state, parent, parentage, scope, name, start, end, ..Span::default() }
    }

    /// Adds `other`.
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.spans = self.spans.saturating_add(other.spans);
        self.kernels = self.kernels.saturating_add(other.kernels);
        self.device_ns = self.device_ns.saturating_add(other.device_ns);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }

    /// Adds them to the `kernspan.folded.*` attributes of `span`.
    pub fn write_on(mut self, span: &mut Span) {
        self.add(Self::read(span));
        let sums = KEYS.into_iter().zip([self.spans, self.kernels, self.device_ns, self.bytes]);
        for (key, sum) in sums.filter(|(_, sum)| *sum > 0) {
            set_attribute(&mut span.attributes, (key.into(), sum.into()));
        }
    }
}

/// [`Folded`], with the time that the spans covered and the names of their device work.
#[derive(Clone, Debug, Default)]
pub struct FoldedSpans {
    /// Their sums.
    pub sums: Folded,
    /// From the first start to the last end.
    pub time: Interval,
    /// The device time of each name.
    kernels: FxHashMap<Text, u64>,
}

impl FoldedSpans {
    /// Adds spans, with the device time of each name among them.
    #[inline]
    pub fn add<'a>(
        &mut self,
        sums: Folded,
        (start, end): Interval,
        kernels: impl IntoIterator<Item = (&'a Text, u64)>,
    ) {
        let first = if self.sums.spans == 0 { start } else { self.time.0.min(start) };
        self.time = (first, self.time.1.max(end));
        self.sums.add(sums);
        for (name, ns) in kernels {
            match self.kernels.get_mut(name) {
                Some(total) => *total = total.saturating_add(ns),
                None => _ = self.kernels.insert(name.clone(), ns),
            }
        }
    }

    /// Adds `other`.
    pub fn merge(&mut self, other: &Self) {
        self.add(other.sums, other.time, other.kernels.iter().map(|(name, ns)| (name, *ns)));
    }

    /// Forgets all names but the `count` with the most time, and gives those in that order.
    pub fn keep_top(&mut self, count: usize) -> Vec<Text> {
        let mut top: Vec<_> = std::mem::take(&mut self.kernels).into_iter().collect();
        top.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        top.truncate(count);
        self.kernels.extend(top.iter().cloned());
        top.into_iter().map(|(name, _)| name).collect()
    }

    /// Writes the sums and the top kernels on `span`.
    pub fn write_on(mut self, span: &mut Span) {
        self.sums.write_on(span);
        let names: Vec<_> = self.keep_top(TOP_KERNELS).into_iter().map(Value::Text).collect();
        if !names.is_empty() {
            span.attributes.push((keys::FOLDED_TOP_KERNELS.into(), Value::List(names)));
        }
    }
}
