//! The policy of `--keep slow`, on made-up spans and a made-up clock.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_analysis::{KeepSlow, Keeper};
use kernspan_engine::{Link, Parentage, Resource, Retention, Span, Urgency, Value};
use kernspan_probe::SpanContext;
use proptest::prelude::*;

const SECOND: Duration = Duration::from_secs(1);
const PLAIN: KeepSlow = KeepSlow {
    slow_over: None,
    size_field: None,
    baseline: 0.0,
    detail_rate: None,
    memory_bytes: 128 << 20,
};
const NOTHING_SLOW: KeepSlow =
    KeepSlow { slow_over: Some(Duration::MAX), size_field: None, ..PLAIN };

struct Rig {
    keeper: Keeper,
    now: Instant,
    process: Arc<Resource>,
    out: Vec<Span>,
}

impl Rig {
    fn new(settings: KeepSlow) -> Self {
        let keeper = Keeper::new(settings);
        Self { keeper, now: Instant::now(), process: Arc::default(), out: Vec::new() }
    }

    fn take(&mut self, spans: impl IntoIterator<Item = Span>) {
        let spans: Vec<_> = spans.into_iter().map(Box::new).collect();
        self.keeper.take(&self.process, &spans, &mut |_, spans| {
            self.out.extend(spans.iter().map(|span| (**span).clone()))
        });
    }

    fn advance(&mut self, time: Duration, urgency: Urgency) {
        self.now += time;
        self.keeper.advance_to(self.now, true, urgency, &mut |_, spans| {
            self.out.extend(spans.iter().map(|span| (**span).clone()))
        });
    }

    fn wait(&mut self, time: Duration) {
        (0..10).for_each(|_| self.advance(time / 10, Urgency::Routine));
    }

    fn end(mut self) -> Vec<Span> {
        self.advance(Duration::ZERO, Urgency::End);
        assert_eq!(self.keeper.held_bytes(), 0);
        self.out
    }
}

/// `id` and `parent` count within the trace. Times are in microseconds.
fn span(trace: u64, [id, parent]: [u64; 2], scope: &'static str, us: [u64; 2]) -> Span {
    let whole = |id| if id == 0 { 0 } else { trace << 24 | id };
    let (context, [start, end]) =
        (SpanContext::new(trace.into(), whole(id), true), us.map(|us| 1000 * us));
    let (parent, name) = (whole(parent), scope.into());
    Span { context, parent, scope: scope.into(), name, start, end, ..Span::default() }
}

fn kernel(trace: u64, ids: [u64; 2], us: [u64; 2]) -> Span {
    let attributes = vec![
        ("gpu.op".into(), Value::Text("kernel".into())),
        ("gpu.correlation_id".into(), Value::Int(-(ids[0] as i64))),
        ("gpu.grid".into(), Value::Triple([ids[0] as u32, 1, u32::MAX])),
        ("share".into(), Value::Float(us[1] as f64 / 3.0)),
    ];
    Span { attributes, ..span(trace, ids, "kernspan.gpu", us) }
}

/// An operator, its phase and their root.
fn request(trace: u64, us: u64) -> [Span; 3] {
    [([3, 2], "a::op"), ([2, 1], "a::phases"), ([1, 0], "root")]
        .map(|(ids, scope)| span(trace, ids, scope, [0, us]))
}

fn failed([op, phase, root]: [Span; 3]) -> [Span; 3] {
    [op, phase, Span { error: Some("failed".into()), ..root }]
}

/// The traces whose roots have `key`.
fn marked(spans: &[Span], key: &str) -> HashSet<u64> {
    spans
        .iter()
        .filter(|span| span.attribute(key).is_some())
        .map(|it| it.context.span >> 24)
        .collect()
}

fn sum(spans: &[Span], key: &str) -> u64 {
    spans.iter().filter_map(|span| span.count(key)).sum()
}

/// From 0 to 999, in no order.
fn jitter(number: u64) -> u64 {
    let mixed = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) % 1000
}

#[test]
fn the_limit_is_the_p99_of_late_and_the_baseline_is_its_share() {
    let mut rig = Rig::new(KeepSlow { baseline: 0.01, ..PLAIN });
    for trace in 1..=20_000 {
        let usual = if trace <= 10_000 { 50_000 } else { 1000 } + jitter(trace);
        rig.take(request(trace, if trace % 1000 == 0 { 2 * usual } else { usual }));
    }
    let spans = rig.end();
    let reason = |span: &Span| span.attribute("kernspan.kept")?.as_text().cloned();
    let with = |name| spans.iter().filter(move |span| reason(span).is_some_and(|it| it == name));
    let slow: HashSet<_> = with("slow").map(|root| root.context.span >> 24).collect();
    // After the fall, it takes one window for the limit to follow.
    assert!((1..=10).chain(13..=20).all(|thousand| slow.contains(&(1000 * thousand))));
    assert!((120..240).contains(&slow.len()), "{}", slow.len());
    assert!((150..260).contains(&with("baseline").count()));
}

