//! The baseline on the shapes of real traffic. Each case asks the tail sampler and an analysis.

use std::collections::BTreeSet;
use std::ops::Range;

use kernspan_analysis::Question;
use kernspan_model::request::SizeFields;
use kernspan_model::{Span, Value};

use crate::kept::keep_slow;
use crate::simulator::{Simulator, noise, text};

#[derive(Default)]
struct Traffic {
    it: Simulator,
    traces: Vec<String>,
    size_fields: Option<&'static str>,
}

impl Traffic {
    /// A request with one marker inside, which is no phase. Its time is off by up to a tenth.
    fn request(&mut self, marker: &str, ms: u64) -> usize {
        let us = ms * (900 + noise(self.traces.len() as u64, 200));
        self.traces
            .push(self.it.root("request", |it| _ = it.marker(["a", marker], |it| it.now += us)));
        self.traces.len() - 1
    }

    fn many(&mut self, count: usize, ms: u64) -> Range<usize> {
        (0..count).for_each(|_| _ = self.request("work", ms));
        self.traces.len() - count..self.traces.len()
    }

    /// The numbers of the requests that the tail sampler keeps as slow.
    fn kept(&self) -> BTreeSet<usize> {
        let is_slow = |span: &&Span| span.attribute("kernspan.kept") == Some(&text("slow"));
        let number = |root: &Span| {
            self.traces.binary_search(&format!("{:032x}", root.context.trace_id())).unwrap()
        };
        keep_slow(&self.it, self.size_fields).spans.iter().filter(is_slow).map(number).collect()
    }

    fn is_unusual(&self, number: usize) -> bool {
        let size_fields =
            self.size_fields.map(|it| SizeFields::parse(it).unwrap()).unwrap_or_default();
        let trace = Some(self.traces[number].clone());
        self.it.ask(Question { trace, size_fields, ..Question::default() }).unwrap().unusual
    }

    /// From the request `from` on, both find just the `slow` ones.
    fn check(&self, from: usize, slow: impl IntoIterator<Item = usize>, ordinary: &[usize]) {
        let slow = BTreeSet::from_iter(slow);
        assert_eq!(self.kept().split_off(&from), slow);
        assert!(slow.first().into_iter().chain(slow.last()).all(|it| self.is_unusual(*it)));
        assert!(!ordinary.iter().any(|it| self.is_unusual(*it)));
    }

    fn default_choice(&self) -> Result<usize, String> {
        let trace = self.it.ask(Question::default())?.trace_id.unwrap();
        Ok(self.traces.iter().position(|it| *it == trace).unwrap())
    }
}

#[test]
fn after_a_run_gets_faster_the_old_duration_is_slow() {
    for (before, after) in [(1000, 20), (40, 15), (3000, 3000)] {
        let mut traffic = Traffic::default();
        let early = traffic.many(before, 250).end - 1;
        traffic.many(after, 100);
        let slow = traffic.request("work", 250);
        traffic.check(0, [slow], &[early, slow - 1]);
        assert_eq!(traffic.default_choice(), Ok(slow));
    }
}

#[test]
fn an_incident_is_kept_whole_and_hides_no_later_stall() {
    let mut traffic = Traffic::default();
    traffic.many(1000, 10);
    let mut slow = Vec::from_iter(traffic.many(300, 150));
    let after = traffic.many(5, 10).start;
    for _ in 0..20 {
        slow.push(traffic.request("work", 30));
        traffic.many(50, 10);
    }
    traffic.check(0, slow, &[after]);
}

#[test]
fn an_incident_that_hits_only_some_requests_hides_none() {
    let (mut traffic, mut slow) = (Traffic::default(), Vec::new());
    traffic.many(300, 10);
    for _ in 0..300 {
        slow.push(traffic.request("work", 150));
        traffic.many(2, 10);
    }
    traffic.many(100, 10);
    slow.push(traffic.request("work", 30));
    traffic.check(0, slow, &[]);
}

#[test]
fn a_lasting_change_becomes_the_new_normal_and_sooner_if_it_is_mild_or_known() {
    for (ms, patience) in [(150, 1000), (18, 50)] {
        let mut traffic = Traffic::default();
        traffic.many(300, 10);
        let slower = traffic.many(1200, ms);
        let stall = traffic.request("work", 3 * ms);
        traffic.check(0, slower.clone().take(patience).chain([stall]), &[slower.end - 1]);
    }
    // A server that is loaded, idle, and loaded again.
    let mut traffic = Traffic::default();
    traffic.many(100, 40);
    traffic.many(100, 10);
    let loaded = traffic.many(100, 40);
    traffic.check(0, loaded.take(12), &[299]);
}

#[test]
fn early_failures_do_not_make_the_others_slow() {
    let mut traffic = Traffic::default();
    traffic.many(100, 50);
    for _ in 0..100 {
        traffic.request("work", 1);
        traffic.it.spans.last_mut().unwrap().error = Some("refused".into());
    }
    traffic.many(100, 50);
    traffic.check(0, [], &[200]);
}

/// One in ten takes 300 ms, and 20 of the others stall from 10 ms to 150.
fn two_kinds(mut request: impl FnMut(&mut Traffic, bool, u64) -> usize) {
    let (mut traffic, mut stalls) = (Traffic::default(), Vec::new());
    for number in 0..2200 {
        let (is_long, stalls_now) = (number % 10 == 7, number > 200 && number % 100 == 3);
        let ms = if is_long {
            300
        } else if stalls_now {
            150
        } else {
            10
        };
        stalls.extend(Some(request(&mut traffic, is_long, ms)).filter(|_| stalls_now));
        traffic.it.set("id", (number as u64).into());
        traffic.it.set("user", text(&format!("user {}", noise(number as u64, 500))));
    }
    assert_eq!(stalls.len(), 20);
    traffic.check(100, stalls.clone(), &[7, 2197]);
    assert!(stalls.contains(&traffic.default_choice().unwrap()));
}

