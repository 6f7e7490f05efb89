use kernspan_analysis::{Explanation, Moment, Question, Style};
use kernspan_model::Value;
use kernspan_model::request::SizeFields;

use crate::simulator::{EPOCH, Simulator};

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    Host,
    HiddenHost,
    SameStream,
    OtherStream,
    Sharing,
    Bystander,
    Untraced,
    Longer,
    Swapped,
    More,
    Copy,
    Waits,
    LateWait,
    Unmarked,
    Two,
}

/// The device sets the pace: each layer takes 300 µs there, and 200 µs on the host.
pub fn serve(it: &mut Simulator, fault: Fault) {
    let extra = |when: Fault, us: u64| if fault == when { us } else { 0 };
    it.phase("preprocess", |it| {
        it.op("tokenize", |it| {
            it.now += 500
                + extra(Fault::Host, 5000)
                + extra(Fault::Bystander, 5000)
                + extra(Fault::Two, 2000)
                + extra(Fault::Swapped, 1000)
        });
    });
    it.now += extra(Fault::Unmarked, 5000);
    match fault {
        Fault::SameStream => _ = it.neighbour(0, 5000),
        Fault::OtherStream | Fault::Untraced => {
            (fault == Fault::OtherStream).then(|| it.neighbour(1, 5000));
            it.done[0] = it.now + 5000;
        }
        _ => {}
    }
    it.phase("forward", |it| {
        it.op("upload", |it| it.copy(300 + extra(Fault::Copy, 5000)));
        for layer in 0..8 {
            it.op("layer", |it| {
                it.now += 200 + extra(Fault::HiddenHost, 50);
                let longer = extra(Fault::Longer, 500) + extra(Fault::Two, 500);
                let shared = if layer == 0 { extra(Fault::Sharing, 5000) } else { 0 };
                (shared > 0).then(|| it.neighbour(1, 5400));
                it.kernel(
                    if fault == Fault::Swapped { "gemm_tall" } else { "gemm" },
                    250 + longer + shared,
                );
                (0..1 + extra(Fault::More, 10)).for_each(|_| it.kernel("norm", 50));
                (fault == Fault::Waits).then(|| it.synchronize());
            });
        }
        it.op("download", |it| {
            it.done[0] += extra(Fault::LateWait, 5000);
            it.synchronize();
        });
    });
}

/// Twenty ordinary requests, with a faulty one among them.
pub fn run(mut it: Simulator, fault: Fault) -> (Simulator, String) {
    let mut faulty = String::new();
    for number in 0..21 {
        it.now += 100;
        if number == 10 {
            (fault == Fault::Bystander).then(|| it.neighbour(1, 5000));
            faulty = it.root("request", |it| serve(it, fault));
        } else {
            it.root("request", |it| serve(it, Fault::None));
        }
    }
    (it, faulty)
}

fn explained(fault: Fault) -> Explanation {
    let (it, trace) = run(Simulator::default(), fault);
    it.explain(&trace)
}

/// With the times to a tenth of a millisecond.
pub fn summary(explanation: &Explanation) -> String {
    let sum: u64 = explanation.causes.iter().map(|cause| cause.extra_ns).sum();
    assert!(explanation.causes.is_empty() || sum as i64 == explanation.extra_ns, "{explanation:?}");
    let causes = explanation.causes.iter().filter(|cause| cause.extra_ns >= 100_000);
    let causes =
        causes.map(|it| format!("{} {} {:.1}", it.kind.name(), it.name, it.extra_ns as f64 / 1e6));
    causes.collect::<Vec<_>>().join(", ")
}

#[test]
fn each_fault_is_named_with_its_time_and_nothing_is_counted_twice() {
    let cases = [
        (Fault::Host, "host tokenize 5.0"),
        (Fault::SameStream, "queue embed of indexing 5.0"),
        (Fault::OtherStream, "queue embed of indexing 5.0"),
        (Fault::Sharing, "queue embed of indexing 5.0"),
        (Fault::Bystander, "host tokenize 5.0"),
        (Fault::Untraced, "queue unknown work 5.0"),
        (Fault::Longer, "kernel gemm 4.0"),
        (Fault::Swapped, "host tokenize 1.0"),
        (Fault::More, "more_kernels norm 4.0"),
        (Fault::Copy, "copy copy H2D 5.0"),
        (Fault::Waits, "sync synchronize in layer 1.4"),
        (Fault::LateWait, "sync synchronize in download 5.0"),
        (Fault::Unmarked, "unaccounted request 5.0"),
        (Fault::Two, "kernel gemm 4.0, host tokenize 2.0"),
    ];
    let found = cases.map(|(fault, _)| explained(fault));
    assert_eq!(found.each_ref().map(summary), cases.map(|(_, expected)| expected));
    assert!(found.iter().all(|it| it.unusual && it.compared_with == 19));
}

