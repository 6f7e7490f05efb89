//! The CPU time of each analysis on large requests, and on ten times as large ones.
//!
//! `cargo bench -p kernspan-analysis --bench scaling`. `LAUNCHES=N` sets the smaller size.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_analysis::{Profiler, Question, RequestLog, Window, explain};
use kernspan_model::{Parentage, Resource, Span, TailSampling, Traced, Urgency, Value};
use kernspan_probe::SpanContext;
use kernspan_processors::{SamplingPolicy, TailSampler};

/// The last request takes twice as long as the others.
const REQUESTS: u64 = 4;
const STEP_NS: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    /// Launches and kernels straight under the root, as in a program with no markers.
    Unmarked,
    /// The same, with two polls after each launch, while the device lags far behind.
    Polling,
    /// Each launch is in a phase, and each phase and kernel has a name of its own.
    DistinctNames,
    /// Each kernel has a stream of its own, and all requests run at the same time.
    Streams,
    /// Each launch is in a marker whose parent is another SDK's span, so it is a request itself.
    SharedTrace,
    /// Such markers of another process come and go in a trace whose large request is still open.
    Guests,
}

fn request(shape: Shape, trace: u64, launches: u64) -> Vec<Span> {
    let step = if trace == REQUESTS { 2 * STEP_NS } else { STEP_NS };
    let length = launches * step;
    let first = 1 + if shape == Shape::Streams { trace } else { trace * 9 * launches * STEP_NS };
    let root = trace << 40;
    let mut ids = root + 1..;
    let mut span = |scope: &'static str, name: &'static str, parent, [start, end]: [u64; 2]| Span {
        context: SpanContext::new(trace.into(), ids.next().unwrap_or(0), true),
        parent,
        scope: scope.into(),
        name: name.into(),
        start: first + start,
        end: first + end,
        thread: 1,
        ..Span::default()
    };
    let text = |key: &'static str, value: &'static str| (key.into(), Value::Text(value.into()));
    let mut spans = Vec::new();
    for index in 0..launches {
        let at = index * step;
        let mut marker = span("a::phases", "phase", root, [at, at + step]);
        let has_marker = matches!(shape, Shape::DistinctNames | Shape::SharedTrace | Shape::Guests);
        let parent = if has_marker { marker.context.span } else { root };
        let mut call = span("kernspan.api", "launch", parent, [at, at + 1000]);
        let delay = if shape == Shape::Polling { length / 2 - at / 2 + 2000 } else { 2000 };
        let mut kernel =
            span("kernspan.gpu", "kernel", parent, [at + delay, at + delay + step / 2]);
        let correlation = ("gpu.correlation_id".into(), Value::from(root + index));
        call.attributes = vec![text("gpu.call", "launch"), correlation.clone()];
        let stream = if shape == Shape::Streams { root + index } else { 1 };
        kernel.attributes = vec![
            text("gpu.op", "kernel"),
            correlation,
            ("gpu.stream.id".into(), stream.into()),
            ("gpu.queue_delay_ns".into(), delay.into()),
        ];
        match shape {
            Shape::Polling => spans.extend([3000, 5000].map(|later| Span {
                attributes: vec![text("gpu.call", "poll")],
                ..span("kernspan.api", "query", root, [at + later, at + later + 100])
            })),
            Shape::Streams => spans.push(Span {
                attributes: vec![text("gpu.call", "wait")],
                ..span("kernspan.api", "wait", root, [at + 1000, at + step])
            }),
            Shape::DistinctNames => {
                marker.name = format!("phase {index}").into();
                kernel.name = format!("kernel {index}").into();
            }
            Shape::SharedTrace => marker.parentage = Parentage::Foreign,
            Shape::Guests if index % 100 == 0 => {
                (marker.parent, marker.parentage) = (1, Parentage::Remote);
            }
            _ => {}
        }
        spans.extend([call, kernel].into_iter().chain(has_marker.then_some(marker)));
    }
    let context = SpanContext::new(trace.into(), root, true);
    let root = Span { context, ..span("a::phases", "request", 0, [0, length + step]) };
    spans.extend((shape != Shape::SharedTrace).then_some(root));
    spans
}

type Analysis = fn(&Arc<Resource>, &[Box<Span>]);

const ANALYSES: [(&str, Analysis); 4] = [
    ("`--keep slow`", keep),
    ("`explain`", |resource, spans| {
        let found = explain(&Question::default(), &mut |visit| {
            visit(resource, spans);
            Ok(())
        });
        found.expect("there are requests to explain");
    }),
    ("the page", |resource, spans| {
        let mut requests = RequestLog::default();
        requests.add(resource, spans.iter().map(|span| &**span));
        requests.finish(true);
    }),
    ("the profile", |resource, spans| {
        let mut profiler = Profiler::new(Window::LIVE);
        profiler.add(resource, spans.iter().map(|span| &**span));
        profiler.report(false);
    }),
];

/// The request of the last span is still open, with the marker around that span.
struct Running<'a>(&'a [Box<Span>]);

impl Traced for Running<'_> {
    fn open_spans(&self, visit: &mut dyn FnMut(&SpanContext)) {
        for last in self.0.last().filter(|last| last.parent != 0).iter() {
            for span in [last.parent, last.context.span >> 40 << 40] {
                visit(&SpanContext { span, ..last.context });
            }
        }
    }
}

/// As an engine that makes a pass for each 256 spans, 20 ms apart.
fn keep(resource: &Arc<Resource>, spans: &[Box<Span>]) {
    let last = spans.last().map_or(0, |root| root.duration());
    let mut sampler = TailSampler::new(SamplingPolicy {
        slow_over: Some(Duration::from_nanos(last / 4 * 3)),
        size_fields: Default::default(),
        baseline: 0.0,
        detail_rate: None,
        memory_bytes: 1 << 30,
    });
    let (mut now, release) = (Instant::now(), &mut |_: &_, _: &[_]| {});
    for batch in spans.chunks(256) {
        sampler.take(resource, batch, release);
        now += Duration::from_millis(20);
        sampler.advance_to(now, &Running(batch), Urgency::Routine, release);
    }
    sampler.advance_to(now, &(), Urgency::End, release);
}

/// The kernel brings the figure up to date when the thread yields.
fn cpu_ms() -> f64 {
    std::thread::yield_now();
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    let ns = figures.split(' ').next().and_then(|ns| ns.parse::<f64>().ok());
    ns.expect("the kernel does not give a thread's CPU time") / 1e6
}

fn main() {
    // `cargo test --all-targets` runs benchmarks too.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let launches = std::env::var("LAUNCHES").ok().and_then(|it| it.parse().ok()).unwrap_or(5_000);
    println!("CPU ms for {REQUESTS} requests of {launches} launches → of ten times as many\n");
    println!("| Requests | {} |\n|---|--:|--:|--:|--:|", ANALYSES.map(|it| it.0).join(" | "));
    use Shape::*;
    for shape in [Unmarked, Polling, DistinctNames, Streams, SharedTrace, Guests] {
        let [small, large] = [launches, 10 * launches].map(|launches| {
            let spans = (1..=REQUESTS).flat_map(|trace| request(shape, trace, launches));
            let spans: Vec<_> = spans.map(Box::new).collect();
            ANALYSES.map(|(_, analyse)| {
                let before = cpu_ms();
                analyse(&Arc::default(), &spans);
                cpu_ms() - before
            })
        });
        let cells =
            small.iter().zip(large).map(|(small, large)| format!("{small:.0} → {large:.0}"));
        println!("| {shape:?} | {} |", Vec::from_iter(cells).join(" | "));
    }
}
