//! Which service a process's spans belong to.

use kernspan::task;
use kernspan_tests::Program;

use crate::{OPS, in_session, this_test_again};

#[test]
fn resources_name_this_library() {
    for outcome in in_session(|| drop(task!(OPS, "op"))).run_both() {
        let resource = outcome.trace().one("op").resource.clone();
        let found =
            ["name", "language", "version"].map(|key| &resource[format!("telemetry.sdk.{key}")]);
        assert_eq!(found, ["kernspan", "rust", env!("CARGO_PKG_VERSION")]);
    }
}

#[test]
fn a_process_with_variables_of_its_own_is_the_service_that_its_sdk_would_be() {
    const LIST: &str = "OTEL_RESOURCE_ATTRIBUTES";
    let program = Program::new(|| {
        if let Ok(name) = std::env::var("CHILD") {
            return drop(task!(OPS, name));
        }
        for (child, name, value) in [
            ("inherits", "UNRELATED", "1"),
            ("named", "OTEL_SERVICE_NAME", "ranker"),
            ("listed", LIST, "service.name=loses, service.version = 1%2C2"),
            ("garbled", LIST, "service.version=3,b"),
        ] {
            assert!(
                this_test_again().env("CHILD", child).env(name, value).status().unwrap().success()
            );
        }
    });
    let program = program.env("OTEL_SERVICE_NAME", "front").env(LIST, "service.version=1");
    let trace = program.run_launched().trace();
    for (child, expected) in [
        ("inherits", ["front", "1"]),
        ("named", ["ranker", "1"]),
        ("listed", ["front", "1,2"]),
        ("garbled", ["front", "1"]),
    ] {
        let resource = &trace.one(child).resource;
        assert_eq!([&resource["service.name"], &resource["service.version"]], expected, "{child}");
    }
}
