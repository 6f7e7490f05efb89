//! Planted faults, in real runs under Intel's loader and PTI.

use kernspan_tests::{Outcome, Program};

use super::planted::{self, CASE, KINDS, SLOWER, WARM_UP};
use super::{json_explanation, top_cause};
use crate::in_session;
use crate::viewing::kernspan;

fn run(program: &Program, case: &str, keep: &str) -> Outcome {
    let outcome = program.clone().env(CASE, case).env("KERNSPAN_KEEP", keep).run_alone();
    outcome.succeeded();
    outcome
}

fn model() -> Program {
    in_session(planted::run)
        .on_soft_gpu()
        .env(kernspan_gpu_client::soft_gpu::LOG_VARIABLE, "/dev/null")
}

/// `kernspan.slow.cause` of the faulty request.
fn recorded_cause(outcome: &Outcome) -> String {
    let (trace, id) =
        (outcome.trace(), u128::from_str_radix(outcome.printed("faulty"), 16).unwrap());
    let root = trace.named("request").find(|span| span.trace_id == id).unwrap();
    root.attributes["kernspan.slow.cause"].as_str().unwrap_or_default().to_owned()
}

/// The faults dwarf any delay that a loaded machine adds.
#[test]
fn a_large_fault_is_named_first_and_on_the_span_that_is_kept() {
    let program = model().env("KERNSPAN_SLOW_OVER", "1500ms");
    for (seed, keep) in [(0, "slow"), (1, "slow"), (1, "all"), (2, "slow")] {
        let outcome = run(&program, &format!("{seed} 2000000"), keep);
        let found = json_explanation(program.folder(), &["alone.otlp", outcome.printed("faulty")]);
        assert_eq!(top_cause(&found), outcome.printed("cause"), "{found}");
        assert_eq!(
            recorded_cause(&outcome),
            if keep == "slow" { outcome.printed("cause") } else { "" }
        );
    }
}

#[test]
#[ignore = "a benchmark: run scripts/bench-explain"]
fn benchmark_explain() {
    let program = model();
    let setting = |name, default: &str| std::env::var(name).unwrap_or(default.to_owned());
    let (keep, seeds) = (setting("KEEP", "all"), setting("SEEDS", "100..200"));
    let bounds: Vec<usize> = seeds.split("..").map(|bound| bound.parse().unwrap()).collect();
    // Until it has a p99, `--keep slow` keeps only what takes twice the median.
    let program = program.env(WARM_UP, if keep == "slow" { "100" } else { "0" });
    let (mut right, mut cases) = ([0; KINDS.len()], [0; KINDS.len()]);
    let (mut ordinary, mut recorded) = (0, 0);
    for seed in bounds[0]..bounds[1] {
        let outcome = run(&program, &seed.to_string(), &keep);
        let [faulty, cause] = ["faulty", "cause"].map(|key| outcome.printed(key));
        let text = |trace| kernspan(program.folder(), &["explain", "alone.otlp", trace]).stdout;
        let found = top_cause(&json_explanation(program.folder(), &["alone.otlp", faulty]));
        cases[seed % KINDS.len()] += 1;
        right[seed % KINDS.len()] += usize::from(found.starts_with(cause));
        recorded += usize::from(keep == "slow" && recorded_cause(&outcome).starts_with(cause));
        if !found.starts_with(cause) {
            println!("seed {seed} had {cause}\n{}", text(faulty));
        }
        match text(outcome.printed("ordinary")) {
            text if text.contains("It is not unusual.") => ordinary += 1,
            text => println!("seed {seed} had no fault in this one\n{text}"),
        }
    }
    println!("\n--keep {keep}");
    for ((kind, right), cases) in KINDS.iter().zip(right).zip(cases) {
        println!("{kind:>14}: {right} of {cases}");
    }
    let [right, cases] = [right, cases].map(|counts| counts.iter().sum::<usize>());
    println!("named first: {right} of {cases}\nwith no fault, and not unusual: {ordinary}");
    if keep == "slow" {
        println!("named in kernspan.slow.cause: {recorded}");
    }
    assert!(100 * right >= 95 * cases);
}

#[test]
#[ignore = "a benchmark: run scripts/bench-explain"]
fn benchmark_diff() {
    let program = model().env(WARM_UP, "50");
    let (mut alarms, mut noticed, mut found) = (0, 0, 0);
    for seed in (0..20).map(|seed| seed.to_string()) {
        run(&program, &seed, "all");
        std::fs::rename(program.folder().join("alone.otlp"), program.folder().join("a.otlp"))
            .unwrap();
        let [same, slower] = ["0", "20"].map(|percent| {
            run(&program.clone().env(SLOWER, percent), &seed, "all");
            kernspan(program.folder(), &["diff", "a.otlp", "alone.otlp", "--fail-over", "10"])
        });
        alarms += usize::from(!same.status.success());
        noticed += usize::from(!same.stdout.starts_with("No change"));
        found += usize::from(slower.stderr.contains("kernel spin_attention is"));
        if !same.stdout.starts_with("No change") {
            println!("seed {seed} had no change\n{}{}", same.stdout, same.stderr);
        }
    }
    println!("\nof 20 pairs of the same code, {noticed} show a change and {alarms} fail over 10%");
    println!("of 20 pairs with a kernel 20% slower, {found} fail with its name");
    assert!(found > 0);
}
