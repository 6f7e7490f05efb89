//! What the page is given, from a file and from a running program.

use std::sync::Arc;

use kernspan_analysis::{HeldRequest, Overview, RequestLog};
use kernspan_model::{Parentage, Resource, Span, Value};

use super::{span, with, work};

/// The spans of one process, with this id.
type Part = (i64, Vec<Span>);

fn resource(pid: i64) -> Arc<Resource> {
    let host = ("host.name".into(), Value::Text("host".into()));
    Arc::new(Resource { attributes: vec![host, ("process.pid".into(), Value::Int(pid))] })
}

fn live(parts: &[Part]) -> Overview {
    let mut log = RequestLog::default();
    parts.iter().for_each(|(pid, spans)| log.add(&resource(*pid), spans));
    log.finish(true)
}

fn of_file(parts: &[Part]) -> Overview {
    let boxed =
        |(pid, spans): &Part| (resource(*pid), Vec::from_iter(spans.iter().cloned().map(Box::new)));
    let parts = Vec::from_iter(parts.iter().map(boxed));
    let overview = Overview::read(
        &mut |visit| {
            parts.iter().for_each(|(resource, spans)| visit(resource, spans));
            Ok(())
        },
        None,
    );
    overview.unwrap()
}

pub fn both(spans: impl IntoIterator<Item = Span>) -> [Overview; 2] {
    let parts = [(1, Vec::from_iter(spans))];
    [of_file(&parts), live(&parts)]
}

fn trace_of(held: &HeldRequest) -> u64 {
    let [high, low] = held.key().0;
    high | low
}

#[test]
fn every_request_is_counted_and_the_slow_ones_are_held_whole_with_a_peer() {
    // With no root in the file, as under another SDK's span, and with more traces than stay open.
    for parent in [0, 99] {
        let length =
            |trace: u64| if trace.is_multiple_of(3000) { 1000 + trace } else { 100 + trace % 3 };
        let spans = (1..=90_000).flat_map(|trace| {
            [
                span([trace, 2, 1], "d", "op", [0, 50]),
                span([trace, 1, parent], "d", "request", [0, length(trace)]),
            ]
        });
        for overview in both(spans.chain([span([1 << 40, 1, 0], "d", "load", [0, 1 << 30])])) {
            let counts = overview.groups.iter().map(|it| it.latencies[0].calls);
            assert_eq!(Vec::from_iter(counts), [90_001, 90_000, 1]);
            let index = &overview.index;
            let unlisted: u64 = index.density.cells.values().sum();
            assert!(
                unlisted > 30_000 && unlisted + index.rows.len() as u64 == 90_001,
                "{unlisted}"
            );
            assert_eq!(index.causes.iter().map(|it| it.requests).sum::<u64>(), 30);

            assert_eq!(trace_of(&overview.held[0]), 90_000);
            for trace in (3000..=90_000).step_by(3000) {
                let held = overview.held.iter().find(|it| trace_of(it) == trace).unwrap();
                let peer = overview.held.iter().find(|it| Some(it.key()) == held.peer).unwrap();
                assert_eq!([held, peer].map(|it| overview.spans(it).count()), [2, 2]);
                let typical_ns = held.explanation.as_ref().unwrap().typical_ns;
                assert!(
                    overview.spans(peer).next().unwrap().1.duration().abs_diff(typical_ns) <= 500
                );
            }
        }
    }
}

/// Requests with so many operators of 4 kB each. In the last, the first operator takes a second.
fn bulky_requests(operators: u64) -> impl Iterator<Item = Span> {
    (1..=4).flat_map(move |trace| {
        let (at, extra) = (trace * 10_000_000, if trace == 4 { 1_000_000 } else { 0 });
        let op = move |id: u64| {
            let mut op = match id {
                2 => span([trace, id, 1], "d", "first", [at, at + 1 + extra]),
                _ => span([trace, id, 1], "d", "op", [at + id + extra, at + id + extra + 1]),
            };
            op.attributes.push(("note".into(), Value::Text(format!("{id:4000}").into())));
            op
        };
        let root = span([trace, 1, 0], "d", "request", [at, at + operators + 2 + extra]);
        (2..operators + 2).map(op).chain([root])
    })
}

