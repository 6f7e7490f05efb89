//! Tempo's query API: traces by id, and searches in TraceQL.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use kernspan_model::intervals::Interval;
use kernspan_model::{TraceId, Value, from_hex, hex, keys};
use kernspan_pipeline::Reply;
use serde::Deserialize;

use super::api::{Api, JSON, Kind};
use super::backend::{Backend, Hit, Page, Search};
use super::search::SECOND;
use super::trace::Trace;

pub static KIND: Kind =
    Kind { name: "Tempo", flag: "--tempo", port: 3200, tenant_header: "X-Scope-OrgID" };

const PROTOBUF: &str = "application/protobuf";
/// A search takes whole seconds, so on a busy server most of what it lists is too late.
const LISTED_FOR_EACH: u64 = 10;
const MAX_LISTED: u64 = 5_000;

pub struct Tempo {
    api: Api,
    /// Whether it has only the first version of the API for traces, as before Tempo 2.7.
    is_v1: AtomicBool,
    /// Its limits on a search, which it tells only when it refuses one.
    max_limit: AtomicU64,
    max_seconds: AtomicU64,
}

#[derive(Deserialize)]
struct Listing {
    #[serde(default)]
    traces: Vec<Listed>,
    metrics: Metrics,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    /// Without its leading zeros.
    #[serde(rename = "traceID")]
    id: String,
    #[serde(default)]
    start_time_unix_nano: String,
    /// Rounded down.
    #[serde(default)]
    duration_ms: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metrics {
    completed_jobs: u64,
    total_jobs: u64,
}

impl Tempo {
    pub fn new(api: Api) -> Self {
        let [max_limit, max_seconds] = [MAX_LISTED, u64::MAX].map(AtomicU64::new);
        Self { api, is_v1: false.into(), max_limit, max_seconds }
    }

    fn look_up(&self, id: TraceId, range: &[(&str, String)]) -> Result<Option<Trace>, String> {
        let is_v1 = self.is_v1.load(Relaxed);
        let path = format!("/api{}/traces/{}", if is_v1 { "" } else { "/v2" }, hex(id));
        let reply = self.api.get(&path, range, PROTOBUF)?;
        if reply.status == 404 {
            // The second version answers an unknown id with an empty trace.
            if is_v1 {
                return Ok(None);
            }
            if self.api.get("/api/echo", &[], JSON)?.body.trim_ascii() == b"echo" {
                self.is_v1.store(true, Relaxed);
                return self.look_up(id, range);
            }
        }
        Ok(self.api.traces(&reply)?.into_iter().find(|trace| trace.id == id))
    }

    /// Whether `reply` refuses a search for a limit that is lower than the one known.
    fn learn_limit(&self, reply: &Reply) -> bool {
        let after = |words| refusal(reply).split_once(words)?.1.split([' ', '"', '\n']).next();
        let limit = after("exceeds max limit ").and_then(|it| it.parse().ok());
        let range = after("start and end exceeds ")
            .and_then(|it| humantime::parse_duration(it.trim_end_matches('.')).ok());
        [(&self.max_limit, limit), (&self.max_seconds, range.map(|it| it.as_secs()))]
            .into_iter()
            .any(|(known, new)| new.is_some_and(|it| it > 0 && known.fetch_min(it, Relaxed) > it))
    }
}

impl Backend for Tempo {
    fn api(&self) -> &Api {
        &self.api
    }

    /// With no time, Tempo looks into every block that it has.
    fn trace(&self, id: TraceId, likely: Option<Interval>) -> Result<Option<Trace>, String> {
        if let Some((start, end)) = likely {
            let range =
                [("start", start), ("end", end)].map(|(key, ns)| (key, (ns / SECOND).to_string()));
            if let found @ Some(_) = self.look_up(id, &range)? {
                return Ok(found);
            }
        }
        self.look_up(id, &[])
    }

