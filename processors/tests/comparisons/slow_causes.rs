//! The counts of slow requests by cause: the report's, and the tail sampler's for metrics.

use std::collections::BTreeMap;
use std::time::Instant;

use kernspan_analysis::{SlowRequests, Style};
use kernspan_model::{TailSampling, Urgency};
use kernspan_processors::{SamplingPolicy, TailSampler};

use crate::explain::{Fault, run};
use crate::kept::keep_slow;
use crate::simulator::Simulator;
use crate::stalls::{GC, SOCKET, stall_for};

/// With how often it read the spans.
pub fn count(file: &Simulator) -> (SlowRequests, usize) {
    let mut passes = 0;
    let slow = SlowRequests::read(&mut |visit| (passes += 1, file.read(visit)).1);
    (slow.unwrap(), passes)
}

fn figures(slow: &SlowRequests) -> [u64; 3] {
    [slow.requests, slow.slow_requests, slow.unexplained_requests]
}

/// One in 50 is slow, and every third of those by a socket. Gives their traces.
fn traffic(requests: u64) -> (Simulator, Vec<String>) {
    let (mut it, mut slow) = (Simulator::default(), Vec::new());
    for number in 1..=requests {
        let (what, us) = (if number % 150 == 0 { SOCKET } else { GC }, 5000 + number / 5);
        let trace = it.root("request", |it| {
            it.op("tokenize", |it| {
                it.now += 1000;
                (number % 50 == 0).then(|| stall_for(it, what, us));
            });
        });
        slow.extend((number % 50 == 0).then_some(trace));
    }
    (it, slow)
}

#[test]
fn a_kept_file_gives_the_same_table_in_one_pass() {
    let (all, slow) = traffic(200);
    let expected = format!(
        "
Slow requests: 4 of 200  Count    Extra                       Worst trace
  gc: generation 2           3  15.1 ms  {}
    Call gc.freeze() after warm-up, or raise the thresholds with gc.set_threshold().
  blocked: socket            1  5.03 ms  {}
    See why the other end was slow, and give the call a timeout.
",
        slow[3], slow[2]
    );
    let found = [&all, &keep_slow(&all, None)].map(count);
    let found = found.map(|(slow, passes)| (slow.render(&Style::default()), passes));
    assert_eq!(found, [(expected.clone(), 2), (expected, 1)]);
}

#[test]
fn with_no_slow_request_there_is_one_pass_and_no_table() {
    let (slow, passes) = count(&traffic(49).0);
    assert_eq!((figures(&slow), passes, &*slow.render(&Style::default())), ([49, 0, 0], 1, ""));
}

#[test]
fn each_fault_has_the_cause_and_the_hint_that_explain_gives() {
    use Fault::*;
    for fault in [Host, SameStream, Untraced, Longer, More, Copy, LateWait, Unmarked] {
        let (all, trace) = run(Simulator::default(), fault);
        for file in [&keep_slow(&all, Option::None), &all] {
            let (explanation, (slow, _)) = (file.explain(&trace), count(file));
            let ([row], first) = (&slow.slow_causes[..], &explanation.causes[0]) else {
                panic!("{slow:?}")
            };
            assert_eq!(
                (&*row.kind, &row.name, row.hint, &row.worst_trace_id, row.extra_ns as i64),
                (first.kind.name(), &first.name, first.kind.hint(), &trace, explanation.extra_ns)
            );
        }
    }
}

#[test]
fn past_the_bound_the_least_slow_are_left_unexplained() {
    let (all, traces) = traffic(30_000);
    let (slow, _) = count(&all);
    assert_eq!(figures(&slow), [30_000, 600, 100]);
    assert_eq!(slow.slow_causes[1].worst_trace_id, traces[599]);
    assert!(slow.render(&Style::default()).ends_with("\n  left unexplained: 100\n"));
}

#[test]
fn spans_that_cannot_be_read_again_leave_the_counts() {
    let mut file = Some(traffic(200).0);
    let slow = SlowRequests::read(&mut |visit| file.take().ok_or("it is a pipe")?.read(visit));
    let text = slow.unwrap().render(&Style::default());
    assert_eq!(text, "\nSlow requests: 4 of 200\n  left unexplained: 4\n");
}

/// Each request has one step, and the last is slow.
fn batches() -> Simulator {
    let mut it = Simulator::default();
    for us in [1000; 40].into_iter().chain([9000]) {
        it.root("request", |it| {
            it.step("decode", |it| (it.kernel("gemm", us), it.synchronize()).1)
        });
    }
    it
}

#[test]
fn steps_are_counted_only_where_there_are_no_requests() {
    let mut it = batches();
    let head = |it: &Simulator| {
        let text = count(it).0.render(&Style::default());
        Vec::from_iter(text.lines().skip(1).take(2).flat_map(|it| it.trim().split("  ").next()))
            .join("|")
    };
    assert_eq!(head(&it), "Slow requests: 1 of 41|kernel: gemm");
    it.spans.retain(|span| span.name != "request" && span.scope != "kernspan.batch");
    it.root("load the model", |it| it.now += 1_000_000);
    assert_eq!(head(&it), "Slow steps: 1 of 41|kernel: gemm");
}

fn counted_by_sampler(file: &Simulator, detail_rate: Option<usize>) -> BTreeMap<String, u64> {
    let mut sampler = TailSampler::new(SamplingPolicy {
        slow_over: None,
        size_fields: Default::default(),
        baseline: 0.0,
        detail_rate,
        memory_bytes: 1 << 30,
    });
    file.read(&mut |resource, spans| sampler.take(resource, spans, &mut |_, _| {})).unwrap();
    sampler.advance_to(Instant::now(), &(), Urgency::End, &mut |_, _| {});
    let counts = sampler.take_slow().into_iter().map(|it| (it.cause, it.requests)).collect();
    assert!(sampler.take_slow().is_empty());
    counts
}

#[test]
fn the_sampler_counts_requests_that_it_does_not_export_and_no_steps() {
    let (mut unsampled, _) = traffic(600);
    unsampled.spans.iter_mut().for_each(|span| span.context.sampled = false);
    let expected = BTreeMap::from([("blocked".to_owned(), 4), ("gc".to_owned(), 8)]);
    assert_eq!(counted_by_sampler(&unsampled, Some(1)), expected);
    assert_eq!(counted_by_sampler(&batches(), None), BTreeMap::from([("kernel".to_owned(), 1)]));
}
