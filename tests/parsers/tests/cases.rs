//! The fuzzer's seeds, and the inputs with which it once found a fault.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, panic};

use kernspan_parser_checks::{self as checks, CHECKS};

fn path_of(case: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/cases").join(case)
}

#[test]
fn each_case_passes_its_check() {
    let mut failed = Vec::new();
    for (target, check) in CHECKS {
        let folder = path_of(target);
        let cases = Vec::from_iter(fs::read_dir(folder).unwrap().map(|case| case.unwrap().path()));
        assert!(!cases.is_empty(), "{target} has no case");
        let fails = |case: &_| panic::catch_unwind(|| check(&fs::read(case).unwrap())).is_err();
        failed.extend(cases.into_iter().filter(fails));
    }
    assert!(failed.is_empty(), "{failed:#?}");
}

/// The fuzzer would take long to get past a seed that is refused at its first bytes.
#[test]
fn the_seeds_get_to_the_end_of_their_parsers() {
    let seed = |case: &str| fs::read(path_of(case)).unwrap();
    let texts = ["stat", "syscall", "maps", "cgroup-v1", "cgroup-v2", "switches"];
    let parsers = texts.into_iter().flat_map(|it| checks::kernel(&seed(&format!("kernel/{it}"))));
    assert_eq!(BTreeSet::from_iter(parsers).len(), 7);
    for version in ["3.10", "3.11", "3.14"] {
        let frames = checks::python(&seed(&format!("python/{version}")));
        let frames = Vec::from_iter(frames.iter().map(|it| (&*it.function, &*it.file, it.line)));
        assert_eq!(frames, [("serve", "模.py", 7); 2], "{version}");
    }
    let names = checks::elf(&seed("elf/running")).into_iter().map(|frame| frame.function);
    assert_eq!(Vec::from_iter(names.take(3)), ["in", "app::load<int>", "app::serve"]);
    assert_eq!(checks::payload(&seed("payload/nested")), 7);
    assert_eq!(checks::backend(&seed("backend/tempo"))[0], 3);
    assert_eq!(checks::backend(&seed("backend/jaeger"))[1], 4);
}

/// So many inputs of this length.
fn noise(count: usize, length: usize) -> Vec<Vec<u8>> {
    let mut state = 1u64;
    let mut byte = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        // Small bytes give times that lie together, and names with a meaning.
        (state >> 56) as u8 % if state >> 40 & 7 == 0 { 255 } else { 64 }
    };
    (0..count).map(|_| (0..length).map(|_| byte()).collect()).collect()
}

/// The saved cases are too few to have every kind of span.
#[test]
fn spans_made_of_noise_pass_their_check() {
    noise(100, 3000).iter().for_each(|input| checks::spans(input));
}

#[test]
fn requests_made_of_noise_pass_their_check_and_have_many_kinds_of_cause() {
    let kinds = BTreeSet::from_iter(noise(20, 300).iter().flat_map(|it| checks::requests(it)));
    assert!(kinds.len() >= 5, "{kinds:?}");
}
