//! The cause that `--keep slow` finds, and what `explain` makes of the spans that it lets go.

use std::sync::Arc;
use std::time::Instant;

use kernspan_model::request::SizeFields;
use kernspan_model::{Resource, Span, TailSampling, Urgency};
use kernspan_processors::{SamplingPolicy, TailSampler};

use crate::explain::{Fault, run, summary};
use crate::simulator::Simulator;

pub fn keep_slow(it: &Simulator, size_field: Option<&str>) -> Simulator {
    let size_fields = size_field.map(|list| SizeFields::parse(list).unwrap()).unwrap_or_default();
    let settings = SamplingPolicy {
        slow_over: None,
        size_fields,
        baseline: 1e-12,
        detail_rate: None,
        memory_bytes: 1 << 30,
    };
    let (mut sampler, mut kept) = (TailSampler::new(settings), Simulator::default());
    let mut release = |_: &Arc<Resource>, spans: &[Box<Span>]| {
        kept.spans.extend(spans.iter().map(|it| (**it).clone()))
    };
    it.read(&mut |resource, spans| sampler.take(resource, spans, &mut release)).unwrap();
    sampler.advance_to(Instant::now(), &(), Urgency::End, &mut release);
    kept
}

/// The one on the root of `trace`.
pub fn cause(it: &Simulator, trace: &str) -> String {
    let is_root =
        |span: &&Span| span.parent == 0 && format!("{:032x}", span.context.trace_id()) == trace;
    let cause = it.spans.iter().find(is_root).unwrap().attribute("kernspan.slow.cause");
    cause.map_or(String::new(), |cause| cause.as_text().unwrap().to_string())
}

/// Ordinary work of the neighbours' name, so that they are not kept for being the first.
fn after_neighbours() -> Simulator {
    let mut it = Simulator::default();
    for _ in 0..6 {
        it.now += 6000;
        it.neighbour(1, 5000);
    }
    it.now += 6000;
    it
}

#[test]
fn a_slow_request_has_its_cause_and_explain_agrees_though_its_neighbour_is_folded() {
    let cases = [
        (Fault::Host, "host: tokenize"),
        (Fault::SameStream, "queue: embed of indexing"),
        (Fault::OtherStream, "queue: embed of indexing"),
        (Fault::Sharing, "queue: embed of indexing"),
        (Fault::Bystander, "host: tokenize"),
        (Fault::Untraced, "queue: unknown work"),
        (Fault::Longer, "kernel: gemm"),
        (Fault::More, "more_kernels: norm"),
        (Fault::Copy, "copy: copy H2D"),
        (Fault::LateWait, "sync: synchronize in download"),
        (Fault::Unmarked, "unaccounted: request"),
    ];
    for (fault, expected) in cases {
        let (it, trace) = run(after_neighbours(), fault);
        let whole = summary(&it.explain(&trace));
        let kept = keep_slow(&it, None);
        assert_eq!((&*cause(&kept, &trace), summary(&kept.explain(&trace))), (expected, whole));
        let count = |is: fn(&Span) -> bool| kept.spans.iter().filter(|span| is(span)).count();
        assert_eq!(count(|span| span.attribute("kernspan.slow.cause").is_some()), 1);
        assert_eq!(count(|span| span.name == "embed"), 5);
    }
}

#[test]
fn a_folded_neighbour_is_named_though_its_root_ended_before_the_request_began() {
    let mut it = after_neighbours();
    let request = |it: &mut Simulator| {
        it.now += 500;
        it.root("request", |it| (it.kernel("gemm", 1000), it.synchronize()).1)
    };
    (0..10).for_each(|_| _ = request(&mut it));
    it.now += 500;
    it.neighbour(0, 4000);
    let trace = request(&mut it);
    let kept = keep_slow(&it, None);
    assert_eq!(cause(&kept, &trace), "queue: embed of indexing");
    assert_eq!(summary(&kept.explain(&trace)), summary(&it.explain(&trace)));
}

