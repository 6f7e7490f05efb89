//! The Grafana dashboard's queries and links, on real backends. `scripts/test-dashboard` runs these.
//!
//! Grafana itself does not run: these tests fill in its variables.

use std::collections::BTreeMap;
use std::time::Duration;

use kernspan::task;
use kernspan_gpu_client::{Arg, Gpu};
use kernspan_tests::{
    Collector, Program, Prometheus, Receiver, Span, Tempo, configuration, eventually, unix_seconds,
};
use serde_json::{Value, json};

use crate::{OPS, PHASES};

const SERVICE: &str = "my-model";
/// How many markers can be nested.
const MAX_DEPTH: usize = 200;
/// Lower than Tempo's default, so that it discards a trace that kernspan does not split.
const MAX_TRACE_BYTES: usize = 200_000;

/// A query or a link of the dashboard, with the values of its variables.
fn filled(dashboard: &Value, text: &Value, series: Option<&Series>) -> String {
    let variables = dashboard["templating"]["list"].as_array().unwrap();
    let domains = variables.iter().find(|it| it["name"] == "domains").unwrap();
    let mut text = (text.as_str().unwrap().replace("$service", SERVICE))
        .replace("${service:percentencode}", SERVICE)
        .replace("$domains", domains["query"].as_str().unwrap())
        .replace("$__interval", "2s")
        .replace("$__rate_interval", "10m");
    for (name, value) in series.iter().flat_map(|it| it.labels.as_object().unwrap()) {
        let variable = format!("${{__field.labels.{name}:percentencode}}");
        text = text.replace(&variable, value.as_str().unwrap());
    }
    text.replace("${__value.raw}", &series.map_or(0.0, Series::peak).to_string())
}

/// The TraceQL of a link to Explore.
fn query_in(url: &str) -> String {
    let panes = url.strip_prefix("/explore?schemaVersion=1&panes=").unwrap();
    assert!(!panes.contains(['&', '+', '#']), "{url}");
    let panes: Value = serde_json::from_str(&panes.replace("%26", "&")).unwrap();
    panes["a"]["queries"][0]["query"].as_str().unwrap().to_owned()
}

#[derive(Debug)]
struct Series {
    labels: Value,
    values: Vec<f64>,
}

impl Series {
    fn peak(&self) -> f64 {
        self.values.iter().copied().fold(0.0, f64::max)
    }
}

/// The series of a panel that are not all zero, by their legends.
fn draw(
    dashboard: &Value,
    panel: &Value,
    prometheus: &Prometheus,
    since: u64,
) -> BTreeMap<String, Series> {
    let [start, end] = [since, unix_seconds()].map(|it| it.to_string());
    let mut drawn = BTreeMap::new();
    for target in panel["targets"].as_array().unwrap() {
        let query = filled(dashboard, &target["expr"], None);
        let range = [("query", &*query), ("start", &start), ("end", &end), ("step", "2s")];
        for row in prometheus.get("query_range", &range)["result"].as_array().unwrap() {
            let mut legend = target["legendFormat"].as_str().unwrap().to_owned();
            for (name, value) in row["metric"].as_object().unwrap() {
                legend = legend.replace(&format!("{{{{{name}}}}}"), value.as_str().unwrap());
            }
            let points = row["values"].as_array().unwrap().iter();
            let values = points.map(|it| it[1].as_str().unwrap().parse().unwrap()).collect();
            drawn.insert(legend, Series { labels: row["metric"].clone(), values });
        }
    }
    drawn.retain(|_, series| series.peak() > 0.0);
    drawn
}

fn sums(drawn: &BTreeMap<String, Series>) -> BTreeMap<String, f64> {
    drawn.iter().map(|(legend, series)| (legend.clone(), series.values.iter().sum())).collect()
}

/// Ordinary requests, two kinds of slow ones, and three kinds of loss.
fn serve() {
    let gpu = Gpu::open(0).unwrap();
    let mut stream = gpu.stream().unwrap();
    let (ordinary, long_kernel, long_sleep) = ((2, 0), (400, 0), (2, 400));
    let requests = [(ordinary, 40), (long_kernel, 3), (long_sleep, 2), (ordinary, 9)];
    for (kernel_ms, sleep_ms) in requests.into_iter().flat_map(|(it, count)| vec![it; count]) {
        std::thread::sleep(Duration::from_millis(50));
        let _request = task!(PHASES, "request");
        let _op = task!(OPS, "op");
        for _ in 0..2 {
            stream.launch("spin", [1, 1, 1], &[Arg::U64(kernel_ms * 500_000)]).unwrap();
        }
        stream.synchronize().unwrap();
        std::thread::sleep(Duration::from_millis(sleep_ms));
    }
    let mut deep = Vec::from_iter((0..MAX_DEPTH + 7).map(|_| task!(OPS, "deep")));
    while deep.pop().is_some() {}
    let too_large = task!(OPS, "too large");
    kernspan::keep();
    (0..=MAX_TRACE_BYTES / 4000).for_each(|_| drop(task!(OPS, "op", text = "x".repeat(4000))));
    drop(too_large);
    std::mem::forget(kernspan::span!(OPS, "unfinished"));
}

