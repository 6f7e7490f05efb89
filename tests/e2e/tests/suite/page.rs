//! The page, in headless Chromium with no network.

use serde_json::{Value, json};

use crate::viewing::{folder_with, inspect, items, kernel, kernspan, line, stalled_requests};

const MARKUP: &str = "</script><!--<script><img src=x onerror=alert(1)>\x1b";

fn browse(lines: impl IntoIterator<Item = String>) -> Value {
    let folder = folder_with(lines);
    assert_eq!(kernspan(folder.path(), &["view", "in.jsonl"]).succeeded().stdout, "in.html\n");
    let seen = inspect("browse_page.py", &folder.path().join("in.html"));
    assert_eq!(
        (&seen["faults"], items(&seen["fetched"]).len(), &seen["images"]),
        (&json!([]), 1, &json!(0))
    );
    seen
}

#[test]
fn it_shows_the_slowest_request_and_names_stay_text() {
    let here = |ids, names, time, fields| line((MARKUP, 7), ids, names, time, fields);
    let requests = (1..=200).flat_map(|trace| {
        let (at, length) = (trace * 10_000, if trace == 77 { 9000 } else { 400 + trace });
        [
            here(
                [trace, 1, 0],
                ["app", "request"],
                [at, at + length],
                json!({"number": trace, MARKUP: MARKUP}),
            ),
            here([trace, 2, 1], [MARKUP, MARKUP], [at + 10, at + 300], json!({})),
            here(
                [trace, 3, 2],
                ["kernspan.gpu", "gemm"],
                [at + 100, at + 350],
                kernel(0, 1, 7, trace),
            ),
            here(
                [trace, 4, 2],
                ["kernspan.gpu", "relu"],
                [at + 200, at + 390],
                kernel(0, 1, 13, trace),
            ),
        ]
    });
    let seen = browse(requests.chain([here([999, 1, 0], ["app", "load"], [0, 5000], json!({}))]));
    let text = |key: &str| seen[key].as_str().unwrap();
    let shown = MARKUP.replace('\x1b', r"\u{1b}");

    assert_eq!(
        text("percentiles"),
        "200 requests · min 401 µs · p50 501 µs · p99 599 µs · max 9.00 ms"
    );
    assert!(text("choice").contains("The other 179 are counted, but left out"), "{seen}");
    let rows: Vec<_> = items(&seen["rows"]).map(|row| row.as_str().unwrap()).collect();
    assert!(rows[0].contains("number=77") && rows[1].contains("number=200"), "{rows:?}");
    assert!(rows.len() == 21 && rows[20].starts_with("[typical]"), "{rows:?}");
    assert_eq!([text("request"), text("other")], ["request, 9.00 ms", "load, 5.00 ms"]);
    assert!(rows[20].ends_with(text("last").strip_prefix("request, ").unwrap()), "{seen}");

    let cause = seen["causes"][0].as_str().unwrap();
    assert!(text("verdict").ends_with("This is 8.56 ms more, 20.6 times as long."), "{seen}");
    assert!(cause.starts_with("+8.54 ms\n100%\nNot accounted for: request"), "{seen}");
    assert!(rows[0].contains("unaccounted: request") && !rows[20].contains("unaccounted"));
    assert_eq!(seen["shaded"], json!([[[0, 10_000], [300_000, 9_000_000]], []]));
    assert!(
        text("last_verdict").starts_with("It is not unusual.")
            && seen["other_is_explained"] == false
    );

    assert_eq!(seen["lanes"], json!(["Host", "CUDA 0 · Stream 7", "CUDA 0 · Stream 13"]));
    assert!(seen["colours"].as_u64().unwrap() > 5);
    assert!(
        text("details").starts_with("gemm") && text("details").contains("gpu.stream.id"),
        "{seen}"
    );
    assert_eq!(
        [&seen["whole"], &seen["fitted"]],
        [&json!([0, 9_000_000]), &json!([100_000, 350_000])]
    );
    let view = |key: &str| [0, 1].map(|index| seen[key][index].as_u64().unwrap());
    assert!(view("zoomed")[0] < 225_000 && view("zoomed")[1] < 4_500_000, "{seen}");
    assert!(
        view("dragged")[0] > 110_000 && view("dragged")[1] - view("dragged")[0] == 250_000,
        "{seen}"
    );

    for holder in [text("title"), text("tables"), text("tip"), text("details"), rows[0]] {
        assert!(holder.contains(&shown), "{holder}");
    }
    assert!(text("tables").contains("Longest idle gaps"));
}

#[test]
fn a_file_with_no_whole_span_gives_a_page_that_says_so() {
    let seen = browse(["{\"resourceSpans\": [{".to_owned()]);
    assert_eq!(seen["headline"], "Wall time 0 ns, 0 spans, incomplete");
    assert!(seen["notes"].as_str().unwrap().contains("cut short"));
}

#[test]
fn a_stall_shows_its_reason_and_its_stack_and_its_cause_has_a_hint() {
    let seen = browse(stalled_requests(&format!("collect at /srv/app.py:12\n{MARKUP}")));
    let frames = ["collect at /srv/app.py:12".to_owned(), MARKUP.replace('\x1b', r"\u{1b}")];
    assert_eq!((&seen["lanes"], &seen["stack"]), (&json!(["Host", "Stalls"]), &json!(frames)));
    assert!(seen["hint"].as_str().unwrap().starts_with("Hint: Call gc.freeze()"), "{seen}");
    let stalls = json!([["event_loop: parse", "gc: generation 2"], ["gil: thread hog"]]);
    assert_eq!(seen["stalls"], stalls);
    let details = Vec::from_iter(seen["details"].as_str().unwrap().lines());
    assert!(frames.iter().all(|frame| details.contains(&&**frame)), "{details:?}");
    assert!(seen["tables"].as_str().unwrap().contains("gc: generation 2\t1\t8.00 ms"), "{seen}");
}
