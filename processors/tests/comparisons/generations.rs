//! Requests to a language model, served by steps that count tokens.

use kernspan_analysis::{Explanation, Overview, RequestLog};
use kernspan_model::batch::{Mate, StandIn};
use kernspan_model::{Link, Span, Value, hex, keys};
use kernspan_probe::SpanContext;

use crate::kept::keep_slow;
use crate::simulator::{Simulator, noise, text};
use crate::stalls::{GC, stall};

const CULPRIT: SpanContext = SpanContext::new(0xbad, 0xbad, true);
const STEP_US: u64 = 10_000;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Fault {
    None,
    LongPrefill,
    BehindPrefill,
    Admission,
    Preemption,
    Crowd,
    SlowKernel,
    /// In a step with another's prefill, which is the first suspect.
    Collection,
}

/// A step, and its stand-in under the open marker.
fn step(it: &mut Simulator, name: &str, [us, members, tokens]: [u64; 3], mate_us: u64) {
    let (start, member) = (it.now, *it.open.last().unwrap());
    it.root("step", |it| (it.kernel("gemm", us + mate_us), it.synchronize()).1);
    let prefill = if mate_us > 0 { 900 } else { tokens - 1 };
    it.set(keys::BATCH_TOKENS, (members + prefill).into());
    it.set(keys::PREFILL_TOKENS, prefill.into());
    let step = it.spans.last_mut().unwrap();
    step.links.push(Link::because(keys::MEMBER_LINK, member));
    let mate = (mate_us > 0).then_some(Mate { request: CULPRIT, tokens: 900, ns: 1000 * mate_us });
    let stand_in = StandIn { step: step.context, steps: 1, members, tokens, mate };
    let context = it.context();
    let span = it.push(context, [keys::BATCH_SCOPE, name], [start, it.now]);
    span.thread = 0;
    stand_in.write_on(span);
}

fn request(it: &mut Simulator, tokens: u64, fault: Fault) -> String {
    let generate = |it: &mut Simulator, times: &mut Vec<u64>| {
        it.phase(keys::QUEUE, |it| match fault {
            Fault::BehindPrefill => step(it, keys::BEHIND_STEP, [STEP_US, 8, 1], 400_000),
            Fault::Admission => it.now += 400_000,
            _ => it.now += 2000,
        });
        step(it, keys::PREFILL, [2 * STEP_US, 8, 50], 0);
        times.push(it.now);
        for token in 1..tokens {
            let at = |which| fault == which && token == tokens / 2;
            if at(Fault::Preemption) {
                let wait = it.phase(keys::PREEMPTED, |it| it.now += 370_000);
                wait.links.push(Link::because(keys::CULPRIT_LINK, CULPRIT));
                step(it, keys::RECOMPUTE, [3 * STEP_US, 8, 50 + token], 0);
            }
            let (us, members) = match fault {
                Fault::Crowd => (3 * STEP_US, 64),
                _ => (STEP_US + if at(Fault::SlowKernel) { 400_000 } else { 0 }, 8),
            };
            let mate_us = if at(Fault::LongPrefill) || at(Fault::Collection) { 400_000 } else { 0 };
            if at(Fault::Collection) {
                stall(it, GC, [it.now + 20_000, it.now + 400_000], |_| {}).thread = 0;
            }
            step(it, keys::DECODE, [us + noise(it.now, 1000), members, 1], mate_us);
            times.push(it.now);
        }
    };
    it.root("POST /v1/completions", |it| {
        let (start, mut times) = (it.now, Vec::new());
        it.phase("text_completion", |it| generate(it, &mut times));
        let gap = times.windows(2).max_by_key(|it| it[1] - it[0]).unwrap();
        it.set(keys::GEN_AI_OPERATION, text("text_completion"));
        it.set(keys::TOKEN_COUNTS[0], 50.into());
        it.set(keys::TOKEN_COUNTS[1], tokens.into());
        it.set(keys::TIME_TO_FIRST_TOKEN, Value::Float((times[0] - start) as f64 / 1e6));
        it.set(keys::LONGEST_GAP, (1000 * (gap[1] - gap[0])).into());
        it.set(keys::LONGEST_GAP_OFFSET, (1000 * (gap[0] - start)).into());
    })
}