#[test]
fn a_huge_request_keeps_its_longest_spans_and_is_explained_whole_or_not_at_all() {
    let [file, live] = both(bulky_requests(25_000));
    for overview in [&file, &live] {
        let held = &overview.held[0];
        let names = Vec::from_iter(overview.spans(held).map(|(_, span)| span.name));
        assert_eq!((trace_of(held), names.len() as u64 + held.left_out()), (4, 25_001));
        assert!(names.len() < 10_000 && names.contains(&"first".into()), "{}", names.len());
    }
    let causes = &file.held[0].explanation.as_ref().unwrap().causes;
    assert_eq!(Vec::from_iter(causes.iter().map(|it| &*it.name)), ["first"]);
    // The ring buffer lost some of their spans, which would seem to be causes.
    assert!(live.held[0].explanation.is_none());
    assert_eq!((&*live.index.causes[0].title, live.index.causes[0].requests), ("", 1));
}

#[test]
fn a_graph_keeps_its_launch_and_the_time_of_the_kernels_that_are_left_out() {
    let of_graph = |span| with(span, &[], &[("gpu.correlation_id", 7)]);
    let kernel = |id: u64| {
        let mut kernel = work([1, id, 2], "gemm", [10 * id, 10 * id + 3], 0);
        kernel.attributes.pop();
        of_graph(kernel)
    };
    let outer = [
        span([1, 2, 1], "d", "replay", [0, 2]),
        of_graph(span([1, 3, 2], "kernspan.api", "cudaGraphLaunch", [0, 1])),
        span([1, 1, 0], "d", "request", [0, 1_600_000]),
    ];
    for overview in both((10..150_010).map(kernel).chain(outer)) {
        let held = &overview.held[0];
        let spans = Vec::from_iter(overview.spans(held).map(|(_, span)| span));
        assert!(
            ["replay", "cudaGraphLaunch"]
                .iter()
                .all(|name| spans.iter().any(|it| it.name == *name))
        );
        let left_out_ns: u64 = held.left_out_work().flat_map(|it| it.bins.values()).sum();
        assert!(held.left_out() > 50_000 && left_out_ns == 3000 * held.left_out());
        let device = &held.device_use.as_ref().unwrap().report.devices[0];
        assert_eq!(device.busy_ns, 3000 * 150_000);
    }
}

#[test]
fn spans_far_outside_their_request_are_counted_as_left_out_and_those_of_others_are_not() {
    // Under the root of a trace, and under another process's span with other requests beside it.
    for parent in [0, 99] {
        let remote = |mut root: Span| {
            root.parentage = if root.parent == 0 { Parentage::Own } else { Parentage::Remote };
            root
        };
        let spans = [
            span([1, 2, 1], "d", "near", [1150, 1190]),
            remote(span([1, 1, parent], "d", "request", [1000, 1100])),
            span([1, 4, 3], "d", "op", [5000, 5001]),
            span([1, 3, 1], "d", "background", [5000, 5002]),
            span([1, 6, 5], "d", "op", [9000, 9001]),
            remote(span([1, 5, 99], "d", "other", [9000, 9002])),
        ];
        for overview in both(spans) {
            let counts = |id| {
                let held = overview.held.iter().find(|it| it.key().1 == id).unwrap();
                (overview.spans(held).count(), held.far_spans())
            };
            assert_eq!([1, 5].map(counts), [(2, 2), (2, 0)], "{parent}");
        }
    }
}

#[test]
fn a_failure_is_that_of_the_span_that_failed_first_and_like_errors_are_one() {
    let failed = |mut span: Span, error: String| {
        span.error = Some(error.into());
        span
    };
    let spans = (1..=6).flat_map(|trace| {
        let (inner, root) =
            (span([trace, 2, 1], "d", "load", [0, 5]), span([trace, 1, 0], "d", "request", [0, 9]));
        match trace {
            1 | 2 => [failed(inner, format!("no key k{trace}\ntrace")), failed(root, "500".into())],
            3 => [inner, failed(root, "HTTP 500".into())],
            4 => [inner, failed(root, "HTTP 503".into())],
            5 => [failed(inner, "miss".into()), root],
            _ => [inner, root],
        }
    });
    for overview in both(spans) {
        let causes = overview.index.causes.iter();
        let mut causes =
            Vec::from_iter(causes.map(|it| format!("{} {}: {}", it.requests, it.title, it.name)));
        causes.sort();
        assert_eq!(
            causes,
            [
                "1 Error in load: miss",
                "1 Failed in request: HTTP 500",
                "1 Failed in request: HTTP 503",
                "2 Failed in load: no key k1"
            ]
        );
    }
}