#[test]
fn a_long_generation_is_no_stall() {
    let mut rig = Rig::new(KeepSlow { size_field: Some("tokens".to_owned()), ..PLAIN });
    let sized = |trace, tokens: u64, stall_us: u64| {
        let [op, phase, mut root] =
            request(trace, 5000 + tokens * (1000 + jitter(trace) / 50) + stall_us);
        root.attributes.push(("tokens".into(), tokens.into()));
        [op, phase, root]
    };
    (1..=3000).for_each(|trace| rig.take(sized(trace, 1 + jitter(7 * trace) / 4, 0)));
    rig.take(sized(4001, 10_000, 0));
    rig.take(sized(4002, 200, 40_000));
    rig.take(sized(4003, 2, 40_000));
    let kept = marked(&rig.end(), "kernspan.kept");
    assert_eq!([4001, 4002, 4003].map(|trace| kept.contains(&trace)), [false, true, true]);
    assert!(kept.len() < 90, "{}", kept.len());
}

#[test]
fn a_request_waits_for_its_kernels_and_lasts_until_they_end() {
    let mut rig = Rig::new(KeepSlow { slow_over: Some(Duration::from_millis(1)), ..PLAIN });
    rig.take(request(1, 10));
    rig.wait(SECOND);
    let kernels: Vec<_> = (4..300).map(|id| kernel(1, [id, 3], [5, 10 * id])).collect();
    rig.take(kernels.clone());
    assert_eq!(rig.out, []);
    rig.wait(SECOND);
    assert_eq!(marked(&rig.out, "kernspan.kept"), [1].into());
    assert_eq!(rig.out[3..], kernels);
}

#[test]
fn kernels_after_the_decision_follow_it() {
    let mut rig = Rig::new(NOTHING_SLOW);
    rig.take(request(1, 10).into_iter().chain(failed(request(2, 10))));
    rig.wait(5 * SECOND);
    rig.out.clear();
    rig.take([1, 2].map(|trace| kernel(trace, [4, 3], [5, 12])));
    rig.wait(5 * SECOND);
    let [sums, kept] = &rig.out[..] else { panic!("{:?}", rig.out) };
    assert_eq!((&*sums.name, sums.parent), ("folded", 1 << 24 | 1));
    assert_eq!(sums.count("kernspan.folded.gpu_time_ns"), Some(7000));
    assert_eq!(*kept, kernel(2, [4, 3], [5, 12]));
}

#[test]
fn borderline_requests_leave_half_of_the_rate_to_clear_cases() {
    let mut rig = Rig::new(KeepSlow { detail_rate: Some(60), ..PLAIN });
    (1..=1000).for_each(|trace| rig.take(request(trace, 100_000 + trace)));
    (2001..=2030).for_each(|trace| rig.take(request(trace, 1 << (trace - 1980))));
    let spans = rig.end();
    let kept = marked(&spans, "kernspan.kept");
    assert!((2001..=2030).all(|trace| kept.contains(&trace)));
    assert!(kept.len() <= 60 * 5 / 3, "{}", kept.len());
    assert!(marked(&spans, "kernspan.not_kept").len() > 500);
}

#[test]
fn a_request_that_never_ends_holds_neither_memory_nor_other_requests() {
    const CAP: usize = 1 << 20;
    let mut rig = Rig::new(KeepSlow { memory_bytes: CAP, ..NOTHING_SLOW });
    for round in 0..400 {
        let ids = (10 + 500 * round..).step_by(2).take(250);
        rig.take(
            ids.flat_map(|id| [kernel(1, [id + 1, id], [0, 1]), span(1, [id, 1], "a::op", [0, 1])]),
        );
        rig.take(failed(request(round + 2, 10)));
        rig.advance(SECOND / 100, Urgency::Routine);
        assert!(rig.keeper.held_bytes() <= CAP);
    }
    rig.take([span(1, [1, 0], "root", [0, 4_000_000])]);
    let spans = rig.end();
    assert_eq!(spans.len(), 1 + 400 * 3);
    assert_eq!(sum(&spans, "kernspan.folded.spans"), 200_000);
    assert_eq!(sum(&spans, "kernspan.folded.kernels"), 100_000);
}

