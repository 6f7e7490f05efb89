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
