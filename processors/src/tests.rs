//! Whatever the shape and the order of spans: none that is sent lacks its parent, and all are counted.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_model::keys::GPU_SCOPE;
use kernspan_model::{Resource, Span, Value, keys};
use kernspan_probe::SpanContext;
use proptest::prelude::*;

use crate::processor::{Origin, SpanProcessor};
use crate::rate_limiter::DetailRateLimiter;
use crate::trace_splitter::TraceSplitter;

impl SpanProcessor for &mut Vec<(Span, Origin)> {
    fn process(&mut self, _: &Arc<Resource>, span: &Span, origin: Origin) {
        self.push((span.clone(), origin));
    }

    fn tick(&mut self, _: Instant, _: bool) {}
}

const START: u64 = 1_700_000_000_000_000_000;

/// Makes requests on several threads from a script, and gives their spans in the engine's order:
/// markers as they end, and kernels `lateness` spans after their launch.
fn record(script: &[u8], lateness: usize) -> Vec<Span> {
    let mut stacks: [Vec<Span>; 3] = Default::default();
    let mut done: Vec<(usize, Span)> = Vec::new();
    let mut now = START;
    for (step, choice) in script.iter().enumerate() {
        now += 1000;
        let (id, thread) = (step as u64 + 1, usize::from(choice % 3));
        // The last thread works for the first, and may outlive the span that it works for.
        let parent = stacks[thread].last().or(stacks[0].last().filter(|_| thread == 2));
        let trace = parent
            .map_or(u128::from(id) << 64 | u128::from(id), |parent| parent.context.trace_id());
        let (context, parent) =
            (SpanContext::new(trace, id, true), parent.map_or(0, |parent| parent.context.span));
        let span = |scope: &'static str| Span {
            context,
            parent,
            scope: scope.into(),
            name: format!("span {id}").into(),
            start: now,
            end: now + 500,
            ..Span::default()
        };
        let depth = stacks[thread].len();
        match choice / 3 {
            0..=4 if depth < 5 => stacks[thread].push(span("a::phases")),
            5..=29 if depth < 5 => stacks[thread].push(span("a::op")),
            30..=49 if parent != 0 => {
                let attributes = vec![(keys::GPU_OP.into(), Value::Text("kernel".into()))];
                done.push((step + lateness, Span { attributes, ..span(GPU_SCOPE) }));
            }
            // Roots end seldom, so that traces grow large.
            choice if depth > 1 || choice == 85 => {
                done.extend(stacks[thread].pop().map(|span| (step, Span { end: now, ..span })));
            }
            _ => {}
        }
    }
    let open = stacks.into_iter().flat_map(|stack| stack.into_iter().rev());
    done.extend(open.map(|span| (script.len(), Span { end: now + 1000, ..span })));
    done.sort_by_key(|(step, _)| *step);
    done.into_iter().map(|(_, span)| span).collect()
}

/// Gives what was sent, and how many were folded. `tick_ms` pass with each span.
fn run_chain(
    spans: &[Span],
    rate: Option<usize>,
    budget: Option<usize>,
    tick_ms: u64,
) -> (Vec<(Span, Origin)>, u64) {
    let (resource, mut now) = (Arc::default(), Instant::now());
    let mut sent = Vec::new();
    // They remember few spans, so that evictions happen.
    let mut stages =
        DetailRateLimiter::new(rate, 2_000, TraceSplitter::new(budget, 500, &mut sent));
    for (index, span) in spans.iter().enumerate() {
        stages.process(&resource, span, Origin::Recorded);
        now += Duration::from_millis(tick_ms);
        stages.tick(now, index + 1 == spans.len());
    }
    let folded = stages.folded();
    (sent, folded)
}

/// Asserts that each trace is one tree and that each link leads somewhere. Gives the traces' sizes.
fn check_trees(sent: &[(Span, Origin)]) -> Vec<usize> {
    let key = |context: &SpanContext| (context.trace, context.span);
    let parents: HashMap<_, _> =
        sent.iter().map(|(span, _)| (key(&span.context), span.parent)).collect();
    assert_eq!(parents.len(), sent.len(), "an id is used twice in a trace");
    let (mut sizes, mut roots) = (HashMap::new(), HashSet::new());
    for (span, _) in sent {
        let trace = span.context.trace;
        *sizes.entry(trace).or_insert(0) += 1;
        let ancestors = std::iter::successors(Some(span.context.span), |id| {
            parents.get(&(trace, *id)).copied()
        });
        assert_eq!(ancestors.take(100).last(), Some(0), "{span:?} does not reach a root");
        assert!(span.parent != 0 || roots.insert(trace), "a trace has two roots");
        assert!(
            span.links.iter().all(|link| parents.contains_key(&key(&link.context))),
            "{span:?}"
        );
    }
    sizes.into_values().collect()
}

fn sum(sent: &[(Span, Origin)], key: &str) -> u64 {
    sent.iter().filter_map(|(span, _)| span.count(key)).sum()
}