#[test]
fn with_no_calls_on_record_the_timing_tells_of_the_wait() {
    let found = [Fault::Host, Fault::SameStream, Fault::Longer].map(|fault| {
        let mut it = Simulator::default();
        it.has_no_calls = true;
        let (it, trace) = run(it, fault);
        summary(&it.explain(&trace))
    });
    assert_eq!(found, ["host tokenize 5.0", "queue embed of indexing 5.0", "kernel gemm 4.0"]);
}

#[test]
fn host_work_that_the_device_hides_is_no_cause() {
    for explanation in [Fault::None, Fault::HiddenHost].map(explained) {
        assert!(!explanation.unusual && explanation.causes.is_empty(), "{explanation:?}");
        assert!(explanation.verdict().starts_with("It is not unusual."));
    }
}

#[test]
fn the_slowest_of_an_even_spread_is_not_unusual_but_twice_the_usual_is() {
    for (count, spread) in [(30, 300), (500, 300), (500, 900)] {
        let mut it = Simulator::default();
        for number in 0..count {
            it.root("request", |it| it.now += 1000 - spread / 2 + number * 7919 % spread);
        }
        assert!(!it.ask(Question::default()).unwrap().unusual);
        let trace = it.root("request", |it| it.now += 2000);
        assert!(it.explain(&trace).unusual);
    }
}

#[test]
fn the_slowest_is_the_default_and_the_text_says_whose_work_it_waited_behind() {
    let (it, _) = run(Simulator::default(), Fault::SameStream);
    let text =
        it.ask(Question::default()).unwrap().render(&Style { width: 80, ..Style::default() });
    let expected = "\
request took 8.20 ms, in trace 00000000000001eb0000000000000000
The typical one of 19 others takes 3.20 ms. This is 5.00 ms more, 2.6 times as
long.

 1.  +5.00 ms 100%  Behind other device work: embed of indexing
                    waited 5.00 ms, typically none; most in the way was trace
                    00000000000001ee0000000000000000
                    Hint: Move that work to another device, or give requests a
                    stream of higher priority.

typical                    │████████████████░                        │   3.20 ms
request                    │█████████████████████████████████████████│   8.20 ms
  preprocess               │██░                                      │    500 µs
  forward                  │  ███████████████████████████████████████│   7.70 ms
  its device work          │                           ██████████████│   2.70 ms
1. embed of indexing       │  █████████████████████████░             │  +5.00 ms
";
    assert_eq!(text, expected, "\n{text}");
}

#[test]
fn a_long_generation_is_ordinary_for_its_size_and_a_short_stalled_one_is_not() {
    let mut it = Simulator::default();
    let mut generate = |tokens: u64, stall: u64| {
        let trace = it.root("request", |it| {
            it.op("tokenize", |it| it.now += 500 + stall);
            for _ in 0..tokens {
                it.op("decode", |it| (it.kernel("gemm", 300), it.synchronize()).1);
            }
        });
        it.set("tokens", tokens.into());
        trace
    };
    (2..30).for_each(|tokens| _ = generate(tokens, 0));
    let (long, stalled) = (generate(200, 0), generate(10, 5000));
    let by_size = |trace| {
        it.ask(Question {
            trace,
            size_fields: SizeFields::parse("tokens").unwrap(),
            ..Question::default()
        })
        .unwrap()
    };
    assert!(!by_size(Some(long.clone())).unusual);
    let slowest = by_size(None);
    assert_eq!((summary(&slowest), slowest.trace_id), ("host tokenize 5.0".into(), Some(stalled)));
    assert!(summary(&it.explain(&long)).starts_with("more_kernels gemm"));
}

#[test]
fn a_member_is_followed_into_its_steps_and_its_waits_for_them() {
    let mut it = Simulator::default();
    let mut request = |queue: u64, between: u64, kernel: u64| {
        it.root("request", |it| {
            it.phase("queue", |it| it.now += 100 + queue);
            for step in 0..4 {
                let length = 300 + if step == 2 { kernel } else { 0 };
                it.step("decode", |it| (it.kernel("gemm", length), it.synchronize()).1);
                if step == 1 && between > 0 {
                    it.root("prefill", |it| {
                        (it.kernel("attention", between - 4), it.synchronize()).1
                    });
                }
            }
        })
    };
    (0..10).for_each(|_| _ = request(0, 0, 0));
    let found = [request(5000, 0, 0), request(0, 5000, 0), request(0, 0, 5000)]
        .map(|trace| it.explain(&trace));
    assert_eq!(
        found.each_ref().map(summary),
        ["queue queue 5.0", "queue between steps 5.0", "kernel gemm 5.0"]
    );
    assert!(found[1].causes[0].evidence.contains("the device ran attention of prefill"));
}

