use kernspan_analysis::{Diff, Run, Style, Verdict};

use crate::simulator::Simulator;

struct Program {
    seed: u64,
    requests: usize,
    gemm: u64,
    norms: u64,
    last: &'static str,
}

const BASE: Program = Program { seed: 1, requests: 100, gemm: 1000, norms: 2, last: "relu" };

/// Each time is off by up to a fifth, and the first request is cold.
fn run(Program { mut seed, requests, gemm, norms, last }: Program) -> Run {
    let mut noisy = |us: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        us * (800 + (seed >> 33) % 401) / 1000
    };
    let mut it = Simulator::default();
    for number in 0..requests {
        it.root("request", |it| {
            it.op("tokenize", |it| it.now += noisy(if number == 0 { 90_000 } else { 500 }));
            it.kernel("gemm", noisy(gemm));
            (0..norms).for_each(|_| it.kernel("norm", noisy(100)));
            it.kernel(last, noisy(50));
            it.synchronize();
        });
    }
    Run::read(&mut |visit| it.read(visit)).unwrap()
}

#[test]
fn runs_of_one_program_differ_only_by_noise() {
    let first = run(BASE);
    for seed in 2..40 {
        let diff = Diff::new(&first, &run(Program { seed, ..BASE }));
        assert!(diff.rows.iter().all(|row| row.verdict == Verdict::Same), "{diff:?}");
        assert_eq!((diff.rows.len(), diff.over(0.0).count()), (5, 0));
    }
}

#[test]
fn changes_are_found_and_only_those_over_the_limit_fail() {
    let changed = || run(Program { seed: 2, gemm: 1200, norms: 3, last: "gelu", ..BASE });
    let diff = Diff::new(&run(BASE), &changed());
    let expected = "\
5 changed; 1 within the noise. Requests: 100 in A, 100 in B.

Markers    Verdict   A each   B each  Change  Noise  Calls a request  A request
  request   slower  1.74 ms  2.08 ms  +19.2%  ±5.2%                1    +336 µs

Kernels and copies     Verdict   A each   B each  Change  Noise  Calls a request  A request
  gemm                  slower   987 µs  1.23 ms  +24.9%  ±8.8%                1    +246 µs
  norm              more calls  99.0 µs  99.5 µs   +0.5%  ±3.7%            2 → 3    +101 µs
  relu                 removed  49.0 µs                                    1 → 0   -49.0 µs
  gelu                   added           48.1 µs                           0 → 1   +48.1 µs
";
    let text = diff.render(&Style::default(), false);
    assert_eq!(text, expected, "\n{text}");
    let over = |percent| diff.over(percent).map(|row| &*row.name).collect::<Vec<_>>();
    assert_eq!((over(10.0), over(30.0)), (vec!["request", "gemm"], vec![]));
    assert_eq!(Diff::new(&changed(), &run(BASE)).over(0.0).count(), 0);
}

#[test]
fn a_longer_run_is_no_change_and_a_few_calls_are_not_judged() {
    let diff = Diff::new(&run(BASE), &run(Program { seed: 2, requests: 700, ..BASE }));
    assert!(diff.rows.iter().all(|row| row.verdict == Verdict::Same), "{diff:?}");
    let diff = Diff::new(&run(BASE), &run(Program { requests: 2, gemm: 9000, ..BASE }));
    assert!(diff.rows.iter().all(|row| row.verdict == Verdict::TooFew), "{diff:?}");
}
