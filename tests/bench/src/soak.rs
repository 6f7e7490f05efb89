//! A long run at a high rate, to a receiver that keeps going away.

use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use prost::Message;

use crate::count::{self, Manner};
use crate::measure::{median, status_mib};
use crate::subjects::{self, SPANS_PER_REQUEST};

const TICKS_PER_SECOND: u32 = 100;
const REQUESTS_PER_TICK: u64 = 50;
/// In each minute, the seconds in which the receiver refuses. The queue outlasts only the first.
const OUTAGES: [[u64; 2]; 2] = [[10, 11], [25, 35]];
/// A check that was interrupted between its two readings tells nothing.
const MAX_READING_NS: u64 = 20_000;

kernspan::domain!(CLOCK = "bench::clock");

/// The start of each check, and how far that can be from the wall clock.
static ERRORS: Mutex<Vec<(u64, u64)>> = Mutex::new(Vec::new());

fn wall_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("it is after 1970").as_nanos() as u64
}

/// A span that carries the wall clock's readings around its beginning.
fn check_clock() {
    let (before, check, after) = (wall_ns(), kernspan::task!(CLOCK, "check"), wall_ns());
    check.record("readings", format!("{before} {after}"));
}

/// Gives the seconds that it took, the spans offered, recorded, exported, folded and dropped, then for each minute the median and the
/// highest resident memory.
pub fn record(minutes: u32) -> Vec<f64> {
    let session = kernspan::init().expect("kernspan did not start");
    let (started, mut ticks, mut memory) = (Instant::now(), 0, Vec::new());
    for _ in 0..minutes {
        let mut resident = Vec::new();
        for _ in 0..60 {
            for _ in 0..TICKS_PER_SECOND {
                (0..REQUESTS_PER_TICK).for_each(|_| subjects::kernspan_request(false));
                check_clock();
                ticks += 1;
                let next = Duration::from_secs(1) / TICKS_PER_SECOND * ticks;
                std::thread::sleep(next.saturating_sub(started.elapsed()));
            }
            resident.push(status_mib("VmRSS:"));
        }
        let highest = resident.iter().copied().fold(0.0, f64::max);
        memory.extend([median(resident), highest]);
    }
    let (seconds, totals) = (started.elapsed().as_secs_f64(), session.shutdown());
    eprintln!("{totals}");
    let offered = u64::from(ticks) * (REQUESTS_PER_TICK * SPANS_PER_REQUEST + 1);
    let counts = [offered, totals.recorded, totals.exported, totals.folded, totals.dropped];
    [vec![seconds], counts.map(|count| count as f64).into(), memory].concat()
}

/// The parts of a message that are in the field of this number.
macro_rules! parts {
    ($bytes:expr, $number:literal) => {{
        #[derive(Message)]
        struct Parts {
            #[prost(bytes = "bytes", repeated, tag = $number)]
            parts: Vec<prost::bytes::Bytes>,
        }
        Parts::decode($bytes).expect("the request is not OTLP").parts
    }};
}

fn note_checks(request: &[u8]) {
    #[derive(Message)]
    struct Span {
        #[prost(fixed64, tag = "7")]
        start: u64,
    }
    let resources = parts!(request, "1").into_iter();
    let is_ours = |scope: &prost::bytes::Bytes| {
        parts!(scope.clone(), "1").into_iter().any(|it| parts!(it, "1") == [CLOCK.name()])
    };
    let scopes = resources.flat_map(|resource| parts!(resource, "2")).filter(is_ours);
    for span in scopes.flat_map(|scope| parts!(scope, "2")) {
        let start = Span::decode(span.clone()).expect("the span is not OTLP").start;
        let values = parts!(span, "9").into_iter().flat_map(|attribute| parts!(attribute, "2"));
        let text = values.flat_map(|value| parts!(value, "1")).next().expect("it has its readings");
        let text = String::from_utf8_lossy(&text);
        let readings: Vec<u64> = text.split(' ').map(|it| it.parse().expect("a number")).collect();
        if readings[1] - readings[0] <= MAX_READING_NS {
            let error = start.abs_diff(readings[0]).max(start.abs_diff(readings[1]));
            ERRORS.lock().expect("no thread has panicked").push((start, error));
        }
    }
}

pub fn report(minutes: u32) {
    let outages = (0..u64::from(minutes)).flat_map(|minute| {
        OUTAGES.map(|outage| outage.map(|second| Duration::from_secs(60 * minute + second)))
    });
    let outages = outages.map(|[from, to]| from..to).collect();
    let (url, received) =
        count::over_http(Manner { outages, inspect: Some(note_checks), ..Manner::default() });
    let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", url.as_str()), ("KERNSPAN_DETAIL_RATE", "0")];
    let figures = crate::in_child(&["soaking", &minutes.to_string()], &variables);
    let [seconds, offered, recorded, exported, folded, dropped, ref memory @ ..] = figures[..]
    else {
        panic!("a figure is missing")
    };
    let received = received.load(Ordering::SeqCst) as f64;
    println!("| Minute | Median MiB | Highest MiB |\n|--:|--:|--:|");
    for (minute, [median, highest]) in (1..).zip(memory.as_chunks().0) {
        println!("| {minute} | {median:.0} | {highest:.0} |");
    }
    println!("\n{offered} spans in {seconds:.0} s, or {:.0} a second.", offered / seconds);
    println!(
        "Recorded {recorded}, exported {exported}, folded {folded}, dropped {dropped}; received {received}."
    );
    let errors = ERRORS.lock().expect("no thread has panicked");
    let worst_since = |since| {
        let errors = errors.iter().filter(|(start, _)| *start >= since).map(|(_, error)| *error);
        errors.max().expect("no check arrived") as f64 / 1e3
    };
    let (at_the_end, ever) = (worst_since(wall_ns() - 20_000_000_000), worst_since(0));
    println!(
        "Timestamps were within {at_the_end:.1} µs of the wall clock in the last 20 s, and {ever:.1} µs in all {} checks.",
        errors.len()
    );
    assert_eq!(
        [exported + folded + dropped, received],
        [recorded, exported],
        "the counts are not exact"
    );
    // A busy machine adds a few stalls, which are spans too.
    assert!((0.0..seconds).contains(&(recorded - offered)), "spans were missed or made up");
}
