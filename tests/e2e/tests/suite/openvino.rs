//! Unmodified OpenVINO from PyPI, with a real model.

use std::collections::{BTreeMap, BTreeSet};

use kernspan_tests::{Program, Trace, component, in_repository};

use crate::c_programs::program;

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
    for span in trace.in_scope("ov::op::cpu::exec") {
        operators.entry(span.trace_id).or_default().push(&span.name);
    }
    assert_eq!(operators.len(), INFERENCES);
    // OpenVINO's own account of its graph. It goes by whole microseconds, and so takes an operator
    // that was faster for one that did not run.
    let listed = |status| outcome.stdout.lines().filter_map(move |line| line.strip_prefix(status));
    let timed = BTreeSet::from_iter(listed("EXECUTED "));
    let known = BTreeSet::from_iter(listed("EXECUTED ").chain(listed("NOT_RUN ")));
    assert!(timed.len() > 50, "{}", outcome.stdout);
    let first = operators.values().next().unwrap();
    let traced = BTreeSet::from_iter(first.iter().copied());
    assert_eq!(traced.len(), first.len(), "{first:?}");
    assert!(timed.is_subset(&traced) && traced.is_subset(&known), "{traced:?}\n{}", outcome.stdout);
    assert!(operators.values().all(|names| names == first));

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

/// Two synchronous inferences, then two asynchronous ones at once.
fn small_model(arguments: &[&str], domains: &str) -> Trace {
    let command = [component("venv").join("bin/python"), program("openvino_modes.py")];
    let program = Program::external(command.into_iter().chain(arguments.iter().map(Into::into)));
    let outcome = program.env("KERNSPAN_DOMAINS", domains).run_launched();
    assert!(outcome.succeeded().stderr.ends_with("spans exported\n"), "{}", outcome.stderr);
    outcome.trace()
}

/// Gives the `InferenceID` of each trace.
fn one_trace_for_each_inference(arguments: &[&str]) -> Vec<Option<u64>> {
    let trace = small_model(arguments, "");
    let work: Vec<_> = trace.in_scope("ov::phases::cpu::inference").collect();
    assert_eq!(trace.one("Compile model").parent, 0);
    assert_eq!(trace.trace_count(), work.len() + 1, "{}", trace.shape());
    assert_eq!(trace.in_scope("tbb").chain(trace.in_scope("ov::op::cpu::details")).count(), 0);

    let ids = work.into_iter().map(|work| {
        let spans = || trace.spans.iter().filter(|span| span.trace_id == work.trace_id);
        for (node, kind) in [("dense", "FullyConnected"), ("classes", "Softmax")] {
            let operators = spans().filter(|span| span.name == node);
            let found: Vec<_> =
                operators.map(|op| (op.parent, &op.attributes["op.type"])).collect();
            assert_eq!(found, [(work.id, &kind.into())], "{}", trace.shape());
        }
        let softmax = spans().find(|span| span.name == "softmax").expect("oneDNN's true name");
        assert_eq!(trace.parent(softmax).unwrap().name, "classes");
        let region = trace.parent(work)?;
        assert_eq!((region.parent, &region.name[..]), (0, "Inference::pipeline"));
        Some(region.attributes["InferenceID"].as_u64().unwrap())
    });
    let ids: Vec<_> = ids.collect();
    assert_eq!(BTreeSet::from_iter(ids.iter().flatten()).len(), ids.iter().flatten().count());
    ids
}

#[test]
fn several_streams() {
    assert_eq!(one_trace_for_each_inference(&["CPU", "NUM_STREAMS=2"]).iter().flatten().count(), 4);
}

#[test]
fn one_thread_has_no_region_around_a_synchronous_inference() {
    let ids = one_trace_for_each_inference(&["CPU", "INFERENCE_NUM_THREADS=1"]);
    assert_eq!(Vec::from_iter(ids.iter().map(Option::is_some)), [false, false, true, true]);
}

#[test]
fn the_auto_device() {
    assert_eq!(one_trace_for_each_inference(&["AUTO:CPU"]).len(), 4);
    let throughput = ["AUTO:CPU", "PERFORMANCE_HINT=CUMULATIVE_THROUGHPUT"];
    assert_eq!(one_trace_for_each_inference(&throughput).len(), 4);
}

#[test]
fn the_hetero_device() {
    assert_eq!(one_trace_for_each_inference(&["HETERO:CPU"]).len(), 4);
}

#[test]
fn the_batch_device() {
    // The last two make one batch, unless the timeout falls between them.
    let ids = one_trace_for_each_inference(&["BATCH:CPU(2)", "AUTO_BATCH_TIMEOUT=200"]);
    assert!([3, 4].contains(&ids.len()), "{ids:?}");
}

#[test]
fn patterns_pick_the_depth_of_detail() {
    let scopes = |domains| {
        let trace = small_model(&["CPU", "NUM_STREAMS=2"], domains);
        assert_eq!(trace.named("Inference::pipeline").count(), 4);
        Vec::from_iter(BTreeSet::from_iter(trace.spans.into_iter().map(|span| span.scope)))
            .join(" ")
    };
    assert_eq!(scopes("ov::phases::inference"), "ov::phases::inference");
    let phases = "ov::phases ov::phases::cpu::inference ov::phases::inference";
    assert_eq!(scopes("-dnnl,-*::exec"), format!("ov::op::cpu::details {phases}"));
}
