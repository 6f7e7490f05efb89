//! Measures kernspan beside fastrace, the OpenTelemetry SDK and tracing-opentelemetry.
//!
//! `cargo run --release -p kernspan-bench`. docs/reference/performance.md has the method.

mod count;
mod delivery;
mod idle;
mod keep;
mod measure;
mod soak;
mod subjects;

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;

use measure::{BURST_SPANS, STEADY_SPANS, median};

const ROUNDS: usize = 5;

/// The name, the title, and whether it exports.
const SUBJECTS: [(&str, &str, bool); 6] = [
    ("clock", "two `rdtsc` reads", false),
    ("off", "kernspan, tracing off", false),
    ("kernspan", "kernspan", true),
    ("fastrace", "fastrace `LocalSpan`", true),
    ("opentelemetry", "OpenTelemetry SDK", true),
    ("tracing-opentelemetry", "tracing-opentelemetry", true),
];

/// The figures of each round, by what was measured.
#[derive(Default)]
struct Figures(BTreeMap<(&'static str, &'static str), Vec<Vec<f64>>>);

impl Figures {
    fn add(&mut self, subject: &'static str, variant: &'static str, variable: (&str, &str)) {
        // A rate that is never reached, so that the cap's bookkeeping is measured too.
        let figures =
            in_child(&[subject, variant], &[variable, ("KERNSPAN_DETAIL_RATE", "1000000000")]);
        self.0.entry((subject, variant)).or_default().push(figures);
    }

    fn rounds(&self, subject: &'static str, variant: &'static str, column: usize) -> Vec<f64> {
        self.0[&(subject, variant)].iter().map(|round| round[column]).collect()
    }

    fn median(&self, subject: &'static str, variant: &'static str, column: usize) -> f64 {
        median(self.rounds(subject, variant, column))
    }

    /// Divides within each round, where the machine was in the same state for both.
    fn ratio(
        &self,
        [above, below]: [&'static str; 2],
        variant: &'static str,
        column: usize,
    ) -> f64 {
        let rounds = self
            .rounds(above, variant, column)
            .into_iter()
            .zip(self.rounds(below, variant, column));
        median(rounds.map(|(above, below)| above / below).collect())
    }
}

/// Runs one measurement in a process of its own, and gives its figures.
fn in_child(arguments: &[&str], variables: &[(&str, &str)]) -> Vec<f64> {
    let mut child = Command::new(std::env::current_exe().expect("the benchmark has a path"));
    child.args(arguments).env_clear().env("OTEL_LOG_LEVEL", "warn").envs(variables.iter().copied());
    let output = child.stderr(Stdio::inherit()).output().expect("the measurement did not start");
    assert!(output.status.success(), "{arguments:?} failed");
    let figures = String::from_utf8_lossy(&output.stdout);
    figures.split_whitespace().map(|figure| figure.parse().expect("a number")).collect()
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let figures = match &arguments[..] {
        [] => return report(&measure_all()),
        [part] if part == "delivery" => return delivery::report(),
        [part] if part == "keep" => return keep::report(),
        [part, _] if part == "keep" => keep::serve(),
        [part] if part == "soak" => return soak::report(20),
        [part, minutes] if part == "soak" => {
            return soak::report(minutes.parse().expect("minutes"));
        }
        [part, minutes] if part == "soaking" => soak::record(minutes.parse().expect("minutes")),
        [part] if part == "idle" => return idle::report(),
        [part] if part == "idling" => idle::sit(),
        [part, subject, rate, seconds] if part == "paced" => {
            let number = |text: &str| text.parse().expect("a number");
            delivery::paced(subject, number(rate), number(seconds))
        }
        [subject, _] if subject == "burst" => measure::burst(),
        [subject, _] if subject == "launches" => measure::launches(),
        [subject, variant] => measure::steady(subject, variant == "fields"),
        _ => panic!(
            "the benchmark takes no argument, `delivery`, `soak [MINUTES]`, `idle` or `keep`"
        ),
    };
    println!("{}", figures.iter().map(f64::to_string).collect::<Vec<_>>().join(" "));
}

/// A busy machine adds a few stalls, which are spans too.
fn assert_all_arrived(found: u64, made: u64, subject: &str) {
    assert!((made..made + 100).contains(&found), "{found} of {made} spans of {subject} arrived");
}

/// Subjects take turns, so that a change in the machine's speed meets them all.
fn measure_all() -> Figures {
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build; use --release");
    }
    let (url, received) = count::over_http(count::Manner::default());
    let folder = tempfile::tempdir().expect("cannot make a temporary folder");
    let mut figures = Figures::default();
    for round in 1..=ROUNDS {
        eprintln!("round {round} of {ROUNDS}");
        for (subject, _, exports) in SUBJECTS {
            for variant in ["plain", "fields"] {
                figures.add(subject, variant, ("OTEL_EXPORTER_OTLP_ENDPOINT", &url));
                let expected = if exports { STEADY_SPANS } else { 0 };
                assert_all_arrived(received.swap(0, Ordering::SeqCst), expected, subject);
            }
        }
        figures.add("launches", "cuda", ("OTEL_EXPORTER_OTLP_ENDPOINT", &url));
        received.store(0, Ordering::SeqCst);
        for extension in ["otlp", "jsonl"] {
            let file = folder.path().join("burst").with_extension(extension);
            figures.add("burst", extension, ("KERNSPAN_OUTPUT", &file.to_string_lossy()));
            let bytes = std::fs::read(&file).expect("the burst wrote no file");
            assert_all_arrived(count::in_file(extension, &bytes), BURST_SPANS + 1, "the burst");
            std::fs::remove_file(file).expect("cannot remove the file");
        }
    }
    figures
}

