//! The analyses of made-up spans, against known figures.

mod overview;

use std::sync::Arc;

use kernspan_analysis::{Events, Profiler, Report, Style, Window};
use kernspan_model::{Cause, Counts, Resource, Span, Text, Value};
use kernspan_probe::SpanContext;
use proptest::prelude::*;
use unicode_width::UnicodeWidthStr;

const EPOCH: u64 = 1_700_000_000_000_000_000;

/// Times are in microseconds.
fn span(ids: [u64; 3], scope: &'static str, name: impl Into<Text>, time: [u64; 2]) -> Span {
    let ([trace, id, parent], [start, end]) = (ids, time.map(|us| EPOCH + 1000 * us));
    let context = SpanContext::new(trace.into(), id, true);
    Span { context, parent, scope: scope.into(), name: name.into(), start, end, ..Span::default() }
}

fn with(
    mut span: Span,
    texts: &[(&'static str, &'static str)],
    numbers: &[(&'static str, i64)],
) -> Span {
    span.attributes.extend(texts.iter().map(|&(key, it)| (key.into(), Value::Text(it.into()))));
    span.attributes.extend(numbers.iter().map(|&(key, it)| (key.into(), Value::Int(it))));
    span
}

fn work(ids: [u64; 3], name: &'static str, time: [u64; 2], device: i64) -> Span {
    let is_copy = name.starts_with("copy");
    let texts = [("gpu.op", if is_copy { "copy" } else { "kernel" }), ("gpu.api", "cuda")];
    let numbers = [
        ("gpu.device.index", device),
        ("gpu.correlation_id", ids[1] as i64),
        ("gpu.bytes", 8_000_000),
    ];
    with(span(ids, "kernspan.gpu", name, time), &texts, &numbers[..2 + usize::from(is_copy)])
}

fn call(id: u64, name: &'static str, kind: &'static str, time: [u64; 2], correlation: i64) -> Span {
    let numbers = [("gpu.correlation_id", correlation), ("gpu.call.count", 4)];
    with(span([1, id, 3], "kernspan.api", name, time), &[("gpu.call", kind)], &numbers)
}

/// Two of the kernels overlap, and so do two of the request's children.
fn request() -> Vec<Span> {
    vec![
        span([1, 1, 0], "a::phases", "request", [0, 1000]),
        span([1, 2, 1], "a::phases", "prefill", [0, 300]),
        span([1, 3, 2], "a::op", "matmul", [10, 110]),
        span([1, 4, 2], "a::op", "matmul", [120, 140]),
        span([1, 5, 1], "a::phases", "sample", [250, 800]),
        span([1, 6, 5], "a::op", "sort", [300, 750]),
        work([1, 10, 3], "gemm", [100, 200], 0),
        work([1, 11, 4], "gemm", [180, 250], 0),
        work([1, 12, 1], "copy D2H", [850, 1250], 0),
        work([1, 13, 4], "relu", [150, 160], 1),
        call(20, "cudaLaunchKernel", "launch", [20, 30], 10),
        call(21, "cudaEventQuery", "poll", [40, 48], 21),
    ]
}

fn profiler(spans: &[Span], window: Window) -> Profiler {
    let mut profiler = Profiler::new(window);
    profiler.add(&Arc::default(), spans);
    profiler
}

fn report(spans: &[Span]) -> Report {
    profiler(spans, Window::FILE).report(false)
}

#[test]
fn the_tables_have_the_figures_worked_out_by_hand() {
    let expected = "\
Wall time 1.25 ms, 12 spans

Markers    Calls    Total     Self      p50      p99   Device
a::phases
  request      1  1.00 ms   200 µs  1.00 ms  1.00 ms   580 µs
  sample       1   550 µs   100 µs   550 µs   550 µs
  prefill      1   300 µs   180 µs   300 µs   300 µs   180 µs
a::op
  sort         1   450 µs   450 µs   450 µs   450 µs
  matmul       2   120 µs   120 µs  20.0 µs   100 µs   180 µs

Host API calls      Calls    Total  Of wall      p50      p99
  cudaLaunchKernel      1  10.0 µs     0.8%  10.0 µs  10.0 µs
  hidden polls: 4

Devices     Operations     Busy  Of wall
  device 0           3   550 µs    44.0%
  device 1           1  10.0 µs     0.8%

Kernels by class  Calls    Total  Share
  copy                1   400 µs  69.0%
  matrix              2   170 µs  29.3%
  other               1  10.0 µs   1.7%

Kernels and copies  Calls    Total  Share      p50      p99    Bytes  Bandwidth
  copy D2H              1   400 µs  69.0%   400 µs   400 µs  8.00 MB  20.0 GB/s
  gemm                  2   170 µs  29.3%  70.0 µs   100 µs
  relu                  1  10.0 µs   1.7%  10.0 µs  10.0 µs

Why devices were idle             Total  Of idle
device 0
  launching too slowly           684 µs    97.7%
  waiting on a synchronisation  16.0 µs     2.3%
device 1
  launching too slowly           974 µs    78.5%
  no work                        250 µs    20.2%
  waiting on a synchronisation  16.0 µs     1.3%

Longest idle gaps  Of gap  Length      At        On
  host in sort      75.0%  600 µs  250 µs  device 0";
    let words = |text: &str| -> Vec<Vec<String>> {
        text.lines().map(|line| line.split_whitespace().map(Into::into).collect()).collect()
    };
    let text = report(&request()).to_string();
    assert_eq!(words(&text), words(expected), "\n{text}");
    assert!(text.ends_with(expected.rsplit("\n\n").next().unwrap()), "\n{text}");

    let raw = profiler(&request(), Window::FILE).report(true);
    let polls = &raw.api_calls[1];
    assert_eq!((&*polls.kind, polls.times.calls, polls.times.p50_ns), ("poll", 4, 2000));
}

proptest! {
    #[test]
    fn the_order_of_spans_does_not_matter(spans in Just(request()).prop_shuffle()) {
        prop_assert_eq!(report(&spans), report(&request()));
        for overview in overview::both(spans) {
            prop_assert_eq!(overview.spans(&overview.held[0]).count(), 12);
        }
    }

    #[test]
    fn a_report_on_the_way_changes_no_later_one(spans in Just(request()).prop_shuffle(), at in 0..=12usize) {
        let mut profiler = profiler(&spans[..at], Window::FILE);
        prop_assert_eq!(profiler.report(false), report(&spans[..at]));
        profiler.add(&Arc::default(), &spans[at..]);
        prop_assert_eq!(profiler.report(false), report(&spans));
    }

    #[test]
    fn any_ids_and_times_give_a_report(parts in proptest::collection::vec((0..6u64, 0..6u64, any::<[u64; 2]>(), 0..3u8), 0..80)) {
        let spans: Vec<_> = parts.into_iter().map(|(id, parent, [start, end], kind)| {
            let ids = [1, id + 1, parent];
            let kinds = [span(ids, "d", "m", [0; 2]), work(ids, "copy", [0; 2], 0), call(id + 1, "c", "poll", [0; 2], 1)];
            Span { start, end, ..kinds[usize::from(kind)].clone() }
        }).collect();
        let report = profiler(&spans, Window(8)).report(true);
        prop_assert_eq!(report.incomplete, spans.iter().any(|span| span.start == 0 || span.end < span.start));
        prop_assert!(report.devices.iter().all(|device| device.busy_ns <= report.wall_ns));
        prop_assert!(report.to_string().starts_with("Wall time"));
        prop_assert!(overview::both(spans).iter().all(|it| it.groups.len() <= 3));
    }
}

/// As an engine gives them: children before their parents, and device work later still.
fn long_run(requests: u64) -> Vec<Span> {
    let start = |number: u64| 100 * number + if number > 700 { 5000 } else { 0 };
    let mut spans = Vec::new();
    for number in 1..=requests + 10 {
        let at = start(number);
        if number == 701 {
            spans.push(span([1, 1 << 40, 1], "d", "collect garbage", [at - 4900, at - 100]));
        }
        if number <= requests {
            spans.push(span([1, 10 * number + 1, 10 * number], "d", "op", [at + 10, at + 40]));
            spans.push(span([1, 10 * number, 1], "d", "step", [at, at + 90]));
        }
        if let Some(earlier @ 1..) = number.checked_sub(10) {
            let at = start(earlier);
            spans.push(work([1, 10 * earlier + 2, 10 * earlier + 1], "k", [at + 20, at + 70], 0));
        }
    }
    spans.push(span([1, 1, 0], "d", "main", [0, start(requests) + 100]));
    spans
}

#[test]
fn a_small_window_loses_nothing_of_a_long_run() {
    let spans = long_run(20_000);
    let whole = report(&spans);
    let main = &whole.markers[0];
    assert_eq!((main.self_ns, main.device_ns), ((2_005_100 - 1_804_800) * 1000, 1_000_000_000));
    assert_eq!(whole.devices[0].busy_ns, 1_000_000_000);
    let gap = &whole.idle_gaps[0];
    assert_eq!((gap.duration_ns, gap.host.as_deref()), (5_050_000, Some("collect garbage")));
    assert_eq!(profiler(&spans, Window(64)).report(false), whole);
}

#[test]
fn a_gap_between_requests_is_not_blamed_on_them() {
    let request = |trace: u64, at: u64| {
        [
            span([trace, 1, 0], "d", "request", [at, at + 100]),
            work([trace, 2, 1], "k", [at + 10, at + 20], 0),
            work([trace, 3, 1], "k", [at + 60, at + 90], 0),
        ]
    };
    let gaps = report(&[request(1, 0), request(2, 5000)].concat()).idle_gaps;
    let hosts: Vec<_> =
        gaps.iter().map(|gap| (gap.duration_ns / 1000, gap.host.as_deref())).collect();
    assert_eq!(hosts, [(4920, None), (40, Some("request")), (40, Some("request"))]);
}

#[test]
fn spans_further_apart_than_the_window_are_told_of() {
    let mut spans = long_run(1000);
    spans.sort_by_key(|span| (span.is_device_work(), span.context.span % 7));
    let notes = profiler(&spans, Window(64)).report(false).notes.join("\n");
    assert!(notes.contains("not within 64 spans") && notes.contains("estimates"), "{notes}");
}

#[test]
fn missing_records_are_never_called_idle() {
    let mut lost = Counts::default();
    lost[Cause::Vendor] = 1200;
    let mut with_losses = profiler(&request(), Window::FILE);
    with_losses.set_counts(&lost);
    let mut spans = request();
    spans.push(call(22, "cudaLaunchKernel", "launch", [50, 60], 99));
    for (report, cause) in
        [(with_losses.report(false), "library: 1,200"), (report(&spans), "work: 1")]
    {
        let text = report.to_string();
        assert!(report.incomplete && text.contains("spans, incomplete\n"), "{text}");
        assert!(
            text.contains(cause) && text.contains("at least") && !text.contains("idle"),
            "{text}"
        );
    }
}

#[test]
fn processes_share_a_device_only_if_its_uuid_says_so() {
    let process =
        |pid| Arc::new(Resource { attributes: vec![("process.pid".into(), Value::Int(pid))] });
    for (uuid, busy_us) in [("GPU-1", vec![15]), ("", vec![10, 7])] {
        let mut profiler = Profiler::new(Window::FILE);
        for (pid, time) in [(1, [0, 10]), (2, [8, 15])] {
            let kernel = with(work([pid, 1, 0], "k", time, 0), &[("gpu.device.uuid", uuid)], &[]);
            profiler.add(&process(pid as i64), [&kernel]);
        }
        let devices = profiler.report(false).devices;
        assert_eq!(devices.iter().map(|it| it.busy_ns / 1000).collect::<Vec<_>>(), busy_us);
    }
}

#[test]
fn endless_names_share_a_row() {
    let named = |id: u64| span([id, id, 0], "d", format!("name {id}"), [id, id + 1]);
    let report = report(&(1..=12_000).map(named).collect::<Vec<_>>());
    let others = &report.markers[0];
    assert_eq!(
        (report.markers.len(), &*others.name, others.times.calls),
        (10_001, "(other names)", 2000)
    );
    assert!(report.to_string().contains("and 9,986 more, with 9.99 ms"));
}

#[test]
fn text_fits_any_width_and_cannot_drive_the_terminal() {
    let mut spans = request();
    spans[0].name = "\x1b[2J\n\0\u{9b} then".into();
    spans[1].name = "長い名前 ".repeat(40).into();
    spans[2].scope = "domain\r\x07".repeat(30).into();
    spans[6].name = "k".repeat(100_000).into();
    spans.push(call(22, "cudaLaunchKernel", "launch", [50, 60], 99));
    let mut events = Events::new(false);
    events.add(&Arc::default(), &spans);
    let (report, events) = (report(&spans), events.finish());
    for width in [30, 60, 80, 200] {
        let text = format!("{report:width$}\n{events:width$}");
        assert!(text.lines().all(|line| line.width() <= width), "{width}:\n{text}");
        assert!(text.chars().all(|it| it == '\n' || !it.is_control()), "{text:?}");
        assert!(text.contains(r"\u{1b}[2J\n") && text.contains("kkkkkkkkkk…"), "{text}");
        assert!(text.contains("1.00 ms"), "{text}");
    }
    assert!(report.render(&Style { colour: true, ..Style::default() }).contains("\x1b[1m"));
}

#[test]
fn a_short_table_keeps_the_row_that_leads_in_another_column() {
    let op = |id: u64| span([1, id, 0], "a::op", format!("op {id}"), [0, 1000 - id]);
    let mut spans = Vec::from_iter((1..=80).map(op));
    spans.push(work([1, 99, 80], "gemm", [0, 50_000], 0));
    let text = report(&spans).render(&Style::default());
    let names = Vec::from_iter(
        text.lines().filter_map(|line| line.strip_prefix("  op ")?.split(' ').next()),
    );
    assert_eq!(names.join(" "), "1 2 3 4 5 6 7 8 9 10 11 12 13 14 80");
    assert!(text.contains("and 65 more"), "{text}");
}
