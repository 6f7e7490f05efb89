//! A file may hold anything: circles of parents, children outside them, and times at the limits.

use kernspan_analysis::{Diff, Moment, Question, Run, SlowRequests, Style};
use kernspan_model::stall::StallKind;
use kernspan_model::{Link, Span, Value};
use kernspan_probe::SpanContext;
use proptest::prelude::*;

use crate::simulator::Simulator;

fn any_span() -> impl Strategy<Value = Span> {
    let time = || prop_oneof![30 => 0..3_000_000u64, 1 => Just(u64::MAX), 1 => any::<u64>()];
    let ids = (1..6u128, 1..8u64, 0..4u64);
    (ids, 0..14 + StallKind::ALL.len(), [time(), time(), time()], 0..3u64).prop_map(
        |((trace, id, parent), kind, [a, b, large], small)| {
            let text = |text: &'static str| Value::Text(text.into());
            let large = Value::Int((large >> 1) as i64);
            let work = |op| {
                vec![
                    ("gpu.op", text(op)),
                    ("gpu.stream.id", small.into()),
                    ("gpu.queue_delay_ns", large.clone()),
                    ("gpu.correlation_id", small.into()),
                ]
            };
            let call = |role| vec![("gpu.call", text(role)), ("gpu.correlation_id", small.into())];
            let (scope, name, attributes) = match kind {
                0 | 1 => ("kernspan.gpu", "gemm", work("kernel")),
                2 => ("kernspan.gpu", "copy", work("copy")),
                3 => ("kernspan.api", "call", call(["launch", "poll", "other"][small as usize])),
                4 => ("kernspan.api", "call", call("wait")),
                5 => ("kernspan.batch", "step", vec![]),
                6 => ("a::phases", "queue", vec![]),
                7 => (
                    "a::phases",
                    "request",
                    vec![
                        ("kernspan.folded.spans", small.into()),
                        ("kernspan.folded.gpu_time_ns", large),
                    ],
                ),
                8 => (
                    "a::op",
                    "request",
                    vec![("kernspan.size", large), ("kernspan.kept", text("slow"))],
                ),
                12 => {
                    let mut step = work("step");
                    step.push(("gpu.launch_duration_ns", large.clone()));
                    step.extend((small == 0).then_some(("kernspan.in_window", Value::Bool(true))));
                    ("kernspan.gpu", "request on GPU", step)
                }
                13 => (
                    "kernspan.windows",
                    "window",
                    vec![
                        ("kernspan.window.kernel", text("gemm")),
                        ("kernspan.window.step", text("request on GPU")),
                        ("kernspan.window.kernel_ns", (small * 100_000).into()),
                        ("kernspan.window.typical_ns", 100_000u64.into()),
                        ("kernspan.window.slow_for_ns", large),
                    ],
                ),
                14.. => (
                    "kernspan.host",
                    StallKind::ALL[kind - 14].name(),
                    vec![
                        ("kernspan.stall.reason", text(["", "socket", "\x1b"][small as usize])),
                        (
                            "kernspan.stall.ns",
                            if small == 0 { Value::Int(-1) } else { large.clone() },
                        ),
                        ("kernspan.stall.count", if small == 1 { 0.into() } else { large }),
                        ("code.stacktrace", text("a at :0\n\n at b:99999999999")),
                    ],
                ),
                _ => ("a::op", "request", vec![]),
            };
            Span {
                context: SpanContext::new(trace, id, true),
                parent,
                scope: scope.into(),
                name: name.into(),
                start: a.min(b),
                end: a.max(b),
                thread: (id % 3) as u32,
                attributes: attributes
                    .into_iter()
                    .map(|(key, value)| (key.into(), value))
                    .collect(),
                links: vec![Link::because("step", SpanContext::new(small.into(), id, true))],
                ..Span::default()
            }
        },
    )
}

proptest! {
    #[test]
    fn the_causes_are_ranked_and_add_up(spans in proptest::collection::vec(any_span(), 0..80), width in 0..130usize) {
        let mut it = Simulator::default();
        it.spans = spans;
        let style = Style { width, ..Style::default() };
        for range in [None, Some([Moment::Offset(500_000), Moment::Offset(1_000_000)])] {
            let Ok(found) = it.ask(Question { range, ..Question::default() }) else { continue };
            prop_assert!(!found.render(&style).is_empty());
            prop_assert!(found.causes.is_sorted_by(|a, b| a.extra_ns >= b.extra_ns));
            // A float holds nanoseconds exactly for a hundred days.
            if !found.causes.is_empty() && found.duration_ns < 1 << 53 {
                prop_assert_eq!(found.causes.iter().map(|it| it.extra_ns).sum::<u64>() as i64, found.extra_ns);
            }
        }
        let slow = SlowRequests::read(&mut |visit| it.read(visit)).unwrap();
        prop_assert_eq!(slow.render(&style).is_empty(), slow.slow_requests == 0);
        let run = Run::read(&mut |visit| it.read(visit)).unwrap();
        let diff = Diff::new(&run, &run);
        prop_assert!(diff.render(&style, true).starts_with("No") || width < 2);
        prop_assert_eq!(diff.over(0.0).count(), 0);
    }
}
