//! The fuzzer's seeds, and the inputs with which it once found a fault.

use std::path::Path;
use std::{fs, panic};

use kernspan_parser_checks::CHECKS;

#[test]
fn each_case_passes_its_check() {
    let mut failed = Vec::new();
    for (target, check) in CHECKS {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/cases").join(target);
        let cases = Vec::from_iter(fs::read_dir(folder).unwrap().map(|case| case.unwrap().path()));
        assert!(!cases.is_empty(), "{target} has no case");
        let fails = |case: &_| panic::catch_unwind(|| check(&fs::read(case).unwrap())).is_err();
        failed.extend(cases.into_iter().filter(fails));
    }
    assert!(failed.is_empty(), "{failed:#?}");
}

/// The saved cases are too few to have every kind of span.
#[test]
fn spans_made_of_noise_pass_their_check() {
    let mut state = 1u64;
    let mut byte = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        // Small bytes give times that lie together, and names with a meaning.
        (state >> 56) as u8 % if state >> 40 & 7 == 0 { 255 } else { 64 }
    };
    (0..100)
        .for_each(|_| kernspan_parser_checks::spans(&Vec::from_iter((0..3000).map(|_| byte()))));
}