fn recorded(sent: &[(Span, Origin)]) -> impl Iterator<Item = &Span> {
    sent.iter().filter(|(_, origin)| *origin == Origin::Recorded).map(|(span, _)| span)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, failure_persistence: None, max_shrink_iters: 200, ..Default::default() })]

    #[test]
    fn parts_of_a_large_trace_fit_the_budget_and_have_no_orphan(
        script in prop::collection::vec(any::<u8>(), 0..4000),
        lateness in prop_oneof![0..5usize, 0..3000usize],
        budget in 60..400usize,
        tick_ms in prop_oneof![Just(0u64), 0..50u64],
        is_reversed: bool,
    ) {
        let mut spans = record(&script, lateness);
        if is_reversed {
            // A file may have any order, as far as spans are remembered.
            spans = record(&script[..script.len() / 5], lateness);
            spans.reverse();
        }
        let (sent, _) = run_chain(&spans, None, Some(budget), tick_ms);
        let sizes = check_trees(&sent);
        prop_assert!(sizes.iter().all(|size| *size <= budget), "{sizes:?}");
        prop_assert!(recorded(&sent).map(|span| &span.name).eq(spans.iter().map(|span| &span.name)));
    }

    #[test]
    fn folding_leaves_no_orphan_and_its_sums_count_all_that_it_took(
        script in prop::collection::vec(any::<u8>(), 0..4000),
        lateness in 0..500usize,
        rate in 1..1000usize,
        budget in prop::option::of(40..400usize),
        tick_ms in 0..20u64,
    ) {
        let spans = record(&script, lateness);
        let (sent, folded) = run_chain(&spans, Some(rate), budget, tick_ms);
        check_trees(&sent);
        prop_assert_eq!(recorded(&sent).count() as u64 + folded, spans.len() as u64);
        prop_assert_eq!(sum(&sent, "kernspan.folded.spans"), folded);
        let kernels = |spans: &mut dyn Iterator<Item = &Span>| spans.filter(|span| span.scope == GPU_SCOPE).count() as u64;
        let folded_kernels = kernels(&mut spans.iter()) - kernels(&mut recorded(&sent));
        prop_assert_eq!(sum(&sent, "kernspan.folded.kernels"), folded_kernels);
        prop_assert_eq!(sum(&sent, "kernspan.folded.gpu_time_ns"), 500 * folded_kernels);
        let is_kept = |span: &&Span| span.parent == 0 || span.scope == "a::phases";
        prop_assert_eq!(recorded(&sent).filter(is_kept).count(), spans.iter().filter(is_kept).count());
    }

    #[test]
    fn kernels_that_come_after_their_folded_parents_are_forgotten_are_no_orphans(
        script in prop::collection::vec(any::<u8>(), 24_000),
        lateness in 10_000..24_000usize,
    ) {
        let spans = record(&script, lateness);
        let (sent, folded) = run_chain(&spans, Some(100), None, 1);
        check_trees(&sent);
        prop_assert_eq!(recorded(&sent).count() as u64 + folded, spans.len() as u64);
    }
}

/// Requests of 100 operators, one each millisecond.
fn steady(requests: u64) -> Vec<Span> {
    let request = |number: u64| {
        let (root, start) = (number * 1000 + 1, START + number * 1_000_000);
        (0..=100).rev().map(move |index| Span {
            context: SpanContext::new(root.into(), root + index, true),
            parent: if index == 0 { 0 } else { root },
            scope: "a::op".into(),
            start,
            end: start + 1000 - index,
            ..Span::default()
        })
    };
    (0..requests).flat_map(request).collect()
}

#[test]
fn the_rate_is_held_and_requests_keep_all_their_detail_or_none() {
    let (sent, _) = run_chain(&steady(5000), Some(10_000), None, 0);
    let detail = sent.len() - 5000;
    assert!((60_000..=70_000).contains(&detail), "5 s at the rate, and a burst of 2 s: {detail}");
    let partly = sent
        .iter()
        .filter(|(span, _)| span.count("kernspan.folded.spans").is_some_and(|spans| spans < 100));
    assert!(partly.count() < 12);
    assert_eq!(run_chain(&steady(5000), Some(101_000), Some(5000), 0).1, 0);
}

#[test]
fn large_spans_count_as_several() {
    let mut spans = steady(1);
    assert_eq!(check_trees(&run_chain(&spans, None, Some(200), 0).0), [101]);
    spans.iter_mut().for_each(|span| span.name = "x".repeat(7000).into());
    assert!(
        check_trees(&run_chain(&spans, None, Some(200), 0).0)
            .iter()
            .all(|size| size * 7000 <= 200 * 800 + 3 * 7000)
    );
}

#[test]
fn a_pinned_span_is_in_the_original_trace_however_that_is_folded_and_split() {
    let mut spans = steady(1);
    let pinned = |span: &Span| span.context.span.is_multiple_of(10);
    for span in spans.iter_mut().filter(|span| pinned(span)) {
        span.attributes
            .push((kernspan_model::keys::PINNED.into(), kernspan_model::Value::Bool(true)));
    }
    for (rate, budget) in [(Some(1), None), (None, Some(50))] {
        let (sent, folded) = run_chain(&spans, rate, budget, 0);
        assert!(check_trees(&sent).len() > 1 || folded > 50);
        let is_sent = |span: &Span| sent.iter().any(|(it, _)| it.context == span.context);
        assert!(spans.iter().filter(|span| pinned(span)).all(is_sent));
    }
}
