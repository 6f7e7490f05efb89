//! `kernspan_init` and `kernspan_shutdown`.

use std::path::PathBuf;
use std::sync::LazyLock;

use kernspan_tests::{Program, Receiver, Trace};

use crate::c_api::compile;
use crate::c_programs::program;
use crate::outside::{ROUND_TRIPS, with_round_trips};

static SERVER: LazyLock<PathBuf> =
    LazyLock::new(|| compile("c++ -std=c++17", &program("c_session.cpp"), "session"));

fn case(name: &str) -> Program {
    Program::external([SERVER.as_os_str(), name.as_ref()])
}

#[test]
fn a_session_alone_gets_itt_level_zero_and_opencl() {
    for outcome in with_round_trips(case("collectors")).run_both() {
        assert_eq!(outcome.trace().without_calls().shape(), ROUND_TRIPS);
    }
}

#[test]
fn settings_choose_the_destinations_and_errors_name_their_cause() {
    let receiver = Receiver::start();
    let server = case("settings").env("RECEIVER", receiver.url());
    let outcome = server.run();
    outcome.succeeded();
    for (key, text) in [
        ("before", "0 0 0"),
        ("unknown", "\"NO_SUCH\" is not a setting"),
        ("unwritable", "/dev/null/a.otlp"),
        ("garbled", "OTEL_SERVICE_NAME is not UTF-8"),
        ("errno", "42"),
        ("second", "a session is running already"),
        ("first", "1 1 1"),
    ] {
        assert!(outcome.printed(key).contains(text), "{key}: {}", outcome.printed(key));
    }
    let read = |file| Trace::read(&server.folder().join(file));
    for trace in [read("a.otlp"), read("b.jsonl"), receiver.trace()] {
        assert_eq!(trace.shape(), "request");
        assert_eq!(trace.one("request").resource["service.name"], "embedder");
    }
    assert_eq!(read("c.otlp").shape(), "again");
}

#[test]
fn an_exit_delivers_and_a_forks_shutdown_leaves_the_session_running() {
    for outcome in case("fork").run_both() {
        assert_eq!(outcome.trace().shape(), "request(worker, after)");
    }
}
