//! Caps, limits and batching. A bad value of these is told of, and its default is used.

use kernspan_probe::setting::{self, cap, count};

use super::variables::Variables;
use crate::metrics::Schedule;
use crate::perfetto::DeviceLayout;
use crate::pipeline::Batching;
use crate::shape::{Limits, Shaping};

const OUTPUT_MIB: usize = 1024;
const DETAIL_RATE: usize = 50_000;
/// At 800 bytes each, which is what a span counts for, these stay below Tempo's 5 MB.
const TRACE_SPANS: usize = 5_000;
/// A smaller trace would have no room beside the spans that tie it to the others.
const MIN_TRACE_SPANS: usize = 20;

pub(super) struct Tuning {
    /// What a trace file and its rotated part may take together.
    pub output_bytes: Option<u64>,
    /// Only those that are set: OpenTelemetry's defaults are there for receivers.
    pub file_limits: Limits,
    pub device_layout: DeviceLayout,
    pub shaping: Shaping,
    pub batching: Batching,
}

impl Tuning {
    pub fn read(variables: Variables<'_>) -> Self {
        let capped = |name, default| variables.tuning(name, cap).unwrap_or(Some(default));
        let trace_spans = |text: &str| match cap(text) {
            Ok(spans) if spans.is_none_or(|spans| spans >= MIN_TRACE_SPANS) => Ok(spans),
            _ => Err(format!("{MIN_TRACE_SPANS} or more, or 0 for no cap")),
        };
        let file_limits = limits(variables);
        Self {
            output_bytes: capped("KERNSPAN_OUTPUT_MIB", OUTPUT_MIB)
                .map(|mib| mebibytes(mib) as u64),
            file_limits,
            device_layout: variables
                .tuning("KERNSPAN_PERFETTO_GPU", DeviceLayout::parse)
                .unwrap_or_default(),
            shaping: Shaping {
                limits: file_limits.or_defaults(),
                api_calls: variables.tuning("KERNSPAN_API_CALLS", setting::flag).unwrap_or(false),
                detail_rate: capped("KERNSPAN_DETAIL_RATE", DETAIL_RATE),
                trace_spans: variables
                    .tuning("KERNSPAN_TRACE_SPANS", trace_spans)
                    .unwrap_or(Some(TRACE_SPANS)),
            },
            batching: batching(variables),
        }
    }
}

pub(super) fn mebibytes(count: usize) -> usize {
    count.saturating_mul(1 << 20)
}

pub(super) fn positive(text: &str) -> Result<usize, String> {
    count(text).ok().filter(|number| *number > 0).ok_or_else(|| "a whole number above 0".to_owned())
}

fn limits(variables: Variables<'_>) -> Limits {
    let limit = |name| variables.tuning(name, count);
    let attributes = limit("OTEL_ATTRIBUTE_COUNT_LIMIT");
    let or_none = |limit: Option<usize>| limit.unwrap_or(Limits::NONE);
    Limits {
        attributes: or_none(limit("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT").or(attributes)),
        events: or_none(limit("OTEL_SPAN_EVENT_COUNT_LIMIT")),
        links: or_none(limit("OTEL_SPAN_LINK_COUNT_LIMIT")),
        event_attributes: or_none(limit("OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT").or(attributes)),
        link_attributes: or_none(limit("OTEL_LINK_ATTRIBUTE_COUNT_LIMIT").or(attributes)),
        value_length: or_none(
            limit("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT")
                .or(limit("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT")),
        ),
    }
}

fn batching(variables: Variables<'_>) -> Batching {
    let mut batching = Batching::NETWORK;
    let number = |name| variables.tuning(name, positive);
    if let Some(delay) = variables.tuning("OTEL_BSP_SCHEDULE_DELAY", setting::duration) {
        batching.max_delay = delay;
    }
    if let Some(timeout) = variables.tuning("OTEL_BSP_EXPORT_TIMEOUT", setting::timeout) {
        batching.delivery.give_up_after = timeout;
    }
    if let Some(spans) = number("OTEL_BSP_MAX_QUEUE_SIZE") {
        batching.delivery.queue_spans = spans as u64;
    }
    if let Some(mib) = number("KERNSPAN_QUEUE_MIB") {
        batching.delivery.queue_bytes = mebibytes(mib);
    }
    let spans = number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").map_or(u64::MAX, |spans| spans as u64);
    batching.message_spans = spans.min(batching.delivery.queue_spans);
    batching
}

pub(super) fn metrics_schedule(variables: Variables<'_>) -> Schedule {
    let is_delta = |text: &str| match text.to_ascii_lowercase().as_str() {
        "cumulative" => Ok(false),
        "delta" | "lowmemory" => Ok(true),
        _ => Err("cumulative, delta or lowmemory".to_owned()),
    };
    let interval = variables.tuning("OTEL_METRIC_EXPORT_INTERVAL", setting::timeout);
    let is_delta = variables.tuning("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", is_delta);
    Schedule {
        interval: interval.unwrap_or(Schedule::INTERVAL),
        is_delta: is_delta.unwrap_or(false),
    }
}
