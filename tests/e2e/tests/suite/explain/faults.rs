//! Planted faults, in real runs under Intel's loader and PTI.

use kernspan_tests::{Outcome, Program};

use super::planted::{self, CASE, KINDS};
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
fn benchmark() {
    let program = model();
    let setting = |name, default: &str| std::env::var(name).unwrap_or(default.to_owned());
    let (keep, first) =
        (setting("KEEP", "all"), setting("FIRST_SEED", "0").parse::<usize>().unwrap());
    let (mut right, mut cases, mut ordinary) = ([0; KINDS.len()], [0; KINDS.len()], 0);
    let (mut kept, mut recorded) = (0, 0);
    for seed in first..first + 100 {
        let outcome = run(&program, &seed.to_string(), &keep);
        let [faulty, cause] = ["faulty", "cause"].map(|key| outcome.printed(key));
        let text = |trace| kernspan(program.folder(), &["explain", "alone.otlp", trace]).stdout;
        let is_right = top_cause(&json_explanation(program.folder(), &["alone.otlp", faulty]))
            .starts_with(cause);
        cases[seed % KINDS.len()] += 1;
        right[seed % KINDS.len()] += usize::from(is_right);
        let on_span = recorded_cause(&outcome);
        kept += usize::from(!on_span.is_empty());
        recorded += usize::from(on_span.starts_with(cause));
        if !is_right {
            println!("seed {seed} had {cause}\n{}", text(faulty));
        }
        match text(outcome.printed("ordinary")) {
            text if text.contains("It is not unusual.") => ordinary += 1,
            text => println!(
                "seed {seed} had no fault here: {}",
                text.lines().take(4).collect::<Vec<_>>().join(" ")
            ),
        }
    }
    println!("\n--keep {keep}");
    for ((kind, right), cases) in KINDS.iter().zip(right).zip(cases) {
        println!("{kind:>14}: {right} of {cases}");
    }
    let right: usize = right.iter().sum();
    println!(
        "named first: {right} of 100\nrequests with no fault that are not unusual: {ordinary} of 100"
    );
    if keep == "slow" {
        println!("kernspan.slow.cause is right: {recorded} of the {kept} that were judged slow");
    }
    assert!(right >= 95);
}