#[test]
fn a_neighbour_that_is_always_there_is_not_blamed_where_only_some_of_its_work_is_kept() {
    let mut it = after_neighbours();
    let mut request = |kernel: u64, neighbour: u64| {
        it.neighbour(1, neighbour);
        it.root("request", |it| (it.kernel("gemm", kernel), it.synchronize()).1)
    };
    (0..10).for_each(|_| _ = request(1000, 1002));
    let trace = request(20_000, 20_002);
    assert_eq!(summary(&it.explain(&trace)), "kernel gemm 19.0");
    let kept = keep_slow(&it, None);
    assert_eq!(
        [cause(&kept, &trace), summary(&kept.explain(&trace))],
        ["kernel: gemm", "kernel gemm 19.0"]
    );
}

#[test]
fn a_long_neighbour_outlasts_a_flood_of_short_work_and_many_make_few_events() {
    let mut it = after_neighbours();
    let request =
        |it: &mut Simulator| it.root("request", |it| (it.kernel("gemm", 300), it.synchronize()).1);
    (0..10).for_each(|_| _ = request(&mut it));
    it.neighbour(0, 5000);
    let behind_one = request(&mut it);
    (0..100).for_each(|_| _ = it.neighbour(0, 50));
    let behind_many = request(&mut it);
    it.has_no_calls = true;
    it.root("flood", |it| (0..40_000).for_each(|_| (it.kernel("tiny", 1), it.now += 100).0));
    let kept = keep_slow(&it, None);
    assert_eq!(cause(&kept, &behind_one), "queue: embed of indexing");
    assert_eq!(summary(&kept.explain(&behind_many)), "queue embed of indexing 5.0");
    assert_eq!(kept.spans.iter().map(|span| span.events.len()).max(), Some(16));
}

#[test]
fn a_member_gets_the_cause_of_its_slow_step() {
    let mut it = Simulator::default();
    let mut request = |queue: u64, steps: u64, kernel: u64| {
        let trace = it.root("request", |it| {
            it.phase("queue", |it| it.now += 100 + queue);
            for step in 1..=steps {
                let length = 300 + if step == steps { kernel } else { 0 };
                it.step("decode", |it| (it.kernel("gemm", length), it.synchronize()).1);
            }
        });
        // Its last step and the stand-in for that come after it.
        let last = it.spans.len() - 3;
        it.spans[last..].rotate_right(1);
        trace
    };
    (0..10).for_each(|_| _ = request(0, 4, 0));
    let traces = [request(5000, 4, 0), request(0, 4, 5000), request(0, 20, 0)];
    let kept = keep_slow(&it, None);
    assert_eq!(
        traces.each_ref().map(|it| cause(&kept, it)),
        ["queue: queue", "kernel: gemm", "more_kernels: decode"]
    );
    assert_eq!(
        traces.map(|it| summary(&kept.explain(&it))),
        ["queue queue 5.0", "kernel gemm 5.0", "more_kernels gemm 4.8"]
    );
}

#[test]
fn sizes_are_allowed_for_and_so_is_work_that_is_not_awaited() {
    let mut it = Simulator::default();
    let mut generate = |tokens: u64, stall: u64, kernel: u64| {
        it.now = it.now.max(it.done[0]);
        let trace = it.root("request", |it| {
            it.op("tokenize", |it| it.now += 100 + stall);
            (0..tokens).for_each(|_| it.kernel("gemm", kernel));
        });
        it.set("tokens", tokens.into());
        trace
    };
    (0..20).for_each(|number| _ = generate(8 + number % 8, 0, 300));
    let traces = [generate(100, 0, 300), generate(100, 40_000, 300), generate(10, 0, 900)];
    let kept = keep_slow(&it, Some("tokens"));
    assert_eq!(
        traces.each_ref().map(|it| cause(&kept, it)),
        ["", "host: tokenize", "kernel: gemm"]
    );
    assert_eq!(summary(&kept.explain(&traces[2])), "kernel gemm 6.0");
}
