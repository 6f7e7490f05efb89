//! The policy of `--keep slow`, on made-up spans and a made-up clock.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_model::request::SizeFields;
use kernspan_model::{Link, Parentage, Resource, Span, TailSampling, Traced, Urgency, Value};
use kernspan_probe::SpanContext;
use kernspan_processors::{SamplingPolicy, TailSampler};
use proptest::prelude::*;

const SECOND: Duration = Duration::from_secs(1);

fn plain() -> SamplingPolicy {
    let size_fields = SizeFields::default();
    SamplingPolicy {
        slow_over: None,
        size_fields,
        baseline: 0.0,
        detail_rate: None,
        memory_bytes: 128 << 20,
    }
}

fn slow_over(limit: Duration) -> SamplingPolicy {
    SamplingPolicy { slow_over: Some(limit), ..plain() }
}

struct Rig {
    sampler: TailSampler,
    now: Instant,
    process: Arc<Resource>,
    out: Vec<Span>,
    parents: Parents,
}

/// A span is open from when a child of it comes until it comes itself.
#[derive(Default)]
struct Parents {
    open: HashMap<u64, SpanContext>,
    ended: HashSet<u64>,
}

impl Traced for Parents {
    fn has_late_spans(&self) -> bool {
        true
    }

    fn open_spans(&self, visit: &mut dyn FnMut(&SpanContext)) {
        self.open.values().for_each(visit);
    }
}

impl Rig {
    fn new(settings: SamplingPolicy) -> Self {
        let sampler = TailSampler::new(settings);
        let (process, out, parents) = Default::default();
        Self { sampler, now: Instant::now(), process, out, parents }
    }

    fn take(&mut self, spans: impl IntoIterator<Item = Span>) {
        let spans: Vec<_> = spans.into_iter().map(Box::new).collect();
        let Parents { open, ended } = &mut self.parents;
        for Span { context, parent, parentage, .. } in spans.iter().map(|span| &**span) {
            open.remove(&context.span);
            ended.insert(context.span);
            if *parent != 0 && *parentage == Parentage::Own && !ended.contains(parent) {
                open.insert(*parent, SpanContext { span: *parent, ..*context });
            }
        }
        self.sampler.take(&self.process, &spans, &mut |_, spans| {
            self.out.extend(spans.iter().map(|span| (**span).clone()))
        });
    }

    fn advance(&mut self, time: Duration, urgency: Urgency) {
        self.now += time;
        self.sampler.advance_to(self.now, &self.parents, urgency, &mut |_, spans| {
            self.out.extend(spans.iter().map(|span| (**span).clone()))
        });
    }

    fn wait(&mut self, time: Duration) {
        (0..10).for_each(|_| self.advance(time / 10, Urgency::Routine));
    }

