//! Unmodified Python programs that emit ITT.

use std::collections::BTreeSet;

use kernspan_tests::{Program, Trace, component};

use crate::c_programs::program;

fn trace_of(script: &str) -> Trace {
    let program = Program::external([component("venv").join("bin/python"), program(script)]);
    let packages = component("itt-clients").join("lib/python3/site-packages");
    let outcome = program.env("PYTHONPATH", packages).run_launched();
    let trace = outcome.trace();
    assert!(outcome.stderr.ends_with("spans exported\n"), "{}", outcome.stderr);
    trace
}

#[test]
fn pytorchs_operators_and_its_forked_workers_are_in_the_epochs_trace() {
    let trace = trace_of("torch_loader.py");
    let epoch = trace.one("epoch");
    assert!(trace.spans.iter().all(|span| span.parent == 0 || trace.parent(span).is_some()));
    let parents =
        |name| Vec::from_iter(trace.named(name).map(|span| &trace.parent(span).unwrap().name));
    assert_eq!(parents("aten::linear"), ["step"; 4]);
    assert_eq!(parents("aten::rand"), ["sample"; 8]);

    let pid = |span: &kernspan_tests::Span| span.resource["process.pid"].as_i64();
    let workers: BTreeSet<_> = trace.named("sample").map(pid).collect();
    assert!(workers.len() == 2 && !workers.contains(&pid(epoch)));
    assert!(trace.named("sample").all(|sample| sample.trace_id == epoch.trace_id));
}

#[test]
fn intels_python_package_has_its_tasks_events_and_pauses_recorded() {
    let trace = trace_of("python_ittapi.py");
    assert_eq!(trace.shape(), "outer(decorated, first, second, event, afterwards)");
    assert!(trace.one("first").end < trace.one("second").end);
    assert_eq!(trace.one("outer").attributes["thread.name"], "python main");
}
