//! The real backends' answers, as they came.

use kernspan_tests::Trace;
use serde_json::Value;

use super::recording::{Recording, UNKNOWN};
use super::{command, explain, unlinked, verdict};

const RECORDINGS: [(&str, &str); 3] =
    [("tempo-all", "--tempo"), ("tempo-slow", "--tempo"), ("jaeger-slow", "--jaeger")];

#[test]
fn a_request_that_two_engines_served_has_the_cause_that_their_files_give() {
    for (name, flag) in RECORDINGS {
        let recording = Recording::read(name);
        recording.run.assert_causes(&[flag, &recording.replay().url()]);
    }
}

#[test]
fn causes_that_no_link_leads_to_are_found() {
    let backend = Recording::read("tempo-unlinked").replay();
    unlinked::check_causes(&["--tempo", &backend.url()]).unwrap();
}

#[test]
fn no_trace_is_asked_for_twice_and_peers_in_full_are_searched_for_only_if_sampled() {
    for (name, flag) in RECORDINGS {
        let recording = Recording::read(name);
        let backend = recording.replay();
        explain(&[flag, &backend.url()], recording.run.trace("mate")).run().succeeded();
        let mut targets = Vec::from_iter(backend.heard().into_iter().map(|it| it.target));
        assert_eq!(targets.iter().any(|it| it.contains("baseline")), name.ends_with("slow"));
        targets.sort();
        assert!(targets.windows(2).all(|pair| pair[0] != pair[1]), "{targets:#?}");
    }
}

#[test]
fn any_part_of_a_split_trace_or_a_traceparent_leads_to_the_whole_request() {
    for (name, flag) in RECORDINGS {
        let recording = Recording::read(name);
        let (backend, origin) = (recording.replay(), recording.run.trace("large"));
        let ids = recording.answers.keys().filter_map(|it| it.split_once("traces/")?.1.get(..32));
        let mut parts = Vec::from_iter(ids.filter(|id| id[16..] == origin[16..] && *id != origin));
        parts.dedup();
        assert!(parts.len() >= 3, "{parts:?}");
        for id in [parts[0], parts[2], &format!("00-{origin}-00f067aa0ba902b7-01")] {
            let (trace, cause, _) = verdict(&explain(&[flag, &backend.url()], id).run());
            assert_eq!((trace.as_str().unwrap(), &*cause), (origin, "host: lookup"));
        }
    }
}

#[test]
fn the_page_opens_on_the_request_that_was_asked_for_though_it_is_an_ordinary_one() {
    let recording = Recording::read("tempo-all");
    let (backend, trace) = (recording.replay(), recording.run.trace("last"));
    let view = command(&["view", "--tempo", &backend.url(), trace]);
    assert_eq!(view.run().succeeded().stdout, format!("{trace}.html\n"));
    let page = std::fs::read_to_string(view.folder().join(format!("{trace}.html"))).unwrap();
    let data = &page[page.find(r#"{"title":"#).unwrap()..];
    let data: Value = serde_json::from_str(data.split("</script>").next().unwrap()).unwrap();
    let place = |value: &Value| value.as_u64().unwrap() as usize;
    let first = &data["rows"][place(&data["held"][0]["row"])];
    assert_eq!(
        (&data["texts"][place(&first[2])], &data["source"]),
        (&trace.into(), &"--tempo URL".into())
    );
    let slow = data["causes"].as_array().unwrap().iter().map(|cause| place(&cause["requests"]));
    assert!(slow.sum::<usize>() >= 3, "{}", data["causes"]);
}

#[test]
fn what_was_fetched_can_be_saved_and_explained_later() {
    let recording = Recording::read("tempo-slow");
    let (backend, trace) = (recording.replay(), recording.run.trace("step"));
    let save = command(&["convert", "--tempo", &backend.url(), trace, "saved.otlp"]);
    save.run().succeeded();
    let file = save.folder().join("saved.otlp");
    let saved = Trace::read(&file);
    let own = saved.spans.iter().filter(|it| format!("{:032x}", it.trace_id) == trace);
    let mut hosts = Vec::from_iter(own.map(|it| it.resource["host.name"].clone()));
    hosts.dedup();
    assert_eq!(hosts, ["front-0", "worker-0"]);
    assert_eq!(verdict(&explain(&[file.to_str().unwrap()], trace).run()).1, "host: attention");
}

#[test]
fn an_unknown_trace_is_an_error() {
    for (name, flag) in RECORDINGS {
        let backend = Recording::read(name).replay();
        let outcome = explain(&[flag, &backend.url()], UNKNOWN).run();
        outcome.said_once(&format!("at {} has no trace {UNKNOWN}: it may not", backend.url()));
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(125), ""));
    }
}
