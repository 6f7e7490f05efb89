//! `explain --tempo`. With `RECORDINGS=FOLDER`, Tempo's answers are recorded anew for `fetch`.

use kernspan_tests::{Tempo, eventually};
use serde_json::json;

use crate::fetch::recording::Recording;
use crate::fetch::two_engines::{self, Run};
use crate::fetch::{command, explain, unlinked};

#[test]
#[ignore = "needs Tempo"]
fn a_request_that_two_engines_served_has_the_cause_that_their_files_give() {
    let program = two_engines::program();
    for keep in ["all", "slow"] {
        let tempo = Tempo::start();
        let run = Run::of(&program, keep, &tempo.endpoint());
        Recording::check(&format!("tempo-{keep}"), run, "--tempo", &tempo.url());
    }
}

#[test]
#[ignore = "needs Tempo"]
fn a_tenant_gets_the_same_through_low_limits_on_searches() {
    let program = two_engines::program().env("OTEL_EXPORTER_OTLP_HEADERS", "X-Scope-OrgID=team-a");
    let search = json!({"default_result_limit": 10, "max_result_limit": 30, "max_duration": "20m"});
    let tempo = Tempo::start_with(
        json!({"multitenancy_enabled": true, "query_frontend": {"search": search}}),
    );
    let (run, url) = (Run::of(&program, "all", &tempo.endpoint()), tempo.url());
    let backend = ["--tempo", &url, "--header", "X-Scope-OrgID: team-a"];
    run.wait_for(&backend);
    run.assert_causes(&backend);

    let nobody = explain(&backend[..2], run.trace("last"));
    nobody.run().said_once("401 Unauthorized: no org id");
    let other = nobody.env("KERNSPAN_QUERY_HEADERS", "X-Scope-OrgID=team-b");
    other.run().said_once("has no trace");
}

#[test]
#[ignore = "needs Tempo"]
fn causes_that_no_link_leads_to_are_found() {
    // The spans are old. With much more than these 20 years, Tempo's seconds overflow.
    let tempo = Tempo::start_with(json!({
        "live_store": {"wal": {"ingestion_time_range_slack": "175200h"}},
        "backend_worker": {"compaction": {"block_retention": "175200h"}},
    }));
    let files = unlinked::real_files();
    let files = files.each_ref().map(|file| file.to_str().unwrap());
    let options = ["send", "--endpoint", &tempo.endpoint(), "made-up.jsonl"];
    let send = command(&[&options[..], &files].concat());
    std::fs::write(send.folder().join("made-up.jsonl"), unlinked::made_up()).unwrap();
    send.run().succeeded();
    eventually(|| unlinked::check_causes(&["--tempo", &tempo.url()]));
    Recording::make("tempo-unlinked", Run::default(), &tempo.url(), |url| {
        unlinked::check_causes(&["--tempo", url]).unwrap();
    });
}
