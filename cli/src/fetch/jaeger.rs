//! Jaeger's query APIs. That of its UI is tried first, since the API v3 of Jaeger 1 cannot search by
//! attribute. Jaeger 2 is dropping that one, and API v3 then takes over.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use kernspan_model::intervals::Interval;
use kernspan_model::{TraceId, hex, keys};
use kernspan_pipeline::Reply;
use serde_json::{Map, Value as Json};

use super::api::{Api, JSON, Kind};
use super::backend::{Backend, Hit, Page, Search};
use super::trace::Trace;

pub static KIND: Kind =
    Kind { name: "Jaeger", flag: "--jaeger", port: 16686, tenant_header: "x-tenant" };

/// A search answers with whole traces, of up to some megabytes each.
const PAGE: usize = 25;
const MICROSECOND: u64 = 1_000;
/// What Elasticsearch gives for one query, by default.
const MAX_DOC_COUNT: u64 = 10_000;
/// From the warning on a trace that is over `max_trace_size`.
const TRUNCATED: &str = " spans, showing first ";

type Parameters = Vec<(&'static str, String)>;

pub struct Jaeger {
    api: Api,
    is_v3: AtomicBool,
}

impl Jaeger {
    pub fn new(api: Api) -> Self {
        Self { api, is_v3: false.into() }
    }

    /// `path` follows `traces`. The parameters are those of the UI's API, and of API v3.
    fn get(&self, path: &str, [ui, v3]: [Parameters; 2]) -> Result<Vec<Trace>, String> {
        if !self.is_v3.load(Relaxed) {
            let reply = self.api.get(&format!("/api/traces{path}"), &ui, JSON)?;
            if !is_unknown_path(&reply) {
                return self.traces(&reply);
            }
        }
        let reply = self.api.get(&format!("/api/v3/traces{path}"), &v3, JSON)?;
        self.is_v3.fetch_or(!is_unknown_path(&reply), Relaxed);
        self.traces(&reply)
    }

    fn traces(&self, reply: &Reply) -> Result<Vec<Trace>, String> {
        if finds_nothing(reply) {
            return Ok(Vec::new());
        }
        let mut traces = self.api.traces(reply)?;
        let is_truncated = str::from_utf8(&reply.body).is_ok_and(|text| text.contains(TRUNCATED));
        let most = traces.iter().map(|trace| trace.spans).max();
        for trace in &mut traces {
            if is_truncated && Some(trace.spans) == most {
                trace.cut = Some(": it has more spans than max_trace_size".to_owned());
            } else if trace.spans == MAX_DOC_COUNT {
                trace.cut =
                    Some(", it seems: 10,000 spans is Elasticsearch's usual limit".to_owned());
            }
        }
        Ok(traces)
    }
}

/// Whether it is Jaeger's own 404, and not that of a router.
fn finds_nothing(reply: &Reply) -> bool {
    let is_ours = |json: Json| json.get("errors").is_some() || json["error"].is_object();
    reply.status == 404 && serde_json::from_slice(&reply.body).is_ok_and(is_ours)
}

/// Jaeger may answer such a path with its UI.
fn is_unknown_path(reply: &Reply) -> bool {
    reply.status == 404 && !finds_nothing(reply) || reply.status == 200 && reply.is_page
}

impl Backend for Jaeger {
    fn api(&self) -> &Api {
        &self.api
    }

    /// A raw trace has the times that were sent, with no correction for clock skew.
    fn trace(&self, id: TraceId, _: Option<Interval>) -> Result<Option<Trace>, String> {
        let raw = ["raw", "raw_traces"].map(|key| vec![(key, "true".to_owned())]);
        Ok(self.get(&format!("/{}", hex(id)), raw)?.into_iter().find(|trace| trace.id == id))
    }

    fn page(&self, search: &Search, time: Interval, count: usize) -> Result<Page, String> {
        let limit = count.min(PAGE);
        let traces = self.get("", parameters(search, time, limit))?;
        let is_full = traces.len() >= limit;
        // It searches by the start of the span that matches.
        let hit = |trace: Trace| {
            let mut latest = None;
            trace.each(|_, span| {
                let is_named = search.name.as_ref().is_none_or(|name| *name == *span.name);
                latest = latest.max((is_named && span.start <= time.1).then_some(span.start));
            });
            let time = (latest.unwrap_or(trace.time.0), trace.time.1);
            Hit { id: trace.id, time, trace: Some(trace) }
        };
        let hits = Vec::from_iter(traces.into_iter().map(hit));
        let oldest = hits.iter().map(|hit| hit.time.0.min(time.1)).min().filter(|_| is_full);
        let next_end = oldest.map(|it| it.saturating_sub(MICROSECOND));
        Ok(Page { hits, next_end: next_end.filter(|end| *end > time.0), has_gap: false })
    }

    fn search_delay(&self) -> Duration {
        Duration::ZERO
    }

    fn blind_spot(&self) -> &'static str {
        "Its archive storage cannot be searched."
    }
}

fn parameters(search: &Search, (start, end): Interval, limit: usize) -> [Parameters; 2] {
    let host = (!search.host.is_empty()).then(|| (keys::HOST_NAME, search.host.clone()));
    let tags = search.attributes.iter().map(|(key, value)| (*key, value.to_string())).chain(host);
    let tags = Map::from_iter(tags.map(|(key, text)| (key.to_owned(), text.into())));
    let same = |ui, v3, value: String| [(ui, value.clone()), (v3, value)];
    let moment = |ui, v3, micros: u64| {
        let date = humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_micros(micros));
        [(ui, micros.to_string()), (v3, date.to_string())]
    };
    let (start, end) = (start / MICROSECOND, end / MICROSECOND);
    let mut all = vec![
        same("service", "query.service_name", search.service.clone()),
        moment("start", "query.start_time_min", start),
        moment("end", "query.start_time_max", end.max(start + 1)),
        // Its later name, `query.search_depth`, is unknown to earlier versions.
        same("limit", "query.num_traces", limit.to_string()),
        same("raw", "query.raw_traces", "true".to_owned()),
    ];
    all.extend(search.name.clone().map(|name| same("operation", "query.operation_name", name)));
    let tags = (!tags.is_empty()).then(|| Json::Object(tags).to_string());
    all.extend(tags.map(|tags| same("tags", "query.attributes", tags)));
    [0, 1].map(|api| all.iter().map(|pair| pair[api].clone()).collect())
}