#[test]
#[ignore = "needs a Collector, Tempo and Prometheus"]
fn each_panel_shows_what_happened_and_each_link_finds_traces() {
    let program = Program::new(serve).on_soft_gpu();
    let limit =
        json!({"overrides": {"defaults": {"global": {"max_bytes_per_trace": MAX_TRACE_BYTES}}}});
    let (tempo, jaeger, since) = (Tempo::start_with(limit), Receiver::start(), unix_seconds() - 2);
    let prometheus = Prometheus::start(&tempo);
    let collector = Collector::ours(jaeger.address(), tempo.grpc_address(), prometheus.address);
    let program = (program.env("OTEL_SERVICE_NAME", SERVICE).env("KERNSPAN_STALLS", "on"))
        .env("OTEL_RESOURCE_ATTRIBUTES", "service.namespace=ml")
        .env("OTEL_METRIC_EXPORT_INTERVAL", "300");
    let options = ["--keep=slow", "--slow-over=300ms", "--metrics", "-o=t.otlp", "--endpoint"];
    let mut launcher = program.launcher(&[], &[&options[..], &[&collector.endpoint()]].concat());
    let recorded = program.finish(&mut launcher, "t.otlp").trace();

    let dashboard = configuration("otel-collector/dashboard.json");
    let panels = dashboard["panels"].as_array().unwrap();
    let panel = |title: &str| panels.iter().find(|it| it["title"] == title).unwrap();
    let drawn = |title: &str| draw(&dashboard, panel(title), &prometheus, since);
    let seconds = since - 60..unix_seconds() + 60;
    let search = |query: &str| tempo.matches(query, seconds.clone());
    let is_slow = |span: &Span| span.attributes["kernspan.kept"] == "slow";

    // The unfinished span is the last to be sent, and the discards come by a scrape.
    eventually(|| {
        match (search("{ span:name = `unfinished` }").len(), sums(&drawn("Lost spans"))) {
            (1, lost) if lost.len() == 2 => Ok(()),
            other => Err(format!("{other:?}")),
        }
    });
    let lost = sums(&drawn("Lost spans"));
    assert!(lost["kernspan: too_deep"] == 7.0 && lost["Tempo: trace_too_large"] >= 1.0, "{lost:?}");

    let variables = dashboard["templating"]["list"].as_array().unwrap();
    let services = variables.iter().find(|it| it["name"] == "service").unwrap()["query"].as_str();
    let selector = services.unwrap().trim_start_matches("label_values(").trim_end_matches(", job)");
    let jobs = prometheus.get("label/job/values", &[("match[]", selector)]);
    assert_eq!(jobs, json!([format!("ml/{SERVICE}")]));

    let table = filled(&dashboard, &panel("Slow requests")["targets"][0]["query"], None);
    assert_eq!(search(&table), recorded.matches(is_slow));

    let cause = |span: &Span| {
        let cause = span.attributes["kernspan.slow.cause"].as_str().unwrap_or("unknown");
        cause.split(':').next().unwrap().to_owned()
    };
    let mut causes = BTreeMap::new();
    for span in recorded.spans.iter().filter(|span| is_slow(span)) {
        *causes.entry(cause(span)).or_default() += 1.0;
    }
    let slow = drawn("Slow requests by cause");
    assert!(sums(&slow) == causes && causes.len() >= 2, "{slow:?} {causes:?}");
    let link = &panel("Slow requests by cause")["fieldConfig"]["defaults"]["links"][0]["url"];
    for (legend, series) in slow.iter().filter(|(legend, _)| *legend != "unknown") {
        let found = search(&query_in(&filled(&dashboard, link, Some(series))));
        assert_eq!(found, recorded.matches(|it| is_slow(it) && cause(it) == *legend), "{legend}");
    }

    let mut times = Vec::from_iter(recorded.named("request").map(|it| it.end - it.start));
    times.sort();
    let latency = drawn("Latency");
    assert_eq!(Vec::from_iter(latency.keys()), ["p50 request", "p99 request"]);
    let longest = *times.last().unwrap() as f64 / 1e9;
    let [p50, p99] = ["p50 request", "p99 request"].map(|it| *latency[it].values.last().unwrap());
    assert!(0.001 <= p50 && p50 < p99 && 0.25 <= p99 && p99 <= 2.5 * longest, "{latency:?}");

    // All work is on one stream, so its time is the device's.
    let (work, busy) = (drawn("GPU time"), drawn("GPU busy"));
    assert_eq!((Vec::from_iter(work.keys()), busy.len()), (vec![&"spin (kernel)".to_owned()], 1));
    let [work, busy] = [work, busy].map(|it| it.into_values().next().unwrap().peak());
    assert!((work / busy - 1.0).abs() < 0.02, "{work} {busy}");

    let stalls = sums(&drawn("Stalls of the host"));
    assert!(stalls["blocked"] >= 0.4, "{stalls:?}");

    for panel in panels.iter().filter(|it| it["type"] != "table") {
        let series = drawn(panel["title"].as_str().unwrap());
        let links = panel["fieldConfig"]["defaults"]["links"].as_array().unwrap();
        assert!(!links.is_empty(), "{}", panel["title"]);
        for link in links {
            let queries = series.values().map(|it| filled(&dashboard, &link["url"], Some(it)));
            let found = Vec::from_iter(queries.map(|url| search(&query_in(&url)).len()));
            println!("{} {:?}: {}: {found:?}", panel["title"], sums(&series), link["title"]);
            assert!(found.iter().any(|traces| *traces > 0), "{}", link["title"]);
        }
    }
}