#[test]
fn kinds_are_told_apart_by_their_structure() {
    two_kinds(|traffic, is_long, ms| {
        traffic.request(if is_long { "generate" } else { "embed" }, ms)
    });
}

#[test]
fn kinds_are_told_apart_by_their_fields_and_not_by_ids() {
    let values =
        [[text("/embed"), text("/chat")], [false, true].map(Value::Bool), [1, 64].map(Value::Int)];
    for values in values {
        two_kinds(|traffic, is_long, ms| {
            let number = traffic.request("work", ms);
            traffic.it.set("mode", values[usize::from(is_long)].clone());
            number
        });
    }
}

#[test]
fn each_of_many_routes_is_a_kind_but_a_rare_slow_path_is_not() {
    let mut traffic = Traffic::default();
    let mut route = |number: u64, factor| {
        traffic.request(&format!("route {}", number % 30), factor * (5 + 10 * (number % 30)))
    };
    (0..3000).for_each(|number| _ = route(number, 1));
    let stall = route(0, 4);
    traffic.check(1000, [stall], &[29, 2999]);

    let (mut traffic, mut retries) = (Traffic::default(), Vec::new());
    for _ in 0..30 {
        traffic.many(99, 10);
        retries.push(traffic.request("retry", 50));
    }
    traffic.check(0, retries, &[]);
}

#[test]
fn several_sizes_are_allowed_for_at_once() {
    let conventional = ["gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"];
    for (fields, list) in [(["in", "out"], Some("in, out")), (conventional, None)] {
        let mut traffic = Traffic { size_fields: list, ..Traffic::default() };
        let mut request = |sizes: [u64; 2], stall: u64| {
            let number = traffic.request("work", 20 + sizes[0] / 2 + 30 * sizes[1] + stall);
            fields.into_iter().zip(sizes).for_each(|(key, size)| traffic.it.set(key, size.into()));
            number
        };
        (0..600).for_each(|it| _ = request([1 + noise(7 * it, 2000), 1 + noise(11 * it, 200)], 0));
        let ordinary = [request([8000, 2], 0), request([5, 900], 0)];
        // By the sum of its sizes the first would be fast, and by either alone the others are slow.
        let stalls = [request([1500, 2], 800), request([10, 10], 400)];
        traffic.check(50, stalls, &ordinary);
        // The tail sampler's file has the sizes, whatever the fields are called.
        let kept = keep_slow(&traffic.it, list);
        assert_eq!(kept.explain(&traffic.traces[stalls[0]]).sizes, [1500, 2]);
    }
}

#[test]
fn a_few_microseconds_make_no_request_slow() {
    let mut traffic = Traffic::default();
    for number in 0..500 {
        let us = if number == 400 { 100 } else { [8, 8, 8, 8, 8, 8, 8, 8, 9, 30][number % 10] };
        traffic.traces.push(traffic.it.root("request", |it| it.now += us));
    }
    assert_eq!(traffic.kept(), [400].into());
    assert!(traffic.is_unusual(400) && !traffic.is_unusual(409));
}

#[test]
fn few_ordinary_requests_are_slow_whatever_the_spread() {
    let uniform = |number: u64| (noise(number, 1_000_000) as f64 + 0.5) / 1e6;
    let normal = |it: u64| {
        (-2.0 * uniform(2 * it).ln()).sqrt() * (std::f64::consts::TAU * uniform(2 * it + 1)).cos()
    };
    let shapes: [&dyn Fn(u64) -> f64; 4] = [
        &|it| 1.0 + 0.1 * normal(it),
        &|it| (0.2 * normal(it)).exp(),
        &|it| (0.5 * normal(it)).exp(),
        &|it| -uniform(it).ln(),
    ];
    for shape in shapes {
        let mut traffic = Traffic::default();
        for number in 0..5000 {
            traffic
                .traces
                .push(traffic.it.root("request", |it| it.now += 1 + (1e4 * shape(number)) as u64));
        }
        assert!(traffic.kept().len() <= 75, "{}", traffic.kept().len());
    }
}

#[test]
fn the_default_is_neither_cold_nor_a_librarys_range() {
    let mut traffic = Traffic::default();
    let range = |traffic: &mut Traffic, [scope, name]: [&str; 2], us| {
        traffic.it.marker([scope, name], |it| it.now += us);
    };
    for number in 0..30 {
        range(&mut traffic, ["CCCL", "cub::DeviceScan"], if number == 20 { 9_000_000 } else { 40 });
        range(&mut traffic, ["NCCL", "ncclAllReduce"], 40);
    }
    let error = traffic.default_choice().unwrap_err();
    assert!(error.contains("only libraries' own ranges such as \"cub::DeviceScan\""), "{error}");
    let named = Question { name: Some("ncclAllReduce".into()), ..Question::default() };
    assert_eq!(traffic.it.ask(named).unwrap().name, "ncclAllReduce");

    range(&mut traffic, ["a", "load model"], 60_000_000);
    // Several clients' first requests wait for the same start.
    let start = traffic.it.now;
    for _ in 0..4 {
        traffic.it.now = start;
        traffic.request("work", 5000);
    }
    traffic.it.now += 1_000_000;
    traffic.many(30, 100);
    let stall = traffic.request("work", 300);
    // Far slower than is usual for it, but of no weight.
    (0..30)
        .for_each(|number| range(&mut traffic, ["a", "tick"], if number == 20 { 900 } else { 10 }));
    assert_eq!(traffic.default_choice(), Ok(stall));
    assert!(traffic.it.explain(&traffic.traces[0]).notes.concat().contains("it ran cold"));
}
