//! A shutdown with a tail sampler or a sink that is slow, or stuck for good. The stuck ones never
//! return, so a shutdown that waited for them would never end.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use kernspan_engine::Summary;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    /// All batches together would take longer than the timeout.
    Slow,
    /// From the second batch on.
    StuckOnSpans,
    StuckAtTheEnd,
}

impl Fault {
    fn at_batch(self, earlier_spans: u64) {
        match self {
            Self::Slow => std::thread::sleep(TIMEOUT / 100),
            Self::StuckOnSpans if earlier_spans > 0 => hang(),
            _ => {}
        }
    }
}

fn hang() -> ! {
    loop {
        std::thread::park();
    }
}

/// It delivers only when it is shut down.
struct Buffer {
    fault: Fault,
    held: u64,
    delivered: Arc<AtomicU64>,
}

impl Sink for Buffer {
    fn export(&mut self, _: &Arc<Resource>, spans: &[Box<Span>]) {
        self.fault.at_batch(self.held);
        self.held += spans.len() as u64;
    }

    fn shutdown(&mut self, _: &Counts, _: Instant) {
        if self.fault == Fault::StuckAtTheEnd {
            hang();
        }
        self.delivered.store(self.held, SeqCst);
    }
}

/// It lets the first batch go, and holds the others until the end.
struct Holder {
    fault: Fault,
    taken: u64,
    #[expect(clippy::vec_box, reason = "sinks take them boxed")]
    held: Vec<(Arc<Resource>, Vec<Box<Span>>)>,
}

impl TailSampling for Holder {
    fn take(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>], release: Release<'_>) {
        self.fault.at_batch(self.taken);
        match self.taken {
            0 => release(resource, spans),
            _ => self.held.push((Arc::clone(resource), spans.to_vec())),
        }
        self.taken += spans.len() as u64;
    }

    fn advance(&mut self, _: &dyn Traced, urgency: Urgency, release: Release<'_>) {
        match (urgency, self.fault) {
            (Urgency::End, Fault::StuckAtTheEnd) => hang(),
            (Urgency::End, _) => self.held.drain(..).for_each(|it| release(&it.0, &it.1)),
            _ => {}
        }
    }

    fn capture(&mut self, _: Range<u64>) {}

    fn departures(&self) -> Departures {
        Departures::default()
    }
}

const SPANS: u64 = 10_000;

/// One span, which gets through, and then the others. Gives what the sink `good` has delivered.
fn run(tail_sampler: Option<Fault>, sink: Fault) -> (Summary, u64) {
    let _probe = PROBE.lock().unwrap_or_else(PoisonError::into_inner);
    os::set_variable("OTEL_TRACES_SAMPLER", "always_on".as_ref());
    os::set_variable("KERNSPAN_POOL_MIB", "8".as_ref());
    let is_stuck_at_the_end = [tail_sampler, Some(sink)].contains(&Some(Fault::StuckAtTheEnd));
    let delivered = Arc::<AtomicU64>::default();
    let sinks = [("other", sink, Arc::default()), ("good", Fault::None, Arc::clone(&delivered))]
        .map(|(name, fault, delivered)| Destination {
            name: Some(name.to_owned()),
            input: SinkInput::Sampled,
            sink: Box::new(Buffer { fault, held: 0, delivered }),
        });
    let tail_sampler =
        tail_sampler.map(|fault| Box::new(Holder { fault, taken: 0, held: vec![] }) as _);
    let engine =
        Engine::start(sinks.into(), Options { tail_sampler, ..Options::default() }).unwrap();
    process::attach(engine.address()).unwrap();
    mark();
    process::request_flush(PATIENCE).unwrap();
    (1..SPANS).for_each(|_| mark());
    if is_stuck_at_the_end {
        process::request_flush(PATIENCE).unwrap();
    }
    process::detach();
    (engine.stop(TIMEOUT).unwrap(), delivered.load(SeqCst))
}

#[test]
fn a_tail_sampler_that_hangs_at_the_end_costs_only_what_it_holds() {
    let (Summary { counts, .. }, delivered) = run(Some(Fault::StuckAtTheEnd), Fault::None);
    assert_eq!((delivered, counts.exported, counts[Cause::Export]), (1, 1, SPANS - 1));
    assert!(counts.is_complete());
}

#[test]
fn after_one_that_hangs_on_the_way_the_counts_say_that_they_are_too_low() {
    let (summary, delivered) = run(Some(Fault::StuckOnSpans), Fault::None);
    let counts = summary.counts;
    assert_eq!((delivered, counts.exported), (1, 1));
    assert!(counts[Cause::Export] > 0 && !counts.is_complete());
    assert!(summary.to_string().ends_with("neither read nor counted in time: 1"), "{summary}");
}

#[test]
fn what_a_slow_tail_sampler_or_sink_has_no_time_for_is_counted() {
    for (tail_sampler, sink) in [(Some(Fault::Slow), Fault::None), (None, Fault::Slow)] {
        let (Summary { counts, destinations, .. }, delivered) = run(tail_sampler, sink);
        assert!(delivered > 0 && counts[Cause::Export] > 0, "{counts}");
        assert_eq!((destinations[1].1.exported, counts.recorded()), (delivered, SPANS));
    }
}

#[test]
fn a_sink_that_hangs_keeps_no_other_from_delivering() {
    let (summary, delivered) = run(None, Fault::StuckAtTheEnd);
    assert_eq!(delivered, SPANS);
    assert_eq!(
        summary.line("both"),
        "other: 0 of 10000 spans exported, 10000 lost: they did not reach a destination; \
         good: 10000 of 10000 spans exported"
    );
    let (summary, delivered) = run(None, Fault::StuckOnSpans);
    assert!(delivered == 1 && !summary.counts.is_complete(), "{summary}");
}
