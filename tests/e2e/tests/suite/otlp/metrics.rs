//! OTLP metrics.

use kernspan_tests::{Answer, Receiver};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest as Request;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{HistogramDataPoint, Metric};

use super::*;

pub fn named<'a>(request: &'a Request, name: &'a str) -> impl Iterator<Item = &'a Data> {
    let scopes = request.resource_metrics.iter().flat_map(|group| &group.scope_metrics);
    let metrics = scopes.flat_map(|scope| &scope.metrics);
    metrics
        .filter(move |metric| metric.name == name)
        .filter_map(|metric: &Metric| metric.data.as_ref())
}

fn has(attributes: &[KeyValue], text: &str) -> bool {
    text.is_empty() || format!("{attributes:?}").contains(&format!("{text:?}"))
}

/// The histograms that have `label` as a key or a value, or all if it is empty.
pub(super) fn durations<'a>(
    request: &'a Request,
    label: &'a str,
) -> impl Iterator<Item = &'a HistogramDataPoint> {
    let points = named(request, "kernspan.marker.duration").flat_map(|data| match data {
        Data::Histogram(histogram) => &histogram.data_points,
        _ => panic!("durations are a histogram"),
    });
    points.filter(move |point| has(&point.attributes, label))
}

fn sum(request: &Request, name: &str, label: &str) -> f64 {
    let points = named(request, name).flat_map(|data| match data {
        Data::Sum(sum) => &sum.data_points,
        _ => panic!("{name} is a sum"),
    });
    let values = points.filter(|point| has(&point.attributes, label)).map(|point| {
        match point.value.unwrap() {
            Value::AsInt(number) => number as f64,
            Value::AsDouble(number) => number,
        }
    });
    values.sum()
}

#[test]
fn they_count_what_keep_slow_leaves_out() {
    let receiver = Receiver::start();
    let program = crate::in_session(|| {
        let _request = kernspan::task!(crate::PHASES, "request");
        (0..500).for_each(|_| drop(kernspan::task!(crate::OPS, "op")));
    });
    let program = crate::keep::keeping_nothing(program).env("KERNSPAN_METRICS", "true");
    program.env(ENDPOINT, receiver.url()).run().succeeded();
    let last = receiver.metrics().pop().unwrap();
    assert_eq!(durations(&last, "op").next().unwrap().count, 500);
    assert_eq!(sum(&last, "kernspan.spans.folded", ""), 500.0);
    assert_eq!(receiver.trace().shape(), "request");
}

#[test]
fn histograms_agree_with_the_file_over_each_protocol() {
    let program = varied_program(500).env("KERNSPAN_METRICS", "true");
    for protocol in PROTOCOLS {
        let receiver = Receiver::start();
        let trace = program
            .clone()
            .env(ENDPOINT, receiver.url())
            .env(PROTOCOL, protocol)
            .run_alone()
            .trace();
        let last = receiver.metrics().pop().unwrap();
        let point = durations(&last, "op").next().unwrap();
        let seconds: Vec<f64> =
            trace.named("op").map(|span| (span.end - span.start) as f64 / 1e9).collect();
        assert!(
            point.count == 500 && (point.sum.unwrap() - seconds.iter().sum::<f64>()).abs() < 1e-9
        );
        for (index, bound) in point.explicit_bounds.iter().enumerate() {
            let within = seconds.iter().filter(|seconds| *seconds <= bound).count() as u64;
            assert_eq!(point.bucket_counts[..=index].iter().sum::<u64>(), within);
        }
        assert_eq!(
            (durations(&last, "").count(), sum(&last, "kernspan.spans.recorded", "")),
            (3, 502.0)
        );
    }
}

#[test]
fn metrics_come_on_request_count_unsampled_spans_and_have_a_bound() {
    let program = in_session(|| (0..2_500).for_each(|n| drop(task!(OPS, format!("name {n}")))));
    let receiver = Receiver::start();
    let program = program.env(ENDPOINT, receiver.url()).env("OTEL_TRACES_SAMPLER", "always_off");
    program.clone().env("OTEL_METRICS_EXPORTER", "prometheus").run().succeeded();
    assert!(receiver.heard().is_empty());
    program.env("OTEL_METRICS_EXPORTER", "otlp").run().said_once("further names share one");
    let last = receiver.metrics().pop().unwrap();
    assert_eq!(durations(&last, "").count(), 2_001);
    assert_eq!(durations(&last, "otel.metric.overflow").next().unwrap().count, 500);
    assert_eq!((sum(&last, "kernspan.spans.folded", ""), receiver.requests().len()), (2_500.0, 0));
    command(&["run", "--metrics", "true"]).run().said_once("metrics need a receiver");
}

