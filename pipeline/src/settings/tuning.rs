//! Caps, limits and batching. A bad value of these is warned of, and its default is used.

use std::time::Duration;

use kernspan_exporter::{QueuePolicy, Schedule};
use kernspan_formats::otlp::Batching;
use kernspan_formats::{DeviceLayout, FileOptions};
use kernspan_probe::setting::{self, cap, count};
use kernspan_processors::{ChainOptions, SpanLimits};

use super::variables::{Variables, one_of};

const QUEUE_MIB: usize = 128;
const METRICS_INTERVAL: Duration = Duration::from_secs(60);
const OUTPUT_MIB: usize = 1024;
const DETAIL_RATE: usize = 50_000;
/// At 800 bytes each, which is what a span counts for, these stay below Tempo's 5 MB.
const TRACE_SPANS: usize = 5_000;
/// A smaller trace would have no room beside the spans that tie it to the others.
const MIN_TRACE_SPANS: usize = 20;

#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    /// What a trace file and its rotated part may take together.
    pub output_bytes: Option<u64>,
    /// Only with the limits that are set: OpenTelemetry's defaults are there for receivers.
    pub file: FileOptions,
    /// These three are for receivers.
    pub chain: ChainOptions,
    pub batching: Batching,
    pub queue: QueuePolicy,
}

impl Tuning {
    pub fn read(variables: Variables<'_>) -> Self {
        let capped = |name, default| variables.tuning(name, cap).unwrap_or(Some(default));
        let trace_spans = |text: &str| match cap(text) {
            Ok(spans) if spans.is_none_or(|spans| spans >= MIN_TRACE_SPANS) => Ok(spans),
            _ => Err(format!("{MIN_TRACE_SPANS} or more, or 0 for no cap")),
        };
        let (limits, queue) = (limits(variables), queue(variables));
        let layouts = one_of(&[("tracks", DeviceLayout::Tracks), ("slices", DeviceLayout::Slices)]);
        let device_layout = variables.tuning("KERNSPAN_PERFETTO_GPU", layouts).unwrap_or_default();
        Self {
            output_bytes: capped("KERNSPAN_OUTPUT_MIB", OUTPUT_MIB)
                .map(|mib| mebibytes(mib) as u64),
            file: FileOptions { limits, device_layout, ..FileOptions::default() },
            chain: ChainOptions {
                omits_api_calls: variables.tuning("KERNSPAN_API_CALLS", setting::flag)
                    != Some(true),
                omits_counters: true,
                omits_imported: true,
                limits: limits.or_defaults(),
                detail_rate: capped("KERNSPAN_DETAIL_RATE", DETAIL_RATE),
                trace_spans: variables
                    .tuning("KERNSPAN_TRACE_SPANS", trace_spans)
                    .unwrap_or(Some(TRACE_SPANS)),
            },
            batching: batching(variables, queue),
            queue,
        }
    }
}

pub(super) fn mebibytes(count: usize) -> usize {
    count.saturating_mul(1 << 20)
}

pub(super) fn positive(text: &str) -> Result<usize, String> {
    count(text).ok().filter(|number| *number > 0).ok_or_else(|| "a whole number above 0".to_owned())
}

fn limits(variables: Variables<'_>) -> SpanLimits {
    let limit = |name| variables.tuning(name, count);
    let attributes = limit("OTEL_ATTRIBUTE_COUNT_LIMIT");
    SpanLimits {
        attributes: limit("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT").or(attributes),
        events: limit("OTEL_SPAN_EVENT_COUNT_LIMIT"),
        links: limit("OTEL_SPAN_LINK_COUNT_LIMIT"),
        event_attributes: limit("OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT").or(attributes),
        link_attributes: limit("OTEL_LINK_ATTRIBUTE_COUNT_LIMIT").or(attributes),
        value_length: limit("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT")
            .or(limit("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT")),
    }
}

fn queue(variables: Variables<'_>) -> QueuePolicy {
    let usual =
        QueuePolicy::of_mib(variables.tuning("KERNSPAN_QUEUE_MIB", positive).unwrap_or(QUEUE_MIB));
    let spans = variables.tuning("OTEL_BSP_MAX_QUEUE_SIZE", positive);
    let timeout = variables.tuning("OTEL_BSP_EXPORT_TIMEOUT", setting::timeout);
    QueuePolicy {
        queue_spans: spans.map_or(usual.queue_spans, |spans| spans as u64),
        give_up_after: timeout.unwrap_or(usual.give_up_after),
        ..usual
    }
}

fn batching(variables: Variables<'_>, queue: QueuePolicy) -> Batching {
    let (usual, spans) =
        (Batching::default(), variables.tuning("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", positive));
    let delay = variables.tuning("OTEL_BSP_SCHEDULE_DELAY", setting::duration);
    let message_spans = spans.map_or(u64::MAX, |spans| spans as u64).min(queue.queue_spans);
    Batching { message_spans, max_delay: delay.unwrap_or(usual.max_delay), ..usual }
}

pub(crate) fn metrics_schedule(variables: Variables<'_>) -> Schedule {
    let is_delta = one_of(&[("cumulative", false), ("delta", true), ("lowmemory", true)]);
    let interval = variables.tuning("OTEL_METRIC_EXPORT_INTERVAL", setting::timeout);
    let is_delta = variables.tuning("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", is_delta);
    Schedule { interval: interval.unwrap_or(METRICS_INTERVAL), is_delta: is_delta.unwrap_or(false) }
}