/// Leaves of all but the `kept` traces what `--keep slow` does.
fn fold(it: &mut Simulator, kept: &[(&str, &'static str)]) {
    let all = it.spans.clone();
    it.spans.retain_mut(|span| {
        let trace = format!("{:032x}", span.context.trace_id());
        if let Some((_, reason)) = kept.iter().find(|(kept, _)| *kept == trace) {
            span.attributes.extend(
                (span.parent == 0).then(|| ("kernspan.kept".into(), Value::Text((*reason).into()))),
            );
            return true;
        }
        let work = all.iter().filter(|it| {
            span.name == "forward" && it.context.trace == span.context.trace && it.is_device_work()
        });
        let sums = [
            ("kernspan.folded.spans", u64::from(span.parent != 0)),
            ("kernspan.folded.gpu_time_ns", work.clone().map(|it| it.duration()).sum()),
            (
                "kernspan.folded.kernels",
                work.clone().filter(|it| it.count("gpu.bytes").is_none()).count() as u64,
            ),
            ("kernspan.folded.bytes", work.filter_map(|it| it.count("gpu.bytes")).sum()),
        ];
        span.attributes.extend(sums.map(|(key, sum)| (key.into(), sum.into())));
        span.scope == "a::phases"
    });
}

#[test]
fn among_folded_requests_a_baseline_gives_the_detail_and_else_the_phases_do() {
    let cases = [
        (Fault::Host, ["host tokenize 5.0", "host tokenize 5.0", "host preprocess 5.0"]),
        (Fault::Longer, ["kernel gemm 4.0", "kernel gemm 4.0", "kernel forward 4.0"]),
        (
            Fault::More,
            ["more_kernels norm 4.0", "more_kernels norm 4.0", "more_kernels forward 4.0"],
        ),
        (Fault::Unmarked, ["unaccounted request 5.0"; 3]),
        (Fault::Copy, ["copy copy H2D 5.0", "copy copy H2D 5.0", "copy forward 5.0"]),
    ];
    let found = cases.map(|(fault, _)| {
        [2, 1, 0].map(|kept| {
            let (mut it, trace) = run(Simulator::default(), fault);
            let last = format!("{:032x}", it.spans.last().unwrap().context.trace_id());
            fold(&mut it, &[(&*trace, "slow"), (&*last, "baseline")][..kept]);
            let explanation = it.explain(&trace);
            assert_eq!(explanation.notes.concat().contains("phases and their sums"), kept < 2);
            summary(&explanation)
        })
    });
    assert_eq!(found, cases.map(|(_, expected)| expected));
}

#[test]
fn a_range_of_time_is_set_against_the_same_work_elsewhere() {
    let cases = [
        (Fault::Host, "host tokenize"),
        (Fault::SameStream, "queue embed of indexing"),
        (Fault::Longer, "kernel gemm"),
        (Fault::Copy, "copy copy H2D"),
    ];
    for (fault, expected) in cases {
        let (it, trace) = run(Simulator::default(), fault);
        let request = it.explain(&trace);
        let range = |from, to| it.ask(Question { range: Some([from, to]), ..Question::default() });
        let (start, end) =
            (request.start_unix_ns - 50_000, request.start_unix_ns + request.duration_ns + 50_000);
        let found = range(Moment::Unix(start), Moment::Unix(end)).unwrap();
        assert!(
            found.unusual && found.trace_id.is_none() && summary(&found).starts_with(expected),
            "{found:?}"
        );
        assert!(found.extra_ns.abs_diff(request.extra_ns) < 700_000, "{found:?}");
        assert!(!range(Moment::Offset(5_000_000), Moment::Offset(15_000_000)).unwrap().unusual);
        assert!(
            range(Moment::Unix(1), Moment::Unix(EPOCH))
                .unwrap_err()
                .contains("none of the file's time")
        );
    }
}

#[test]
fn requests_may_lie_under_a_root_that_is_elsewhere_or_under_a_loop() {
    let (mut it, trace) = run(Simulator::default(), Fault::Longer);
    it.spans.iter_mut().filter(|span| span.parent == 0).for_each(|span| span.parent = u64::MAX);
    assert_eq!(summary(&it.explain(&trace)), "kernel gemm 4.0");

    let mut it = Simulator::default();
    it.root("main", |it| {
        for number in 0..10 {
            it.phase("request", |it| {
                serve(it, if number == 5 { Fault::Host } else { Fault::None })
            });
        }
    });
    assert!(it.ask(Question::default()).unwrap().verdict().contains("nothing like it"));
    let named = it.ask(Question { name: Some("request".into()), ..Question::default() }).unwrap();
    assert_eq!(summary(&named), "host tokenize 5.0");
}

#[test]
fn work_that_a_request_leaves_running_is_told_of() {
    let mut it = Simulator::default();
    let trace = it.root("request", |it| it.kernel("gemm", 3000));
    assert!(it.explain(&trace).notes[0].contains("went on for 3.00 ms more"));
}
