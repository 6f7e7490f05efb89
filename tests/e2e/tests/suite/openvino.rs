//! Unmodified OpenVINO from PyPI, with a real model.

use std::collections::BTreeMap;

use kernspan_tests::{Program, component, in_repository};

const INFERENCES: usize = 6;

fn check(mode: &str) {
    let (python, model) =
        (component("venv").join("bin/python"), component("minilm").join("model.onnx"));
    let script = in_repository("examples/openvino/infer.py");
    let options =
        ["--list-operators", "--mode", mode, "--count", &INFERENCES.to_string()].map(Into::into);
    let program = Program::external([python, script, model].into_iter().chain(options));
    let outcome = program.run_launched();
    let trace = outcome.trace();
    assert!(outcome.stderr.ends_with("spans exported\n"), "{}", outcome.stderr);

    let mut operators: BTreeMap<u128, Vec<&str>> = BTreeMap::new();
    for span in trace.in_scope("ov::op::cpu::details") {
        operators.entry(span.trace_id).or_default().push(&span.name);
    }
    assert_eq!(operators.len(), INFERENCES);
    // OpenVINO's own account of the graph that it runs.
    let mut expected: Vec<&str> =
        outcome.stdout.lines().filter_map(|line| line.strip_prefix("operator ")).collect();
    expected.sort_unstable();
    assert!(expected.len() > 100, "{}", outcome.stdout);
    for names in operators.values_mut() {
        names.sort_unstable();
        assert_eq!(*names, expected);
    }

    let roots = trace.spans.iter().filter(|span| trace.parent(span).is_none());
    let others: Vec<_> = roots
        .filter(|root| !operators.contains_key(&root.trace_id))
        .map(|root| &root.name)
        .collect();
    assert_eq!(others, ["Read model", "Compile model"]);
    assert_eq!(trace.trace_count(), INFERENCES + 2);
}

#[test]
fn each_synchronous_inference_is_one_trace_with_all_its_operators() {
    check("sync");
}

#[test]
fn each_asynchronous_inference_is_one_trace_with_all_its_operators() {
    check("async");
}
