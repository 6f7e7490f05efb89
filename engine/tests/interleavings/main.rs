//! The probe and the engine together, under random programs.
//!
//! A seed fixes what each thread does, in what order, and where in its passes the engine stands
//! meanwhile. `SEEDS=N` tries so many, and `SEED=N` only that one.

mod actor;
mod deadline;
mod stepper;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use actor::{Actor, World};
use kernspan_engine::{Engine, Options};
use kernspan_model::keys::GPU_SCOPE;
use kernspan_model::{
    Cause, Counts, Departures, Destination, Release, Resource, Sink, SinkInput, Span, TailSampling,
    Traced, Urgency,
};
use kernspan_probe::writer::{self, Kind, Marker};
use kernspan_probe::{Name, os, process};
use stepper::Stepper;

const PATIENCE: Duration = Duration::from_secs(120);

/// A process has one probe.
static PROBE: Mutex<()> = Mutex::new(());

fn play(seed: u64) -> Counts {
    let mut random = fastrand::Rng::with_seed(seed);
    os::set_variable("KERNSPAN_POOL_MIB", "1".as_ref());
    os::set_variable("OTEL_TRACES_SAMPLER", "parentbased_traceidratio".as_ref());
    os::set_variable("OTEL_TRACES_SAMPLER_ARG", ["1", "0.7"][random.usize(..2)].as_ref());
    let (stepper, sink) = Stepper::new();
    let engine = Engine::start(vec![sink], Options::default()).unwrap();
    stepper.hold();
    process::attach(engine.address()).unwrap();
    process::expect_device_work();

    let world = Arc::new(Mutex::new(World::default()));
    let mut actors: Vec<_> = (0..random.usize(1..6)).map(|_| Actor::start(&world)).collect();
    // From an engine that keeps up to one that lets the pool fill.
    let engine_share = [0.5, 0.1, 0.02][random.usize(..3)];
    for _ in 0..200 {
        let index = random.usize(..actors.len());
        match random.f64() {
            chance if chance < engine_share => stepper.step(),
            chance if chance > 0.98 => actors[index] = Actor::start(&world),
            _ => actors[index].act(random.u64(..)),
        }
    }
    // Some threads, and what is open on them, outlive the session.
    actors.truncate(random.usize(..=actors.len()));
    process::detach();
    let spans = stepper.let_go();
    let counts = engine.stop(PATIENCE).unwrap().counts;
    drop(actors);
    let [sampled, unsampled] = std::mem::take(&mut *spans.lock().unwrap());
    assert!(world.lock().unwrap().fast > 0, "no marker took the fast path");
    check(&world.lock().unwrap(), &sampled, &unsampled, &counts);
    counts
}

fn check(world: &World, sampled: &[Span], unsampled: &[Span], counts: &Counts) {
    let spans = || sampled.iter().chain(unsampled);
    let by_id: HashMap<_, _> = spans().map(|span| (span.context.span, span)).collect();
    assert_eq!(by_id.len(), spans().count(), "an id is used twice");
    assert_eq!((counts.exported, counts.folded), (sampled.len() as u64, unsampled.len() as u64));
    assert_eq!(counts.damage(), 0);

    let is_made_up = |span: &Span| span.scope == GPU_SCOPE && !span.is_device_work();
    let made_up = spans().filter(|span| is_made_up(span)).count();
    assert_eq!(counts.recorded(), (world.begun.len() + made_up) as u64, "{counts}");

    let mut seen = HashSet::new();
    for span in spans().filter(|span| !is_made_up(span)) {
        let number: usize = span.name.parse().unwrap();
        assert!(seen.insert(number) && span.start <= span.end, "{span:?}");
        let parent = (span.parent != 0).then(|| *by_id.get(&span.parent).expect("an orphan"));
        if let Some(parent) = parent {
            let [ours, theirs] = [span, parent].map(|it| (it.context.trace, it.context.sampled));
            assert_eq!(ours, theirs, "{span:?} is not in its parent's trace");
        }
        // The engine has the ids and the parents that the threads were told of.
        let begun = &world.begun[number];
        if span.attribute("kernspan.incomplete").is_some() {
            assert!(counts.dropped() > 0 && parent.is_some_and(is_made_up), "{span:?}");
        } else if begun.is_in_last {
            assert_eq!(parent.map(|it| it.name.parse()), Some(Ok(number - 1)), "{span:?}");
        } else {
            let parent = parent.filter(|parent| !is_made_up(parent));
            assert_eq!(parent.map_or(0, |it| it.context.span), begun.parent, "{span:?}");
        }
        assert!(begun.id.is_none_or(|id| id == span.context.span), "{span:?}");
        if let Some(has_ended) = begun.has_ended {
            assert_eq!(span.attribute("kernspan.unfinished").is_none(), has_ended, "{span:?}");
        }
    }
}