    fn end(mut self) -> Vec<Span> {
        self.advance(Duration::ZERO, Urgency::End);
        assert_eq!(self.sampler.held_bytes(), 0);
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

/// The same, a second after the trace before it.
fn in_turn(trace: u64, us: u64) -> [Span; 3] {
    let later = |ns| ns + trace * 1_000_000_000;
    request(trace, us).map(|it| Span { start: later(it.start), end: later(it.end), ..it })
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
fn the_limit_follows_the_traffic_and_the_baseline_is_its_share() {
    let mut rig = Rig::new(SamplingPolicy { baseline: 0.01, ..plain() });
    for trace in 1..=20_000 {
        let usual = if trace <= 10_000 { 50_000 } else { 1000 } + jitter(trace);
        rig.take(in_turn(trace, if trace % 1000 == 0 { 3 * usual } else { usual }));
    }
    let spans = rig.end();
    let reason = |span: &Span| span.attribute("kernspan.kept")?.as_text().cloned();
    let with = |name| spans.iter().filter(move |span| reason(span).is_some_and(|it| it == name));
    let slow: HashSet<_> = with("slow").map(|root| root.context.span >> 24).collect();
    assert_eq!(slow, HashSet::from_iter((1..=20).map(|thousand| 1000 * thousand)));
    assert!((150..260).contains(&with("baseline").count()));
}

#[test]
fn a_long_generation_is_no_stall() {
    let mut rig =
        Rig::new(SamplingPolicy { size_fields: SizeFields::parse("tokens").unwrap(), ..plain() });
    let sized = |trace, tokens: u64, stall_us: u64| {
        let [op, phase, mut root] =
            in_turn(trace, 5000 + tokens * (1000 + jitter(trace) / 50) + stall_us);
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
    let mut rig = Rig::new(SamplingPolicy { slow_over: Some(Duration::from_millis(1)), ..plain() });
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
    let mut rig = Rig::new(slow_over(Duration::MAX));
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
    let mut rig = Rig::new(SamplingPolicy { detail_rate: Some(60), ..plain() });
    let borderline = |trace: u64| if trace.is_multiple_of(20) { 130_000 } else { 100_000 };
    (1..=2000).for_each(|trace| rig.take(in_turn(trace, borderline(trace))));
    (2001..=2030).for_each(|trace| rig.take(in_turn(trace, 900_000)));
    let spans = rig.end();
    let kept = marked(&spans, "kernspan.kept");
    assert!((2001..=2030).all(|trace| kept.contains(&trace)));
    assert!(kept.len() <= 60 * 5 / 3, "{}", kept.len());
    assert!(marked(&spans, "kernspan.not_kept").len() > 40);
}

#[test]
fn a_request_that_never_ends_holds_neither_memory_nor_other_requests() {
    const CAP: usize = 1 << 20;
    let mut rig = Rig::new(SamplingPolicy { memory_bytes: CAP, ..slow_over(Duration::MAX) });
    for round in 0..400 {
        let ids = (10 + 500 * round..).step_by(2).take(250);
        rig.take(
            ids.flat_map(|id| [kernel(1, [id + 1, id], [0, 1]), span(1, [id, 1], "a::op", [0, 1])]),
        );
        rig.take(failed(request(round + 2, 10)));
        rig.advance(SECOND / 100, Urgency::Routine);
        assert!(rig.sampler.held_bytes() <= CAP);
    }
    rig.take([span(1, [1, 0], "root", [0, 4_000_000])]);
    let spans = rig.end();
    assert_eq!(spans.len(), 1 + 400 * 3);
    assert_eq!(sum(&spans, "kernspan.folded.spans"), 200_000);
    assert_eq!(sum(&spans, "kernspan.folded.kernels"), 100_000);
}

#[test]
fn the_phases_of_a_request_that_stays_open_are_let_go_in_time() {
    let mut rig = Rig::new(slow_over(Duration::MAX));
    rig.take(request(1, 10).into_iter().take(2));
    rig.wait(280 * SECOND);
    assert_eq!(rig.out, []);
    rig.wait(30 * SECOND);
    assert_eq!((rig.out.len(), sum(&rig.out, "kernspan.folded.spans")), (1, 1));
    rig.wait(4000 * SECOND);
    assert_eq!(rig.sampler.held_bytes(), 0);
}

#[test]
fn requests_whose_roots_are_all_lost_stay_under_the_cap() {
    const CAP: usize = 1 << 18;
    let mut rig = Rig::new(SamplingPolicy { memory_bytes: CAP, ..slow_over(Duration::MAX) });
    for trace in 1..20_000 {
        rig.take(request(trace, 10).into_iter().take(1));
        assert!(rig.sampler.held_bytes() <= CAP);
    }
    assert_eq!(rig.end(), []);
}

#[test]
fn the_steps_of_another_engines_requests_do_not_wait_for_ever() {
    let mut rig = Rig::new(slow_over(Duration::MAX));
    let step = request(1, 10);
    let mut stand_in = span(2, [2, 1], "kernspan.batch", [0, 10]);
    (stand_in.parentage, stand_in.links) =
        (Parentage::Remote, vec![Link::because("step", step[2].context)]);
    rig.take([stand_in].into_iter().chain(step));
    rig.wait(10 * SECOND);
    assert_eq!(rig.out, []);
    rig.wait(10 * SECOND);
    assert_eq!((rig.out.len(), rig.sampler.held_bytes()), (3, 0));
}

/// The id, the parent and `kernspan.kept` of each span that has this id or a later one in trace 1.
fn from_id(spans: &[Span], first: u64) -> Vec<(u64, u64, String)> {
    let reason = |span: &Span| Some(span.attribute("kernspan.kept")?.as_text()?.to_string());
    let spans = spans.iter().filter(|span| span.name != "folded");
    let ids = |it: &Span| {
        (it.context.span & 0xff_ffff, it.parent & 0xff_ffff, reason(it).unwrap_or_default())
    };
    let mut found: Vec<_> = spans.map(ids).filter(|(id, ..)| *id >= first).collect();
    found.sort();
    found
}

#[test]
fn slow_or_failed_work_that_outlives_its_request_is_kept_by_itself() {
    // Begun under the root, under its phase, and under its operator, which is folded.
    for (parent, new_parent) in [(1, 1), (2, 2), (3, 1)] {
        for (us, reason) in [(500, "slow"), (20, "failed")] {
            for parentage in [Parentage::Own, Parentage::Foreign, Parentage::Remote] {
                let mut rig = Rig::new(slow_over(Duration::from_micros(100)));
                let [op, phase, root] = request(1, 10);
                let above = if parentage == Parentage::Own { 0 } else { 99 };
                // The work's first operator ends before the request does.
                let early = span(1, [11, 10], "a::op", [5, 8]);
                rig.take([early, op, phase, Span { parent: above, parentage, ..root }]);
                rig.wait(60 * SECOND);
                let error = (reason == "failed").then(|| "no".into());
                rig.take([Span { error, ..span(1, [12, 10], "a::op", [8, us]) }]);
                rig.wait(60 * SECOND);
                assert_eq!(rig.out.len(), 2, "only the request's outline");

                rig.take([span(1, [10, parent], "a::job", [5, us])]);
                rig.wait(SECOND);
                rig.take([kernel(1, [13, 12], [9, 15])]);
                rig.wait(4 * SECOND);
                let plain = |id, parent| (id, parent, String::new());
                let job = (10, new_parent, reason.to_owned());
                assert_eq!(
                    from_id(&rig.out, 3),
                    [job, plain(11, 10), plain(12, 10), plain(13, 12)]
                );
                assert_eq!(rig.sampler.held_bytes(), 0);
            }
        }
    }
}

#[test]
fn work_that_ends_before_its_request_is_decided_on_is_judged_by_itself_too() {
    let mut rig = Rig::new(slow_over(Duration::from_micros(100)));
    rig.take(request(1, 10));
    let job = |id, us| [[id + 1, id], [id, 3]].map(|ids| span(1, ids, "a::op", [5, us]));
    rig.take(job(10, 500).into_iter().chain(job(20, 50)));
    let spans = rig.end();
    let expected = [(1, 0, ""), (2, 1, ""), (3, 2, ""), (10, 3, "slow"), (11, 10, "")];
    assert_eq!(from_id(&spans, 0), expected.map(|(id, parent, why)| (id, parent, why.into())));
    assert_eq!(sum(&spans, "kernspan.folded.spans"), 2);
}

#[test]
fn ordinary_work_that_outlives_its_request_follows_the_decision() {
    for urgency in [Urgency::Routine, Urgency::Flush, Urgency::End] {
        let mut rig = Rig::new(slow_over(Duration::from_micros(100)));
        rig.take(request(1, 10).into_iter().chain(failed(request(2, 10))));
        rig.wait(5 * SECOND);
        rig.out.clear();
        let late = |trace| (10..20).map(move |id| span(trace, [id, 3], "a::op", [20, 30]));
        rig.take(late(1).chain(late(2)));
        match urgency {
            Urgency::Routine => rig.wait(10 * SECOND),
            _ => rig.advance(Duration::ZERO, urgency),
        }
        rig.out.sort_by_key(|span| (span.context.trace, span.context.span));
        assert_eq!(rig.out[0].count("kernspan.folded.spans"), Some(10));
        assert_eq!(rig.out[1..], Vec::from_iter(late(2)));
    }
}

#[test]
fn late_work_is_never_moved_under_another_request_of_a_shared_trace() {
    let mut rig = Rig::new(slow_over(Duration::from_micros(100)));
    for id in [1, 2] {
        let root = span(1, [id, 99], "root", [0, 10]);
        rig.take([Span { parentage: Parentage::Foreign, ..root }]);
        rig.wait(5 * SECOND);
    }
    rig.take([span(1, [10, 1], "a::op", [20, 500])]);
    rig.wait(10 * SECOND);
    assert_eq!(from_id(&rig.out, 3), [(10, 1, "slow".to_owned())]);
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
        let (spans, mut rig) = (forest(&choices), Rig::new(SamplingPolicy { memory_bytes, ..slow_over(Duration::MAX) }));
        let mut budget = 3000;
        for (span, seconds) in spans.iter().zip(seconds) {
            rig.take([span.clone()]);
            // An hour of silence is the end of a request.
            budget -= seconds.min(budget);
            rig.wait(seconds.min(budget) * SECOND);
        }
        rig.advance(Duration::ZERO, Urgency::End);
        let (departures, out) = (rig.sampler.departures(), rig.end());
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
