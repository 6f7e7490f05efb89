//! Which spans are requests, in any order and in streams longer than the finder's memory.

use kernspan_model::request::{Request, RequestFinder, SizeFields};
use kernspan_model::{Parentage, Span, Value};
use kernspan_probe::SpanContext;
use proptest::prelude::*;

fn span([trace, id, parent]: [u64; 3], name: &'static str, [start, end]: [u64; 2]) -> Span {
    let context = SpanContext::new(trace.into(), id, true);
    Span { context, parent, scope: "app".into(), name: name.into(), start, end, ..Span::default() }
}

fn kernel(ids: [u64; 3], time: [u64; 2]) -> Span {
    let attributes = vec![("gpu.op".into(), Value::Text("kernel".into()))];
    Span { scope: "kernspan.gpu".into(), attributes, ..span(ids, "gemm", time) }
}

fn find(name: Option<&str>, spans: impl IntoIterator<Item = Span>) -> Vec<Request> {
    let (mut finder, mut found) = (RequestFinder::new(name, SizeFields::default()), Vec::new());
    spans.into_iter().for_each(|span| finder.add(0, &span, |request| found.push(request)));
    finder.finish(|request| found.push(request));
    found
}

/// One trace with its root, one with two requests under a client's span, and one under another SDK's.
fn mixed() -> Vec<Span> {
    let remote = |span| Span { parentage: Parentage::Remote, ..span };
    vec![
        span([1, 1, 0], "whole", [10, 100]),
        span([1, 2, 1], "call", [20, 90]),
        remote(span([1, 3, 2], "served", [30, 80])),
        span([1, 4, 77], "orphan", [40, 50]),
        remote(span([2, 1, 99], "first", [10, 200])),
        remote(span([2, 2, 99], "second", [20, 300])),
        span([2, 3, 2], "call", [30, 40]),
        kernel([2, 4, 3], [40, 350]),
        span([3, 1, 99], "foreign", [10, 400]),
        span([3, 2, 1], "call", [20, 30]),
        span([3, 3, 1], "background", [20, 900]),
    ]
}

proptest! {
    #[test]
    fn the_order_of_spans_does_not_matter(spans in Just(mixed()).prop_shuffle()) {
        let found = find(None, spans.clone());
        let times = Vec::from_iter(found.iter().map(|it| (&*it.name, it.time())));
        let expected = [("whole", (10, 100)), ("first", (10, 200)), ("second", (20, 350)), ("foreign", (10, 400))];
        prop_assert_eq!(times, expected);
        // What outlives a request is no part of its structure.
        prop_assert_eq!((found[1].structure, found[2].structure), (0, found[3].structure));
        prop_assert_ne!(found[0].structure, found[2].structure);
        prop_assert_eq!(find(Some("call"), spans).len(), 3);
    }
}

#[test]
fn a_long_stream_gives_each_request_once_whole_and_in_order() {
    const COUNT: u64 = 70_000;
    // Traces of their own, one trace for all, and parents that a file does not say are another SDK's.
    for (is_shared, parent, parentage) in [
        (false, 0, Parentage::Own),
        (true, u64::MAX, Parentage::Remote),
        (false, u64::MAX, Parentage::Own),
        (true, u64::MAX, Parentage::Own),
    ] {
        let ids =
            |number: u64, id, parent| [if is_shared { 1 } else { number }, 4 * number + id, parent];
        let spans = (1..=COUNT + 500).flat_map(|number| {
            // Two threads take turns, and device work comes 500 requests late.
            let (turn, late) = (((number - 1) ^ 1) + 1, number.wrapping_sub(500));
            let start = 1000 * turn;
            let inner = span(ids(turn, 1, 4 * turn), "decode", [start, start + 50]);
            let root =
                Span { parentage, ..span(ids(turn, 0, parent), "request", [start, start + 100]) };
            let work = (number > 500)
                .then(|| kernel(ids(late, 2, 4 * late + 1), [1000 * late, 1000 * late + 200]));
            [inner, root].into_iter().filter(move |_| number <= COUNT).chain(work)
        });
        let found = find(None, spans);
        assert!(
            found.iter().map(|it| it.start).eq((1..=COUNT).map(|it| 1000 * it)),
            "{is_shared} {parentage:?}"
        );
        assert!(found.iter().all(|it| (it.duration(), it.structure) == (200, found[0].structure)));
    }
}

#[test]
fn a_request_that_is_huge_or_stalls_while_others_pass_is_still_one() {
    let ordinary = |trace: u64| {
        [
            span([trace, 2, 1], "decode", [trace, trace + 1]),
            span([trace, 1, 0], "request", [trace, trace + 2]),
        ]
    };
    let stalled = [span([1, 2, 1], "decode", [1, 2]), span([1, 1, 0], "request", [1, 99_000])];
    let huge = (2..600_000).map(|id| span([2, id, 1], "layer", [id, id + 1]));
    let [early, root] = stalled;
    let spans = [early].into_iter().chain((10..60_010).flat_map(ordinary)).chain([root]);
    let found = find(None, spans.chain(huge).chain([span([2, 1, 0], "main", [1, 700_000])]));
    assert_eq!(found.len(), 60_002);
    assert_eq!((found[60_000].duration(), found[60_000].structure), (98_999, found[0].structure));
}