fn served(tokens: u64, fault: Fault) -> (Simulator, String) {
    let mut it = Simulator::default();
    (0..30).for_each(|number| _ = request(&mut it, 10 + noise(number, 40), Fault::None));
    let trace = request(&mut it, tokens, fault);
    (it, trace)
}

fn first_cause(explanation: &Explanation) -> (String, bool) {
    let cause = explanation.causes.first().filter(|_| explanation.unusual);
    let blames_culprit = cause.is_some_and(|it| it.trace_id == Some(hex(CULPRIT.trace)));
    (cause.map_or(String::new(), |it| format!("{}: {}", it.kind.name(), it.name)), blames_culprit)
}

fn spans_of<'a>(it: &'a Simulator, trace: &str) -> Vec<&'a Span> {
    it.spans.iter().filter(|span| hex(span.context.trace) == trace).collect()
}

#[test]
fn each_stall_is_named_in_a_short_answer_and_in_one_so_long_that_its_duration_hides_it() {
    let cases = [
        (Fault::None, "", false),
        (Fault::LongPrefill, "batch_mate: 900-token prefill", true),
        (Fault::BehindPrefill, "batch_mate: 900-token prefill", true),
        (Fault::Admission, "queue: queue", false),
        (Fault::Preemption, "preempted: the KV cache was full", true),
        (Fault::Crowd, "batch_mate: larger batches in decode", false),
        (Fault::SlowKernel, "kernel: gemm", false),
        (Fault::Collection, "gc: generation 2", false),
    ];
    for (fault, cause, blames_culprit) in cases {
        // The limit is wider for a request that is far larger than all before it.
        for tokens in [20, if fault == Fault::Crowd { 45 } else { 2000 }] {
            let (it, trace) = served(tokens, fault);
            let kept = keep_slow(&it, None);
            for explanation in [it.explain(&trace), kept.explain(&trace)] {
                let expected = (cause.to_owned(), blames_culprit);
                assert_eq!(
                    first_cause(&explanation),
                    expected,
                    "{fault:?} {tokens} {explanation:#?}"
                );
                let sum: u64 = explanation.causes.iter().map(|it| it.extra_ns).sum();
                assert!(cause.is_empty() || sum.abs_diff(explanation.extra_ns as u64) < 10);
            }
            let root = spans_of(&kept, &trace).into_iter().find(|span| span.parent == 0).unwrap();
            let recorded = root.attribute(keys::SLOW_CAUSE).map(Value::to_string);
            assert_eq!(recorded.unwrap_or_default(), cause, "{fault:?} {tokens}");
        }
    }
}

#[test]
fn a_long_answer_is_kept_as_a_few_spans_with_the_step_that_held_it_up() {
    let (it, trace) = served(2000, Fault::LongPrefill);
    let kept = keep_slow(&it, None);
    let mut stand_ins = spans_of(&kept, &trace);
    stand_ins.retain(|span| span.scope == keys::BATCH_SCOPE);
    stand_ins.sort_by_key(|span| span.start);
    let describe = |span: &&Span| {
        let stand_in = StandIn::read(span).unwrap();
        let has_kernel = spans_of(&kept, &hex(stand_in.step.trace)).len() > 1;
        (span.name.to_string(), stand_in.steps, stand_in.tokens, has_kernel)
    };
    let expected = [
        ("prefill", 1, 50, true),
        ("decode", 999, 999, false),
        ("decode", 1, 1, true),
        ("decode", 999, 999, false),
    ];
    assert_eq!(
        Vec::from_iter(stand_ins.iter().map(describe)),
        expected.map(|it| (it.0.to_owned(), it.1, it.2, it.3))
    );
    let explanation = kept.explain(&trace);
    assert!(explanation.verdict().starts_with("Its longest gap between tokens was 41"));
    assert!(
        explanation.causes[0].evidence.starts_with("400 ms behind the 900-token prefill of trace")
    );
}