fn report(figures: &Figures) {
    let time = |subject, variant| figures.median(subject, variant, 0);
    let cpu = |subject| figures.median(subject, "plain", 2);
    println!(
        "| Per span | Calling thread, ns | With two fields, ns | Allocations | Whole process, ns |"
    );
    println!("|---|--:|--:|--:|--:|");
    for (subject, title, exports) in SUBJECTS {
        let (plain, allocations) = (time(subject, "plain"), figures.median(subject, "plain", 1));
        let fields = if subject == "clock" {
            String::new()
        } else {
            format!("{:.1}", time(subject, "fields"))
        };
        let cpu = if exports { format!("{:.0}", cpu(subject)) } else { String::new() };
        println!("| {title} | {plain:.1} | {fields} | {allocations:.2} | {cpu} |");
    }

    let worst = |rounds: [Vec<f64>; 2]| rounds.concat().into_iter().fold(0.0, f64::max);
    let allocations =
        worst(["plain", "fields"].map(|variant| figures.rounds("kernspan", variant, 1)));
    let peak = worst(["otlp", "jsonl"].map(|extension| figures.rounds("burst", extension, 2)));
    let against_fastrace = |variant| figures.ratio(["fastrace", "kernspan"], variant, 0);
    println!("\n| Figure | Measured | Target | |\n|---|--:|--:|---|");
    for (title, value, is_ceiling, target) in [
        ("marker ÷ two clock reads", figures.ratio(["kernspan", "clock"], "plain", 0), true, 1.35),
        ("allocations per marker, worst round", allocations, true, 0.0),
        ("fastrace ÷ marker", against_fastrace("plain"), false, 2.0),
        ("fastrace ÷ marker, two fields", against_fastrace("fields"), false, 2.0),
        ("marker with tracing off, ns", time("off", "plain").max(time("off", "fields")), true, 3.0),
        (
            "process CPU, OpenTelemetry SDK ÷ kernspan",
            figures.ratio(["opentelemetry", "kernspan"], "plain", 2),
            false,
            10.0,
        ),
        ("peak MiB in a burst of 1,000,000 with none lost, worst round", peak, true, 128.0),
    ] {
        let (sign, met) =
            if is_ceiling { ("≤", value <= target) } else { ("≥", value >= target) };
        println!(
            "| {title} | {value:.2} | {sign} {target} | {} |",
            if met { "met" } else { "MISSED" }
        );
    }
    println!(
        "\nCold start: the first marker takes {:.1} µs, and a marker of the burst that follows {:.1} ns.",
        figures.median("burst", "otlp", 0) / 1e3,
        figures.median("burst", "otlp", 1),
    );
    let launch = figures.median("launches", "cuda", 0);
    println!("Joining and delivering a CUDA launch with its marker takes {launch:.0} ns of CPU.");
}