#[test]
fn deltas_add_up_and_tell_of_our_own_losses() {
    let program = Program::new(|| {
        let _session = kernspan::builder().shutdown_timeout(PATIENT).init().unwrap();
        for _ in 0..10 {
            drop(task!(OPS, "op"));
            std::thread::sleep(Duration::from_millis(60));
        }
    });
    let (traces, metrics) = (Receiver::answering(|_| Answer::Refuse(400)), Receiver::start());
    (program.env(ENDPOINT, traces.url()).env("KERNSPAN_METRICS", "1"))
        .env("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", metrics.url() + "/v1/metrics")
        .env("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "Delta")
        .env("OTEL_METRIC_EXPORT_INTERVAL", "50")
        .run()
        .succeeded();
    let requests = metrics.metrics();
    assert!(requests.len() > 1);
    assert_eq!(
        requests
            .iter()
            .flat_map(|request| durations(request, ""))
            .map(|point| point.count)
            .sum::<u64>(),
        10
    );
    assert_eq!(
        requests
            .iter()
            .map(|request| sum(request, "kernspan.spans.dropped", "export"))
            .sum::<f64>(),
        10.0
    );
}

#[test]
fn device_time_and_bytes_agree_with_the_file() {
    let program = in_session(|| {
        let gpu = kernspan_gpu_client::Gpu::open(0).unwrap();
        let (mut stream, buffer) = (gpu.stream().unwrap(), gpu.buffer(8).unwrap());
        stream.fill(&buffer, 0u32).unwrap();
        stream.upload(&buffer, &[1.0f32, 2.0]).unwrap();
        stream.launch("spin", [1, 1, 1], &[kernspan_gpu_client::Arg::U64(2_000_000)]).unwrap();
        stream.download::<f32>(&buffer).unwrap();
    })
    .on_soft_gpu();
    let receiver = Receiver::start();
    let trace = program
        .clone()
        .env(ENDPOINT, receiver.url())
        .env("KERNSPAN_METRICS", "on")
        .run_alone()
        .trace();
    let last = receiver.metrics().pop().unwrap();
    let work =
        |op| trace.in_scope("kernspan.gpu").filter(move |span| span.attributes["gpu.op"] == op);
    let mut total = 0.0;
    for op in ["kernel", "copy", "fill"] {
        let seconds = work(op).map(|span| span.end - span.start).sum::<u64>() as f64 / 1e9;
        let bytes: u64 = work(op).filter_map(|span| span.attributes["gpu.bytes"].as_u64()).sum();
        assert!((sum(&last, "kernspan.gpu.time", op) - seconds).abs() < 1e-9);
        assert_eq!(sum(&last, "kernspan.gpu.operations", op), work(op).count() as f64);
        assert_eq!(sum(&last, "kernspan.gpu.bytes", op), bytes as f64);
        total += seconds;
    }
    // API calls are in the file, but are sent only on request.
    assert!(
        trace.in_scope("kernspan.api").count() > 0
            && receiver.trace().in_scope("kernspan.api").count() == 0
    );
    assert!(work("kernel").count() > 0 && work("copy").count() > 0);
    // The work is on one queue, so none of it overlaps.
    assert!((sum(&last, "kernspan.gpu.busy_time", "level_zero") - total).abs() < total / 100.0);

    program.env(ENDPOINT, receiver.url()).env("KERNSPAN_API_CALLS", "true").run().succeeded();
    assert!(receiver.trace().in_scope("kernspan.api").count() > 0);
}

#[test]
fn slow_requests_are_counted_by_cause_where_metrics_are_the_only_destination() {
    let program = in_session(|| {
        for ms in [0; 20].into_iter().chain([400; 3]) {
            let _request = kernspan::task!(crate::PHASES, "request");
            let _op = kernspan::task!(crate::OPS, "op");
            let end = std::time::Instant::now() + std::time::Duration::from_millis(ms);
            while std::time::Instant::now() < end {}
        }
    });
    let receiver = Receiver::start();
    let program = program
        .env("KERNSPAN_OUTPUT", "")
        .env("OTEL_TRACES_EXPORTER", "none")
        .env("KERNSPAN_METRICS", "true")
        .env("KERNSPAN_KEEP", "slow")
        .env("KERNSPAN_SLOW_OVER", "300ms")
        .env("KERNSPAN_DETAIL_RATE", "1")
        .env(ENDPOINT, receiver.url());
    program.run().succeeded();
    let last = receiver.metrics().pop().unwrap();
    let slow = |cause| sum(&last, "kernspan.requests.slow", cause);
    // A busy machine may keep the thread from its core for most of the time.
    assert_eq!([slow(""), slow("host") + slow("cpu_wait")], [3.0; 2]);
    assert_eq!((sum(&last, "kernspan.spans.folded", ""), receiver.trace().spans.len()), (0.0, 0));
}