#[test]
fn a_prompt_far_longer_than_all_before_it_is_not_slow_for_its_own_prefill() {
    let mut it = Simulator::default();
    let mut answer = |prompt: u64| {
        // Up to some length, a prefill takes a GPU no longer than its launch.
        let prefill_us = 20_000.max(30 * prompt);
        let trace = it.root("text_completion", |it| it.now += prefill_us + STEP_US);
        it.set(keys::GEN_AI_OPERATION, text("text_completion"));
        it.set(keys::TOKEN_COUNTS[0], prompt.into());
        it.set(keys::TOKEN_COUNTS[1], 2.into());
        it.set(keys::TIME_TO_FIRST_TOKEN, Value::Float(prefill_us as f64 / 1e6));
        trace
    };
    (0..100).for_each(|number| _ = answer(8 + noise(number, 24)));
    let long = [6000; 6].map(answer);
    assert!(long.iter().all(|trace| !it.explain(trace).unusual));
}

#[test]
fn frequent_preemptions_do_not_become_a_kind_of_their_own() {
    let (mut it, _) = served(20, Fault::None);
    let mut victims = Vec::new();
    for _ in 0..20 {
        (0..7).for_each(|_| _ = request(&mut it, 20, Fault::None));
        victims.push(request(&mut it, 20, Fault::Preemption));
    }
    assert!(first_cause(&it.explain(&victims[19])).0.starts_with("preempted"));
}

#[test]
fn a_marked_step_named_prefill_is_the_prefill_of_its_new_member() {
    let (mut it, mut trace) = (Simulator::default(), String::new());
    for number in 0..20 {
        trace = it.root("request", |it| {
            for token in 0..6 {
                let is_long = (number, token) == (19, 3);
                let name = if token == 0 || is_long { "prefill" } else { "decode" };
                it.step(name, |it| it.now += if is_long { 500_000 } else { STEP_US });
                if is_long {
                    let step = it.spans.iter_mut().nth_back(1).unwrap();
                    step.links.push(Link::because(keys::MEMBER_LINK, CULPRIT));
                    step.attributes.push(("tokens".into(), 901.into()));
                }
            }
        });
    }
    assert_eq!(
        first_cause(&it.explain(&trace)),
        ("batch_mate: 900-token prefill".to_owned(), true)
    );
}

#[test]
fn the_report_counts_the_cause_that_explain_gives_first_also_from_within_a_step() {
    use Fault::*;
    for fault in [LongPrefill, BehindPrefill, Admission, Preemption, Crowd, SlowKernel] {
        let (all, trace) = served(30, fault);
        for file in [&keep_slow(&all, Option::None), &all] {
            let (slow, _) = crate::slow_causes::count(file);
            let rows = slow.slow_causes.iter().map(|it| format!("{}: {}", it.kind, it.name));
            let (cause, _) = first_cause(&file.explain(&trace));
            assert!(fault != SlowKernel || cause == "kernel: gemm");
            assert_eq!((slow.requests, Vec::from_iter(rows)), (31, vec![cause]));
        }
    }
}

#[test]
fn the_page_takes_a_cause_from_within_a_step_and_holds_that_step() {
    let (all, trace) = served(30, Fault::SlowKernel);
    let mut log = RequestLog::default();
    all.read(&mut |resource, spans| log.add(resource, spans.iter().map(|span| &**span))).unwrap();
    for page in [log.finish(true), Overview::read(&mut |visit| all.read(visit), None).unwrap()] {
        let explanation = page.held[0].explanation.as_deref().unwrap();
        assert_eq!(explanation.trace_id.as_ref(), Some(&trace));
        assert_eq!(first_cause(explanation).0, "kernel: gemm");
        let step = explanation.causes[0].step_id.as_ref().unwrap();
        assert!(page.held.iter().any(|it| hex(it.key().0) == *step));
    }
}
