//! `--keep slow` beside `--keep all`, on requests of which a few are made slow.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use kernspan::{names, task};
use prost::Message;

use crate::count;
use crate::measure::{peak_mib, process_cpu_ns};

kernspan::domain!(PHASES = "bench::phases");
kernspan::domain!(OPS = "bench::op");

const REQUESTS: u32 = 100_000;
const REQUESTS_PER_SECOND: u32 = 4_000;
const PHASE_NAMES: [&str; 4] =
    [names::PREPROCESS, names::PREFILL, names::DECODE, names::POSTPROCESS];
const OPERATORS: u32 = 200;
const SPANS_PER_REQUEST: u32 = 1 + PHASE_NAMES.len() as u32 + OPERATORS;
/// One request in so many is slow. The first of them comes after as many, which is the warm-up.
const SLOW_EVERY: u32 = 1_000;
const STALL: Duration = Duration::from_millis(5);
const MEMORY_SAMPLES: u32 = 5;

fn request(stalling_operator: Option<u32>) {
    let _request = task!(PHASES, names::INFERENCE);
    let per_phase = OPERATORS / PHASE_NAMES.len() as u32;
    for (first, name) in (0..).step_by(per_phase as usize).zip(PHASE_NAMES) {
        let _phase = task!(PHASES, name);
        for index in first..first + per_phase {
            if stalling_operator == Some(index) {
                let _op = task!(OPS, "stall");
                std::thread::sleep(STALL);
            } else {
                drop(task!(OPS, "matmul"));
            }
        }
    }
}

/// Gives the process's CPU time for a span, and its peak memory after each part of the run.
pub fn serve() -> Vec<f64> {
    let session = kernspan::init().expect("kernspan did not start");
    let (started, mut peaks) = (Instant::now(), Vec::new());
    for number in 1..=REQUESTS {
        request((number % SLOW_EVERY == 0).then_some(number / SLOW_EVERY * 37 % OPERATORS));
        if number % 40 == 0 {
            let due = Duration::from_secs(number.into()) / REQUESTS_PER_SECOND;
            std::thread::sleep(due.saturating_sub(started.elapsed()));
        }
        peaks.extend((number % (REQUESTS / MEMORY_SAMPLES) == 0).then(peak_mib));
    }
    let totals = session.shutdown();
    // Stalls are spans too.
    assert!(totals.dropped == 0 && totals.recorded >= u64::from(REQUESTS * SPANS_PER_REQUEST));
    [process_cpu_ns() / totals.recorded as f64].into_iter().chain(peaks).collect()
}

#[derive(Message)]
struct Span {
    #[prost(bytes, tag = "1")]
    trace: Vec<u8>,
    #[prost(string, tag = "5")]
    name: String,
}

/// How many traces of an `.otlp` file are whole, and how many of those were made slow.
fn whole_traces(file: &[u8]) -> [usize; 2] {
    let mut traces: HashMap<Vec<u8>, (u32, bool)> = HashMap::new();
    for span in count::messages(file).flat_map(count::spans) {
        let span = Span::decode(&span[..]).expect("the span is not OTLP");
        let (spans, has_stalled) = traces.entry(span.trace).or_default();
        (*spans, *has_stalled) = (*spans + 1, *has_stalled || span.name == "stall");
    }
    traces.retain(|_, (spans, _)| *spans >= SPANS_PER_REQUEST);
    [traces.len(), traces.values().filter(|(_, has_stalled)| *has_stalled).count()]
}

/// Runs both modes, and prints their figures.
pub fn report() {
    let folder = tempfile::tempdir().expect("cannot make a temporary folder");
    let file = folder.path().join("kept.otlp");
    let path = file.to_string_lossy();
    let (url, received) = count::over_http(count::Manner::default());
    println!("| Mode | Spans exported | CPU per span, ns | Peak MiB after each fifth |");
    println!("|---|--:|--:|--:|");
    let modes = [("all", ("KERNSPAN_DETAIL_RATE", "0")), ("slow", ("KERNSPAN_OUTPUT", &*path))];
    let [all, slow] = modes.map(|(mode, more)| {
        let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*url), ("KERNSPAN_KEEP", mode), more];
        let figures = crate::in_child(&["keep", "serve"], &variables);
        let peaks: Vec<_> = figures[1..].iter().map(|mib| format!("{mib:.0}")).collect();
        let exported = received.swap(0, Ordering::SeqCst);
        println!("| `--keep {mode}` | {exported} | {:.0} | {} |", figures[0], peaks.join(", "));
        exported
    });
    let file = std::fs::read(&file).expect("no file was written");
    assert_eq!(count::in_file("otlp", &file), slow, "the file and the receiver differ");
    let [whole, planted] = whole_traces(&file);
    println!("\n{:.1} times fewer spans (target: at least 20).", all as f64 / slow as f64);
    println!("{planted} of {} slow requests are whole, among {whole}.", REQUESTS / SLOW_EVERY);
}