#[test]
fn a_stall_is_one_incident_also_where_a_request_has_only_a_part_of_it() {
    let times = [(1, [100, 500]), (2, [100, 500]), (3, [300, 500]), (4, [600, 700])];
    let spans = times.into_iter().flat_map(|(trace, time)| {
        [
            span([trace, 2, 1], "kernspan.host", "gc", time),
            span([trace, 1, 0], "d", "request", time),
        ]
    });
    for overview in both(spans) {
        let lengths = overview.incidents().0.iter().map(|it| (it.time.1 - it.time.0) / 1000);
        assert_eq!(Vec::from_iter(lengths), [400, 100]);
    }
}

#[test]
fn a_process_that_begins_after_another_has_ended_is_a_restart() {
    let serving = |pid: i64, [from, to]: [u64; 2]| {
        let request = |at| span([pid as u64 * 1000 + at, 1, 0], "d", "request", [at, at + 1]);
        (pid, Vec::from_iter((from..to).map(request)))
    };
    let overview = of_file(&[serving(1, [0, 50]), serving(2, [10, 200]), serving(3, [80, 200])]);
    let replaced =
        overview.lifetimes.iter().map(|it| it.replaces.and_then(|it| overview.process(it)?.pid));
    assert_eq!(Vec::from_iter(replaced), [None, None, Some(1)]);
}

#[test]
fn slices_are_never_slow_and_inferred_steps_are_not_compared_with_them() {
    let root = |trace: u64| {
        let length = if trace == 30 { 1_000_000 } else { 1000 };
        let mut root = span([trace, 1, 0], "kernspan.gpu", "unmarked device work", [0, length]);
        root.attributes
            .extend((trace == 40).then(|| ("kernspan.inferred".into(), Value::Bool(true))));
        root
    };
    for overview in both((1..=40).map(root)) {
        assert!(overview.index.rows.iter().all(|row| (row.typical_ns, row.extra_ns) == (0, 0)));
        assert_eq!((overview.index.rows.len(), overview.index.causes.len()), (40, 0));
    }
}

#[test]
fn unmarked_device_work_is_listed_after_all_requests() {
    let unmarked = |trace| span([trace, 1, 0], "kernspan.gpu", "unmarked device work", [0, 900]);
    for overview in both([unmarked(1), unmarked(2), span([3, 1, 0], "d", "request", [0, 9])]) {
        let names = overview.groups.iter().map(|it| it.name.as_deref().unwrap());
        assert_eq!(Vec::from_iter(names), ["request", "unmarked device work"]);
    }
}

#[test]
fn a_busy_engine_explains_only_the_slowest_and_a_file_explains_all() {
    let spans = (1..=4000).flat_map(|trace| {
        let (at, extra) = (trace * 300, if trace % 25 == 0 { 1000 + trace } else { 0 });
        let op = move |id| span([trace, id, 1], "d", "op", [at + id, at + id + 1]);
        (2..101).map(op).chain([span([trace, 1, 0], "d", "request", [at, at + 200 + extra])])
    });
    let [file, live] = both(spans).map(|overview| {
        assert!(overview.held[0].explanation.is_some() && trace_of(&overview.held[0]) == 4000);
        let (explained, others): (Vec<_>, Vec<_>) =
            overview.index.causes.iter().partition(|it| !it.title.is_empty());
        [explained, others].map(|causes| causes.iter().map(|it| it.requests).sum::<u64>())
    });
    assert_eq!((file, live[0] + live[1]), ([160, 0], 160));
    assert!(live[0] >= 20 && live[1] > 0, "{live:?}");
}
