//! Delivery to receivers and files: transports, settings, failures, caps and metrics.

mod adapter;
mod caps;
mod collector;
mod compressed;
mod delivery;
mod files;
mod kubernetes;
mod malformed;
pub mod metrics;
mod proxies;
mod send;
mod settings;
mod transports;

use std::time::Duration;

use kernspan::task;
use kernspan_tests::{Program, built};

use crate::{OPS, PATIENT, PHASES, in_session};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const PROTOCOL: &str = "OTEL_EXPORTER_OTLP_PROTOCOL";
const PROTOCOLS: [&str; 3] = ["http/protobuf", "http/json", "grpc"];

const ALL_SENT: &str = "10 spans recorded: 10 exported, 0 folded, 0 dropped";
const ALL_LOST: &str = "10 spans recorded: 0 exported, 0 folded, 10 dropped (export: 10)";

/// Records ten spans, and prints its totals.
fn ten_spans(timeout: Duration) -> Program {
    Program::new(|| {
        let session = kernspan::builder().shutdown_timeout(timeout).init().unwrap();
        (0..10).for_each(|_| drop(task!(OPS, "op")));
        println!("totals={}", session.shutdown());
    })
}

/// Spans with all that a marker can have.
fn varied_spans(operators: u32) {
    let request = task!(PHASES, "request", model = "mini\"lm\0é", ratio = 0.1, cached = false);
    kernspan::event!(OPS, "event", n = -1, huge = u64::MAX);
    (0..operators).for_each(|n| drop(task!(OPS, "op", n = n)));
    request.fail("no luck");
    drop(request);
    drop(kernspan::span!(PHASES, "waiting"));
}

fn varied_program(operators: u32) -> Program {
    in_session(|| varied_spans(operators)).env("KERNSPAN_SHUTDOWN_TIMEOUT", "60s")
}

/// The `kernspan` command.
fn command(arguments: &[&str]) -> Program {
    Program::external([built("kernspan")].into_iter().chain(arguments.iter().map(Into::into)))
}
