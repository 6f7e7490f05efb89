//! Against a real Jaeger that is running, and has no traces yet. `JAEGER_URL` names its query API,
//! and `JAEGER_ENDPOINT` where it takes OTLP.

use super::recording::Recording;
use super::two_engines::{self, Run};

#[test]
#[ignore = "needs Jaeger"]
fn a_request_that_two_engines_served_has_the_cause_that_their_files_give() {
    let program = two_engines::program();
    let [url, endpoint] = ["JAEGER_URL", "JAEGER_ENDPOINT"].map(|it| std::env::var(it).expect(it));
    Recording::check("jaeger-slow", Run::of(&program, "slow", &endpoint), "--jaeger", &url);
}