#[test]
fn the_phases_of_a_request_that_stays_open_are_let_go_in_time() {
    let mut rig = Rig::new(NOTHING_SLOW);
    rig.take(request(1, 10).into_iter().take(2));
    rig.wait(280 * SECOND);
    assert_eq!(rig.out, []);
    rig.wait(30 * SECOND);
    assert_eq!((rig.out.len(), sum(&rig.out, "kernspan.folded.spans")), (1, 1));
    rig.wait(4000 * SECOND);
    assert_eq!(rig.keeper.held_bytes(), 0);
}

#[test]
fn requests_whose_roots_are_all_lost_stay_under_the_cap() {
    const CAP: usize = 1 << 18;
    let mut rig = Rig::new(KeepSlow { memory_bytes: CAP, ..NOTHING_SLOW });
    for trace in 1..20_000 {
        rig.take(request(trace, 10).into_iter().take(1));
        assert!(rig.keeper.held_bytes() <= CAP);
    }
    assert_eq!(rig.end(), []);
}

#[test]
fn the_steps_of_another_engines_requests_do_not_wait_for_ever() {
    let mut rig = Rig::new(NOTHING_SLOW);
    let step = request(1, 10);
    let mut stand_in = span(2, [2, 1], "kernspan.batch", [0, 10]);
    (stand_in.parentage, stand_in.links) =
        (Parentage::Remote, vec![Link::because("step", step[2].context)]);
    rig.take([stand_in].into_iter().chain(step));
    rig.wait(10 * SECOND);
    assert_eq!(rig.out, []);
    rig.wait(10 * SECOND);
    assert_eq!((rig.out.len(), rig.keeper.held_bytes()), (3, 0));
}

/// A forest, in the order in which an engine might finish it.
fn forest(choices: &[(u8, u8, u8)]) -> Vec<Span> {
    let mut traces: HashMap<u64, Vec<Span>> = HashMap::new();
    let mut order = Vec::new();
    for &(trace, parent, kind) in choices {
        let trace = u64::from(trace % 6) + 1;
        let spans = traces.entry(trace).or_default();
        let markers: Vec<_> = spans.iter().filter(|span| !span.is_device_work()).collect();
        let parent = markers.get(usize::from(parent) % markers.len().max(1));
        let ids = [spans.len() as u64 + 1, parent.map_or(0, |it| it.context.span & 0xff_ffff)];
        let mut new = match kind % 3 {
            0 if parent.is_some() => kernel(trace, ids, [0, 1]),
            1 => span(trace, ids, "a::phases", [0, 1]),
            _ => span(trace, ids, "a::op", [0, 1]),
        };
        new.error = (kind > 250 && !new.is_device_work()).then(|| "failed".into());
        new.context.sampled = trace != 6;
        spans.push(new.clone());
        order.push(new);
    }
    // Markers end after their children, and device work comes at any time.
    order.reverse();
    for index in 0..order.len() {
        if order[index].is_device_work() && index % 2 == 0 {
            let later = (index + usize::from(choices[index].1)).min(order.len() - 1);
            order[index..=later].rotate_left(1);
        }
    }
    order
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_parent_exists_and_every_span_is_counted_once(
        choices in prop::collection::vec(any::<(u8, u8, u8)>(), 1..300),
        seconds in prop::collection::vec(prop_oneof![20 => Just(0u32), 2 => Just(3), 1 => Just(200)], 300),
        memory_bytes in prop_oneof![Just(40_000usize), Just(1 << 30)],
    ) {
        let (spans, mut rig) = (forest(&choices), Rig::new(KeepSlow { memory_bytes, ..NOTHING_SLOW }));
        let mut budget = 3000;
        for (span, seconds) in spans.iter().zip(seconds) {
            rig.take([span.clone()]);
            // An hour of silence is the end of a request.
            budget -= seconds.min(budget);
            rig.wait(seconds.min(budget) * SECOND);
        }
        rig.advance(Duration::ZERO, Urgency::End);
        let (departures, out) = (rig.keeper.departures(), rig.end());
        let ids: HashSet<_> = out.iter().map(|span| span.context.span).collect();
        prop_assert_eq!(ids.len(), out.len());
        for span in &out {
            prop_assert!(span.parent == 0 || ids.contains(&span.parent), "{:?} is an orphan", span);
        }
        let sampled = spans.iter().filter(|span| span.context.sampled).count() as u64;
        let real = out.iter().filter(|span| span.name != "folded").count() as u64;
        prop_assert_eq!(real, sampled - departures.folded + departures.rescued);
        // When sums alone fill the memory, they go too.
        if departures.rescued == 0 && memory_bytes > 40_000 {
            prop_assert_eq!(sum(&out, "kernspan.folded.spans"), departures.folded);
        }
    }
}