#[test]
fn every_span_is_counted_once_and_has_its_own_id_and_the_right_parent() {
    let _probe = PROBE.lock().unwrap_or_else(PoisonError::into_inner);
    let number = |name| Some(os::variable(name)?.parse::<u64>().unwrap());
    let seeds = number("SEED").map_or(0..number("SEEDS").unwrap_or(40), |seed| seed..seed + 1);
    let mut all = Counts::default();
    for seed in seeds.clone() {
        let counts = std::panic::catch_unwind(|| play(seed));
        all += counts.unwrap_or_else(|_| panic!("SEED={seed} fails"));
    }
    println!("{} seeds: {all}", seeds.end - seeds.start);
    let cases = [all.exported, all.folded, all[Cause::PoolFull], all[Cause::TooDeep]];
    assert!(seeds.count() == 1 || !cases.contains(&0), "a case never came up: {all}");
}

struct Panics;

impl Sink for Panics {
    fn export(&mut self, _: &Arc<Resource>, _: &[Box<Span>]) {
        panic!("on purpose");
    }

    fn shutdown(&mut self, _: &Counts, _: std::time::Instant) {
        panic!("on purpose");
    }
}

impl TailSampling for Panics {
    fn take(&mut self, _: &Arc<Resource>, _: &[Box<Span>], _: Release<'_>) {
        panic!("on purpose");
    }

    fn advance(&mut self, _: &dyn Traced, _: Urgency, _: Release<'_>) {}

    fn capture(&mut self, _: std::ops::Range<u64>) {}

    fn departures(&self) -> Departures {
        Departures::default()
    }
}

fn mark() {
    let marker = Marker::new(Name::inline(b"domain"), Name::inline(b"op"));
    writer::end_token(writer::begin(&marker, Kind::Guarded, 0));
}

#[test]
fn a_panic_costs_one_destination_or_the_tracing_but_never_the_program() {
    let _probe = PROBE.lock().unwrap_or_else(PoisonError::into_inner);
    os::set_variable("OTEL_TRACES_SAMPLER", "always_on".as_ref());
    for is_in_the_engine in [false, true] {
        let (stepper, sink) = Stepper::new();
        let spans = stepper.let_go();
        let tail_sampler = is_in_the_engine.then(|| Box::new(Panics) as _);
        let options = Options { tail_sampler, ..Options::default() };
        let panics = Destination { name: None, input: SinkInput::Sampled, sink: Box::new(Panics) };
        let engine = Engine::start(vec![panics, sink], options).unwrap();
        process::attach(engine.address()).unwrap();
        for _ in 0..3 {
            mark();
            assert_eq!(process::request_flush(PATIENCE).is_none(), is_in_the_engine);
        }
        assert_eq!(process::check_engine(), !is_in_the_engine);
        process::detach();
        let lost = engine.stop(PATIENCE).map(|it| it.counts[Cause::Export]);
        let expected = if is_in_the_engine { (None, 1) } else { (Some(3), 3) };
        assert_eq!((lost, spans.lock().unwrap()[0].len()), expected);
    }
}