    fn page(&self, search: &Search, time: Interval, count: usize) -> Result<Page, String> {
        let (first, end) = ((time.0 / SECOND).max(1), time.1.div_ceil(SECOND));
        let first = first.min(end.saturating_sub(1));
        let (start, limit, reply) = loop {
            let start = first.max(end.saturating_sub(self.max_seconds.load(Relaxed)));
            let limit = (LISTED_FOR_EACH * count as u64).min(self.max_limit.load(Relaxed));
            let numbers = [("start", start), ("end", end), ("limit", limit), ("spss", 1)];
            let mut parameters = vec![("q", trace_ql(search))];
            parameters.extend(numbers.map(|(key, number)| (key, number.to_string())));
            let reply = self.api.get("/api/search", &parameters, JSON)?;
            if !self.learn_limit(&reply) {
                break (start, limit, reply);
            }
        };
        // It moves the end back to what it does not hide, which may leave no time to search.
        if refusal(&reply).contains("start must be before end") {
            return Ok(Page::default());
        }
        let Listing { traces, metrics } =
            serde_json::from_slice(self.api.body(&reply)?).map_err(|it| self.api.unread(&it))?;
        let hits = Vec::from_iter(traces.iter().filter_map(Listed::hit));
        let (next_end, has_gap) = match hits.iter().map(|hit| hit.time.0.div_ceil(SECOND)).min() {
            // A second that has more than a page cannot be divided, so its rest is skipped.
            Some(oldest) if traces.len() as u64 >= limit => {
                (oldest.clamp(start, end.saturating_sub(1).max(start)), oldest >= end)
            }
            _ => (start, metrics.completed_jobs < metrics.total_jobs),
        };
        Ok(Page { hits, next_end: (next_end > first).then_some(next_end * SECOND), has_gap })
    }

    fn search_delay(&self) -> Duration {
        Duration::from_secs(30)
    }

    fn blind_spot(&self) -> &'static str {
        "Its search misses spans that were over live_store.wal.ingestion_time_range_slack old when they were sent."
    }
}

/// Why it refused a search, or nothing.
fn refusal(reply: &Reply) -> &str {
    str::from_utf8(&reply.body).ok().filter(|_| reply.status == 400).unwrap_or_default()
}

impl Listed {
    fn hit(&self) -> Option<Hit> {
        let start: u64 = self.start_time_unix_nano.parse().ok()?;
        let ns = self.duration_ms.saturating_add(1).saturating_mul(1_000_000);
        Some(Hit { id: from_hex(&self.id)?, time: (start, start.saturating_add(ns)), trace: None })
    }
}

fn trace_ql(Search { service, name, host, attributes }: &Search) -> String {
    // TraceQL's strings are Go's, which have all the escapes that this JSON uses.
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let mut all = Vec::from_iter(name.iter().map(|name| format!("name = {}", quoted(name))));
    let service = if name.is_some() { service } else { "" };
    for (key, text) in [(keys::SERVICE_NAME, service), (keys::HOST_NAME, host)] {
        all.extend((!text.is_empty()).then(|| format!("resource.{key} = {}", quoted(text))));
    }
    all.extend(attributes.iter().map(|(key, value)| match value {
        Value::Int(number) => format!("span.{key} = {number}"),
        text => format!("span.{key} = {}", quoted(&text.to_string())),
    }));
    format!("{{ {} }} with (most_recent=true)", all.join(" && "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_cannot_leave_its_string() {
        let search = Search {
            service: "a\\".into(),
            name: Some("\" } || { true\n`é".into()),
            host: String::new(),
            attributes: vec![(keys::SEQUENCE, Value::Int(7))],
        };
        let conditions = r#"name = "\" } || { true\n`é" && resource.service.name = "a\\" && span.gpu.collective.sequence = 7"#;
        assert_eq!(trace_ql(&search), format!("{{ {conditions} }} with (most_recent=true)"));
    }
}
