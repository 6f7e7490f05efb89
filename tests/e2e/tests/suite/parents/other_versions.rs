//! Programs whose `opentelemetry` crate is not kernspan's version.

use kernspan_tests::{Program, built};

fn program(version: u32, set_up: &str) -> Program {
    Program::external([
        built(&format!("examples/opentelemetry_{version}")).as_os_str(),
        set_up.as_ref(),
    ])
}

#[test]
fn once_joined_their_spans_and_markers_nest_as_written() {
    for (version, set_up) in
        [27, 31].into_iter().flat_map(|it| [(it, "plain joined"), (it, "boxed joined")])
    {
        for outcome in program(version, set_up).run_both() {
            let trace = outcome.trace();
            assert_eq!(
                trace.shape(),
                "^under direct, ^marker(inner(op)), ^named, ^first, ^second",
                "{version} {set_up}"
            );
            assert!(
                !outcome.stderr.contains("opentelemetry") && !outcome.stderr.contains("parent"),
                "{}",
                outcome.stderr
            );
            let id = |id: u64| format!("{id:016x}");
            for (child, parent) in [
                ("under direct", "direct"),
                ("marker", "request"),
                ("op", "inner"),
                ("named", "request"),
            ] {
                assert_eq!(id(trace.one(child).parent), outcome.printed(parent), "{child}");
            }
            for marker in [trace.one("first"), trace.one("second")] {
                assert_eq!(
                    format!("{:032x}", marker.trace_id),
                    outcome.printed("trace of handler")
                );
                assert_eq!(marker.trace_id == 0xab, version == 27);
            }
            assert_eq!(outcome.printed("parent of inner"), id(trace.one("marker").id));
        }
    }
}

#[test]
fn a_marker_that_misses_its_spans_move_to_another_trace_gets_a_warning() {
    let outcome = program(27, "plain joined hasty").run_alone();
    let trace = outcome.said_once("got its parent after it was entered").trace();
    assert_eq!(["left behind", "first"].map(|it| trace.one(it).trace_id == 0xab), [false, true]);
}

#[test]
fn a_marker_in_a_field_that_another_layer_formats_takes_no_lock() {
    assert!(program(27, "logging joined").run_alone().trace().named("detokenize").count() > 0);
}

#[test]
fn unjoined_they_get_one_warning_however_they_are_set_up() {
    for (version, set_up) in [(27, "plain"), (27, "no layer of ours"), (31, "boxed")] {
        for outcome in program(version, set_up).run_both() {
            outcome
                .said_once(&format!("traces with opentelemetry 0.{version}, not 0.33"))
                .said_once("join_opentelemetry!");
        }
    }
}
