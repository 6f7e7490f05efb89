//! What an explanation says besides its times, and what it must not say.

use kernspan_analysis::{Explanation, Moment, Question, Style};
use kernspan_model::Event;

use crate::explain::summary;
use crate::kept::keep_slow;
use crate::simulator::{EPOCH, Simulator, noise, text};

#[test]
fn the_occurrence_that_took_the_time_is_named_with_the_fields_and_events_that_differ() {
    let mut it = Simulator::default();
    let mut request = |number: u64, is_slow: bool| {
        let trace = it.root("request", |it| {
            for step in 1..=12 {
                let tokens = if is_slow && step == 4 { 903 } else { 3 };
                it.step("decode", |it| (it.kernel("gemm", 100 * tokens), it.synchronize()).1);
                let step = it.spans.len() - 2;
                it.spans[step].attributes.push(("tokens".into(), tokens.into()));
            }
        });
        it.set("number", number.into());
        it.set("id", text(&format!("cmpl-{number}")));
        it.set("prompt", (20 + noise(number, 9)).into());
        it.set("cache", text(if is_slow { "miss" } else { "hit" }));
        let events = ["accepted"].into_iter().chain(["retry"; 2].into_iter().filter(|_| is_slow));
        it.spans.last_mut().unwrap().events =
            events.map(|name| Event { name: name.into(), ..Event::default() }).collect();
        trace
    };
    let trace = (0..30).map(|number| request(number, number == 2)).collect::<Vec<_>>().remove(2);
    let found = it.explain(&trace);
    assert_eq!(summary(&found), "kernel gemm 90.0");
    assert!(found.causes[0].evidence.ends_with("; mostly in the 4th decode"), "{found:?}");
    let expected = [
        "cache = miss, typically hit",
        "tokens = 903 in decode, typically 3",
        "the event retry 2 times, typically none",
    ];
    assert_eq!(found.differences, expected);
    assert!(found.render(&Style { width: 200, ..Style::default() }).contains(&expected.join("; ")));
}

#[test]
fn no_occurrence_is_named_when_all_are_slower() {
    let mut it = Simulator::default();
    let mut request =
        |us| it.root("request", |it| (0..8).for_each(|_| _ = it.op("decode", |it| it.now += us)));
    (0..10).for_each(|_| _ = request(100));
    let trace = request(500);
    assert!(!it.explain(&trace).causes[0].evidence.contains("mostly in"));
}

#[test]
fn a_concurrent_marker_that_only_listens_is_no_cause() {
    // It ends just after the request or just before, and the work has a marker or none.
    for (late, has_marker, expected) in [
        (0, false, "unaccounted request 9.0"),
        (3, false, "unaccounted request 9.0"),
        (0, true, "host generate 9.0"),
        (3, true, "host generate 9.0"),
    ] {
        let mut it = Simulator::default();
        let mut request = |us: u64| {
            it.root("request", |it| {
                let start = it.now;
                it.op("receive", |it| it.now += us + 6 + late);
                it.now = start + 2;
                match has_marker {
                    true => _ = it.op("generate", |it| it.now += us),
                    false => it.now += us,
                }
                it.op("send", |it| it.now += 2);
                it.now += 3;
            })
        };
        (0..10).for_each(|_| _ = request(1000));
        let trace = request(10_000);
        assert_eq!(summary(&it.explain(&trace)), expected);
    }
}

#[test]
fn work_beside_which_tokens_are_sent_is_still_a_cause() {
    let mut it = Simulator::default();
    let mut request = |us: u64| {
        it.root("request", |it| {
            let start = it.now;
            it.op("generate", |it| it.now += us);
            for token in 1..=4 {
                it.now = start + token * us / 4 - 3;
                it.op("send", |it| it.now += 2);
            }
            it.now += 2;
            it.op("send", |it| it.now += 2);
        })
    };
    (0..10).for_each(|_| _ = request(1000));
    let trace = request(10_000);
    assert_eq!(summary(&it.explain(&trace)), "host generate 9.0");
}

fn range(it: &Simulator, us: [u64; 2]) -> Explanation {
    let range = Some(us.map(|us| Moment::Unix(EPOCH + 1000 * us)));
    it.ask(Question { range, ..Question::default() }).unwrap()
}

/// A worker's steps of 100 ms, of which the 300th takes 2 s. Each ten serve four open requests.
fn worker() -> Simulator {
    let mut it = Simulator::default();
    for round in 0..60 {
        let start = it.now;
        for step in 0..10 {
            let stall = if (round, step) == (30, 0) { 1_900_000 } else { 0 };
            it.root("forward", |it| {
                (0..4).for_each(|_| _ = it.op("matmul", |it| it.now += 24_000));
                it.op("tokenize", |it| it.now += 3000 + stall);
            });
            it.root("sample", |it| it.now += 1000);
        }
        let end = it.now;
        for request in 0..4 {
            it.now = start + request;
            it.root("request", |it| it.now = end + request);
        }
        it.now = end;
    }
    it
}

#[test]
fn a_range_has_no_part_longer_than_itself_and_is_right_after_tail_sampling() {
    let all = worker();
    for file in [&keep_slow(&all, None), &all] {
        for start in [5_030_000, 100_000, 47_250_000] {
            let ordinary = range(file, [start, start + 1_000_000]);
            assert!(!ordinary.unusual && ordinary.extra_ns.abs() < 120_000_000, "{ordinary:?}");
        }
        let stalled = range(file, [29_500_000, 32_500_000]);
        let cause = &stalled.causes[0];
        assert_eq!((stalled.unusual, cause.kind.name(), &*cause.name), (true, "host", "tokenize"));
        assert!(cause.extra_ns.abs_diff(1_900_000_000) < 150_000_000, "{stalled:?}");
        let parts = stalled.waterfall.iter().map(|track| track.total_ns);
        assert!(parts.sum::<u64>() <= stalled.duration_ns, "{stalled:?}");
    }
}
